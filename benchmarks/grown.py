"""Programs that are large in one way only, written as a user writes them."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import workbench as wb
from benchmarks.stacks import weight
from workbench.ir import as_module
from workbench.script import ir as I, relax as R
from workbench.script.ir_builder import IRBuilder

ROWS = 8


def _main(body: Callable[[Any], Any], rows: int = ROWS) -> None:
    with R.function():
        R.func_name("main")
        R.func_ret_value(body(weight("x", rows, ROWS)))


def _module(body: Callable[[Any], Any], rows: int = ROWS) -> wb.IRModule:
    """`main(x)`, with `body` in one dataflow block."""

    def in_dataflow(x: Any) -> Any:
        with R.dataflow():
            R.output(result := body(x))
        return result

    with IRBuilder() as builder, I.ir_module():
        _main(in_dataflow, rows)
    return as_module(builder.get())


def with_cells(count: int) -> wb.Workspace:
    """A script's loop over layers, with a block of the workspace for each."""
    workspace = wb.Workspace()
    with workspace.function("main"):
        x = weight("x", ROWS, ROWS)
    for index in range(count):
        with workspace.function("main"):
            x = R.tanh(x @ weight(f"w{index}", ROWS, ROWS))
    with workspace.function("main"):
        R.func_ret_value(x)
    return workspace


def with_blocks(count: int) -> wb.IRModule:
    """Dataflow blocks, each followed by a branch."""

    def body(x: Any) -> Any:
        for _ in range(count):
            with R.dataflow():
                hidden = R.tanh(x)
                R.output(hidden, is_large := R.sum(hidden) > R.const(1.0))
            with R.If(is_large) as choice:
                with R.Then():
                    R.emit(R.negative(hidden))
                with R.Else():
                    R.emit(hidden + x)
            x = choice.var
        return x

    with IRBuilder() as builder, I.ir_module():
        _main(body)
    return as_module(builder.get())


def with_operands(count: int) -> wb.IRModule:
    """One concat of many tensors, which is split again, and returned as a tuple."""

    def body(x: Any) -> Any:
        joined = R.concat([R.tanh(x * R.const(index / count)) for index in range(count)], axis=1)
        return R.emit(R.tuple(*map(R.negative, R.split(joined, count, axis=1))))

    return _module(body)


def with_parameters(count: int) -> wb.IRModule:
    return _module(lambda x: reduce(R.add, [weight(f"w{index}", ROWS, ROWS) for index in range(count)], x))


def with_functions(count: int) -> wb.IRModule:
    """`main` calls each of them once."""
    layers = []
    with IRBuilder() as builder, I.ir_module():
        for index in range(count):
            layers.append(I.decl_function(f"layer{index}", layer := _layer(index)))
            I.def_function(f"layer{index}", layer)
        _main(lambda x: reduce(lambda hidden, each: each(hidden), layers, x))
    return as_module(builder.get())


def with_entry_points(count: int) -> wb.IRModule:
    """Public functions that do not call each other, so a trace must run each."""
    names = ["main", *(f"entry{index}" for index in range(1, count))]
    return wb.IRModule({name: _layer(at).with_attr("global_symbol", name) for at, name in enumerate(names)})


def _layer(index: int) -> Any:
    with IRBuilder() as builder, R.function(is_private=True):
        x = weight("x", ROWS, ROWS)
        with R.dataflow():
            R.output(result := R.tanh(x + R.const(float(index))))
        R.func_ret_value(result)
    return builder.get()


def with_kernels(count: int) -> wb.IRModule:
    """No two calls are alike, so each gets a kernel of its own."""
    slopes = [(index + 1) / count for index in range(count)]
    return wb.transform.LegalizeOps()(_module(lambda x: reduce(R.nn.leakyrelu, slopes, x)))


def with_rows(count: int) -> wb.IRModule:
    """A small model of a large batch, whose mean needs every device that has a part of the batch."""
    return _module(lambda x: R.tanh(x @ weight("w", ROWS, ROWS)) - R.mean(x, axis=[0]), rows=count)


def with_layers(count: int) -> wb.IRModule:
    """A loss, for a training step."""

    def body(x: Any) -> Any:
        for index in range(count):
            x = R.tanh(x @ weight(f"w{index}", ROWS, ROWS))
        return R.mean(x * x)

    return _module(body)
