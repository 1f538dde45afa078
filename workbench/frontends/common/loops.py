"""Loops and branches for the importers, with the meanings of `jax.lax.scan`, `while_loop` and `cond`.

Relax has no loop, so each becomes a private function that calls itself last:

    def loop(step, state, outputs, inputs, weight):
        if R.less(step, R.const(100)):
            results = cls.loop_body(step, state, R.take(inputs, step, axis=0), weight)
            result = cls.loop(step + 1, results[0], R.scatter_nd(outputs, ...), inputs, weight)
        else:
            result = (state, outputs)
        return result

A callback is written like any other part of the function. What it uses from around it becomes parameters. The
new functions go into the builder's module, so the importer must finish that module and not only its function.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from workbench.builder import FunctionBuilder
from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_equal
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.recursion import TailRecursion
from workbench.frontends.common.scopes import (
    Tensors,
    as_branch,
    field_of,
    have_one_rank,
    shared_sizes,
    unknown_axes,
)
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import dims_of, dtype_of, shape_of, size_tensor, type_of
from workbench.ir import (
    Constant,
    Expr,
    If,
    TensorStructInfo,
    Var,
)
from workbench.script import relax as R
from workbench.symbolic import Dim, symbols_in


def cond(
    emitter: Emitter, predicate: Expr, when_true: Callable[[], Tensors], when_false: Callable[[], Tensors]
) -> list[Expr]:
    """The results of one callback or the other. If `predicate` is a constant, only that one is called."""
    if isinstance(predicate, Constant):
        return list(when_true() if predicate.data.item() else when_false())
    test = _truth(predicate)
    (first, firsts), (second, seconds) = as_branch(emitter, when_true), as_branch(emitter, when_false)
    if len(firsts) != len(seconds):
        raise WorkbenchError(f"one branch has {len(firsts)} results, and the other {len(seconds)}")
    result = emitter.emit(If(test, first, second))
    return [
        field_of(emitter, result, at, shared_sizes(emitter, *pair)) if have_one_rank(*pair) else result[at]
        for at, pair in enumerate(zip(firsts, seconds, strict=True))
    ]


def while_loop(
    emitter: Emitter,
    goes_on: Callable[[list[Expr]], Expr],
    body: Callable[[list[Expr]], Tensors],
    carried: Tensors,
    *,
    name: str = "loop",
) -> list[Expr]:
    """Replaces `carried` by `body(carried)` for as long as `goes_on(carried)`."""
    loop = TailRecursion(emitter, name, carried)
    step = loop.body(lambda state, _: (body(state), ()), [])
    test = loop.outlined("goes_on", lambda state, _: [_truth(goes_on(state))], [])

    def advance(state: list[Expr], _: list[Expr]) -> Tensors:
        return list(loop.call(step, state))

    return loop.run(lambda state: loop.call(test, state)[0], advance, [], [])


def scan(
    emitter: Emitter,
    body: Callable[[Expr, list[Expr], list[Expr]], tuple[Tensors, Tensors]],
    carried: Tensors,
    sliced: Tensors = (),
    *,
    length: "Dim | None" = None,
    reverse: bool = False,
    name: str = "loop",
) -> tuple[list[Expr], list[Expr]]:
    """Runs `carried, outputs = body(index, carried, slices)` for each index of the first axis of `sliced`.

    It gives the last carried values, and the outputs stacked by index. The index is an integer scalar.
    """
    steps = dims_of(sliced[0])[0] if length is None else length
    for each in sliced:
        require_equal(dims_of(each)[0], steps, "the scanned inputs have the same length")
    # Without 64-bit values, a function can be called inside the user's `jax.grad`.
    dtype = "int32" if isinstance(steps, int) and steps < 2**31 else "int64"
    zero, one = (Constant.of(np.array(number, dtype)) for number in (0, 1))
    loop, count = TailRecursion(emitter, name, carried, symbols_in(steps)), len(carried)
    inputs = [Var("index", zero.struct_info), *map(_row_of, sliced)]
    step = loop.body(lambda state, given: body(given[0], state, given[1:]), inputs)

    def stop() -> Expr:
        return Constant.of(np.array(steps, dtype)) if isinstance(steps, int) else size_tensor(steps)

    def stepped(counter: Expr, state: Tensors, whole: Tensors) -> tuple[Expr, list[Expr]]:
        index = stop() - one - counter if reverse else counter
        return index, list(loop.call(step, [*state, index, *(R.take(x, index, axis=0) for x in whole)]))

    def advance(state: list[Expr], whole: list[Expr]) -> Tensors:
        *stacks, counter = state[count:]
        index, results = stepped(counter, state[:count], whole)
        stacks = list(map(partial(_with_row, loop.builder, index), stacks, results[count:]))
        return [*results[:count], *stacks, counter + one]

    rows = step.results[count:]
    shapes = _row_shapes(
        emitter, rows, lambda: zero < stop(), lambda: stepped(zero, carried, sliced)[1][count:]
    )
    buffers = [
        R.zeros(shape_of([steps, *dims]), dtype_of(row)) for dims, row in zip(shapes, rows, strict=True)
    ]
    results = loop.run(lambda state: R.less(state[-1], stop()), advance, [*buffers, zero], sliced)
    return results[:count], results[count:-1]


def _row_of(x: Expr) -> Var:
    name = f"{x.name}_row" if isinstance(x, Var) and x.name else "row"
    return Var(name, TensorStructInfo(dims_of(x)[1:], dtype_of(x)))


def _row_shapes(
    emitter: Emitter, rows: Tensors, has_steps: Callable[[], Expr], first_rows: Callable[[], Tensors]
) -> list[Sequence[Dim]]:
    """If only the body's data tells a size, the first step is run once more to find it."""
    sketches = [shared_sizes(emitter, row, row) for row in rows]
    if not any(map(unknown_axes, sketches)):
        return list(map(dims_of, rows))

    def empty_rows() -> Tensors:
        shapes = ([0 if size is None else size for size in sketch] for sketch in sketches)
        return [R.zeros(shape_of(dims), dtype_of(row)) for dims, row in zip(shapes, rows, strict=True)]

    return [
        [found if size is None else size for size, found in zip(sketch, dims_of(first), strict=True)]
        for sketch, first in zip(sketches, cond(emitter, has_steps(), first_rows, empty_rows), strict=True)
    ]


def _with_row(builder: FunctionBuilder, index: Expr, stack: Expr, row: Expr) -> Expr:
    """The executors do this in place, since the loop has no other use for `stack`."""
    if type_of(row).dims is None:
        like_the_first = TensorStructInfo(dims_of(stack)[1:], dtype_of(row))
        row = builder.match_cast(row, like_the_first, "output_like_the_first")
    return R.scatter_nd(stack, reshaped(index, [1, 1]), R.expand_dims(row, 0))


def _truth(predicate: Expr) -> Expr:
    return reshaped(predicate, []) if dims_of(predicate) else predicate
