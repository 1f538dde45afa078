"""Lambda lifting: moving local functions up into their module.

What a function captures becomes its last parameters, in the order of use: variables, and each symbol that no
other parameter is known to carry. Its binding becomes `R.make_closure`, or vanishes if it captures nothing.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain, count
from typing import Any

from workbench.analysis import subexpressions, uses
from workbench.analysis.usage import child_scopes
from workbench.builder import FunctionBuilder, Rewriter
from workbench.builder.substitution import Copier, builder_like
from workbench.ir import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    IRModule,
    Origin,
    PrimStructInfo,
    PrimValue,
    StructInfo,
    Var,
)
from workbench.ir.relations import defined_symbols, mentioned, restrict
from workbench.ops.calls import invoke_closure, invoke_pure_closure, make_closure
from workbench.symbolic import Symbol, same_size
from workbench.transform.functions.arguments import sizes_given_by
from workbench.transform.passes import Pass, PassContext


def LambdaLift() -> Pass:
    """Make every local function a private function of the module, and a closure if it captures anything."""

    def lift(module: IRModule, context: PassContext) -> IRModule:
        names = _lifted_names(module)
        return _Lifter(module, names).rewrite_module() if names else module

    return Pass("LambdaLift", lift, opt_level=1)


class _Lifter(Rewriter):
    def __init__(self, module: IRModule, names: Mapping[str, list[str]]) -> None:
        super().__init__(module)
        self._names = {name: iter(lifted) for name, lifted in names.items()}
        self._mentions: Counter[Var] = Counter()
        self._calls: defaultdict[Var, list[Call]] = defaultdict(list)

    def prepare(self, function: Function) -> None:
        for part in subexpressions(function):
            if isinstance(part, Var):
                self._mentions[part] += 1
            elif isinstance(part, Call) and isinstance(part.op, Var):
                self._calls[part.op].append(part)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        match binding.value:
            case Function() as function:
                lifted, captured = self._lift(binding, function)
                if captured:
                    return make_closure.call(lifted, captured)
                self.replace_uses(binding.var, lifted)
                return None
            case Call(op=Var(struct_info=FuncStructInfo() as signature) as callee) as call:
                if not isinstance(self.builder.normalize(callee).struct_info, FuncStructInfo):
                    invoke = invoke_pure_closure if signature.purity else invoke_closure
                    return invoke.call(callee, call.args, ty_args=[call.struct_info])
        return binding.value

    def _always_passed(self, var: Var, function: Function) -> set[Symbol]:
        """The symbols of a local function's parameters that every call is known to give their own values.

        Any other that the enclosing function defines is a check, which needs the value to compare with.
        """
        if len(self._calls[var]) < self._mentions[var]:
            return set()
        own = {symbol for param in function.params for symbol in defined_symbols(param.struct_info)}
        for call in self._calls[var]:
            sizes = sizes_given_by(function.params, call.args)
            own = {symbol for symbol in own if symbol in sizes and same_size(sizes[symbol], symbol)}
        return own

    def _lift(self, binding: Binding, function: Function) -> tuple[GlobalVar, list[Expr]]:
        """Define the module's function, and give it with the arguments that stand for what it captured."""
        name, enclosing = next(self._names[self.function_name]), self.builder
        free = _free_names(function, binding.var, enclosing)
        known = {
            var: found for var in free if isinstance(found := enclosing.replacements.get(var), GlobalVar)
        }
        variables = [var for var in free if isinstance(var, Var) and var not in known]
        defined = {s for var in variables for s in defined_symbols(var.struct_info)}
        defined |= self._always_passed(binding.var, function)
        captured = [each for each in free if each not in known and each not in defined]

        builder = builder_like(function, self.module)
        builder.origin = Origin.helping(self.pass_name, binding.origin)
        closer = _Closer(builder, known, binding.var, name)
        closer.add_parameters(function, captured)
        self.module.declare(name, builder.signature())
        closed = closer.finish(replace(function, ret_struct_info=builder.signature().ret))
        self.module.define(name, self.rewrite_function(closed))
        self.builder = enclosing
        return self.module.global_var(name), closer.captured


def _free_names(function: Function, bound_to: Var, builder: FunctionBuilder) -> list[Any]:
    """What a local function takes from around it. A shape variable comes before what it shapes."""
    found: dict[Any, None] = {}

    def add(name: Any) -> None:
        if name not in found and name is not bound_to and name not in function.params:
            for inner in mentioned(name.struct_info) if isinstance(name, Var) else ():
                add(inner)
            found[name] = None

    for use in chain(uses(function.body), uses(function)):
        if isinstance(use, Var) or use in builder.visible:
            add(use)
    return list(found)


class _Closer(Copier):
    """Copies a local function into one that captures nothing, and that calls itself by its new name."""

    def __init__(self, builder: FunctionBuilder, values: Mapping[Any, Any], itself: Var, name: str) -> None:
        super().__init__(builder, values)
        self._itself, self._name = itself, name
        self.captured: list[Expr] = []
        """The arguments for the new parameters, as the enclosing function writes them."""

    def add_parameters(self, function: Function, captured: list[Var | Symbol]) -> None:
        builder = self.builder
        self.captured = [each if isinstance(each, Var) else PrimValue(each) for each in captured]
        # A parameter's shape cannot be a later parameter, so a cast states it instead.
        later = {each for each in captured if isinstance(each, Var)}
        loosened = [param for param in function.params if not later.isdisjoint(mentioned(param.struct_info))]
        for each in (*function.params, *captured):
            if isinstance(each, Symbol):
                builder.add_param(each.name, PrimStructInfo(each.dtype, each))
            else:
                stated = _without_variables(each.struct_info) if each in loosened else each.struct_info
                self.values[each] = builder.adopt_param(builder.new_var(each.name, self.struct_info(stated)))
        for param in loosened:
            stated = self.struct_info(param.struct_info)
            self.values[param] = builder.match_cast(self.values[param], stated, param.name)
        builder.update(ret_struct_info=_without_variables(function.ret_struct_info))

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Call) and expr.op is self._itself:
            return Call(self._lifted(), tuple(map(self.expr, (*expr.args, *self.captured))))
        if expr is not self._itself:
            return super().expr(expr)
        if not self.captured:
            return self._lifted()
        closure = make_closure.call(self._lifted(), [*map(self.expr, self.captured)])
        return self.builder.emit(closure, self._itself.name, self.struct_info(expr.struct_info))

    def _lifted(self) -> GlobalVar:
        return self.builder.module.global_var(self._name)


def _without_variables(struct_info: StructInfo) -> StructInfo:
    return restrict(struct_info, {name for name in mentioned(struct_info) if isinstance(name, Symbol)})


def _lifted_names(module: IRModule) -> dict[str, list[str]]:
    """For each function, the new names of its local functions, in the order in which they are written."""
    paths = [path for name, f in module.relax_functions().items() for path in _paths(f, (name,))]
    chosen: dict[int, str] = {}
    taken = set(module)
    for spell in (lambda path: f"{path[0]}_{path[-1]}", "_".join):
        proposed = {index: spell(path) for index, path in enumerate(paths) if index not in chosen}
        counts = Counter(proposed.values())
        chosen |= {index: name for index, name in proposed.items() if counts[name] == 1 and name not in taken}
        taken.update(chosen.values())
    numbered: defaultdict[str, Iterator[int]] = defaultdict(count)
    names: defaultdict[str, list[str]] = defaultdict(list)
    for index, path in enumerate(paths):
        if index not in chosen:
            stem = "_".join(path)
            chosen[index] = next(name for n in numbered[stem] if (name := f"{stem}_{n}") not in taken)
            taken.add(chosen[index])
        names[path[0]].append(chosen[index])
    return names


def _paths(expr: Expr, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """The names that lead to each local function."""
    for binding in (binding for scope in child_scopes(expr) for binding in scope.bindings):
        inner = path
        if isinstance(binding.value, Function):
            yield (inner := (*path, binding.var.name))
        yield from _paths(binding.value, inner)
