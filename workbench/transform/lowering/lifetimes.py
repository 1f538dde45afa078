"""Until when the bytes of each allocated tensor are needed, under any of its names.

Variables, tuples and views pass bytes on exactly, so they are followed field by field. The result of a cast
or of a packed function is a holder: it keeps all of its operands alive for as long as it lives itself.
"""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple, TypeAlias

from workbench.analysis import uses
from workbench.analysis.lowered import kernel_called
from workbench.ir import (
    Binding,
    Call,
    Expr,
    ExternFunc,
    IRModule,
    MatchCast,
    PrimStructInfo,
    SeqExpr,
    ShapeStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    leaves,
)
from workbench.ops import Operator
from workbench.ops.memory import builtin_alloc_tensor

Owners: TypeAlias = "Var | tuple[Owners, ...]"
"""The allocations and holders whose bytes a value is, nested as the value is."""


class Moment(NamedTuple):
    binding: float
    """A position in the scope."""
    operand: int = 0


UNUSED, NEVER = Moment(-1), Moment(math.inf)


def lifetimes(module: IRModule, scope: SeqExpr) -> dict[Var, Moment]:
    """The last use of each of a scope's own allocations that can be planned.

    One cannot if it is returned, or is given to anything but a kernel or a packed function of this scope.
    """
    sweep = _Sweep(module)
    for position, binding in enumerate(scope.bindings):
        sweep.visit(position, binding)
    sweep.escape(scope.body)
    ends = sweep.last_use | dict.fromkeys(sweep.escaped, NEVER)
    for holder, held in reversed(sweep.holders.items()):
        for owner in held:
            ends[owner] = max(ends[owner], ends[holder])
    return {var: end for var, end in ends.items() if var not in sweep.escaped and var not in sweep.holders}


class _Sweep:
    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._owners: dict[Var, Owners] = {}
        self.last_use: dict[Var, Moment] = {}
        self.holders: dict[Var, list[Var]] = {}
        self.escaped: set[Var] = set()

    def visit(self, position: int, binding: Binding) -> None:
        var, value = binding.var, binding.value
        match value:
            case Call() if value.op is builtin_alloc_tensor:
                self._owners[var], self.last_use[var] = var, UNUSED
            case Call(op=Operator(memory="view")) | Var() | Tuple() | TupleGetItem():
                self._owners[var] = self._owners_of(value)
                if isinstance(binding, MatchCast):
                    self._hold(var, [var])
            case Call() if isinstance(value.op, ExternFunc) or kernel_called(self._module, value):
                for operand, owner in enumerate(self._all_owners(value.args)):
                    self.last_use[owner] = Moment(position, operand)
                if not all(
                    isinstance(leaf, ShapeStructInfo | PrimStructInfo) for leaf in leaves(var.struct_info)
                ):
                    self._hold(var, value.args)
            case _:
                self.escape(value)

    def escape(self, expr: Expr) -> None:
        self.escaped.update(self._all_owners(use for use in uses(expr) if isinstance(use, Var)))

    def _hold(self, holder: Var, operands: Iterable[Expr]) -> None:
        self.holders[holder] = list(self._all_owners(operands))
        self._owners[holder], self.last_use[holder] = holder, UNUSED

    def _owners_of(self, expr: Expr) -> Owners:
        match expr:
            case Var():
                return self._owners.get(expr, ())
            case Tuple():
                return tuple(map(self._owners_of, expr.fields))
            case TupleGetItem():
                whole = self._owners_of(expr.tuple_value)
                return whole[expr.index] if isinstance(whole, tuple) and expr.index < len(whole) else whole
            case Call(args=(viewed, *_)):
                return self._owners_of(viewed)
        return ()

    def _all_owners(self, exprs: Iterable[Expr]) -> Iterator[Var]:
        return _flattened(tuple(map(self._owners_of, exprs)))


def _flattened(owners: Owners) -> Iterator[Var]:
    if isinstance(owners, Var):
        yield owners
    else:
        for part in owners:
            yield from _flattened(part)
