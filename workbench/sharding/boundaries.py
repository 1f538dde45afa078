"""Making every movement of a DTensor a binding of its own, where whole values leave the devices' code.

That is at calls of functions, at the results of branches and functions, at casts, at what runs on the
host, and between meshes.
"""

from collections.abc import Sequence
from dataclasses import replace

from workbench.ir import (
    OBJECT,
    Binding,
    Call,
    DTensorStructInfo,
    Expr,
    FuncStructInfo,
    MatchCast,
    Origin,
    Placement,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device, send
from workbench.ops.placement import redistribute
from workbench.sharding.region import MOVES, PASS_NAME, mesh_of
from workbench.sharding.routes import splits_of


class Boundaries:
    """Gathers the bindings of one scope."""

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self._origin = Origin()

    def add(self, binding: Binding) -> None:
        self._origin, value, stated = binding.origin, binding.value, binding.var.struct_info
        if mesh_of(binding) is None:
            match value:
                case Call(op=op, args=(given, *_)) if op in MOVES and isinstance(stated, DTensorStructInfo):
                    value = self._moved(given, stated, binding.origin.reason, is_last=True)
                case Call():
                    value = self._with_operands_moved(value, stated)
                case _ if isinstance(binding, MatchCast):
                    value = self._moved(value, stated, "a cast states another placement")
        self.bindings.append(binding if value is binding.value else replace(binding, value=value))

    def result(self, result: Expr, stated: StructInfo) -> Expr:
        return self._moved(result, stated, "the result is stated to lie otherwise")

    def _with_operands_moved(self, call: Call, result: StructInfo) -> Call:
        op = call.op
        wanted: Sequence[StructInfo] = [OBJECT] * len(call.args)
        if op in (call_per_device, send):
            return call
        if isinstance(op, Operator):
            if not op.on_host and not any(map(tensor_of, leaves(result))):  # it reads only a shape
                return call
            reason = f"{op!r} {'runs on the host' if op.on_host else 'has sizes that are not known'}"
        else:
            assert isinstance(op, Expr) and isinstance(op.struct_info, FuncStructInfo)
            wanted = op.struct_info.params or wanted
            reason = f"`{getattr(op, 'name', 'a packed function')}` takes it otherwise"
        args = tuple(self._moved(arg, each, reason) for arg, each in zip(call.args, wanted, strict=True))
        return call if args == call.args else replace(call, args=args)

    def _moved(self, expr: Expr, wanted: StructInfo, reason: str | None, *, is_last: bool = False) -> Expr:
        """`expr`, lying as `wanted` says, or whole if that says nothing. With `is_last`, left unbound."""
        given = expr.struct_info
        if isinstance(given, TupleStructInfo):
            return self._fields_moved(expr, given, wanted, reason)
        if not isinstance(given, DTensorStructInfo):
            return expr
        mesh = wanted.mesh if isinstance(wanted, DTensorStructInfo) else given.mesh
        placement = wanted.placement if isinstance(wanted, DTensorStructInfo) else Placement.replicated(mesh)
        # Between meshes of one shape the blocks go across as they are. Otherwise whole copies do.
        leaving = placement if mesh.shape == given.mesh.shape else Placement.replicated(given.mesh)
        steps = []
        if splits_of(given) != splits_of(DTensorStructInfo(given.tensor_sinfo, given.mesh, leaving)):
            steps.append((redistribute, given.mesh, leaving))
        if mesh != given.mesh:
            steps.append((send, mesh, placement))
        for number, (op, *layout) in enumerate(steps, 1):
            call = op.call(expr, *layout)
            expr = (
                call if is_last and number == len(steps) else self._bound(call, _named(expr, "moved"), reason)
            )
        return expr

    def _fields_moved(
        self, expr: Expr, given: TupleStructInfo, wanted: StructInfo, reason: str | None
    ) -> Expr:
        count, mark = len(given.fields), len(self.bindings)
        fields = (
            expr.fields
            if isinstance(expr, Tuple)
            else tuple(
                self._bound(TupleGetItem(expr, index), _named(expr, str(index)), None)
                for index in range(count)
            )
        )
        types = wanted.fields if isinstance(wanted, TupleStructInfo) else [OBJECT] * count
        moved = tuple(self._moved(each, stated, reason) for each, stated in zip(fields, types, strict=True))
        if moved != fields:
            return Tuple(moved)
        del self.bindings[mark:]
        return expr

    def _bound(self, value: Expr, name: str, reason: str | None) -> Var:
        origin = replace(Origin.helping(PASS_NAME, self._origin), reason=reason)
        self.bindings.append(Binding(Var(name, value.struct_info), value, origin))
        return self.bindings[-1].var


def _named(expr: Expr, suffix: str) -> str:
    return f"{getattr(expr, 'name', 'value')}_{suffix}"
