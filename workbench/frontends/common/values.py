"""What a value is while a graph is imported: a Relax tensor, or sizes that are known as expressions."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Constant, Expr, ShapeExpr, ShapeStructInfo, TensorStructInfo
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.struct_info import as_dims
from workbench.ops.shapes import shape_to_tensor, tensor_to_shape
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, maximum, simplify

Array: TypeAlias = np.ndarray[Any, Any]
Option = TypeVar("Option")


@dataclass(frozen=True, slots=True)
class Sizes:
    """A small integer tensor that has symbols among its elements: a shape, and what is made of it.

    It becomes part of the program only if an operator needs it as data.
    """

    data: Array
    dtype: str = "int64"

    def tensor(self) -> Expr:
        sizes = list(self.data.flat)
        values = _vector([size if at_most(0, size) else maximum(size, 0) for size in sizes])
        if not all(at_most(0, size) for size in sizes):  # a shape cannot hold a negative number
            values = values - _vector([0 if at_most(0, size) else maximum(-size, 0) for size in sizes])
        values = values if self.data.ndim == 1 else R.reshape(values, shape_of(self.data.shape))
        return values if self.dtype == "int64" else values.astype(self.dtype)


Value: TypeAlias = Expr | Sizes


def _vector(sizes: Sequence[Dim]) -> Expr:
    return shape_to_tensor(shape_of(sizes))


def known(data: Any, dtype: str = "int64") -> Value:
    """The value with these elements, which may be expressions: a constant if none is."""
    array: Any = np.array(data, object)
    for index in np.ndindex(array.shape):
        if not isinstance(array[index], bool | np.bool_):
            array[index] = _wrapped(simplify(array[index]), dtype)
    if all(isinstance(element, int | np.bool_) for element in array.flat):
        return Constant.of(array.astype(numpy_dtype(dtype)))
    return Sizes(array, dtype)


def _wrapped(size: Dim, dtype: str) -> Dim:
    """As a cast or an overflow leaves it."""
    return np.uint64(size % 2**64).astype(numpy_dtype(dtype)).item() if isinstance(size, int) else size


def elements_of(value: Value) -> Array | None:
    """The elements, if they are known at import."""
    return value.data if isinstance(value, Sizes | Constant) else None


def are_sizes(values: Sequence[Value]) -> bool:
    """Whether all of their elements are known at import, and some are symbolic."""
    return any(isinstance(x, Sizes) for x in values) and all(elements_of(x) is not None for x in values)


def as_tensor(value: Value) -> Expr:
    return value.tensor() if isinstance(value, Sizes) else value


def size_tensor(size: Dim) -> Expr:
    return as_tensor(known(size))


def vector(sizes: Sequence[Dim]) -> Expr:
    return as_tensor(known(list(sizes)))


def shape_of(sizes: Iterable[Dim]) -> ShapeExpr:
    return ShapeExpr(as_dims(map(simplify, sizes)))


def sizes_in(value: Value) -> list[Dim]:
    """The elements. If data decides them, they are new symbols, which the host binds as the program runs."""
    if (elements := elements_of(value)) is not None:
        return list(elements.ravel().tolist())
    flat = as_tensor(value) if type_of(value).ndim == 1 else R.flatten(as_tensor(value))
    shape = tensor_to_shape(flat).struct_info
    if not isinstance(shape, ShapeStructInfo) or shape.values is None:
        raise UnsupportedError("must have a length that is known at import")
    return list(shape.values)


def length_of(value: Value) -> int:
    """Of a vector of sizes or axes, which decides a rank."""
    (length,) = dims_of(value)
    if not isinstance(length, int):
        raise UnsupportedError("the number of sizes or axes must be known at import")
    return length


def axis_of(value: Value, axis: int) -> int:
    """An axis counted from the front."""
    if not -(rank := len(dims_of(value))) <= axis < rank:
        raise WorkbenchError(f"a tensor of rank {rank} has no axis {axis}")
    return axis % rank


def in_dtype(x: Expr, dtype: str) -> Expr:
    return x if dtype_of(x) == dtype else R.astype(x, dtype)


def chosen(options: Mapping[str, Option], value: str, attribute: str) -> Option:
    """What the value of a text attribute stands for."""
    if value not in options:
        raise UnsupportedError(f'`{attribute}` is "{value}", which is not one of {", ".join(options)}')
    return options[value]


def type_of(value: Value) -> TensorStructInfo:
    if isinstance(value, Sizes):
        return TensorStructInfo(value.data.shape, value.dtype)
    assert isinstance(value.struct_info, TensorStructInfo)
    return value.struct_info


def dims_of(value: Value) -> Sequence[Dim]:
    """Each imported tensor of known rank has a name for each of its sizes."""
    if (dims := type_of(value).dims) is None:
        raise UnsupportedError("the rank of an input is not known")
    return dims


def dtype_of(value: Value) -> str:
    return type_of(value).dtype or "float32"


def scalar(number: float, like: Value) -> Expr:
    """A constant of rank 0 with the dtype of `like`. It is cast, where `R.const` might refuse it."""
    with np.errstate(all="ignore"):
        return Constant.of(np.array(number).astype(numpy_dtype(dtype_of(like))))


def as_real(x: Expr) -> Expr:
    """`x` in float32 or float64, so that a formula of several steps is rounded only at its end."""
    narrow = dtype_of(x) in ("float16", "bfloat16", "float32")
    return in_dtype(x, "float32" if narrow else "float64")


def in_one_dtype(*operands: Expr) -> list[Expr]:
    dtypes = set(map(dtype_of, operands))
    if len(dtypes) == 1:
        return list(operands)
    return [in_dtype(x, "float64" if "float64" in dtypes else "float32") for x in operands]
