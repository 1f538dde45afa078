"""Killing each variable at the end of its live range, so that its memory can be freed."""

from collections import defaultdict
from itertools import takewhile

from workbench.analysis import nested_bindings, uses
from workbench.analysis.liveness import Liveness
from workbench.analysis.lowered import killed_variable
from workbench.analysis.usage import scopes
from workbench.builder import Rewriter
from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    FuncStructInfo,
    Function,
    If,
    IRModule,
    MatchCast,
    PrimStructInfo,
    ShapeStructInfo,
    Var,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.memory import alloc_storage, kill_object, kill_storage, kill_tensor, vm_alloc_storage
from workbench.transform.cleanup.canonical_bindings import canonicalized
from workbench.transform.lowering.lowerer import Lowerer
from workbench.transform.passes import Pass, PassContext

_KILLS_IN_ORDER = (kill_tensor, kill_storage, kill_object)


def KillAfterLastUse() -> Pass:
    """Kill each tensor, storage and object right after its last use. Aliases are removed first."""

    def insert_kills(module: IRModule, context: PassContext) -> IRModule:
        module = canonicalized(module)
        if any(isinstance(binding.value, Var) for binding in nested_bindings(module)):
            module = _UnusedAliasRemover(module).rewrite_module()
        return _KillInserter(module).rewrite_module()

    return Pass("KillAfterLastUse", insert_kills)


class _UnusedAliasRemover(Rewriter):
    def prepare(self, function: Function) -> None:
        self._used = {use for binding in nested_bindings(function) for use in uses(binding)}
        self._used.update(use for scope in scopes(function) for use in uses(scope.body))

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        var, value = binding.var, binding.value
        is_check = isinstance(binding, MatchCast) and var.struct_info != value.struct_info
        if not isinstance(value, Var) or is_check or var in self._used:
            return value
        self.replace_uses(var, value)
        return None


class _KillInserter(Lowerer):
    def prepare(self, function: Function) -> None:
        killed = set(map(killed_variable, nested_bindings(function)))
        self._kills: defaultdict[Binding, list[tuple[Operator, Var]]] = defaultdict(list)
        for scope in scopes(function):
            kills = {each.var: _kill_for(each) for each in scope.bindings if each.var not in killed}
            dying = Liveness(scope.bindings, scope.body).dying()
            # As in TVM, whatever is live at the scope's first branch or local function is never killed.
            # That covers what a closure captures, which lives for as long as the closure can be called.
            for user in takewhile(lambda each: not isinstance(each.value, If | Function), scope.bindings):
                for var in dying[user]:
                    if var is not user.var and (kill := kills.get(var)):
                        self._kills[user].append((kill, var))

    def gains_effects(self, binding: Binding) -> bool:
        return binding in self._kills

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        for kill, dead in sorted(self._kills.get(binding, ()), key=lambda k: _KILLS_IN_ORDER.index(k[0])):
            self.builder.emit(Call(kill, (dead,)), f"kill_{dead.name}")


def _kill_for(binding: Binding) -> Operator | None:
    """None for what holds no memory of its own."""
    value, struct_info = binding.value, binding.var.struct_info
    if isinstance(value, Constant) or isinstance(
        struct_info, FuncStructInfo | ShapeStructInfo | PrimStructInfo
    ):
        return None
    if isinstance(value, Call) and value.op in (alloc_storage, vm_alloc_storage):
        return kill_storage
    return kill_tensor if tensor_of(struct_info) else kill_object
