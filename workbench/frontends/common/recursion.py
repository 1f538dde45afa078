"""Making the functions of a loop: its body, its condition, and the one that calls itself."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from workbench.analysis import uses
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.builder.substitution import Copier
from workbench.errors import WorkbenchError
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.names import identifier
from workbench.frontends.common.scopes import (
    Sketch,
    Tensors,
    as_branch,
    emitting_into,
    field_of,
    shared_sizes,
    unknown_axes,
    with_sizes_named,
)
from workbench.frontends.common.values import dims_of, dtype_of, shape_of
from workbench.ir import (
    Call,
    Expr,
    GlobalVar,
    If,
    SeqExpr,
    ShapeStructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
)
from workbench.ir.relations import defined_symbols, mentioned
from workbench.symbolic import Symbol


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


class TailRecursion:
    """One loop. Call `body` first, which settles the types of the carried values, and `run` last."""

    builder: FunctionBuilder
    """Of the loop's own function, once `run` has begun it."""

    def __init__(self, emitter: Emitter, name: str, carried: Tensors, symbols: Iterable[Symbol] = ()) -> None:
        self._emitter, self._outer, self._carried = emitter, emitter.builder, list(carried)
        assert isinstance(self._outer.module, ModuleBuilder)
        self._module, self._name = self._outer.module, identifier(name)
        self._sketches: list[Sketch] = [list(dims_of(x)) for x in carried]
        self._symbols = dict.fromkeys(symbols)
        self._captured: dict[Var, Var] = {}
        """The loop's parameter for each variable of the function around it."""

    def body(
        self, build: Callable[[list[Expr], list[Expr]], tuple[Tensors, Tensors]], inputs: Sequence[Var]
    ) -> _Outlined:
        """Traces the body again, with fewer sizes known, until it keeps those of the carried values."""

        def flat(state: list[Expr], given: list[Expr]) -> Tensors:
            carried, outputs = build(state, given)
            if len(carried) != len(state):
                raise WorkbenchError(
                    f"the loop carries {len(state)} values, and its body gives {len(carried)}"
                )
            return [*carried, *outputs]

        mark = self._module.mark()
        while True:
            traced, changed = self._trace(flat, inputs), False
            for sketch, first, last in zip(self._sketches, self._carried, traced.results, strict=False):
                for axis in unknown_axes(shared_sizes(self._emitter, first, last)):
                    changed, sketch[axis] = changed or sketch[axis] is not None, None
            if not changed:
                return self._outline("body", traced)
            self._module.rewind(mark)  # the functions of the loops inside it

    def outlined(
        self, role: str, build: Callable[[list[Expr], list[Expr]], Tensors], inputs: Sequence[Var]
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
        with emitting_into(builder):
            test = goes_on(state)
            builder.begin_branch()
            again = builder.end_branch(itself(*sizes, *advance(state, unchanged[: len(whole)]), *unchanged))
            builder.begin_branch()
            done = builder.end_branch(builder.emit(Tuple(tuple(state))))
            builder.set_result(builder.emit(If(test, again, done), "result"))
        self._module.add(name, builder.finish())
        args = [*([shape_of(symbols)] if symbols else []), *self._carried, *more, *whole, *self._captured]
        result = self._emitter.emit(Call(self._module.global_var(name), tuple(args)))
        sketches = self._sketches + [shared_sizes(self._emitter, x, x) for x in more]
        return [field_of(self._emitter, result, at, sketch) for at, sketch in enumerate(sketches)]

    def _state(self) -> list[Var]:
        return [
            Var("carried", TensorStructInfo(None, dtype_of(x), ndim=len(sketch)))
            if unknown_axes(sketch)
            else Var("carried", x.struct_info)
            for x, sketch in zip(self._carried, self._sketches, strict=True)
        ]

    def _trace(self, build: Callable[[list[Expr], list[Expr]], Tensors], inputs: Sequence[Var]) -> _Traced:
        state = self._state()

        def with_parameters() -> Tensors:
            for param in (*state, *inputs):
                self._outer.declare(param)
            return build(
                list(map(partial(with_sizes_named, self._emitter), state, self._sketches)), list(inputs)
            )

        return _Traced([*state, *inputs], *as_branch(self._emitter, with_parameters))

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
