"""Memory and expressions. A vector is an array of lanes, and a pointer the bytes from it on."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import kernel as ir
from workbench.ir.dtypes import element_dtype, lanes, numpy_dtype
from workbench.ir.kernel import Buffer, Load
from workbench.ir.kernel_exprs import Broadcast, Intrinsic, LetExpr, Ramp, Shuffle, StringImm
from workbench.ir.scalars import CHOICES, HINTS
from workbench.ops.parameters import Array
from workbench.runtime.kernels.arithmetic import apply, constant
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol


class Evaluator:
    def __init__(self, values: dict[Any, Any]) -> None:
        self._values = values
        """Of the symbols, and by `id` of the shuffles in the current statement. A buffer's is an array."""
        self._data: dict[Buffer, Array] = {}
        self._scalars: set[Buffer] = set()
        """The scratch buffers of blocks that have one element."""

    def name(self, name: Buffer | Symbol, array: Array, data: Array) -> None:
        if isinstance(name, Symbol):
            self._values[name] = data
            return
        self._values[name], self._data[name] = array, data
        size = array.itemsize * lanes(name.dtype)
        offset = (array.ctypes.data - data.ctypes.data) // size
        strides = array.strides[: len(name.strides)]
        for part, value in (*zip(name.strides, strides, strict=True), (name.elem_offset, offset * size)):
            if isinstance(part, Symbol) and part not in name.shape:
                self._values[part] = value // size

    def _declare(self, buffer: Buffer, data: Array | None) -> None:
        """A buffer over these bytes, or else over new ones."""
        dtype, count = numpy_dtype(element_dtype(buffer.dtype)), lanes(buffer.dtype)
        shape, size = self._integers(buffer.shape), dtype.itemsize * count
        strides = self._integers(buffer.strides) or [math.prod(shape[at + 1 :]) for at in range(len(shape))]
        offset = 0 if buffer.elem_offset is None else int(self._value(buffer.elem_offset))
        if data is None:
            data = np.zeros((offset + (shape[0] * strides[0] if shape else 1)) * size, np.uint8)
        array = np.ndarray(
            (*shape, count), dtype, data, offset * size, (*(each * size for each in strides), dtype.itemsize)
        )
        self._values[buffer], self._data[buffer] = array if count > 1 else array[..., 0], data

    def _integers(self, exprs: Sequence[PrimExpr]) -> tuple[int, ...]:
        return tuple(int(self._value(expr)) for expr in exprs)

    def _position(self, load: Load) -> tuple[Any, ...]:
        position = tuple(self._value(index).tolist() for index in load.indices)
        shape = self._values[load.buffer].shape
        for index, size in zip(position, shape, strict=False):
            if not all(0 <= each < size for each in (index if isinstance(index, list) else [index])):
                raise WorkbenchError(f"`{load}` is out of bounds: {position} is not within {shape}")
        return position

    def _value(self, expr: PrimExpr) -> Array:
        match expr:
            case Symbol(dtype="handle"):
                return self._values[expr]
            case Symbol():
                return np.asarray(self._values[expr]).astype(numpy_dtype(element_dtype(expr.dtype)))
            case Imm():
                return constant(expr)
            case Load(buffer=buffer, indices=indices) if buffer in self._scalars and not all(
                isinstance(index, Imm) for index in indices
            ):
                return self._values[buffer].flat[0]  # as in LLVM, which takes such an index to be zero
            case Load():
                element = self._values[expr.buffer][self._position(expr)]
                return element.flatten() if element.ndim else element
            case Apply():
                return self._operation(expr)
            case ir.BufferData(buffer=buffer):
                return self._data[buffer]
            case Ramp(base=base, stride=stride):
                return self._value(base) + self._value(stride) * np.arange(expr.lanes, dtype=base.dtype)
            case Broadcast(value=value):
                return np.repeat(self._value(value), expr.lanes)
            case Shuffle(vectors=vectors):
                return np.hstack(list(map(self._value, vectors)))[list(expr.indices)].squeeze()
            case LetExpr():
                self._values[expr.var] = self._value(expr.value)
                return self._value(expr.body)
            case Intrinsic(name="address_of", args=(Load() as load,)):
                data, element = (
                    self._data[load.buffer],
                    self._values[load.buffer][(*self._position(load), ...)],
                )
                return data[element.ctypes.data - data.ctypes.data :]
            case Intrinsic(
                name="tvm_access_ptr", args=(Intrinsic(args=(StringImm(value=dtype),)), data, offset, *_)
            ):
                size = numpy_dtype(element_dtype(dtype)).itemsize * lanes(dtype)
                return self._value(data)[int(self._value(offset)) * size :]
            case Intrinsic(name="tvm_warp_activemask"):
                return np.uint32(2**32 - 1)
            case Intrinsic() if id(expr) in self._values:
                return self._values[id(expr)]
        raise UnsupportedError(f"the reference does not know `{expr}`")

    def _operation(self, expr: Apply) -> Array:
        first, dtype = self._value(expr.args[0]), element_dtype(expr.dtype)
        if expr.op in HINTS:
            return first
        if expr.op == "reinterpret":
            return np.frombuffer(first.tobytes(), numpy_dtype(dtype)).squeeze()
        if expr.op in CHOICES:
            return (
                np.where(first, *map(self._value, expr.args[1:]))
                if first.ndim
                else self._value(expr.args[1 if first else 2])
            )
        if expr.op in ("and", "or") and not first.ndim and bool(first) == (expr.op == "or"):
            return first
        return apply(NumpyBackend(), expr.op, [first, *map(self._value, expr.args[1:])], dtype)
