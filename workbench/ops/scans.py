"""Running sums and products."""

from collections.abc import Sequence

from workbench.ir import StructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors, whole_along_axis
from workbench.ops.numerics import along, converted, countable, dtype_or, widened
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Flag, MaybeDType, MaybeInt, Tensor
from workbench.ops.rules import shaped_like
from workbench.symbolic import Dim, product


def _scan_result(data: TensorArg, *, axis: int | None, dtype: str | None) -> StructInfo:
    if axis is None:
        return tensor(None if data.dims is None else [product(data.dims)], dtype or data.dtype)
    data.axis(axis)
    return shaped_like(data, dtype or data.dtype)


def _scan_factors(data: TensorArg, *, axis: int | None, out: Sequence[Sequence[Dim]]) -> Factors:
    if axis is None:
        return Factors([[None] * data.ndim], [[None]])
    return whole_along_axis(axis=axis, tensors=[data], out=out)


def _declare(name: str, total: str, identity: int) -> None:
    def implementation(
        xp: Backend, data: Tensor, axis: MaybeInt = None, dtype: MaybeDType = None, exclusive: Flag = False
    ) -> Array:
        if axis is None:
            data, axis = data.reshape(data.size), 0
        result_dtype = dtype_or(dtype, data)
        terms = widened(countable(converted(xp, data, result_dtype)))
        if exclusive:
            first = xp.full_like(along(terms, axis, slice(1)), identity)
            terms = xp.concatenate([first, along(terms, axis, slice(-1))], axis)
        return getattr(xp, name)(terms, axis, terms.dtype).astype(result_dtype)

    implementation.__doc__ = f"The running {total} along an axis, or over all the elements in order."
    operator(name, infer=_scan_result, factors=_scan_factors)(implementation)


_declare("cumsum", "sum", identity=0)
_declare("cumprod", "product", identity=1)
