"""How one call takes its operands and gives its results, once it is known how they all lie."""

from workbench.ir import DeviceMesh
from workbench.sharding.graph import Edge, Tensor
from workbench.sharding.routes import Splits
from workbench.sharding.strategy import ShardedType, Strategy, best_strategy


def needs_of(edge: Edge) -> tuple[list[Tensor], list[Tensor]]:
    """With its tensors lying like these, a call moves nothing but the parts of a reduction."""
    mesh, count = edge.mesh, len(edge.operands)
    assert mesh is not None
    lying = [ShardedType(tensor.whole, _splits_on(mesh, tensor)) for tensor, _ in edge.labelled]
    if edge.cutting is None:
        strategy = best_strategy(mesh, edge.factors, lying[:count], lying[count:], by_majority=True)
    else:
        strategy = Strategy(mesh, edge.factors, edge.cutting)
    leaders = {
        axis: tensor
        for tensor, labels in reversed(edge.labelled)
        for axis, dim in tensor.dims.items()
        if axis in strategy.cutting.get(labels[dim], ()) and axis in tensor.annotations
    }
    needs = []
    for tensor, labels in edge.labelled:
        needs.append(need := Tensor(tensor.name, tensor.location, tensor.whole, mesh))
        need.reason = None if edge.cutting is None else "a copy, moved to the layout in which a call takes it"
        need.dims = {axis: dim for dim, axes in enumerate(strategy.splits(labels)) for axis in axes}
        need.sources = {axis: leaders[axis] for axis in need.dims if axis in leaders}
        need.annotations = {axis: leader.annotations[axis] for axis, leader in leaders.items()}
    return needs[:count], needs[count:]


def _splits_on(mesh: DeviceMesh, tensor: Tensor) -> Splits:
    """Blocks cross as they are to a mesh of the same shape. To any other the tensor goes whole."""
    assert tensor.mesh is not None
    return tensor.splits if tensor.mesh.shape == mesh.shape else ((),) * tensor.whole.ndim
