"""Legalising the reshardings that need no communication."""

from workbench.builder import Rewriter
from workbench.ir import Binding, Call, DTensorStructInfo, Expr
from workbench.ops.ccl import redistribute_replica_to_shard
from workbench.ops.placement import redistribute
from workbench.transform.passes import Pass


def LegalizeRedistribute() -> Pass:
    """Turn `R` to `S[i]` on a mesh of one axis into `R.dist.redistribute_replica_to_shard`.

    A redistribution that changes nothing becomes its operand. The others stay, for `LowerDistIR`.
    """
    return Pass(
        "LegalizeRedistribute", lambda module, context: _RedistributeLegalizer(module).rewrite_module()
    )


class _RedistributeLegalizer(Rewriter):
    def rewrite_binding(self, binding: Binding) -> Expr | None:
        call = binding.value
        if not isinstance(call, Call) or call.op is not redistribute:
            return call
        (operand,), mesh, placement = call.args, call.attrs.device_mesh, call.attrs.placement
        given = operand.struct_info
        if not isinstance(given, DTensorStructInfo) or given.mesh != mesh:
            return call
        if given.placement == placement:
            return operand
        if given.placement.dims != (None,) or (dims := given.tensor_sinfo.dims) is None:
            return call
        (workers,), (axis,) = mesh.shape, placement
        if isinstance(size := dims[axis], int) and size % workers:
            return call
        return redistribute_replica_to_shard.call(operand, workers, axis)
