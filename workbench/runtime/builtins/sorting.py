"""The library sorts that `DispatchSortScan` calls on the CPU. They are the operators, with destinations."""

from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops import sorting
from workbench.ops.backend import Backend
from workbench.ops.numerics import positions
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import (
    AnyTensor,
    Destination,
    DestinationOrValue,
    builtin,
    require,
    store,
)
from workbench.runtime.values import contents


def _along(xp: Backend, data: Any, axis: int) -> Any:
    rank = len(data.shape)
    require(-rank <= axis < rank, f"Axis out of boundary for input ndim {rank}")
    return xp.asarray(contents(xp, data))


@builtin("tvm.contrib.sort.sort", is_traceable=True)
def _sort(data: AnyTensor, out: Destination, axis: int, is_ascend: bool, *, xp: Backend) -> None:
    store(out, sorting.sort.implementation(xp, _along(xp, data, axis), axis, not is_ascend), "out")


@builtin("tvm.contrib.sort.argsort", is_traceable=True)
def _argsort(data: AnyTensor, out: Destination, axis: int, is_ascend: bool, *, xp: Backend) -> None:
    store(out, sorting.argsort.implementation(xp, _along(xp, data, axis), axis, not is_ascend), "out")


@builtin("tvm.contrib.sort.argsort_nms", is_traceable=True)
def _argsort_nms(
    data: AnyTensor, counts: AnyTensor, out: Destination, axis: int, is_ascend: bool, *, xp: Backend
) -> None:
    """Sorts only the first `counts` elements of each row. The others keep their places."""
    data = _along(xp, data, axis)
    axis, size = axis % data.ndim, data.shape[axis]
    rows = (*data.shape[:axis], 1, *data.shape[axis + 1 :])
    require(counts.size == np.prod(rows), f"{np.prod(rows)} rows cannot take {counts.size} counts")
    at, counts = positions(xp, data.shape, axis), xp.reshape(contents(xp, counts), rows)
    ranks = xp.argsort(sorting.argsort.implementation(xp, data, axis, not is_ascend), axis=axis)
    store(out, xp.argsort(xp.where(at < counts, ranks, size + at), axis=axis), "out")


@builtin("tvm.contrib.sort.topk", is_traceable=True)
def _topk(data: AnyTensor, out: Destination, *rest: DestinationOrValue, xp: Backend) -> None:
    """A second destination follows `out` if both the values and their indices are wanted."""
    match rest:
        case StorageView() as indices, int() as k, int() as axis, "both" as wanted, int() as is_ascend:
            outputs = [out, indices]
        case int() as k, int() as axis, ("values" | "indices") as wanted, int() as is_ascend:
            outputs = [out]
        case _:
            raise WorkbenchError("it takes (data, *outputs, k, axis, ret_type, is_ascend)")
    found = sorting.topk.implementation(xp, _along(xp, data, axis), k, axis, wanted, not is_ascend)
    for output, array in zip(outputs, found if wanted == "both" else [found], strict=True):
        store(output, array, "out")
