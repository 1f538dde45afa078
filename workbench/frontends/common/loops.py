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

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from workbench.analysis import uses
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.builder.substitution import Copier
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import checked_cast, require_equal
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.names import identifier
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import dims_of, dtype_of, shape_of, size_tensor, type_of
from workbench.ir import (
    Call,
    Constant,
    Expr,
    GlobalVar,
    If,
    SeqExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
)
from workbench.ir.expr import emitter as current_emitter
from workbench.ir.relations import defined_symbols, mentioned
from workbench.script import relax as R
from workbench.symbolic import Dim, Symbol, same_size, symbols_in

Tensors: TypeAlias = Sequence[Expr]
Sketch: TypeAlias = "list[Dim | None]"
"""The sizes of a tensor, with None for each that is not the same at every step, or in both branches."""


def cond(
    emitter: Emitter, predicate: Expr, when_true: Callable[[], Tensors], when_false: Callable[[], Tensors]
) -> list[Expr]:
    """The results of one callback or the other. If `predicate` is a constant, only that one is called."""
    if isinstance(predicate, Constant):
        return list(when_true() if predicate.data.item() else when_false())
    test = _truth(predicate)
    (first, firsts), (second, seconds) = _traced(emitter, when_true), _traced(emitter, when_false)
    if len(firsts) != len(seconds):
        raise WorkbenchError(f"one branch has {len(firsts)} results, and the other {len(seconds)}")
    result = emitter.emit(If(test, first, second))
    return [
        _field(emitter, result, at, _shared(emitter, *pair)) if _have_one_rank(*pair) else result[at]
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
    loop = _Loop(emitter, name, carried)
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
    loop, count = _Loop(emitter, name, carried, symbols_in(steps)), len(carried)
    inputs = [zero.struct_info, *(TensorStructInfo(dims_of(x)[1:], dtype_of(x)) for x in sliced)]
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


def _row_shapes(
    emitter: Emitter, rows: Tensors, has_steps: Callable[[], Expr], first_rows: Callable[[], Tensors]
) -> list[Sequence[Dim]]:
    """If only the body's data tells a size, the first step is run once more to find it."""
    sketches = [_shared(emitter, row, row) for row in rows]
    if not any(map(_unknown_axes, sketches)):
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


@dataclass(frozen=True, slots=True)
class _Traced:
    """A callback's bindings, which still use variables and symbols of the function around them."""

    params: list[Var]
    scope: SeqExpr
    results: list[Expr]


@dataclass(frozen=True, slots=True)
class _Outlined:
    function: GlobalVar
    symbols: list[Symbol]
    captured: list[Var]
    results: list[Expr]


class _Loop:
    def __init__(
        self, emitter: Emitter, name: str, carried: Tensors, symbols: Iterator[Symbol] | tuple[()] = ()
    ) -> None:
        self._emitter, self._outer, self._carried = emitter, emitter.builder, list(carried)
        assert isinstance(self._outer.module, ModuleBuilder)
        self._module, self._name = self._outer.module, identifier(name)
        self._sketches: list[Sketch] = [list(dims_of(x)) for x in carried]
        self._symbols = dict.fromkeys(symbols)
        self._captured: dict[Var, Var] = {}
        """The loop's parameter for each variable of the function around it."""

    def body(
        self, build: Callable[[list[Expr], list[Expr]], tuple[Tensors, Tensors]], inputs: Sequence[StructInfo]
    ) -> _Outlined:
        """Traces the body again, with fewer sizes known, until it keeps those of the carried values."""

        def flat(state: list[Expr], given: list[Expr]) -> Tensors:
            carried, outputs = build(state, given)
            if len(carried) != len(state):
                raise WorkbenchError(
                    f"the loop carries {len(state)} values, and its body gives {len(carried)}"
                )
            return [*carried, *outputs]

        while True:
            traced, before = self._trace(flat, inputs), self._sketches
            self._sketches = [
                [old if new is not None else None for old, new in zip(sketch, kept, strict=True)]
                for sketch, kept in zip(
                    before, map(partial(_shared, self._emitter), self._carried, traced.results), strict=True
                )
            ]
            if list(map(_unknown_axes, before)) == list(map(_unknown_axes, self._sketches)):
                return self._outline("body", traced)

    def outlined(
        self, role: str, build: Callable[[list[Expr], list[Expr]], Tensors], inputs: Sequence[StructInfo]
    ) -> _Outlined:
        return self._outline(role, self._trace(build, inputs))

    def call(self, callee: _Outlined, args: Tensors) -> Expr:
        """Inside the loop's own function."""
        sizes = [shape_of(callee.symbols)] if callee.symbols else []
        return callee.function(*sizes, *args, *(self._captured[var] for var in callee.captured))

    def run(
        self,
        goes_on: Callable[[list[Expr]], Expr],
        advance: Callable[[list[Expr], list[Expr]], Tensors],
        more: Tensors,
        whole: Tensors,
    ) -> list[Expr]:
        """Defines the loop and calls it. It carries `more` too, and passes `whole` on unchanged."""
        changing = [*self._state(), *(Var("stack" if dims_of(x) else "step", x.struct_info) for x in more)]
        fixed = [Var(getattr(x, "name", ""), x.struct_info) for x in whole]
        params = [*changing, *fixed, *self._captured.values()]
        symbols = self._undefined(params, list(self._symbols))
        builder = self.builder = self._function(self._name, symbols)
        name, sizes = str(builder.header.name), list(builder.params)
        params = [builder.adopt_param(builder.new_var(each.name, each.struct_info)) for each in params]
        state: list[Expr] = list(params[: len(changing)])
        unchanged: list[Expr] = list(params[len(changing) :])
        self._captured = dict(zip(self._captured, params[len(changing) + len(whole) :], strict=True))
        builder.update(ret_struct_info=TupleStructInfo(each.struct_info for each in state))
        itself = self._module.declare(name, builder.signature())
        with _emitting_into(builder):
            test = goes_on(state)
            builder.begin_branch()
            again = builder.end_branch(itself(*sizes, *advance(state, unchanged[: len(whole)]), *unchanged))
            builder.begin_branch()
            done = builder.end_branch(builder.emit(Tuple(tuple(state))))
            builder.set_result(builder.emit(If(test, again, done), "result"))
        self._module.define(name, builder.finish())
        args = [*([shape_of(symbols)] if symbols else []), *self._carried, *more, *whole, *self._captured]
        result = self._emitter.emit(Call(self._module.global_var(name), tuple(args)))
        sketches = [*self._sketches, *(list(dims_of(x)) for x in more)]
        return [_field(self._emitter, result, at, sketch) for at, sketch in enumerate(sketches)]

    def _state(self) -> list[Var]:
        return [
            Var("carried", TensorStructInfo(None, dtype_of(x), ndim=len(sketch)))
            if _unknown_axes(sketch)
            else Var("carried", x.struct_info)
            for x, sketch in zip(self._carried, self._sketches, strict=True)
        ]

    def _trace(
        self, build: Callable[[list[Expr], list[Expr]], Tensors], inputs: Sequence[StructInfo]
    ) -> _Traced:
        state = self._state()
        given = [Var("row" if at else "index", each) for at, each in enumerate(inputs)]

        def with_parameters() -> Tensors:
            for param in (*state, *given):
                self._outer.declare(param)
            return build(
                list(map(partial(_with_sizes_named, self._emitter), state, self._sketches)), list(given)
            )

        return _Traced([*state, *given], *_traced(self._emitter, with_parameters))

    def _outline(self, role: str, traced: _Traced) -> _Outlined:
        """Makes a function of the module from a callback's bindings."""
        free = [use for use in dict.fromkeys(uses(traced.scope)) if use in self._outer.visible]
        captured = [use for use in free if isinstance(use, Var)]
        params = [*traced.params, *captured]
        symbols = self._undefined(params, [use for use in free if isinstance(use, Symbol)])
        builder = self._function(f"{self._name}_{role}", symbols)
        copies = {each: builder.adopt_param(builder.new_var(each.name, each.struct_info)) for each in params}
        builder.set_result(Copier(builder, copies).scope(traced.scope))
        self._module.add(name := str(builder.header.name), builder.finish())
        self._symbols |= dict.fromkeys(symbols)
        self._captured |= {var: var for var in captured}
        return _Outlined(self._module.global_var(name), symbols, captured, traced.results)

    def _undefined(self, params: Sequence[Var], used: Sequence[Symbol]) -> list[Symbol]:
        """The symbols that a function needs, and that none of its parameters has as a size of its own."""
        types = TupleStructInfo(param.struct_info for param in params)
        defined = set(defined_symbols(types))
        needed = dict.fromkeys([*used, *mentioned(types)])
        return [each for each in needed if isinstance(each, Symbol) and each not in defined]

    def _function(self, hint: str, symbols: Sequence[Symbol]) -> FunctionBuilder:
        names = NameSupply()
        for taken in (str(self._outer.header.name), *self._module.functions):
            names.take(taken)
        builder = FunctionBuilder(self._module, Header(names.take(hint), is_private=True), strict=False)
        builder.origin = self._outer.origin
        if symbols:
            builder.add_param("sizes", ShapeStructInfo(symbols))
        return builder


@contextmanager
def _emitting_into(builder: FunctionBuilder) -> Iterator[None]:
    token = current_emitter.set(builder.emit)
    try:
        yield
    finally:
        current_emitter.reset(token)


def _traced(emitter: Emitter, build: Callable[[], Tensors]) -> tuple[SeqExpr, list[Expr]]:
    """A branch whose result is the tuple of what `build` gives."""
    builder, origin, results = emitter.builder, emitter.builder.origin, list[Expr]()
    builder.begin_branch()
    try:
        with emitter.scope():
            results = list(build())
    finally:  # after an error, the importer goes on in the scope around this one
        scope, builder.origin = builder.end_branch(Tuple(tuple(results))), origin
    return scope, results


def _truth(predicate: Expr) -> Expr:
    return reshaped(predicate, []) if dims_of(predicate) else predicate


def _have_one_rank(first: Expr, second: Expr) -> bool:
    return type_of(first).ndim == type_of(second).ndim >= 0


def _shared(emitter: Emitter, first: Expr, second: Expr) -> Sketch:
    """The sizes on which two tensors agree, and that have a meaning outside their branches."""
    if dtype_of(first) != dtype_of(second) or not _have_one_rank(first, second):
        raise UnsupportedError(
            f"a value must keep its dtype and rank, but {first.struct_info} becomes {second.struct_info}"
        )
    return [
        size if same_size(size, other) and _is_visible(emitter, size) else None
        for size, other in zip(dims_of(first), dims_of(second), strict=True)
    ]


def _is_visible(emitter: Emitter, size: Dim) -> bool:
    return all(symbol in emitter.builder.visible for symbol in symbols_in(size))


def _unknown_axes(sketch: Sketch) -> list[int]:
    return [axis for axis, size in enumerate(sketch) if size is None]


def _with_sizes_named(emitter: Emitter, x: Expr, sketch: Sketch) -> Expr:
    assert isinstance(x.struct_info, TensorStructInfo)
    if x.struct_info.dims is not None:
        return x
    sizes = [emitter.fresh_size() if size is None else size for size in sketch]
    return checked_cast(x, TensorStructInfo(sizes, dtype_of(x)))


def _field(emitter: Emitter, results: Expr, position: int, sketch: Sketch) -> Expr:
    """The emitter would give every axis a new symbol, where only some may need one."""
    with _emitting_into(emitter.builder):
        return _with_sizes_named(emitter, results[position], sketch)
