"""`wb.plan` of a long model against building it, and `wb.auto_shard` of a deep one against a shallow one."""

import time
import warnings
from collections.abc import Iterator
from dataclasses import replace
from math import prod

import workbench as wb
from benchmarks.measuring import Row, in_fresh_process, seconds
from benchmarks.stacks import BINDINGS_A_LAYER, stack
from tests.sharding.decoders import LLAMA_70B

BINDINGS = 100_000
MEGATRON = {"[qkv][0-9]*": "S[1]", "up*": "S[1]", "down*": "S[0]", "x": "R"}
H100 = wb.Hardware.named("h100").replace(overlap=False)
"""With overlap the integer program only bounds the time, so no optimum could be proved."""
BYTES_A_LAYER = 2**27
CLUSTERS = {"32 x 8 H100s": ((32, 8), H100, 2**31), "8 x 16 x 32 devices": ((8, 16, 32), None, 0)}
"""The mesh, the hardware, and the memory besides the layers'. The fastest plan needs more than that."""


def rows() -> Iterator[Row]:
    yield Row(f"Plan {BINDINGS:,} bindings of repeated layers", "building them", *in_fresh_process(_plan), 1)
    for cluster in CLUSTERS:
        deep, shallow = (in_fresh_process(_search, cluster, layers) for layers in (80, 8))
        yield Row(f"`auto_shard`, 80 layers of a 70B decoder on {cluster}", "8 layers", deep, shallow, 3)


def _plan() -> tuple[float, float]:
    """The seconds to plan, and to build."""
    annotate = wb.transform.AnnotateSharding(wb.DeviceMesh((4,), range(4)), MEGATRON)
    wb.plan(annotate(stack(BINDINGS_A_LAYER)))  # loads both sides' code
    start = time.perf_counter()
    module = stack(BINDINGS)
    building, annotated = time.perf_counter() - start, annotate(module)

    def planned() -> wb.Plan:
        plan = wb.plan(annotated)
        assert plan.seconds > 0 and plan.peak_bytes > 0
        assert len(plan.collectives) == 2 * (BINDINGS // BINDINGS_A_LAYER)
        return plan

    return seconds(planned), building


def _search(cluster: str, layers: int) -> float:
    import scipy.optimize  # noqa: F401 (or else its import would flatter the ratio)

    shape, hardware, besides = CLUSTERS[cluster]
    module, mesh = replace(LLAMA_70B, layers=layers).module(), wb.DeviceMesh(shape, range(prod(shape)))
    limit = besides + layers * BYTES_A_LAYER
    with warnings.catch_warnings(action="error"):  # a search that stops early proves nothing
        return seconds(lambda: wb.auto_shard(module, mesh, limit, hardware=hardware, time_limit=600))
