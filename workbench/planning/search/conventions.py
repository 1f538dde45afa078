"""Plans that need no solver: the user's annotations as they stand, and what everyone tries first."""

from collections.abc import Iterator, Sequence
from functools import partial

from workbench.ir import DeviceMesh, IRModule, Placement, Var
from workbench.planning.search.annotator import Spot, with_annotations
from workbench.planning.search.candidates import Annotation, Annotations, Candidate
from workbench.planning.search.request import Request
from workbench.sharding import propagate
from workbench.sharding.graph import Instance, Tensor


def as_annotated(request: Request, module: IRModule, mesh: DeviceMesh) -> Candidate:
    annotations = partial(Annotations, mesh, (), module, is_exact=True)
    return Candidate("", mesh, propagate(module), request.own_plan, _annotate=annotations)


def data_parallel(
    request: Request, module: IRModule, mesh: DeviceMesh, root: Instance
) -> Iterator[Candidate]:
    """With the rows of the first parameter split, and then those of every matrix too."""
    open_params = [
        (param, held.whole.ndim)
        for param in root.function.params
        if isinstance(held := root.held[param], Tensor) and not held.is_fixed and held.whole.dims
    ]
    inputs, weights = [param for param, _ in open_params[:1]], [x for x, rank in open_params[1:] if rank > 1]
    if inputs:
        yield _by_rows(request, module, mesh, inputs)
    if weights:
        yield _by_rows(request, module, mesh, [*inputs, *weights])


def _by_rows(request: Request, module: IRModule, mesh: DeviceMesh, params: Sequence[Var]) -> Candidate:
    rows = Placement([0] * len(mesh.shape))
    annotated = with_annotations(module, mesh, dict.fromkeys(map(Spot, params), rows))
    line = Annotation(tuple(param.name for param in params), rows)
    annotations, sharded = partial(Annotations, mesh, (line,), annotated, is_exact=True), propagate(annotated)
    return Candidate("", mesh, sharded, request.plan(sharded), _annotate=annotations)
