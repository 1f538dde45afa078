"""Reading an ONNX file so that each weight goes from the disk straight into its array.

Protobuf would copy the weights three times on the way. So the file is walked as far as the `raw_data` of each
large initializer, and protobuf parses all else, including whatever the walk does not understand.
"""

import os
from collections.abc import Callable
from io import BufferedReader
from pathlib import Path
from typing import TypeAlias

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from workbench.errors import WorkbenchError
from workbench.file_formats import check_format
from workbench.filesystem import opened
from workbench.frontends.common.values import Array
from workbench.runtime.array_files import read_array

RawData: TypeAlias = dict[int, tuple[onnx.TensorProto, Array]]
"""By `id`, each large initializer, which is kept so that the `id` stays its own, and its `raw_data`."""

_LARGE_BYTES = 2**15
"""Smaller tensors stay in the model, where ONNX's own tools may need them as sizes or axes."""
_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LONGEST_VARINT = 10


def read_model(path: Path) -> tuple[onnx.ModelProto, RawData]:
    model, raw_data = onnx.ModelProto(), RawData()

    def graph(length: int) -> None:
        _merge(model.graph, file, length, "initializer", initializer)

    def initializer(length: int) -> None:
        def data(length: int) -> None:
            if length < _LARGE_BYTES:
                tensor.raw_data = file.read(length)
            else:
                tensor.ClearField("raw_data")  # of a field that is given twice, the last counts
                raw_data[id(tensor)] = tensor, read_array(file, np.dtype(np.uint8), [length])

        _merge(tensor := model.graph.initializer.add(), file, length, "raw_data", data)

    with opened(path) as file:
        check_format(path, file, "onnx")
        try:
            _merge(model, file, os.fstat(file.fileno()).st_size, "graph", graph)
        except DecodeError as error:
            raise WorkbenchError(f"cannot read {path} as an ONNX model: {error}") from None
    return model, raw_data


def _merge(
    message: Message, file: BufferedReader, length: int, name: str, read: Callable[[int], None]
) -> None:
    """Parses the next `length` bytes into `message`, but has `read` take each field called `name`."""
    wanted = message.DESCRIPTOR.fields_by_name[name].number << 3 | _DELIMITED
    unparsed = file.tell()
    end = unparsed + length

    def parse_until(position: int) -> None:
        file.seek(unparsed)
        message.MergeFromString(file.read(position - unparsed))

    while (start := file.tell()) < end and (field := _field_header(file)):
        (key, size), contents = field, file.tell()
        if contents + size > end:
            break
        if key == wanted:
            parse_until(start)
            file.seek(contents)
            read(size)
            unparsed = contents + size
        file.seek(contents + size)
    parse_until(end)


def _field_header(file: BufferedReader) -> tuple[int, int] | None:
    """The key of the next field, and how many of its bytes are left. None if it is a group, or damaged."""
    if (key := _varint(file)) is None:
        return None
    if (kind := key & 7) in _FIXED_BYTES:
        return key, _FIXED_BYTES[kind]
    if kind not in (_VARINT, _DELIMITED) or (number := _varint(file)) is None:
        return None
    return key, number if kind == _DELIMITED else 0


def _varint(file: BufferedReader) -> int | None:
    number = 0
    for position in range(_LONGEST_VARINT):
        if not (byte := file.read(1)):
            break
        number |= (byte[0] & 0x7F) << 7 * position
        if byte[0] < 0x80:
            return number
    return None
