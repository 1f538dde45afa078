"""Undoing a pipeline, for the passes that must come before it. They cut their result again in the same way.

A function that has been cut has the arguments of `Pipeline` in an attribute, which survives printing.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from workbench.analysis import nested_bindings
from workbench.analysis.kernel_calls import tuple_fields
from workbench.analysis.training import ADJOINT
from workbench.builder import Rewriter
from workbench.builder.substitution import Copier
from workbench.ir import (
    Binding,
    Call,
    DeviceMesh,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    MatchCast,
    TupleGetItem,
)
from workbench.ops.placement import annotate_sharding
from workbench.sharding.layout import groups_along
from workbench.sharding.schedules import STAGE
from workbench.transform.autodiff.preparation import has_dtensors, prepared
from workbench.transform.autodiff.residuals import operands
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.distributed.meshes import with_mesh
from workbench.transform.functions.arguments import sizes_given_by

PIPELINE = "pipeline"


@dataclass(frozen=True, slots=True)
class PipelineOptions:
    mesh: DeviceMesh
    axis: int
    stages: Sequence[str] | None
    """The names that end the chunks, unless they are balanced."""
    schedule: str
    interleave: int

    def as_attribute(self) -> dict[str, Any]:
        ids = list(self.mesh.device_ids)
        return {
            "mesh_shape": list(self.mesh.shape),
            **({} if ids == list(range(len(ids))) else {"device_ids": ids}),
            "axis": self.axis,
            **({"stages": list(self.stages)} if self.stages else {}),
            "schedule": self.schedule,
            "interleave": self.interleave,
        }

    def stage_meshes(self, shape: Sequence[int]) -> list[DeviceMesh]:
        return [DeviceMesh(shape, ids) for ids in zip(*groups_along(self.mesh, self.axis), strict=True)]


def pipeline_options(module: IRModule, name: str) -> PipelineOptions | None:
    """How the function was cut. None if it was not, or has since been lowered to per-device programs."""
    saved = module[name].attrs.get(PIPELINE) if name in module else None
    if not saved or not has_dtensors(without_unreachable(module, [name])):
        return None
    shape = [int(size) for size in saved["mesh_shape"]]
    mesh = DeviceMesh(shape, saved.get("device_ids") or range(math.prod(shape)))
    return PipelineOptions(
        mesh, int(saved["axis"]), saved.get("stages"), saved["schedule"], int(saved["interleave"])
    )


def joined(module: IRModule, name: str, options: PipelineOptions) -> IRModule:
    """The function and its callees with no stages. Annotations on one mesh say what is split, if any is."""
    whole = without_unreachable(_Unstaged(prepared(module, name), options).rewrite_module(), [name])
    for call in annotations_in(whole)[:1]:
        whole = with_mesh(whole, call.attrs.device_mesh)
    return whole.with_functions({name: whole[name].without_attr(PIPELINE)})


def annotations_in(module: IRModule) -> list[Call]:
    values = (binding.value for binding in nested_bindings(module))
    return [value for value in values if isinstance(value, Call) and value.op is annotate_sharding]


class _Unstaged(Rewriter):
    """Inlines the tasks. Annotations move to one mesh, or go if they only say which stage has a tensor."""

    def __init__(self, module: IRModule, options: PipelineOptions) -> None:
        super().__init__(module)
        self._options = options
        self._results: dict[Expr, Sequence[Expr]] = {}
        self._splits = any(dim is not None for call in annotations_in(module) for dim in call.attrs.placement)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        match binding.value:
            case Call(op=GlobalVar(name=name), args=args) if STAGE in self.original[name].attrs:
                self._results[binding.var] = self._inlined(cast(Function, self.module.functions[name]), args)
                return None
            case TupleGetItem(tuple_value=packed, index=index) if packed in self._results:
                if isinstance(binding, MatchCast):
                    return self._results[packed][index]
                self.replace_uses(binding.var, self._results[packed][index])
                return None
            case Call(op=op, args=[operand]) as call if op is annotate_sharding:
                if not self._splits:
                    self.replace_uses(binding.var, operand)
                    return None
                mesh, shape = self._options.mesh, call.attrs.device_mesh.shape
                mesh = mesh if len(shape) == len(mesh.shape) else self._options.stage_meshes(shape)[0]
                return replace(call, attrs=call.attrs.updated({"device_mesh": mesh}))
        return binding.value

    def _inlined(self, task: Function, args: Sequence[Expr]) -> Sequence[Expr]:
        """The task's results. Its bindings keep their names, which `stages` and the phases go by."""
        given = [self.builder.atom(arg) for arg in args]
        copier = Copier(self.builder, sizes_given_by(task.params, given))
        copier.values.update(zip(task.params, given, strict=True))
        # In text, the backward pass is known to begin at its seed, which a task makes only when it must.
        seed = [each for each in task.body.bindings if each.var.name.endswith(ADJOINT)][:1]
        seed = [each for each in seed if set(operands(each.value)) <= set(task.params)]
        for binding in dict.fromkeys((*seed, *task.body.bindings)):
            copier.binding(binding)
        return tuple_fields(copier.expr(task.body.body))
