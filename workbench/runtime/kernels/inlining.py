"""Inlining the kernels that a kernel calls, as the host's half does once TVM has split off the device's."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from workbench.analysis.caching import once_per_module
from workbench.ir import IRModule
from workbench.ir.kernel import (
    Allocate,
    Buffer,
    DeclBuffer,
    Evaluate,
    Let,
    PrimFunc,
    Return,
    Stmt,
    statements,
    subexpressions,
)
from workbench.ir.kernel_exprs import GlobalCall, Intrinsic, StringImm
from workbench.ir.scalars import kernel_scalar
from workbench.symbolic import PrimExpr, Symbol
from workbench.tir.visitors import PyStmtExprMutator, renew_defs


def with_inlined_kernels(module: IRModule) -> IRModule:
    """The module with no calls between kernels, but for those that recurse or whose value is used."""
    changed = _callers_inlined(module)
    return module.with_functions(changed) if changed else module


@once_per_module
def _callers_inlined(module: IRModule) -> Mapping[str, PrimFunc]:
    def inlined(name: str, callers: frozenset[str]) -> PrimFunc:
        names = (each for each in _callees(kernels[name]) if each in kernels and each not in callers | {name})
        callees = tuple((each, inlined(each, callers | {name})) for each in names)
        return _inlined(kernels[name], callees) if callees else kernels[name]

    kernels = {name: each for name, each in module.functions.items() if isinstance(each, PrimFunc)}
    return {name: inlined(name, frozenset()) for name, kernel in kernels.items() if _callees(kernel)}


def _call(expr: PrimExpr) -> tuple[str, tuple[PrimExpr, ...]] | None:
    """The callee and the arguments. A launch has its numbers of blocks and threads after those."""
    match expr:
        case GlobalCall(name=name, args=args):
            return name, args
        case Intrinsic(name="call_ffi_kernel", args=(StringImm(value=name), *operands)):
            return name, tuple(operands)
    return None


@lru_cache(maxsize=4096)
def _callees(kernel: PrimFunc) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name, _ in filter(None, map(_call, subexpressions(kernel.body)))))


@lru_cache(maxsize=256)
def _inlined(kernel: PrimFunc, callees: tuple[tuple[str, PrimFunc], ...]) -> PrimFunc:
    return replace(kernel, body=_Inliner(dict(callees)).rewrite(kernel.body))


class _Inliner(PyStmtExprMutator):
    def __init__(self, callees: Mapping[str, PrimFunc]) -> None:
        self._callees = callees

    def visit_evaluate(self, node: Evaluate) -> list[Stmt] | None:
        name, args = _call(node.value) or ("", ())
        if name not in self._callees:
            return None
        callee: PrimFunc = renew_defs(self._callees[name])
        body = callee.body[:-1] if callee.body and isinstance(callee.body[-1], Return) else callee.body
        given = list(zip(callee.params, args, strict=False))
        # A pointer has no shape to give a size its value, and a `return` would end the caller too.
        if (
            len(given) < len(callee.params)
            or callee.size_symbols.keys() - set(callee.params)
            or any(isinstance(each, Return) for each in statements(body))
        ):
            return None
        return [
            *(
                Let(param, kernel_scalar(arg, param.dtype))
                for param, arg in given
                if isinstance(param, Symbol)
            ),
            *(DeclBuffer(param, arg) for param, arg in given if isinstance(param, Buffer)),
            *map(Allocate, callee.scratch),
            *body,
        ]
