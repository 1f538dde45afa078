"""ZeRO: splitting the optimizer's state, the gradients and the weights along the mesh axis of the batch."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from workbench.analysis import nested_bindings, reachable
from workbench.analysis.training import Role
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
from workbench.symbolic import Dim, exact_quotient
from workbench.transform.autodiff.activity import called_name
from workbench.transform.autodiff.residuals import operands
from workbench.transform.distributed.pipeline.joining import PipelineOptions
from workbench.transform.functions.arguments import relax_function
from workbench.transform.training.request import is_float_tensor


@dataclass(frozen=True, slots=True)
class Zero:
    """The layouts of a step's parameters, by name."""

    stage: int
    """0 is plain data parallelism."""
    mesh: DeviceMesh
    used: Mapping[str, Placement]
    """As the model uses them."""
    split: Mapping[str, Placement]
    """The same, split along the data axis too."""
    weights: Collection[str]
    """Those that the step lays out: the trainable ones, and in stage 3 the frozen ones too."""
    stored_split: Collection[str]
    """Those that are split between steps: the batch, master weights, and in stage 3 all the weights."""

    def as_used(self, value: Expr, name: str) -> Expr:
        return annotate_sharding.call(value, self.mesh, self.used[name])

    def as_split(self, value: Expr, name: str) -> Expr:
        return annotate_sharding.call(value, self.mesh, self.split[name])

    def as_stored(self, value: Expr, name: str) -> Expr:
        return (self.as_split if name in self.stored_split else self.as_used)(value, name)

    def as_state(self, value: Expr, name: str) -> Expr:
        return (self.as_split if self.stage else self.as_used)(value, name)


def zero_layouts(
    module: IRModule,
    name: str,
    roles: Mapping[str, Role],
    masters: Collection[str],
    *,
    stage: int,
    mesh: DeviceMesh | None,
    axis: int | None,
    stages: PipelineOptions | None,
) -> Zero:
    """`masters` are the weights that the model reads in a narrower dtype than they are kept in.

    By default the data axis is the one that splits the batch, or else the first that is not for `stages`.
    """
    params = relax_function(propagate(module), name).params
    placed = {x.name: x.struct_info for x in params if isinstance(x.struct_info, DTensorStructInfo)}
    mesh = _one_mesh(mesh, {each.mesh for each in placed.values()}, module)
    tensors = {x.name: tensor for x in params if (tensor := tensor_of(x.struct_info))}
    used = {x: placed[x].placement if x in placed else Placement.replicated(mesh) for x in tensors}
    batch = [each for each in roles if roles[each] == "batch"]
    if axis is None:
        first = int(stages is not None and stages.mesh == mesh and stages.axis == 0 and len(mesh.shape) > 1)
        axis = next((at for each in batch for at in used[each].axes_splitting(0)), first)
    if not isinstance(axis, int) or not 0 <= axis < len(mesh.shape):
        raise WorkbenchError(f"`data_axis` must be an axis of the {mesh.shape} mesh, not {axis!r}")
    split = {}
    for each, tensor in tensors.items():
        dims = list(used[each])
        if dims[axis] is None:  # experts are split along it already
            dims[axis] = 0 if each in batch else _free_dim(tensor.dims or (), dims, mesh.shape[axis])
        split[each] = Placement(dims)
    frozen = {x.name for x in params if stage == 3 and roles[x.name] == "frozen" and is_float_tensor(x)}
    weights = frozen.union(each for each in roles if roles[each] == "weights")
    stored_split = {*batch, *(weights if stage == 3 else masters if stage else ())}
    return Zero(stage, mesh, used, split, weights, stored_split)


def _one_mesh(given: DeviceMesh | None, annotated: set[DeviceMesh], module: IRModule) -> DeviceMesh:
    if given is None:
        mesh, *others = annotated or module.global_infos.get("mesh") or [None]
        if not isinstance(mesh, DeviceMesh) or others:
            raise WorkbenchError(
                "`zero` needs one mesh to split along. Give it as `mesh=wb.DeviceMesh(...)`."
            )
        return mesh
    if not isinstance(given, DeviceMesh):
        raise WorkbenchError(f"`mesh` must be a mesh such as wb.DeviceMesh((4,), range(4)), not {given!r}")
    if annotated - {given}:
        raise WorkbenchError("the function's annotations are on another mesh than `mesh`")
    return given


def _free_dim(sizes: Sequence[Dim], taken: Collection[int | None], parts: int) -> int | None:
    """The first dimension that nothing splits and that `parts` divide, or else one that is long enough."""
    free = {at: size for at, size in enumerate(sizes) if at not in taken}
    even = (at for at, size in free.items() if exact_quotient(size, parts) is not None)
    long = (at for at, size in free.items() if not isinstance(size, int) or size > parts)
    return next(chain(even, long), None)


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
                value = builder.emit(zero.as_split(value, weight.name), f"stored_{weight.name}")
            gathered = builder.emit(zero.as_used(value, weight.name), f"used_{weight.name}")
            builder.replacements[weight] = self.gathered[weight] = gathered
        return binding.value


class GradientAnnotator(Rewriter):
    """Annotates each gradient where it is bound, which is when it can be sent."""

    def __init__(self, module: IRModule, zero: Zero, gradients: Mapping[Expr, str]) -> None:
        super().__init__(module)
        self._zero, self._weights = zero, gradients

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        if (name := self._weights.get(binding.var)) is not None:
            annotate = self._zero.as_split if self._zero.stage > 1 else self._zero.as_used
            annotated = self.builder.emit(annotate(binding.var, name), f"gradient_{name}")
            self.builder.replacements[binding.var] = annotated
