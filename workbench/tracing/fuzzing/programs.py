"""Writing a graph as a module, with dataflow blocks, branches, functions, tuples, casts and effects.

None of these changes what the graph computes, so its values say what the module must return.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from random import Random
from typing import Any, TypeAlias

import numpy as np

from workbench.analysis import subexpressions, uses
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.ir import (
    Attrs,
    Binding,
    Call,
    Constant,
    Expr,
    If,
    IRModule,
    MatchCast,
    Op,
    PrimValue,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from workbench.ir.relations import defined_symbols
from workbench.ops import Operator
from workbench.ops.calls import call_packed
from workbench.runtime import Shape
from workbench.symbolic import Symbol
from workbench.tracing.fuzzing.calls import drawable_operators
from workbench.tracing.fuzzing.generator import GraphGenerator
from workbench.tracing.fuzzing.graphs import Graph, free_variables

FEATURES = (
    "dataflow",
    "branches",
    "private",
    "local",
    "captured sizes",
    "repeated calls",
    "aliases",
    "tuples",
    "casts",
    "effects",
    "weights",
    "dead",
)
PLAIN = frozenset({"dataflow", "weights"})
EFFECT = "vm.builtin.copy"
"""The impure function that programs call. It returns its argument's value, here and on TVM's VM."""

Run: TypeAlias = Sequence[Binding]


@dataclass(frozen=True, slots=True)
class Program:
    """A module, arguments for its `main`, and the `result` that each call gave as it was drawn."""

    module: IRModule
    inputs: list[Any]
    result: Any


def random_program(
    seed: int,
    calls: int = 12,
    *,
    operators: Sequence[Operator] | None = None,
    features: Collection[str] | None = None,
    **swarm: Any,
) -> Program:
    """One program. The seed chooses what is left out, among it the other fields of its `Swarm`."""
    random = Random(seed)
    generator = GraphGenerator(random, operators or drawable_operators())
    graph = Graph()
    while not graph.nodes:
        graph = generator.grown(graph, calls, replace(generator.swarm(), **swarm))
    return written(
        graph, draw_features(random, is_plain=seed % 2 == 0) if features is None else features, seed
    )


def draw_features(random: Random, *, is_plain: bool) -> frozenset[str]:
    """A plain program is one block, as an imported model is."""
    shares = dict.fromkeys(FEATURES, 0 if is_plain else 0.4) | {"dataflow": 0.92, "weights": 0.3}
    return frozenset(feature for feature, share in shares.items() if random.random() < share)


def written(graph: Graph, features: Collection[str], seed: int) -> Program:
    return _Writer(graph, features, Random(seed)).program()


class _Writer:
    """A builder's `replacements` hold what stands for each of the graph's variables."""

    def __init__(self, graph: Graph, features: Collection[str], random: Random) -> None:
        self._graph, self._features, self._random = graph, features, random
        self._module = ModuleBuilder()
        self._main = FunctionBuilder(self._module, Header("main", "effects" not in features), strict=False)
        self._inputs: list[Any] = []
        self._flags: dict[Var, bool] = {}
        self._symbol_count = 0
        self._is_intricate = not {"branches", "private", "local", "effects"}.isdisjoint(features)

    def program(self) -> Program:
        graph, main, random = self._graph, self._main, self._random
        bindings, inputs = graph.bindings, free_variables(graph.bindings)
        weights = [var for var in inputs[1:] if self._has("weights", 0.6)]
        for _ in range(2 * ("branches" in self._features)):
            flag = self._add_input("flag", TensorStructInfo((), "bool"), np.array(random.random() < 0.5))
            self._flags[flag] = bool(self._inputs[-1])
        if symbols := _undefined_symbols(bindings, inputs):
            self._add_input("sizes", ShapeStructInfo(symbols), Shape(graph.values[each] for each in symbols))
        for stem, group in ("x", [var for var in inputs if var not in weights]), ("w", weights):
            for index, var in enumerate(group):
                main.replacements[var] = self._add_input(f"{stem}{index}", var.struct_info, graph.values[var])
        if weights:
            main.update(attrs=Attrs({"num_input": len(self._inputs) - len(weights)}))
        used = {use for binding in bindings for use in uses(binding)}
        returned = [
            var
            for var in graph.results[:-1]
            if (random.random() < 0.08 if var in used else not self._has("dead", 0.3))
        ] + graph.results[-1:]
        self._write(main, bindings, returned, depth=2)
        main.set_result(_packed(returned))
        self._module.add("main", main.finish())
        result = tuple(graph.values[var] for var in returned)
        return Program(self._module.finish(), self._inputs, result[0] if len(result) == 1 else result)

    def _has(self, feature: str, share: float) -> bool:
        return feature in self._features and self._random.random() < share

    def _add_input(self, name: str, struct_info: StructInfo, value: Any) -> Var:
        self._inputs.append(value)
        return self._main.add_param(name, struct_info)

    def _write(self, builder: FunctionBuilder, bindings: Run, needed: Collection[Var], depth: int) -> None:
        """Writes `bindings` in runs, each in a form of its own. What follows them uses the `needed`."""
        forms: dict[str, Callable[[FunctionBuilder, Run, list[Var], int], None]] = {
            "private": partial(self._write_function, is_local=False),
            "local": partial(self._write_function, is_local=True),
            "branches": self._write_branches,
        }
        nested = [form for feature, form in forms.items() if depth and feature in self._features]
        while bindings:
            length = self._random.randint(1, 8) if self._is_intricate else len(bindings)
            run, bindings = bindings[:length], bindings[length:]
            later = {*needed, *free_variables(bindings)}
            outputs = [b.var for b in run if b.var in later or self._has("dead", 0.2)] or [run[-1].var]
            # A size that is named inside a function or a branch would be unknown after it.
            names_sizes = any(isinstance(binding, MatchCast) for binding in run)
            form = self._write_block if names_sizes else self._random.choice([self._write_block, *nested])
            form(builder, run, outputs, depth - 1)

    def _write_block(self, builder: FunctionBuilder, run: Run, outputs: list[Var], depth: int) -> None:
        if self._has("dataflow", 0.6 if self._is_intricate else 1):
            builder.begin_dataflow()
        for binding in run:
            value = binding.value
            if isinstance(value, Call) and self._has("aliases", 0.3):
                args = (builder.emit(x) if _can_be_named(x) else x for x in value.args)
                value = Call(value.op, tuple(args), value.attrs)
            is_cast = isinstance(binding, MatchCast)
            var = builder.match_cast(value, binding.var.struct_info) if is_cast else builder.emit(value)
            self._bind(builder, binding.var, self._disguised(builder, var))
        builder.end_dataflow()

    def _disguised(self, builder: FunctionBuilder, var: Var) -> Var:
        """The same value, perhaps by way of an alias, a tuple, a cast or an impure call."""
        random, stated = self._random, var.struct_info
        if self._has("aliases", 0.25):
            var = builder.emit(var)
        if not isinstance(stated, TensorStructInfo) or stated.dims is None:
            return var
        if self._has("tuples", 0.25):
            others = [
                x
                for x in builder.visible
                if isinstance(x, Var) and isinstance(x.struct_info, TensorStructInfo)
            ]
            fields: list[Expr] = [*random.choices(others[-4:], k=random.randint(0, 2))]
            fields.insert(index := random.randint(0, len(fields)), var)
            var = builder.emit(TupleGetItem(builder.emit(Tuple(tuple(fields))), index))
        if self._has("casts", 0.25):
            loose = TensorStructInfo(None, stated.dtype, ndim=stated.ndim)
            source = builder.match_cast(var, loose) if random.random() < 0.5 else var
            if not stated.dims or stated.dtype == "bool" or random.random() < 0.4:
                var = builder.match_cast(source, stated)
            else:  # a new name for a size, which a tensor of ones then uses
                self._symbol_count += 1
                dims = Symbol.named(f"rows{self._symbol_count}"), *stated.dims[1:]
                builder.match_cast(source, TensorStructInfo(dims, stated.dtype))
                var = builder.emit(var * Op.named("max")(Op.named("ones")(dims, stated.dtype)))
        if builder.allows_effects and not builder.scope.in_dataflow and self._has("effects", 0.3):
            var = builder.emit(call_packed(EFFECT, var, ty_args=stated))
        return var

    def _write_branches(self, builder: FunctionBuilder, run: Run, outputs: list[Var], depth: int) -> None:
        """The arm that the inputs do not take computes the same, and then gives zeros."""
        (condition, holds), arms = self._condition(builder, run), []
        for is_taken in holds, not holds:
            builder.begin_branch()
            self._write(builder, run, outputs, depth)
            results = [
                x
                if is_taken or not isinstance(x.struct_info, TensorStructInfo)
                else Op.named("zeros_like")(x)
                for x in outputs
            ]
            arms.append(builder.end_branch(builder.emit(_packed(results))))
        self._unpack(builder, outputs, If(condition, *arms))

    def _condition(self, builder: FunctionBuilder, run: Run) -> tuple[Expr, bool]:
        """A constant, a flag, a test of a size or a test of data, with its value on the inputs."""
        values, limit = self._graph.values, self._random.randint(2, 9)
        found: list[tuple[Expr, bool]] = [(Constant.of(np.array(limit > 5)), limit > 5)]
        found += [(flag, holds) for flag, holds in self._flags.items() if flag in builder.visible]
        for symbol in builder.visible:
            if isinstance(symbol, Symbol) and symbol in values:
                found.append((PrimValue(symbol > limit), values[symbol] > limit))
        for var in free_variables(run)[:2]:
            # The largest element must be far from the limit, or rounding could choose the arm.
            if getattr(var.struct_info, "dtype", None) == "float32" and abs(values[var].max() - 1) > 0.2:
                found.append(
                    (Op.named("max")(var) > Constant.of(np.array(1, "float32")), values[var].max() > 1)
                )
        return self._random.choice(found)

    def _write_function(
        self, builder: FunctionBuilder, run: Run, outputs: list[Var], depth: int, *, is_local: bool
    ) -> None:
        """A private function is passed all that it uses. A local one captures some of it."""
        passed = [var for var in free_variables(run) if not is_local or self._random.random() < 0.5]
        args = [builder.atom(var) for var in passed]
        if self._has("dead", 0.4):
            args.append(Constant.of(np.array(1, "float32")))
        captures_sizes = is_local and "captured sizes" in self._features
        if not captures_sizes and (symbols := _undefined_symbols(run, passed)):
            args.append(ShapeExpr(symbols))  # type: ignore[arg-type]
        callee = FunctionBuilder(
            self._module, Header(is_private=not is_local), builder if is_local else None, strict=False
        )
        outside = dict(builder.replacements)
        params: list[Var]
        if args and self._has("tuples", 0.5):
            packed = callee.add_param("args", TupleStructInfo(arg.struct_info for arg in args))
            params = [callee.emit(TupleGetItem(packed, index)) for index in range(len(args))]
            args = [Tuple(tuple(args))]
        else:
            params = [callee.add_param("p", arg.struct_info) for arg in args]
        callee.replacements.update(zip(passed, params, strict=False))
        self._write(callee, run, outputs, depth)
        callee.set_result(_packed(outputs))
        function = callee.finish()
        builder.replacements.update(outside)
        if not is_local:
            self._module.add(name := f"helper{len(self._module.functions)}", function)
        target = builder.emit(function, "local") if is_local else self._module.global_var(name)
        # TVM cannot read a tuple that is written out as the argument of a local function.
        args = [builder.emit(arg) if is_local and isinstance(arg, Tuple) else arg for arg in args]
        if self._has("dataflow", 0.5):
            builder.begin_dataflow()
        for _ in range(1 + self._has("repeated calls", 0.5)):
            self._unpack(builder, outputs, Call(target, tuple(args)))
        builder.end_dataflow()

    def _unpack(self, builder: FunctionBuilder, outputs: list[Var], value: Expr) -> None:
        whole = builder.emit(value)
        for index, var in enumerate(outputs):
            self._bind(builder, var, whole if len(outputs) == 1 else builder.emit(TupleGetItem(whole, index)))

    def _bind(self, builder: FunctionBuilder, var: Var, successor: Var) -> None:
        """A cast restores what the type of a call or a branch has lost."""
        is_alike = successor.struct_info == var.struct_info
        builder.replacements[var] = successor if is_alike else builder.match_cast(successor, var.struct_info)


def _can_be_named(operand: Expr) -> bool:
    """A variable would hide the values of scalars from inference."""
    return not any(isinstance(part, PrimValue) for part in subexpressions(operand))


def _packed(values: Sequence[Expr]) -> Expr:
    return values[0] if len(values) == 1 else Tuple(tuple(values))


def _undefined_symbols(run: Run, params: Sequence[Var]) -> list[Symbol]:
    """The sizes that a function of these parameters needs, and that neither they nor its casts define."""
    types = [var.struct_info for var in params]
    needed = [use for each in (*run, *(Binding(var, var) for var in params)) for use in uses(each)]
    types += [each.var.struct_info for each in run if isinstance(each, MatchCast)]
    defined = {symbol for each in types for symbol in defined_symbols(each)}
    return [use for use in dict.fromkeys(needed) if isinstance(use, Symbol) and use not in defined]
