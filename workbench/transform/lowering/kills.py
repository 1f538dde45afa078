"""Ending each variable once nothing needs it, so that its memory can be freed."""

from collections import defaultdict

from workbench.analysis import nested_bindings, uses
from workbench.analysis.lowered import victim_of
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
    SeqExpr,
    ShapeStructInfo,
    Var,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.memory import alloc_storage, kill_object, kill_storage, kill_tensor, vm_alloc_storage
from workbench.transform.cleanup.canonical_bindings import canonicalized
from workbench.transform.lowering.lowerer import Lowerer, scopes
from workbench.transform.passes import Pass, PassContext

_KILLS_IN_ORDER = (kill_tensor, kill_storage, kill_object)


def KillAfterLastUse() -> Pass:
    """Kill each tensor, storage and object right after its last use. Second names are removed first."""

    def insert_kills(module: IRModule, context: PassContext) -> IRModule:
        module = _SecondNameRemover(canonicalized(module)).rewrite_module()
        return _KillInserter(module).rewrite_module()

    return Pass("KillAfterLastUse", insert_kills)


class _SecondNameRemover(Rewriter):
    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is None:
            self._used = {use for binding in nested_bindings(function) for use in uses(binding)}
            self._used.update(use for scope in scopes(function) for use in uses(scope.body))
        return super().rewrite_function(function, bound_to)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        var, value = binding.var, binding.value
        is_check = isinstance(binding, MatchCast) and var.struct_info != value.struct_info
        if not isinstance(value, Var) or is_check or var in self._used:
            return value
        self.replace_uses(var, value)
        return None


class _KillInserter(Lowerer):
    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is None:
            killed = set(map(victim_of, nested_bindings(function)))
            self._kills: defaultdict[Binding, list[tuple[Operator, Var]]] = defaultdict(list)
            for scope in scopes(function):
                last_users = _last_users(scope)
                for binding in scope.bindings:
                    user, kill = last_users.get(binding.var), _kill_for(binding)
                    if user and kill and binding.var not in killed:
                        self._kills[user].append((kill, binding.var))
        return super().rewrite_function(function, bound_to)

    def gains_effects(self, binding: Binding) -> bool:
        return binding in self._kills

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        for kill, victim in sorted(self._kills.get(binding, ()), key=lambda k: _KILLS_IN_ORDER.index(k[0])):
            self.builder.emit(kill.call(victim), f"kill_{victim.name}")


def _last_users(scope: SeqExpr) -> dict[object, Binding | None]:
    """The binding after which each variable can go, or None if it lasts to the end of the scope.

    As in TVM, whatever is still in use at the scope's first branch or local function lasts. That covers what
    a closure captures, which is needed for as long as the closure can be called.
    """
    users: dict[object, Binding | None] = {}
    is_straight = True
    for binding in scope.bindings:
        is_straight = is_straight and not isinstance(binding.value, If | Function)
        users.update(dict.fromkeys(uses(binding), binding if is_straight else None))
    return users | dict.fromkeys(uses(scope.body))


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
