"""Values while a program runs, and checking them against struct info.

A tensor is a NumPy or JAX array, or a `StorageView` of a storage. A shape is a `Shape`, a tuple is a tuple, a
scalar is a Python number and a function is a callable.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    OBJECT,
    DTensorStructInfo,
    FuncStructInfo,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import dtype_name, is_float, numpy_dtype
from workbench.ir.foreign import native
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView
from workbench.symbolic import Dim, Symbol, evaluate
from workbench.symbolic.fitting import fits

Environment: TypeAlias = dict[Any, Any]
"""The value of each variable and symbol."""


class Shape(tuple[int, ...]):
    """A shape as a run-time value, as in `wb.Shape([2, 3])`. Pass one for a parameter of type `R.Shape`."""

    __slots__ = ()

    def __new__(cls, sizes: Iterable[int] = ()) -> "Shape":
        try:
            return super().__new__(cls, map(operator.index, sizes))
        except TypeError:
            raise WorkbenchError(f"a shape is a sequence of integers, not {sizes!r}") from None

    def __repr__(self) -> str:
        return f"Shape({list(self)})"


def is_tensor(value: Any) -> bool:
    return hasattr(value, "dtype") and hasattr(value, "shape")


def tensors_in(value: Any) -> list[Any]:
    if type(value) is tuple:
        return [tensor for field in value for tensor in tensors_in(field)]
    return [value] if is_tensor(value) else []


def map_tensors(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is tuple:
        return tuple(map_tensors(field, change) for field in value)
    return change(value) if is_tensor(value) else value


def map_typed(struct_info: StructInfo, value: Any, change: Callable[[StructInfo, Any], Any]) -> Any:
    """As `map_tensors`, but passes each tensor's struct info. A DTensor is visited even if it is None."""
    if type(value) is tuple:
        fields = struct_info.fields if isinstance(struct_info, TupleStructInfo) else [OBJECT] * len(value)
        return tuple(map_typed(*pair, change) for pair in zip(fields, value, strict=True))
    is_wanted = is_tensor(value) or isinstance(struct_info, DTensorStructInfo)
    return change(struct_info, value) if is_wanted else value


def contents(xp: Backend, value: Any) -> Any:
    """`value` with each view of a storage read into an array."""
    return map_tensors(value, lambda tensor: tensor.read(xp) if isinstance(tensor, StorageView) else tensor)


def describe(value: Any) -> StructInfo:
    if is_tensor(value):
        return TensorStructInfo(value.shape, dtype_name(value.dtype))
    if isinstance(value, Shape):
        return ShapeStructInfo(value)
    return TupleStructInfo(map(describe, value)) if isinstance(value, tuple) else OBJECT


class Matcher:
    """Checks values against struct info, binding each symbol at its first appearance."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        self._bound_by: dict[Symbol, str] = {}
        self._deferred: list[tuple[Dim, Any, str]] = []

    def match(self, struct_info: StructInfo, value: Any, name: str) -> Any:
        """Checks `value`, and returns it in its standard form. Call `finish` after the last value."""
        if tensor := tensor_of(struct_info):
            return self._tensor(tensor, value, name)
        match struct_info:
            case TupleStructInfo(fields=()) if value is None:  # what a Python function returns for nothing
                return ()
            case TupleStructInfo(fields=fields):
                if not isinstance(value, tuple | list) or len(value) != len(fields):
                    raise _wrong(name, f"a tuple of {len(fields)} fields", value)
                return tuple(
                    self.match(field, value[index], f"{name}[{index}]") for index, field in enumerate(fields)
                )
            case ShapeStructInfo():
                if not isinstance(value, tuple | list) or not all(
                    isinstance(n, int | np.integer) and n >= 0 for n in value
                ):
                    raise _wrong(name, "a shape, such as wb.Shape([2, 3])", value)
                self._sizes(struct_info.values, struct_info.ndim, value, name)
                return Shape(value)
            case PrimStructInfo():
                return self._scalar(struct_info, value, name)
            case FuncStructInfo() if not callable(value):
                raise _wrong(name, "a function", value)
        return value

    def finish(self) -> None:
        """Check the sizes such as `n * 2`, whose symbols a later value may have bound."""
        for size, actual, what in self._deferred:
            if (expected := evaluate(size, self.env)) != actual:
                raise WorkbenchError(f"{what} is {actual}, but must be {size} = {expected}")

    def _tensor(self, tensor: TensorStructInfo, value: Any, name: str) -> Any:
        if not is_tensor(value):
            raise _wrong(name, "an array", value)
        if not isinstance(value.dtype, np.dtype) or isinstance(value, np.generic):
            value = np.asarray(native(value))
        if tensor.dtype is None:
            dtype_name(value.dtype)
        elif value.dtype != numpy_dtype(tensor.dtype):
            raise WorkbenchError(f"`{name}` is {value.dtype}, but must be {tensor.dtype}")
        sizes = self.env[tensor.shape] if isinstance(tensor.shape, Var) else tensor.dims
        self._sizes(sizes, tensor.ndim if sizes is None else len(sizes), value.shape, name)
        return value

    def _scalar(self, struct_info: PrimStructInfo, value: Any, name: str) -> Any:
        dtype = struct_info.dtype
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, int | float if is_float(dtype) else int):
            raise _wrong(name, f"a number of type {dtype} (static, under `jax.jit`)", value)
        if not fits(value, dtype):
            raise WorkbenchError(f"`{name}` is {value}, which does not fit in {dtype}")
        value = np.asarray(value, numpy_dtype(dtype)).item()
        if struct_info.value is not None:
            self._size(struct_info.value, value, f"`{name}`")
        return value

    def _sizes(self, sizes: tuple[Dim, ...] | None, ndim: int, actual: Any, name: str) -> None:
        if ndim not in (-1, len(actual)):
            raise WorkbenchError(f"`{name}` has the shape {tuple(actual)}, but must have rank {ndim}")
        for axis, size in enumerate(sizes or ()):
            if not isinstance(size, int) or size != actual[axis]:
                self._size(size, actual[axis], f"dimension {axis} of `{name}`")

    def _size(self, size: Dim, actual: Any, what: str) -> None:
        if isinstance(size, int):
            raise WorkbenchError(f"{what} is {actual}, but must be {size}")
        if not isinstance(size, Symbol):
            self._deferred.append((size, actual, what))
        elif size not in self.env:
            self.env[size], self._bound_by[size] = actual, what
        elif self.env[size] != actual:
            source = f", as in {self._bound_by[size]}" if size in self._bound_by else ""
            raise WorkbenchError(f"{what} is {actual}, but must be {size} = {self.env[size]}{source}")


def matched(struct_info: StructInfo, value: Any, name: str, env: Environment) -> Any:
    matcher = Matcher(env)
    value = matcher.match(struct_info, value, name)
    matcher.finish()
    return value


def _wrong(name: str, wanted: str, value: Any) -> WorkbenchError:
    length = f" of length {len(value)}" if isinstance(value, tuple | list) else ""
    return WorkbenchError(f"`{name}` must be {wanted}, not {type(value).__name__}{length}")
