"""Reductions of a function's bindings, results and parameters."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from workbench.analysis import impure_call, nested_bindings, reachable, subexpressions, uses
from workbench.analysis.liveness import live_bindings
from workbench.analysis.usage import callees, child_scopes, leaf_operands, scopes
from workbench.builder import Rewriter
from workbench.builder.module import ModuleBuilder
from workbench.builder.substitution import Copier, builder_like
from workbench.ir import (
    OBJECT,
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    If,
    IRModule,
    StructInfo,
    Tuple,
    Var,
    tensor_of,
)
from workbench.tracing.shrinking.functions import public_functions
from workbench.tracing.shrinking.search import Candidate, chunks
from workbench.transform.cleanup.dead_code import without_unreachable


def fewer_bindings(module: IRModule) -> Iterator[Candidate]:
    """Delta debugging: removes a half of the bindings, then a quarter, and so on down to one."""
    for name, function in uncalled_functions(module):
        for removed in chunks(list(nested_bindings(function))):
            yield partial(_cut, module, name, removed)


def simpler_bindings(module: IRModule) -> Iterator[Candidate]:
    """Replaces a binding by one of its operands or branches, or drops a field from a tuple in it."""
    for binding in nested_bindings(module):
        value = binding.value
        if isinstance(value, If):
            for branch in child_scopes(value):
                yield _Edit(module, binding, lambda edit, arm=branch: Copier(edit.builder, {}).scope(arm))
        for simpler in (*_operands_like(binding), *_with_a_field_dropped(value)):
            yield _Edit(module, binding, lambda _, expr=simpler: expr)


def fewer_results(module: IRModule) -> Iterator[Candidate]:
    for name, function in uncalled_functions(module):
        result = function.body.body
        packed = next((b.value for b in function.body.bindings if b.var is result), result)
        if isinstance(packed, Tuple):
            for smaller in (*packed.fields, *_with_a_field_dropped(packed)):
                yield partial(_rebuilt, module, name, result=smaller)


def simpler_parameters(module: IRModule) -> Iterator[Candidate]:
    """Drops unused parameters, and makes parameters of tensor constants, which are long to write."""
    for name, function in uncalled_functions(module):
        used = set(uses(function.body))
        for unused in chunks([param for param in function.params if param not in used]):
            yield partial(_rebuilt, module, name, dropped=unused)
        constants = (part for part in subexpressions(function) if isinstance(part, Constant))
        for some in chunks([constant for constant in dict.fromkeys(constants) if constant.data.ndim]):
            yield partial(_constants_as_parameters, module, name, some)


def uncalled_functions(module: IRModule) -> list[tuple[str, Function]]:
    """Their signatures are free to change."""
    functions = module.relax_functions()
    called = {callee for function in functions.values() for callee in callees(function)}
    return [(name, function) for name, function in functions.items() if name not in called]


def _operands_like(binding: Binding) -> list[Expr]:
    operands = () if child_scopes(binding.value) else dict.fromkeys(leaf_operands(binding.value))
    return [operand for operand in operands if _kind(operand.struct_info) == _kind(binding.var.struct_info)]


def _kind(struct_info: StructInfo) -> object:
    """A tensor of another shape may do too, since the users of a value are inferred again."""
    return tensor.dtype if (tensor := tensor_of(struct_info)) else struct_info


def _with_a_field_dropped(value: Expr) -> Iterator[Expr]:
    if isinstance(value, Tuple) and len(value.fields) > 1:
        yield from (Tuple(value.fields[:at] + value.fields[at + 1 :]) for at in range(len(value.fields)))
    elif isinstance(value, Call):
        for at, arg in enumerate(value.args):
            for shorter in _with_a_field_dropped(arg):
                yield replace(value, args=(*value.args[:at], shorter, *value.args[at + 1 :]))


def _cut(module: IRModule, name: str, removed: Sequence[Binding]) -> IRModule:
    """What the removed bindings gave becomes parameters. If that was the result, what they took is."""
    function = module[name]
    gone, result = {binding.var for binding in removed}, function.body.body
    if gone.intersection(uses(result)):
        taken = {use for binding in removed for use in uses(binding)} | {*uses(result)}
        values = [b.var for b in function.body.bindings if b.var in taken and b.var not in gone]
        fields = tuple(value for value in values if tensor_of(value.struct_info)) or tuple(values)
        result = fields[0] if len(fields) == 1 else Tuple(fields)
    return _rebuilt(module, name, result=result, removed=removed)


def _constants_as_parameters(module: IRModule, name: str, constants: Iterable[Constant]) -> IRModule:
    params = {constant: Var("weight", constant.struct_info) for constant in constants}
    function = replace(module[name], params=(*module[name].params, *params.values()))
    copier = Copier(builder_like(function, ModuleBuilder(module)), {})
    copier.parameters(function)
    copier.values.update((constant, copier.values[param]) for constant, param in params.items())
    return module.with_functions({name: copier.finish(function)})


def _rebuilt(
    module: IRModule,
    name: str,
    *,
    result: Expr | None = None,
    removed: Collection[Binding] = (),
    dropped: Collection[Var] = (),
) -> IRModule:
    """The module with one function edited, and without the code that the edit leaves dead."""
    old = module[name]
    function = replace(old, body=replace(old.body, body=old.body.body if result is None else result))
    live = _still_live(old, function, set(removed))
    users: list[Binding | Expr] = [*live, *(scope.body for scope in scopes(function))]
    used = {use for part in users for use in uses(part)}
    added = [binding.var for binding in removed if binding.var in used]
    function = _with_parameters(function, added, dropped)
    return _without_newly_unreachable(module, _Pruner(module.with_functions({name: function}), name, live)())


def _still_live(old: Function, new: Function, removed: set[Binding]) -> set[Binding]:
    """Code that was dead already stays, since a pass may trip over it."""
    needed = live_bindings(old, _has_effects)
    blocks = tuple(
        replace(block, bindings=tuple(b for b in block.bindings if b not in removed))
        for block in new.body.blocks
    )
    new = replace(new, body=replace(new.body, blocks=blocks))
    return live_bindings(new, lambda binding: binding not in needed or _has_effects(binding)) - removed


def _has_effects(binding: Binding) -> bool:
    return impure_call(binding.value) is not None


def _with_parameters(function: Function, added: Sequence[Var], dropped: Collection[Var]) -> Function:
    """Under `num_input`, a value that depended on weights alone is a weight, and any other is an input."""
    params = [param for param in (*function.params, *added) if param not in dropped]
    if (count := function.attrs.get("num_input")) is not None:
        varying: set[object] = set(function.params[: int(count)])
        for binding in nested_bindings(function):
            if varying.intersection(uses(binding)):
                varying.add(binding.var)
        params.sort(key=lambda param: param not in varying)
        function = function.with_attr("num_input", len(varying.intersection(params)))
    return replace(function, params=tuple(params), ret_struct_info=OBJECT)


def _without_newly_unreachable(old: IRModule, new: IRModule) -> IRModule:
    unreached = set(old) - set(reachable(old, public_functions(old)))
    return without_unreachable(new, [*public_functions(new), *unreached])


class _Reinferring(Rewriter):
    """Infers all struct info afresh, and keeps each binding's origin."""

    def __call__(self) -> IRModule:
        return self.rewrite_module()

    def stays_output(self, binding: Binding) -> bool:
        return False

    def rewrite_return_type(self, function: Function) -> None:
        return None


class _Pruner(_Reinferring):
    def __init__(self, module: IRModule, name: str, live: set[Binding]) -> None:
        super().__init__(module)
        self._name, self._live = name, live

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        return binding.value if self.function_name != self._name or binding in self._live else None


class _Edit(_Reinferring):
    """Gives one binding another value. A variable or a constant takes the binding's place altogether."""

    def __init__(self, module: IRModule, target: Binding, value: Callable[..., Expr]) -> None:
        super().__init__(module)
        self._target, self._value = target, value

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        if binding is not self._target:
            return binding.value
        if not isinstance(value := self._value(self), Var | Constant):
            return value
        self.replace_uses(binding.var, value)
        return None
