"""Importing, parsing, cleaning up, printing and building, beside TVM.

Each side of each round has a process of its own, so that no cache is warm.
"""

import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, TypeAlias

from benchmarks.chains import Dialect, chain, parameter_shapes
from benchmarks.measuring import Row, in_fresh_process, seconds
from benchmarks.peak_memory import peak_growth

BINDINGS, MANY_BINDINGS = 10_000, 100_000
MEMORY_LIMIT = 500_000_000
CLEANUP = ["CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination"]

Build: TypeAlias = Callable[[int | str, int], Any]


def rows() -> Iterator[Row]:
    peer = "import tvm.relax"
    theirs = _import_seconds(peer)
    yield Row("`import workbench`", f"`{peer}`", _import_seconds("import workbench"), theirs, 0.2)
    everything = "from workbench import *"
    yield Row(f"`{everything}`, which loads every layer", f"`{peer}`", _import_seconds(everything), theirs)
    static = in_fresh_process(text_by_tvm, 8, BINDINGS)
    yield _text_row("static", static)
    yield _text_row("symbolic", in_fresh_process(text_by_tvm, "n", BINDINGS))
    yield from _build_rows(static)
    yield _memory_row()


def _import_seconds(statement: str) -> float:
    program = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return statistics.median(
        float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(3)
    )


def _text_row(shapes: str, text: str) -> Row:
    import workbench as wb

    theirs, their_text = in_fresh_process(_cleaned_by_tvm, text)
    times, texts = zip(*(in_fresh_process(_cleaned_by_workbench, text) for _ in range(3)), strict=True)
    wb.assert_structural_equal(wb.parse(texts[0]), wb.parse(their_text))
    work = f"Parse {BINDINGS:,} bindings, canonicalise, CSE, DCE, print: {shapes} shapes"
    return Row(work, "TVM", statistics.median(times), theirs, 0.04)


def text_by_tvm(size: int | str, bindings: int) -> str:
    """Python 3.11 cannot read the `def main[n]` that TVM prints, so a symbol is declared in its other way."""
    text: str = _in_block_builder(size, bindings).script()
    if isinstance(size, int):
        return text
    return f'{size} = TypeVar("{size}")\n' + text.replace(f"def main[{size}](", "def main(")


def _cleaned_by_workbench(text: str) -> tuple[float, str]:
    import workbench as wb

    return _cleaned(wb.parse, wb.transform, text)


def _cleaned_by_tvm(text: str) -> tuple[float, str]:
    import tvm.relax

    return _cleaned(tvm.script.from_source, tvm.relax.transform, text)


def _cleaned(parse: Callable[[str], Any], transform: Any, text: str) -> tuple[float, str]:
    printed = []

    def work() -> None:
        module = parse(text)
        for name in CLEANUP:
            module = getattr(transform, name)()(module)
        printed.append(module.script())

    return seconds(work), printed[0]


def _build_rows(text: str) -> Iterator[Row]:
    import workbench as wb

    expected = wb.parse(text)
    builds = _in_block_builder, in_workspace, in_ir_builder
    for build in builds[1:]:
        wb.assert_structural_equal(build(8, BINDINGS), expected)
    rounds = [[in_fresh_process(_build_seconds, build) for build in builds] for _ in range(3)]
    theirs, *ours = map(statistics.median, zip(*rounds, strict=True))
    for frames, elapsed in zip(("a `Workspace`", "an `IRBuilder`"), ours, strict=True):
        yield Row(f"Build {BINDINGS:,} bindings in {frames}", "TVM's `BlockBuilder`", elapsed, theirs, 2.5)


def _build_seconds(build: Build) -> float:
    build(8, 0)  # for its imports; it calls no operator
    return seconds(partial(build, 8, BINDINGS))


def _memory_row() -> Row:
    peak = in_fresh_process(_parse_bytes, in_fresh_process(_transformer_text))
    work = f"Parse {MANY_BINDINGS:,} bindings, peak memory"
    return Row(work, "a limit of 0.5 GB", peak, MEMORY_LIMIT, 1, "bytes")


def _transformer_text() -> str:
    from benchmarks.stacks import stack

    return stack(MANY_BINDINGS).script()


def _parse_bytes(text: str) -> int:
    from workbench import parse

    with peak_growth() as growth:
        module = parse(text)
    assert module.script() == text
    return growth.bytes


def _in_block_builder(size: int | str, bindings: int) -> Any:
    from tvm import relax, tirx

    rows = size if isinstance(size, int) else tirx.Var(size, "int64")
    shapes = parameter_shapes(rows)
    params = {name: relax.Var(name, relax.TensorType(shape, "float32")) for name, shape in shapes.items()}
    builder = relax.BlockBuilder()
    with builder.function("main", list(params.values())):
        with builder.dataflow():
            last = chain(Dialect(relax.op, builder.emit, relax.const), params, rows, bindings)
            result = builder.emit_output(last)
        builder.emit_func_output(result)
    return builder.get()


def in_workspace(size: int | str, bindings: int) -> Any:
    import workbench as wb

    workspace = wb.Workspace()
    with workspace.function("main"):
        _function_body(size, bindings)
    return workspace.module


def in_ir_builder(size: int | str, bindings: int) -> Any:
    from workbench.script import ir as I, relax as R
    from workbench.script.ir_builder import IRBuilder

    with IRBuilder() as builder, I.ir_module(), R.function():
        R.func_name("main")
        _function_body(size, bindings)
    return builder.get()


def _function_body(size: int | str, bindings: int) -> None:
    from workbench.script import relax as R

    params = {name: R.arg(name, R.Tensor(shape, "float32")) for name, shape in parameter_shapes(size).items()}
    with R.dataflow():
        result = R.emit(chain(Dialect(R, R.emit, R.const), params, size, bindings))
        R.output(result)
    R.func_ret_value(result)
