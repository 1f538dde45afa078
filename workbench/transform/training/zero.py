"""ZeRO: splitting the optimizer's state, the gradients and the weights along the mesh axis of the batch."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from workbench.analysis import nested_bindings, reachable
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    IRModule,
    Placement,
    Var,
    tensor_of,
)
from workbench.ops.placement import annotate_sharding
from workbench.sharding.propagation import propagate
from workbench.transform.autodiff.activity import called_name
from workbench.transform.autodiff.residuals import operands
from workbench.transform.functions.arguments import relax_function


@dataclass(frozen=True, slots=True)
class Zero:
    stage: int
    """0 is plain data parallelism."""
    mesh: DeviceMesh
    axis: int
    used: Mapping[str, Placement]
    """By parameter: the layout in which the model uses it."""
    stored: Mapping[str, Placement]
    """The same, split along `axis` too."""

    def annotated(self, value: Expr, placement: Placement) -> Expr:
        return annotate_sharding.call(value, self.mesh, placement)


def zero_layouts(
    module: IRModule, name: str, stage: int, mesh: DeviceMesh | None, axis: int | None, batch: Collection[str]
) -> Zero:
    params = relax_function(propagate(module), name).params
    placed = {x.name: x.struct_info for x in params if isinstance(x.struct_info, DTensorStructInfo)}
    meshes = {each.mesh for each in placed.values()} or set(module.global_infos.get("mesh", ()))
    if mesh is None and len(meshes) != 1:
        raise WorkbenchError("`zero` needs one mesh to split along. Give it as `mesh=wb.DeviceMesh(...)`.")
    mesh = next(iter(meshes)) if mesh is None else mesh
    if not isinstance(mesh, DeviceMesh):
        raise WorkbenchError(f"`mesh` must be a mesh such as wb.DeviceMesh((4,), range(4)), not {mesh!r}")
    if placed and meshes != {mesh}:
        raise WorkbenchError("the function's annotations are on another mesh than `mesh`")
    tensors = {x.name: tensor for x in params if (tensor := tensor_of(x.struct_info))}
    used = {x: placed[x].placement if x in placed else Placement.replicated(mesh) for x in tensors}
    if axis is None:
        axis = next((at for each in batch for at in used[each].axes_splitting(0)), 0)
    if not isinstance(axis, int) or not 0 <= axis < len(mesh.shape):
        raise WorkbenchError(f"`data_axis` must be an axis of the {mesh.shape} mesh, not {axis!r}")
    stored = {}
    for each, tensor in tensors.items():
        dims, sizes = list(used[each]), tensor.dims or ()
        if dims[axis] is None:  # experts are split along it already
            free = [at for at, size in enumerate(sizes) if at not in dims and size != 1]
            even = [at for at in free if isinstance(sizes[at], int) and sizes[at] % mesh.shape[axis] == 0]
            large = [at for at in free if not isinstance(sizes[at], int) or sizes[at] > mesh.shape[axis]]
            dims[axis] = 0 if each in batch else next(iter(even + large), None)
        stored[each] = Placement(dims)
    return Zero(stage, mesh, axis, used, stored)


def without_annotations(module: IRModule, name: str, weights: Collection[str]) -> IRModule:
    """The step lays these parameters out itself. The model's annotations would bind their gradients too."""
    found = {param for param in relax_function(module, name).params if param.name in weights}
    for caller in reversed(reachable(module, [name])):
        for binding in nested_bindings(module[caller]):
            if isinstance(call := binding.value, Call) and (callee := called_name(module, call)):
                pairs = zip(relax_function(module, callee).params, call.args, strict=True)
                found.update(param for param, arg in pairs if arg in found)
    return _Unannotated(module, found).rewrite_module()


class _Unannotated(Rewriter):
    def __init__(self, module: IRModule, weights: set[Var]) -> None:
        super().__init__(module)
        self._weights = weights

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        match binding.value:
            case Call(op=op, args=[Var() as weight]) if op is annotate_sharding and weight in self._weights:
                self.replace_uses(binding.var, weight)
                self._weights.add(binding.var)
                return None
        return binding.value


class WeightGatherer(Rewriter):
    """Gives each weight the model's layout just before its first use. In stage 3 it comes in split."""

    def __init__(self, module: IRModule, zero: Zero, weights: Collection[Var]) -> None:
        super().__init__(module)
        self._zero, self._waiting = zero, set(weights)
        self.gathered: dict[Var, Var] = {}

    def rewrite_binding(self, binding: Binding) -> Expr:
        zero, builder = self._zero, self.builder
        for weight in filter(self._waiting.__contains__, operands(binding.value)):
            self._waiting.remove(weight)
            value: Expr = weight
            if zero.stage == 3:
                value = builder.emit(zero.annotated(value, zero.stored[weight.name]), f"stored_{weight.name}")
            gathered = builder.emit(zero.annotated(value, zero.used[weight.name]), f"used_{weight.name}")
            builder.replacements[weight] = self.gathered[weight] = gathered
        return binding.value


class GradientAnnotator(Rewriter):
    """Annotates each gradient where it is bound, which is when it can be sent."""

    def __init__(self, module: IRModule, zero: Zero, gradients: Mapping[Expr, str]) -> None:
        super().__init__(module)
        self._zero, self._weights = zero, gradients

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        if (name := self._weights.get(binding.var)) is not None:
            layout = (self._zero.stored if self._zero.stage > 1 else self._zero.used)[name]
            annotated = self.builder.emit(self._zero.annotated(binding.var, layout), f"gradient_{name}")
            self.builder.replacements[binding.var] = annotated
