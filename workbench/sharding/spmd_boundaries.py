"""Explicit resharding at the boundaries of per-device functions, where global values are passed on.

The boundaries are calls of functions, results of branches and functions, casts, host operators and changes of
mesh. Each reshard becomes a `redistribute` or a `send` in a binding of its own.
"""

from collections.abc import Sequence
from dataclasses import replace

from workbench.ir import (
    OBJECT,
    Binding,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    FuncStructInfo,
    MatchCast,
    Origin,
    Placement,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
)
from workbench.ops import Operator
from workbench.ops.microbatches import call_microbatched
from workbench.ops.per_device import call_per_device, send
from workbench.ops.placement import redistribute
from workbench.sharding.caches import is_on_a_mesh
from workbench.sharding.resharding import sharding_of
from workbench.sharding.spmd_partitioner import PASS_NAME, RESHARD_OPS, mesh_of
from workbench.sharding.trees import map_fields, tensors_in


class BoundaryResharder:
    """Collects the bindings of one scope, with the reshards that they need."""

    def __init__(self) -> None:
        self.bindings: list[Binding] = []
        self.meshes: dict[Binding, DeviceMesh] = {}
        """Of the bindings that were given and can be partitioned."""
        self._origin = Origin()

    def add(self, binding: Binding) -> None:
        self._origin, value, stated = binding.origin, binding.value, binding.var.struct_info
        if mesh := mesh_of(binding):
            self.meshes[binding] = mesh
        elif isinstance(value, Call) and value.op in RESHARD_OPS and isinstance(stated, DTensorStructInfo):
            value = self._reshard(value.args[0], stated, binding.origin.reason, is_last=True)
        elif isinstance(value, Call):
            value = self._reshard_operands(value, stated)
        elif isinstance(binding, MatchCast):
            value = self._reshard(value, stated, "a cast states another placement")
        self.bindings.append(binding if value is binding.value else replace(binding, value=value))

    def result(self, result: Expr, stated: StructInfo) -> Expr:
        return self._reshard(result, stated, "the result's type has another placement")

    def _reshard_operands(self, call: Call, result: StructInfo) -> Call:
        op = call.op
        wanted: Sequence[StructInfo] = [OBJECT] * len(call.args)
        if op in (call_per_device, send) or is_on_a_mesh(call):
            return call
        if op is call_microbatched:
            wanted = [OBJECT, TupleStructInfo(call.args[0].struct_info.params[1:])]  # type: ignore[attr-defined]
            reason = "each microbatch takes it in another placement"
        elif isinstance(op, Operator):
            if not op.on_host and not any(tensors_in(result)):  # it reads only a shape
                return call
            reason = f"{op!r} {'runs on the host' if op.on_host else 'has sizes that are not known'}"
        else:
            assert isinstance(op, Expr) and isinstance(op.struct_info, FuncStructInfo)
            wanted = op.struct_info.params or wanted
            reason = f"`{getattr(op, 'name', 'a packed function')}` takes it in another placement"
        args = tuple(self._reshard(arg, each, reason) for arg, each in zip(call.args, wanted, strict=True))
        return call if args == call.args else replace(call, args=args)

    def _reshard(self, expr: Expr, wanted: StructInfo, reason: str | None, *, is_last: bool = False) -> Expr:
        """`expr` placed as `wanted`, or else replicated. With `is_last`, the last call is left unbound."""
        given = expr.struct_info
        if isinstance(given, TupleStructInfo):
            return self._reshard_fields(expr, wanted, reason)
        if not isinstance(given, DTensorStructInfo):
            return expr
        mesh = wanted.mesh if isinstance(wanted, DTensorStructInfo) else given.mesh
        placement = wanted.placement if isinstance(wanted, DTensorStructInfo) else Placement.replicated(mesh)
        # Shards are sent as they are to a mesh of the same shape. For any other they are gathered first.
        leaving = placement if mesh.shape == given.mesh.shape else Placement.replicated(given.mesh)
        steps = []
        if sharding_of(given) != sharding_of(DTensorStructInfo(given.tensor_sinfo, given.mesh, leaving)):
            steps.append((redistribute, given.mesh, leaving))
        if mesh != given.mesh:
            steps.append((send, mesh, placement))
        for number, (op, *layout) in enumerate(steps, 1):
            call, name = op.call(expr, *layout), _named(expr, "moved")
            expr = call if is_last and number == len(steps) else self._bind(call, name, reason)
        return expr

    def _reshard_fields(self, expr: Expr, wanted: StructInfo, reason: str | None) -> Expr:
        unpacked, mark = expr, len(self.bindings)
        if not isinstance(expr, Tuple):
            unpacked = map_fields(expr, lambda i, field: self._bind(field, _named(expr, str(i)), None))
        types = dict(enumerate(wanted.fields if isinstance(wanted, TupleStructInfo) else ()))
        result = map_fields(unpacked, lambda i, field: self._reshard(field, types.get(i, OBJECT), reason))
        if result is not unpacked:
            return result
        del self.bindings[mark:]
        return expr

    def _bind(self, value: Expr, name: str, reason: str | None) -> Var:
        origin = replace(Origin.helping(PASS_NAME, self._origin), reason=reason)
        self.bindings.append(Binding(Var(name, value.struct_info), value, origin))
        return self.bindings[-1].var


def _named(expr: Expr, suffix: str) -> str:
    return f"{getattr(expr, 'name', 'value')}_{suffix}"
