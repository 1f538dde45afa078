"""Timing the machine at hand with JAX, to describe it as hardware. Importing this loads JAX."""

import os
import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from workbench.ir.dtypes import numpy_dtype
from workbench.planning.hardware import Efficiency, Hardware
from workbench.runtime.devices import start_jax
from workbench.runtime.settings import running
from workbench.sharding.resharding import sent_share

_LONG_ENOUGH = 0.02
"""Sizes double until a run takes this many seconds, beside which starting it no longer matters."""
_RUNS = 3
_TINY_RUNS = 30
_SIDES = [2**power for power in range(7, 14)]
_ELEMENTS = [2**power for power in range(20, 28, 2)]
_VECTOR_STEPS = 16
_CHAIN = 16
_SHORTEST = 1e-9


def measure() -> Hardware:
    start_jax()
    with running("highest"):
        return _measured(jax.local_devices())


def _measured(devices: Sequence[Any]) -> Hardware:
    bench, is_cpu = _Bench(devices[:1]), devices[0].platform == "cpu"
    rates = {dtype: bench.product_rate(dtype) for dtype in ("bfloat16", "float16", "float32")}
    figures: dict[str, Any] = {
        "compute_rate": rates["bfloat16"],
        "product_rates": rates,
        "vector_rate": bench.vector_rate(),
        "memory_bandwidth": bench.memory_bandwidth(),
    }
    if len(devices) > 1:
        together = _Bench(devices)
        figures |= {"link_bandwidth": together.link_bandwidth(), "link_latency": together.link_latency()}
    sources = dict.fromkeys(("link_bandwidth", "link_latency"), "unchecked: there is only one device")
    sources |= dict.fromkeys([*figures, "efficiency"], "measured") | {"memory": "as the system reports it"}
    return Hardware(
        **figures,
        memory=_memory(devices),
        overlap=not is_cpu,  # a CPU sends with the cores that compute
        is_virtual=is_cpu,
        efficiency=Efficiency(launch_seconds=bench.launch_seconds()),
        name=f"{len(devices)} x {devices[0].device_kind}",
        sources=sources,
    )


def _memory(devices: Sequence[Any]) -> int:
    if limit := (devices[0].memory_stats() or {}).get("bytes_limit"):
        return int(limit)
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // len(devices)


class _Bench:
    def __init__(self, devices: Sequence[Any]) -> None:
        self._mesh, self._count = Mesh(np.array(devices), ("devices",)), len(devices)

    def product_rate(self, dtype: str) -> float:
        side, seconds = self._grown(lambda x: x @ x, [(side, side) for side in _SIDES], dtype)
        return 2 * side**3 / seconds

    def vector_rate(self) -> float:
        def polynomial(x: Any) -> Any:
            total = x
            for _ in range(_VECTOR_STEPS):
                total = total * x + 0.5
            return total

        elements, seconds = self._grown(polynomial, [(count,) for count in _ELEMENTS])
        return 2 * _VECTOR_STEPS * elements / seconds

    def memory_bandwidth(self) -> float:
        elements, seconds = self._grown(lambda x: x + 1, [(count,) for count in _ELEMENTS])
        return 2 * 4 * elements / seconds

    def link_bandwidth(self) -> float:
        elements, seconds = self._grown(_all_reduce, [(count // 4,) for count in _ELEMENTS])
        return 4 * elements * sent_share("all_reduce", self._count) / seconds

    def link_latency(self) -> float:
        return self._seconds_of_each(_all_reduce) / (2 * (self._count - 1))

    def launch_seconds(self) -> float:
        return self._seconds_of_each(lambda x: x @ x)

    def _seconds_of_each(self, step: Callable[[Any], Any]) -> float:
        """What a tiny step adds to a program, which leaves out the cost of calling that from Python."""

        def chain(x: Any) -> Any:
            for _ in range(_CHAIN + 1):
                x = step(x) * x
            return x

        longer, shorter = (self._seconds(each, (8, 8), "float32", _TINY_RUNS) for each in (chain, step))
        return max((longer - shorter) / _CHAIN, _SHORTEST)

    def _grown(
        self, work: Callable[[Any], Any], shapes: Sequence[tuple[int, ...]], dtype: str = "float32"
    ) -> tuple[int, float]:
        """The leading size of the first shape that takes long enough, and its time."""
        for shape in shapes:
            if (seconds := self._seconds(work, shape, dtype)) >= _LONG_ENOUGH:
                break
        return shape[0], seconds

    def _seconds(
        self, work: Callable[[Any], Any], shape: tuple[int, ...], dtype: str, runs: int = _RUNS
    ) -> float:
        """The best time for `work` on every device, each with an array of this shape."""
        split = PartitionSpec("devices")
        run = jax.jit(jax.shard_map(work, mesh=self._mesh, in_specs=split, out_specs=split))
        shard = np.full(shape, 0.125, numpy_dtype(dtype))
        whole = (self._count * shape[0], *shape[1:])
        operand = jax.make_array_from_callback(whole, NamedSharding(self._mesh, split), lambda _: shard)
        times = []
        for _ in range(1 + runs):  # the first compiles
            start = time.perf_counter()
            run(operand).block_until_ready()
            times.append(time.perf_counter() - start)
        return min(times[1:])


def _all_reduce(x: Any) -> Any:
    return jax.lax.psum(x, "devices")
