"""Each dimension that can grow, at ten times a size beside that size. A row gives its worst step."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from benchmarks import dimensions
from benchmarks.every_pass import every_pass
from benchmarks.measuring import Row
from benchmarks.meter import Cost, Job, costs

TARGET = 15
MEASURES: dict[Literal["seconds", "bytes"], str] = {"seconds": "time", "bytes": "peak memory"}


class Dimension(NamedTuple):
    noun: str
    job: Job
    warm_up: int
    size: int
    """The smaller of the two."""


DIMENSIONS = [
    Dimension("bindings", dimensions.bindings, 200, 10_000),
    Dimension("bindings, through every pass and the plan", every_pass, 400, 2_000),
    Dimension("bindings, run, compiled and traced", dimensions.running, 48, 240),
    Dimension("blocks of a workspace", dimensions.workspace_blocks, 4, 300),
    Dimension("dataflow blocks and branches", dimensions.blocks, 4, 30),
    Dimension("operands of one call", dimensions.operands, 4, 50),
    Dimension("parameters", dimensions.parameters, 4, 100),
    Dimension("private functions", dimensions.functions, 4, 100),
    Dimension("public functions", dimensions.entry_points, 4, 50),
    Dimension("kernels", dimensions.kernels, 4, 100),
    Dimension("devices", dimensions.devices, 4, 200),
    Dimension("stages of a trace", dimensions.trace_stages, 4, 30),
    Dimension("stages of a pipeline", dimensions.pipeline_stages, 2, 8),
]


def rows() -> Iterator[Row]:
    for dimension in DIMENSIONS:
        yield from worst_steps(dimension)


def worst_steps(dimension: Dimension) -> Iterator[Row]:
    noun, job, warm_up, size = dimension
    steps = costs(job, warm_up, size, 10 * size)
    for unit, measure in MEASURES.items():
        work = f"{10 * size:,} {noun}, {measure}: the worst of {len(steps)} steps is"
        by_step = (growth_row(f"{work} {step}", size, *pair, unit) for step, pair in steps.items())
        yield max(by_step, key=lambda row: row.ratio)


def growth_row(work: str, size: int, small: Cost, large: Cost, unit: Literal["seconds", "bytes"]) -> Row:
    return Row(work, f"itself at {size:,}", getattr(large, unit), getattr(small, unit), TARGET, unit)
