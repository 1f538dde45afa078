"""From kernels of whole tensors to kernels of one device's blocks."""

from dataclasses import replace

from workbench.analysis import structural_key
from workbench.builder import Rewriter
from workbench.ir import (
    BaseFunc,
    Binding,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    GlobalVar,
    IRModule,
    Placement,
    PrimFunc,
    Tuple,
    tensor_of,
)
from workbench.ops import ccl, collectives
from workbench.ops.casts import astype
from workbench.ops.kernel_calls import call_tir
from workbench.ops.placement import redistribute
from workbench.sharding.blocks import as_stated, tensors_in
from workbench.sharding.kernel_epilogues import split_epilogues
from workbench.sharding.kernel_factors import kernel_call
from workbench.sharding.local_calls import with_local_kernel
from workbench.sharding.region import mesh_of
from workbench.sharding.routes import Splits
from workbench.sharding.strategy import ShardedType, Strategy, best_strategy
from workbench.transform.passes import Pass


def LowerGlobalViewToLocalView() -> Pass:
    """Call kernels that are shrunk to one device's blocks, with an all-reduce after each split reduction.

    Values stay typed as DTensors. A call that cannot be written in this way stays, for `LowerDistIR`.
    """
    return Pass(
        "LowerGlobalViewToLocalView",
        lambda module, context: _Localizer(split_epilogues(module)).rewrite_module(),
    )


class _Localizer(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._kernels = {
            structural_key(kernel): name
            for name, kernel in module.functions.items()
            if isinstance(kernel, PrimFunc)
        }
        self._twins: dict[BaseFunc, str | None] = {}

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        call, stated, mesh = binding.value, binding.var.struct_info, mesh_of(binding)
        if mesh is None or not isinstance(call, Call) or call.op is not call_tir or len(call.args) > 2:
            return call
        found, args = kernel_call(self.original.functions, call), call.args[1]
        if found is None or not isinstance(args, Tuple):
            return call
        tensors = list(tensors_in(args.struct_info))
        if not all(isinstance(each, DTensorStructInfo) for each in tensors):
            return call
        operands, wanted = list(map(as_stated, tensors)), list(map(as_stated, tensors_in(stated)))
        strategy = best_strategy(mesh, found.factors, operands, wanted)
        results = [
            strategy.result(x.tensor, labels)
            for x, labels in zip(wanted, strategy.factors.results, strict=True)
        ]
        is_final = all((x.splits, x.pending) == (y.splits, ()) for x, y in zip(results, wanted, strict=True))
        if _needs_masks(strategy, operands) or not (is_final or tensor_of(stated)):
            return call
        needed = map(strategy.splits, strategy.factors.operands)
        fields = tuple(
            self._lying(arg, mesh, next(needed)) if tensor_of(arg.struct_info) else arg for arg in args.fields
        )
        moved = replace(call, args=(call.args[0], Tuple(tuple(map(self.builder.atom, fields)))))
        callee, inputs = with_local_kernel(moved, found, strategy, self._add_kernel).args
        if is_final:
            return ccl.call_tir_local_view.call(callee, inputs, stated)
        (result,) = results
        share = DTensorStructInfo(result.held, mesh, _placement(mesh, result.splits))
        value = ccl.call_tir_local_view.call(callee, inputs, share)
        if result.pending:
            value = _all_reduce(self.builder.emit(value, f"{binding.var.name}_partial"), mesh, result)
        if result.held.dtype != result.tensor.dtype:
            value = astype.call(self.builder.emit(value, f"{binding.var.name}_wide"), result.tensor.dtype)
        return self._lying(value, mesh, wanted[0].splits)

    def _lying(self, value: Expr, mesh: DeviceMesh, splits: Splits) -> Expr:
        if as_stated(value.struct_info).splits == splits:
            return value
        return redistribute.call(self.builder.atom(value), mesh, _placement(mesh, splits))

    def _add_kernel(self, name: str, kernel: BaseFunc) -> GlobalVar:
        """As in TVM, one that the module has already is shared."""
        if kernel not in self._twins:
            self._twins[kernel] = self._kernels.get(structural_key(kernel))
        twin = self._twins[kernel]
        return self.add_function(name, kernel) if twin is None else self.module.global_var(twin)


def _needs_masks(strategy: Strategy, operands: list[ShardedType]) -> bool:
    """The padding of an uneven reduction must be masked, and a DTensor has no way to say so."""
    labelled = zip(operands, strategy.factors.operands, strict=True)
    return any(strategy.masked_dims(x.dims, labels) for x, labels in labelled)


def _placement(mesh: DeviceMesh, splits: Splits) -> Placement:
    dims = {axis: dim for dim, axes in enumerate(splits) for axis in axes}
    return Placement(map(dims.get, range(len(mesh.shape))))


def _all_reduce(share: Expr, mesh: DeviceMesh, lying: ShardedType) -> Call:
    if len(mesh.shape) == 1:
        return ccl.allreduce.call(share, lying.reduction, False)
    return collectives.all_reduce.call(share, lying.reduction, mesh, lying.pending)
