"""Generating text with SmolLM2-135M, a token at a time, beside JAX written by hand."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatch
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P

import workbench as wb
from benchmarks import smollm
from benchmarks.measuring import Row, side_by_side
from benchmarks.models import Array

Step: TypeAlias = Callable[[Array, Array, Sequence[Any]], Sequence[Any]]
"""From a token, its position and the cache, to the logits and the new cache."""

ROUNDS, TOKENS_IN_A_ROUND = 21, 4
GENERATED, MOST_COMPILATIONS = 100, 10


def rows() -> Iterator[Row]:
    wb.set_cpu_devices(8)
    weights = smollm.checkpoint()
    for context in (64, 2048):
        ours, theirs = token_seconds(weights, context, 1)
        work = f"SmolLM2-135M, one token, context of {context:,}"
        yield Row(work, "hand-written JAX that donates its cache", ours, theirs, 1.0)
    ours, theirs = token_seconds(weights, 2048, 3)
    yield Row(
        "SmolLM2-135M, one token, context of 2,048, three devices", "hand-sharded JAX", ours, theirs, 1.1
    )
    yield from compilation_rows()


def compilation_rows() -> Iterator[Row]:
    """One layer is enough to count compilations."""
    weights, work = smollm.checkpoint(layers=1), f"Generating {GENERATED} tokens"
    until_hint, grown = compilations(weights, None)
    in_all, fixed = compilations(weights, GENERATED)
    np.testing.assert_allclose(grown, fixed[: len(grown)], rtol=0, atol=2e-3)
    for how, count in {
        "with a cache that grows: compilations until the hint": until_hint,
        "with a fixed cache, as the hint says: compilations": in_all,
    }.items():
        yield Row(f"{work} {how}", "a limit of ten", count, MOST_COMPILATIONS, 1.0, "count")


def compilations(weights: Mapping[str, Array], context: int | None) -> tuple[int, list[Array]]:
    """How many programs XLA compiles, and the logits, up to the last token or the first hint."""
    module, cache = smollm.decoder(weights, context, 1), list(smollm.filled_cache(context or 0, 1).values())
    main = wb.compile(module, donate=["cache_*"], results="jax")["main"]
    placed, token, events, scores = main.place(**weights), np.array([504], "int32"), [], []

    def note(event: str, duration_secs: float, **_: object) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(note)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for position in range(GENERATED):
            logits, *cache = main(token, np.array([position], "int32"), *cache, **placed)
            scores.append(np.asarray(logits))
            token = scores[-1].argmax(-1).astype("int32")
            if any("keeps growing" in str(each.message) for each in caught):
                break
    jax.monitoring.unregister_event_duration_listener(note)
    return events.count("/jax/core/compile/backend_compile_duration"), scores


def token_seconds(weights: Mapping[str, Array], context: int, devices: int) -> list[float]:
    cache = smollm.filled_cache(context)
    ours = generator(with_the_workbench(weights, cache, devices), list(cache.values()), context)
    theirs = generator(by_hand(weights, cache, devices), [each[0] for each in cache.values()], context)
    np.testing.assert_allclose(ours(), theirs(), rtol=0, atol=2e-3)
    return [each / TOKENS_IN_A_ROUND for each in side_by_side(ours, theirs, rounds=ROUNDS)]


def generator(step: Step, cache: Sequence[Any], context: int) -> Callable[[], Array]:
    """Each call fills the cache's last positions again, choosing each token on the host."""

    def generate() -> Array:
        nonlocal cache
        token = np.array([504], "int32")
        for position in range(context - TOKENS_IN_A_ROUND, context):
            logits, *cache = step(token, np.array([position], "int32"), cache)
            token = np.asarray(logits).argmax(-1).astype("int32")
        return np.asarray(logits)

    return generate


def with_the_workbench(weights: Mapping[str, Array], cache: Mapping[str, Array], devices: int) -> Step:
    module = smollm.decoder(weights, cache["cache_0_keys"].shape[2], len(cache) // 2)
    if devices > 1:
        placements = {pattern: f"S[{dim}]" for pattern, dim in smollm.SPLIT_DIMS.items()}
        module = wb.transform.AnnotateSharding(wb.DeviceMesh((devices,), range(devices)), placements)(module)
    main = wb.compile(module, donate=["cache_*"], results="jax")["main"]
    placed = main.place(**weights)
    return lambda token, position, cache: main(token, position, *cache, **placed)


def by_hand(weights: Mapping[str, Array], cache: Mapping[str, Array], devices: int) -> Step:
    available = jax.devices() if len(jax.devices()) >= devices else jax.devices("cpu")
    step: Any = smollm.by_hand
    if devices == 1:
        placed = jax.device_put(weights, available[0])
    else:
        mesh, specs = Mesh(np.array(available[:devices]), ("heads",)), {name: _spec(name) for name in weights}
        placed = {name: jax.device_put(weights[name], NamedSharding(mesh, specs[name])) for name in weights}
        of_cache = [P("heads")] * len(cache)
        in_specs, out_specs = (specs, P(), P(), of_cache), (P(None, "heads"), *of_cache)
        step = jax.shard_map(partial(step, axis="heads"), mesh=mesh, in_specs=in_specs, out_specs=out_specs)
    precision = "default" if available[0].platform == "cpu" else "highest"  # a GPU would round the operands
    jitted = jax.jit(jax.default_matmul_precision(precision)(step), donate_argnums=3)

    def call(token: Array, position: Array, cache: Sequence[Any]) -> Any:
        if isinstance(cache[0], np.ndarray):  # or JAX would compile again for the arrays that come back
            cache = jax.device_put(cache, NamedSharding(mesh, P("heads")) if devices > 1 else available[0])
        return jitted(placed, token, position, cache)

    return call


def _spec(weight: str) -> P:
    dim = next((dim for pattern, dim in smollm.SPLIT_DIMS.items() if fnmatch(weight, pattern)), None)
    return P() if dim is None else P(*[None] * dim, "heads")
