"""The bytes of a saved file: a header, a JSON index, and raw arrays. Every byte is checked on reading."""

import hashlib
import json
import os
import struct
from io import BufferedReader
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.file_formats import SAVED_MAGIC
from workbench.ir.dtypes import dtype_name, numpy_dtype
from workbench.runtime.array_files import byte_count, raw_bytes, read_array

VERSION = 4

_HEADER = struct.Struct("<8sQQQ32s")  # magic, version, the file's length, the index's length and checksum
_ALIGNMENT = 64


class Array(NamedTuple):
    data: np.ndarray[Any, Any]
    sha256: str

    @classmethod
    def of(cls, data: np.ndarray[Any, Any]) -> "Array":
        return cls(data, hashlib.sha256(raw_bytes(data)).hexdigest())


class FileContents(NamedTuple):
    entries: list[Any]
    arrays: list[Array]


def is_saved(file: BufferedReader) -> bool:
    """Whether the file starts as ours do. It may be cut short even there."""
    start = file.peek(len(SAVED_MAGIC))[: len(SAVED_MAGIC)]
    return bool(start) and SAVED_MAGIC.startswith(start)


def write(file: BinaryIO, contents: FileContents) -> None:
    listed = [
        {"dtype": dtype_name(data.dtype), "shape": data.shape, "sha256": sha256}
        for data, sha256 in contents.arrays
    ]
    document = {"arrays": listed, "entries": contents.entries}
    index = json.dumps(document, separators=(",", ":"), allow_nan=False).encode()
    length = _length(len(index), [data.nbytes for data, _ in contents.arrays])
    file.write(_HEADER.pack(SAVED_MAGIC, VERSION, length, len(index), hashlib.sha256(index).digest()))
    file.write(index)
    for data, _ in contents.arrays:
        file.write(_padding(file.tell()))
        file.write(raw_bytes(data))


def read(file: BufferedReader) -> FileContents:
    """Raises ValueError for damage. Nothing is allocated until the file is known to be long enough for it."""
    size = os.fstat(file.fileno()).st_size
    if size < _HEADER.size:
        raise ValueError(f"it is cut short, at {size} bytes")
    _, version, length, index_length, checksum = _HEADER.unpack(file.read(_HEADER.size))
    if version > VERSION:
        raise UnsupportedError(
            f"it is in format version {version}, which is newer than this release's {VERSION}. "
            "Upgrade relax-workbench."
        )
    if size < length:
        raise ValueError(f"it is cut short, at {size} of {length} bytes")
    if size > length:
        raise ValueError(f"it has {size} bytes, and should have {length}")
    if version < 1 or _HEADER.size + index_length > size:
        raise ValueError("its header is not valid")
    index = file.read(index_length)
    if hashlib.sha256(index).digest() != checksum:
        raise ValueError("its index does not match its checksum")
    document = json.loads(index)
    listed = [(numpy_dtype(each["dtype"]), each["shape"], each["sha256"]) for each in document["arrays"]]
    if _length(index_length, [byte_count(dtype, shape) for dtype, shape, _ in listed]) != size:
        raise ValueError("the arrays that it lists do not fit its length")
    arrays = []
    for dtype, shape, sha256 in listed:
        padding = _padding(file.tell())
        is_padded = file.read(len(padding)) == padding
        arrays.append(Array.of(read_array(file, dtype, shape)))
        if not is_padded or arrays[-1].sha256 != sha256:
            raise ValueError(f"its {dtype} array of shape {tuple(shape)} does not match its checksum")
        arrays[-1].data.flags.writeable = False
    return FileContents(document["entries"], arrays)


def _padding(position: int) -> bytes:
    return bytes(-position % _ALIGNMENT)


def _length(index_length: int, array_lengths: list[int]) -> int:
    position = _HEADER.size + index_length
    for length in array_lengths:
        position += len(_padding(position)) + length
    return position
