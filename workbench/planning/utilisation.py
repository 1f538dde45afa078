"""Model FLOPs utilisation (MFU): how much of the devices' peak goes into the products that the model needs.

A product that is recomputed does not count, and one that several devices repeat counts once.
"""

from collections.abc import Iterable, Sequence

from workbench.analysis import nested_bindings, uses
from workbench.ir import Call, DeviceMesh, Function, StructInfo, Var, leaves, tensor_of
from workbench.ir.dtypes import is_integer
from workbench.ops import Operator
from workbench.planning.hardware import peak_rate
from workbench.planning.sizes import numbers
from workbench.planning.steps import Computation, Step
from workbench.sharding.resharding import sharding_of
from workbench.symbolic import Dim, product

_REPLICATING = ("all_reduce", "all_gather", "broadcast")


def distinct_shards(function: Function, arguments: Iterable[StructInfo], mesh: DeviceMesh) -> dict[Var, int]:
    """For each value of a per-device function of these global arguments, how many of its shards differ."""
    varies: dict[object, set[int]] = {
        param: {axis for leaf in leaves(given) for axes in sharding_of(leaf) for axis in axes}
        for param, given in zip(function.params, arguments, strict=True)
    }
    counts = {}
    for binding in nested_bindings(function):
        axes, call = set[int]().union(*(varies.get(use, ()) for use in uses(binding))), binding.value
        if isinstance(call, Call) and isinstance(call.op, Operator) and call.op.per_device:
            along = set(call.attrs.get("mesh_axes", range(len(mesh.shape))))
            axes = axes - along if call.op.collective in _REPLICATING else axes | along
        varies[binding.var], counts[binding.var] = axes, mesh.count_along(axes)
    return counts


def seconds_at_peak(steps: Sequence[Step]) -> float:
    """How long one device would take for all the model's products, at the data sheet's rate for each."""
    seconds = 0.0
    for step in steps:
        if isinstance(step, Computation) and step.arithmetic.product:
            operations, repeats = numbers("the utilisation", step.operations, step.repeats)
            rate = peak_rate(step.hardware, step.arithmetic.dtype, in_products=True)
            seconds += operations * repeats * step.useful_on / rate
    return seconds


def tokens_in(batch: StructInfo) -> "Dim | None":
    """Each integer of a batch is a token. Of any other batch, each row counts as one."""
    tensor = next(filter(None, map(tensor_of, leaves(batch))), None)
    if tensor is None or tensor.dims is None:
        return None
    return product(tensor.dims if is_integer(tensor.dtype or "") else tensor.dims[:1])
