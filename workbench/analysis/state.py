"""Calls that use a cache. TVM's frontends write them as pure, although each depends on those before it."""

from collections.abc import Callable
from functools import cache

from workbench.analysis.usage import reachable, subexpressions
from workbench.ir import Call, Expr, GlobalVar, IRModule, ObjectStructInfo, leaves
from workbench.ops.calls import packed_callee
from workbench.ops.vm import has_state


def state_users(module: IRModule) -> Callable[[Expr], bool]:
    """A test of whether an expression passes an object to a cache's builtin, or to a function that calls one.

    Such a call must stay even if its result is unused, because it may append to the cache.
    """

    @cache
    def calls_builtin(name: str) -> bool:
        return any(has_state(packed_callee(part) or "") for part in subexpressions(module[name]))

    @cache
    def reaches_builtin(name: str) -> bool:
        return name in module and any(map(calls_builtin, reachable(module, [name])))

    def is_user(call: Call) -> bool:
        if not any(
            isinstance(leaf, ObjectStructInfo) for arg in call.args for leaf in leaves(arg.struct_info)
        ):
            return False
        if isinstance(call.op, GlobalVar):
            return reaches_builtin(call.op.name)
        return has_state(packed_callee(call) or "")

    return lambda expr: any(isinstance(part, Call) and is_user(part) for part in subexpressions(expr))
