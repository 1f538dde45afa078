"""Pipeline parallelism: cutting a function into stages, each on its own part of a mesh.

The module is sharded first, as if there were no stages. Then

1. `cuts` divides the forward pass into chunks, where the user says or so that their work is balanced,
2. `tasks` outlines the forward and the backward pass of each chunk as a function, and
3. `placing` moves those, the weights and the optimizer to their stages' meshes, with a send between stages.

The order in which a stage takes the tasks of different microbatches is left to `sharding.schedules`.
"""

from collections.abc import Sequence
from functools import partial
from numbers import Integral

from workbench.analysis import reachable, typed_values
from workbench.analysis.lowered import has_explicit_memory
from workbench.analysis.training import PARAMETER_ROLES
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    DeviceMesh,
    DTensorStructInfo,
    IRModule,
    Placement,
    StructInfo,
    TensorStructInfo,
    Var,
    leaves,
)
from workbench.ir.relations import map_leaves
from workbench.ops.microbatches import SCHEDULES
from workbench.sharding import propagate
from workbench.transform.distributed.meshes import with_mesh
from workbench.transform.distributed.pipeline.cuts import Cutter, balanced_cuts, named_cuts
from workbench.transform.distributed.pipeline.joining import PIPELINE, PipelineOptions
from workbench.transform.distributed.pipeline.placing import Placer
from workbench.transform.distributed.pipeline.tasks import with_tasks
from workbench.transform.functions.arguments import relax_function
from workbench.transform.passes import Pass


def Pipeline(
    mesh: DeviceMesh,
    axis: int,
    *,
    stages: Sequence[str] | int | None = None,
    schedule: str = "1f1b",
    interleave: int = 1,
    function: str = "main",
) -> Pass:
    """Cut a function into stages along one axis of a mesh. The other axes are for annotations.

    Each stage gets `interleave` chunks of the model, in turn. `stages` names the binding, or the PyTorch
    module, that ends each chunk but the last. Without it, the chunks get equal work. In a training step, each
    stage also gets its backward pass and its optimizer, and takes the microbatches in the order of
    `schedule`: "gpipe", or "1f1b", which is called "interleaved" if a stage has several chunks.
    """
    if not isinstance(mesh, DeviceMesh):
        raise WorkbenchError(f"Pipeline takes a mesh such as wb.DeviceMesh((4,), range(4)), not {mesh!r}")
    if not isinstance(axis, Integral) or not -len(mesh.shape) <= axis < len(mesh.shape):
        raise WorkbenchError(f"a mesh of shape {mesh.shape} has no axis {axis!r}")
    if not isinstance(interleave, Integral) or interleave < 1:
        raise WorkbenchError(f"`interleave` is the number of chunks of a stage, from 1; not {interleave!r}")
    if schedule not in (*SCHEDULES, "interleaved"):
        raise WorkbenchError(f'`schedule` is "gpipe", "1f1b" or "interleaved", not {schedule!r}')
    axis, schedule = axis % len(mesh.shape), "1f1b" if schedule == "interleaved" else schedule
    names = _cut_names(stages, mesh.shape[axis], interleave)
    return pipeline_pass(function, PipelineOptions(mesh, int(axis), names, schedule, int(interleave)))


def pipeline_pass(function: str, options: PipelineOptions) -> Pass:
    """Also for a pass that cuts again what it has joined, so that the origins name `Pipeline`."""
    return Pass("Pipeline", lambda module, _: _pipelined(module, function, options))


def _pipelined(module: IRModule, function: str, options: PipelineOptions) -> IRModule:
    mesh, axis = options.mesh, options.axis
    sharded, used_mesh = _sharded(module, function, mesh)
    meshes = options.stage_meshes(_stage_shape(sharded, function, used_mesh, mesh, axis))
    cut: Cutter = (
        partial(named_cuts, names=options.stages)
        if options.stages
        else partial(balanced_cuts, chunks=len(meshes) * options.interleave)
    )
    outlined = with_tasks(sharded, function, cut, len(meshes), options.schedule)
    for each in meshes:
        outlined = with_mesh(outlined, each)
    placed = _without_replaced(module, Placer(outlined, meshes).placed(function))
    return placed.with_functions({function: placed[function].with_attr(PIPELINE, options.as_attribute())})


def _cut_names(stages: Sequence[str] | int | None, count: int, interleave: int) -> Sequence[str] | None:
    chunks = count * interleave
    if stages is None or (isinstance(stages, Integral) and stages == count):
        return None
    if isinstance(stages, Integral):
        raise WorkbenchError(f"the mesh's axis has {count} stages, not {stages}")
    if not isinstance(stages, list | tuple) or not all(isinstance(name, str) for name in stages):
        raise WorkbenchError(f'`stages` is a list of names, such as ["hidden"]; not {stages!r}')
    if len(stages) != chunks - 1:
        raise WorkbenchError(
            f"{count} stages with `interleave={interleave}` make {chunks} chunks, so `stages` must name the "
            f"ends of the first {chunks - 1}, but it has {len(stages)} names"
        )
    return tuple(stages)


def _dtensors(module: IRModule, function: str) -> list[tuple[str, DTensorStructInfo]]:
    values = (value for name in reachable(module, [function]) for value in typed_values(module[name]))
    return [
        (getattr(value, "name", "a constant"), leaf)
        for value in values
        for leaf in leaves(value.struct_info)
        if isinstance(leaf, DTensorStructInfo)
    ]


def _sharded(module: IRModule, function: str, mesh: DeviceMesh) -> tuple[IRModule, DeviceMesh]:
    """The module with DTensors throughout, and their one mesh. With no annotation they are replicated."""
    if has_explicit_memory(module, relax_function(module, function)):
        raise WorkbenchError("the module's memory is explicit already. Cut it before CallTIRRewrite.")
    sharded = propagate(module)
    if not (found := _dtensors(sharded, function)):
        sharded = propagate(_Replicating(module, function, mesh).rewrite_module())
        found = _dtensors(sharded, function)
    meshes = {leaf.mesh for _, leaf in found}
    if len(meshes) != 1:
        has = f"is on {len(meshes)} meshes already" if meshes else "has no tensor parameter"
        raise WorkbenchError(f"`{function}` {has}, so it cannot be cut into stages")
    return sharded, meshes.pop()


class _Replicating(Rewriter):
    def __init__(self, module: IRModule, function: str, mesh: DeviceMesh) -> None:
        super().__init__(module)
        self._params, self._mesh = set(relax_function(module, function).params), mesh

    def rewrite_param(self, param: Var) -> StructInfo:
        def replicated(leaf: StructInfo) -> StructInfo:
            if not isinstance(leaf, TensorStructInfo):
                return leaf
            return DTensorStructInfo(leaf, self._mesh, Placement.replicated(self._mesh))

        return map_leaves(param.struct_info, replicated) if param in self._params else param.struct_info


def _stage_shape(
    module: IRModule, function: str, used: DeviceMesh, mesh: DeviceMesh, axis: int
) -> tuple[int, ...]:
    """A stage keeps the axes of the annotations' mesh, which may or may not have the pipeline's."""
    before, after = mesh.shape[:axis], mesh.shape[axis + 1 :]
    if used.shape in ((*before, *after), (*before, 1, *after)):
        return used.shape
    if used.shape != mesh.shape:
        raise WorkbenchError(
            f"`{function}` is sharded on a mesh of shape {used.shape}, which is neither the pipeline's "
            f"{mesh.shape} nor one stage of it"
        )
    for name, leaf in _dtensors(module, function):
        if leaf.placement.dims[axis] is not None:
            is_step = PARAMETER_ROLES in module[function].attrs
            raise WorkbenchError(
                f'mesh axis {axis} is for the stages, but `{name}` is "{leaf.placement}". Make it "R" there'
                + (", or give `training_step` another `data_axis`." if is_step else ".")
            )
    return *before, 1, *after


def _without_replaced(original: IRModule, placed: IRModule) -> IRModule:
    """Drop the private functions that are unused because each stage has its copy."""
    public = [name for name in original if not original[name].is_private]
    idle = set(original).difference(reachable(original, public))
    kept = set(reachable(placed, [*public, *idle]))
    functions = {name: each for name, each in placed.functions.items() if name in kept}
    return IRModule(functions, placed.attrs, placed.global_infos)
