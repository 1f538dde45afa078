"""Running through the workbench, beside TVM, ONNX Runtime and JAX written by hand."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnxruntime

import workbench as wb
from benchmarks import first_results, footprints, jax_models, models
from benchmarks.measuring import Row, in_fresh_process, side_by_side
from benchmarks.models import Array
from workbench import transform as T

TINY = """
@R.function
def main(x: R.Tensor(({rows}, 4), "float32")):
    return R.nn.relu(R.add(x, x))
"""
TINY_CALLS = 500


def rows() -> Iterator[Row]:
    wb.set_cpu_devices(8)
    jax.config.update("jax_default_matmul_precision", "highest")  # as ours is, which shows on a GPU
    yield first_result_row()
    yield from minilm_rows(batch=8, target=1.0)
    yield from minilm_rows(batch=1, target=1.1)
    yield from mesh_rows()
    yield from tiny_rows()
    yield from memory_rows()


def first_result_row() -> Row:
    given = models.minilm_path(), models.minilm_inputs(1)
    ours, result = in_fresh_process(first_results.with_the_workbench, *given)
    theirs, expected = in_fresh_process(first_results.with_tvm, *given)
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4)
    work = "MiniLM: ONNX file to first result, 1 x 128 tokens"
    return Row(work, "TVM's import, compile and run", ours, theirs, 0.25)


def minilm_rows(batch: int, target: float) -> Iterator[Row]:
    path, inputs = models.minilm_path(), models.minilm_inputs(batch)
    main = wb.compile(wb.from_onnx(path))["main"]
    weights, by_hand = jax.device_put(jax_models.minilm_weights(path)), jax.jit(jax_models.minilm)
    options = onnxruntime.SessionOptions()
    # Its idle threads would otherwise spin on, into the next contender's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    feed = {each.name: array for each, array in zip(session.get_inputs(), inputs, strict=True)}
    ours, in_jax, in_runtime = warm_seconds(
        lambda: main(*inputs),
        lambda: np.asarray(by_hand(weights, *inputs)),
        lambda: session.run(None, feed)[0],
        tolerance=1e-4,
    )
    work = f"MiniLM, warm, {batch} x 128 tokens"
    yield Row(work, "hand-written, under `jax.jit`", ours, in_jax, 1.1)
    yield Row(work, "ONNX Runtime", ours, in_runtime, target)


def mesh_rows() -> Iterator[Row]:
    weights, ids = models.distilgpt2_weights(), models.distilgpt2_ids()
    main = wb.compile(models.distilgpt2(weights, wb.DeviceMesh((2, 2), range(4))))["main"]
    placed = main.place(**weights)
    mesh = jax.sharding.Mesh(np.reshape(jax.devices(main.platform)[:4], (2, 2)), ("rows", "columns"))
    by_hand = partial(
        jax.jit(partial(jax_models.distilgpt2, mesh)), jax_models.distilgpt2_sharded(weights, mesh)
    )
    ours, theirs = warm_seconds(
        lambda: main(ids, **placed),
        lambda: np.asarray(by_hand(ids).block_until_ready()),
        tolerance=2e-3,
    )
    yield Row("distilgpt2 on a 2x2 mesh, 128 tokens", "hand-sharded JAX", ours, theirs, 1.15)


def tiny_rows() -> Iterator[Row]:
    """Ours looks the function up and returns a NumPy array. The peer does not even wait for its result."""
    x, bare = np.linspace(-1, 1, 16, dtype="float32").reshape(4, 4), jax.jit(lambda x: jax.nn.relu(x + x))
    static, symbolic = (wb.compile(wb.parse(TINY.format(rows=rows))) for rows in (4, '"n"'))

    def repeatedly(call: Callable[[], Any]) -> Any:
        for _ in range(TINY_CALLS):
            result = call()
        return result

    calls = lambda: static["main"](x), lambda: symbolic["main"](x), lambda: bare(x)
    *ours, theirs = warm_seconds(*(partial(repeatedly, call) for call in calls), tolerance=0)
    for shapes, seconds in zip(("static", "symbolic"), ours, strict=True):
        work = f"A warm call of a tiny function, {shapes} shapes"
        yield Row(work, "a bare `jax.jit` call", seconds / TINY_CALLS, theirs / TINY_CALLS, 3)


def memory_rows() -> Iterator[Row]:
    weights = models.distilgpt2_weights()
    size = sum(array.nbytes for array in weights.values())
    with tempfile.TemporaryDirectory() as folder:
        saved = Path(folder, "distilgpt2.wb")
        wb.save(T.BindParams("main", weights)(models.distilgpt2(weights)), saved)
        routes = {
            "from its checkpoint": footprints.from_a_checkpoint,
            "placed on a 2x2 mesh": footprints.on_a_mesh,
            "from `wb.load`": partial(footprints.from_a_saved_module, saved),
            "as constants, beside `safetensors`' own arrays": footprints.beside_the_users_own_copy,
        }
        for route, work in routes.items():
            peak = in_fresh_process(footprints.above_idle, work)
            yield Row(
                f"Peak memory above idle JAX, distilgpt2 {route}", "its weights", peak, size, 2.2, "bytes"
            )


def warm_seconds(*works: Callable[[], Array], tolerance: float) -> list[float]:
    """Once their answers are seen to agree."""
    first, *others = (work() for work in works)
    for result in others:
        np.testing.assert_allclose(result, first, rtol=0, atol=tolerance)
    return side_by_side(*works, rounds=21)
