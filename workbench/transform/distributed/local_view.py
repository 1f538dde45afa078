"""From kernels of global tensors to kernels of local shards."""

from collections.abc import Sequence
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
    PrimFunc,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    tensor_of,
)
from workbench.ir.kernel import Buffer
from workbench.ir.relations import sizes_of
from workbench.ops import ccl, collectives
from workbench.ops.casts import astype
from workbench.ops.kernel_calls import call_tir
from workbench.ops.placement import redistribute
from workbench.sharding.kernel_factors import factored_call
from workbench.sharding.kernel_stages import KernelRule, Stage
from workbench.sharding.local_calls import partition_rule_of, with_local_kernel
from workbench.sharding.partition_rules import in_dtypes_of
from workbench.sharding.resharding import Axes, Sharding, placement_of, sharding_of
from workbench.sharding.spmd_partitioner import mesh_of
from workbench.sharding.strategy import ShardedType, Strategy, best_strategy, sharded_types
from workbench.sharding.trees import tensors_in
from workbench.transform.passes import Pass


def LowerGlobalViewToLocalView() -> Pass:
    """Call kernels that are shrunk to local shards, with an all-reduce after each split reduction.

    Values stay typed as DTensors. A call that cannot be written in this way stays, for `LowerDistIR`.
    """
    return Pass("LowerGlobalViewToLocalView", lambda module, context: _Localizer(module).rewrite_module())


class _Localizer(Rewriter):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._kernels = {
            structural_key(kernel): name
            for name, kernel in module.functions.items()
            if isinstance(kernel, PrimFunc)
        }
        self._existing: dict[BaseFunc, str | None] = {}

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        call, stated, mesh = binding.value, binding.var.struct_info, mesh_of(binding)
        if mesh is None or not isinstance(call, Call) or call.op is not call_tir or len(call.args) > 2:
            return call
        found, args = factored_call(self.original.functions, call), call.args[1]
        if found is None or not isinstance(args, Tuple):
            return call
        if not all(isinstance(each, DTensorStructInfo) for each in tensors_in(args.struct_info)):
            return call
        operands, wanted = sharded_types(args.struct_info), sharded_types(stated)
        strategy = best_strategy(
            mesh, found.factors, operands, wanted, partition_rule_of(self.original, call)
        )
        results, rule = strategy.results(wanted), KernelRule.of(found)
        stages = (
            rule.stages({f: strategy.parts(f) for f in strategy.factor_axes}) if strategy.needs_rule else []
        )
        is_final = results == wanted
        if strategy.realigned or _needs_masks(strategy, operands) or not (is_final or tensor_of(stated)):
            return call
        if not all(map(_has_local_view, stages)):
            return call
        needed = map(strategy.sharding, strategy.factors.operands)
        fields = tuple(
            self._resharded(arg, mesh, next(needed)) if tensor_of(arg.struct_info) else arg
            for arg in args.fields
        )
        resharded = replace(call, args=(call.args[0], Tuple(tuple(map(self.builder.atom, fields)))))
        if stages:
            value = self._in_stages(rule, stages, resharded, strategy, binding.var.name)
        else:
            callee, inputs = with_local_kernel(resharded, found, strategy, self._add_kernel).args
            types = (DTensorStructInfo(x.widened, mesh, placement_of(mesh, x.sharding)) for x in results)
            value = ccl.call_tir_local_view.call(callee, inputs, stated if is_final else next(types))
        if is_final:
            return value
        (result,) = results
        if result.partial:
            value = _all_reduce(
                self.builder.emit(value, f"{binding.var.name}_partial"),
                mesh,
                result.reduction,
                result.partial,
            )
        if result.is_widened:
            value = astype.call(self.builder.emit(value, f"{binding.var.name}_wide"), result.tensor.dtype)
        return self._resharded(value, mesh, wanted[0].sharding)

    def _in_stages(
        self, rule: KernelRule, stages: Sequence[Stage], call: Call, strategy: Strategy, name: str
    ) -> Expr:
        """A kernel that is cut at its reductions."""
        values, mesh = rule.arguments(call), strategy.mesh

        def stated(buffer: Buffer, dtype: str) -> DTensorStructInfo:
            sharding = strategy.sharding(
                [rule.own.labels.get((buffer, dim)) for dim in range(len(buffer.shape))]
            )
            tensor = TensorStructInfo(sizes_of(rule.typed(buffer)), dtype)
            return DTensorStructInfo(tensor, mesh, placement_of(mesh, sharding))

        for stage in stages:
            types = [stated(buffer, stage.local(buffer).dtype) for buffer in stage.outputs]
            local = ccl.call_tir_local_view.call(
                self._add_kernel(rule.name, stage.kernel),
                Tuple((*stage.tensors(values), *map(values.__getitem__, stage.scalars))),
                types[0] if len(types) == 1 else TupleStructInfo(types),
            )
            outputs = stage.unpacked(
                local if stage is stages[-1] else self.builder.emit(local, f"{name}_stage")
            )
            for buffer, value in outputs.items():
                kind, labels = stage.reductions.get(buffer, ("sum", ()))
                axes = tuple(sorted(axis for label in labels for axis in strategy.axes(label)))
                values[buffer] = _all_reduce(value, mesh, kind, axes) if axes else value
        results = rule.results(values, call)
        return results if strategy.partial else in_dtypes_of(call.struct_info, results)

    def _resharded(self, value: Expr, mesh: DeviceMesh, sharding: Sharding) -> Expr:
        if sharding_of(value.struct_info) == sharding:
            return value
        return redistribute.call(self.builder.atom(value), mesh, placement_of(mesh, sharding))

    def _add_kernel(self, name: str, kernel: BaseFunc) -> GlobalVar:
        """As in TVM, an equal kernel that the module has already is reused."""
        if kernel not in self._existing:
            self._existing[kernel] = self._kernels.get(structural_key(kernel))
        existing = self._existing[kernel]
        return self.add_function(name, kernel) if existing is None else self.module.global_var(existing)


def _needs_masks(strategy: Strategy, operands: list[ShardedType]) -> bool:
    """The padding of an uneven reduction must be masked, and a DTensor has no way to say so."""
    labelled = zip(operands, strategy.factors.operands, strict=True)
    return any(strategy.masked_dims(x.dims, labels) for x, labels in labelled)


def _has_local_view(stage: Stage) -> bool:
    """Nor can a DTensor hold a device's position, and `call_tir_local_view` updates nothing in place."""
    return not stage.ranks and set(stage.inputs).isdisjoint(stage.outputs)


def _all_reduce(partial: Expr, mesh: DeviceMesh, reduction: str, axes: Axes) -> Call:
    if len(mesh.shape) == 1:
        return ccl.allreduce.call(partial, reduction, False)
    return collectives.all_reduce.call(partial, reduction, mesh, axes)
