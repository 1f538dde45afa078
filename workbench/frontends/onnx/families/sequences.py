"""The operators on sequences and optionals."""

from typing import Any

import numpy as np
import onnx

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_at_most
from workbench.frontends.common.shapes import moved_axis, reshaped
from workbench.frontends.common.slicing import parts_of
from workbench.frontends.common.values import Value, as_tensor, axis_of, dims_of, known, sizes_in
from workbench.frontends.onnx.containers import Container, EmptyOptional, Listed, Stacked, TensorSequence
from workbench.frontends.onnx.converters import Anything, AsItIs, Ints, Tensor, Tensors, converts
from workbench.ir import Constant, Expr
from workbench.script import relax as R


@converts("Identity", since=14)
def identity(x: Anything) -> Value | Container:
    return x


@converts("Optional")
def optional(x: Anything | None = None, *, type: onnx.TypeProto | None = None) -> Value | Container:
    return EmptyOptional() if x is None else x


@converts("OptionalGetElement")
def element(x: Anything) -> Value | Container:
    if isinstance(x, EmptyOptional):
        raise WorkbenchError("the optional is empty")
    return x


@converts("OptionalHasElement")
def has_element(x: Anything | None = None) -> Expr:
    return Constant.of(np.array(not isinstance(x, EmptyOptional | None)))


@converts("SequenceEmpty")
def empty(*, dtype: int = 1) -> Listed:
    return Listed([])


@converts("SequenceConstruct")
def construct(*values: AsItIs) -> Listed:
    return Listed(values)


@converts("SequenceLength")
def length(sequence: Tensors) -> Value:
    return known(sequence.length)


@converts("SequenceAt")
def at(sequence: Tensors, position: Tensor) -> Value:
    if isinstance(sequence, Listed) and isinstance(position, Constant):
        return sequence.values[_index(position.data.item(), len(sequence.values))]
    return R.take(sequence.rows, reshaped(position, []), axis=0)


@converts("SequenceInsert")
def insert(sequence: Tensors, value: AsItIs, position: Ints | None = None) -> TensorSequence:
    if position is None and not isinstance(sequence.length, int):
        return Stacked(R.concat([sequence.rows, R.expand_dims(as_tensor(value), 0)]))
    values = list(sequence.values)
    (where,) = position or [len(values)]
    values.insert(where if where == len(values) else _index(where, len(values)), value)
    return Listed(values)


@converts("SequenceErase")
def erase(sequence: Tensors, position: Ints | None = None) -> Listed:
    values, (where,) = list(sequence.values), position or [-1]
    del values[_index(where, len(values))]
    return Listed(values)


def _index(position: int, count: int) -> int:
    if not -count <= position < count:
        raise WorkbenchError(f"a sequence of length {count} has no position {position}")
    return position


@converts("SplitToSequence")
def split(x: Tensor, lengths: AsItIs | None = None, *, axis: int = 0, keepdims: int = 1) -> TensorSequence:
    size = dims_of(x)[axis := axis_of(x, axis)]
    if lengths is None:
        rows = moved_axis(x, axis, 0)
        return Stacked(R.expand_dims(rows, axis + 1) if keepdims else rows)
    if dims_of(lengths):
        return Listed(parts_of(x, sizes_in(lengths), axis))
    (each,) = sizes_in(lengths)
    if not isinstance(each, int) or not isinstance(size, int):
        raise UnsupportedError("the number of parts must be known at import")
    require_at_most(1, each, "the parts are not empty")
    parts = [min(each, size - start) for start in range(0, size, each)]
    return Listed(parts_of(x, parts, axis) if parts else [])


@converts("ConcatFromSequence")
def concatenate(sequence: Tensors, *, axis: int, new_axis: int = 0) -> Expr:
    if new_axis:
        return moved_axis(sequence.rows, 0, axis)
    if isinstance(sequence, Listed):
        return R.concat(list(map(as_tensor, sequence.values)), axis)
    count, *dims = dims_of(sequence.rows)
    axis = _index(axis, len(dims)) % len(dims)
    return reshaped(moved_axis(sequence.rows, 0, axis), [*dims[:axis], count * dims[axis], *dims[axis + 1 :]])


@converts("SequenceMap")
def map_(first: Tensors, *others: Anything, body: onnx.GraphProto, context: Any) -> list[Listed]:
    count = len(values := first.values)
    columns = [each.values if isinstance(each, TensorSequence) else [each] * count for each in others]
    if any(len(column) != count for column in columns):
        raise WorkbenchError("the sequences have different lengths")
    results = [
        context.subgraph(body, inputs, step=R.const(step))
        for step, inputs in enumerate(zip(values, *columns, strict=True))
    ]
    return [Listed([each[at] for each in results]) for at in range(context.output_count)]
