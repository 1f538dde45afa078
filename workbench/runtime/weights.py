"""Weights in a `.safetensors` file: the length of a JSON header, the header, and the tensors' bytes.

A large checkpoint is several of these, and a JSON index whose `weight_map` names the file of each tensor.
"""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.file_formats import check_format
from workbench.filesystem import as_path, companion, opened
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime.array_files import byte_count, read_array

_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_NAMES_SHOWN = 12
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


class _Stored(NamedTuple):
    dtype: str
    """The file's name for the dtype, such as "F32"."""
    shape: list[int]
    offset: int
    path: Path
    stamp: object
    """What the file was like when its header was read."""


class Weights(Mapping[str, np.ndarray[Any, Any]]):
    """A read-only mapping from names to the tensors of a file. Each lookup reads the tensor afresh."""

    def __init__(self, path: Path, stored: Mapping[str, _Stored]) -> None:
        self.path, self._stored = path, stored

    def __getitem__(self, name: str) -> np.ndarray[Any, Any]:
        dtype, shape, offset, path, stamp = self._stored[name]
        if dtype not in _DTYPES:
            raise UnsupportedError(f"`{name}` in {self.path} is {dtype}, not one of {', '.join(_DTYPES)}")
        with opened(path) as file:
            if _stamp(file) != stamp:
                raise WorkbenchError(f"{path} has changed since it was opened, so load it again")
            file.seek(offset)
            return read_array(file, numpy_dtype(_DTYPES[dtype]), shape)

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def __repr__(self) -> str:
        return f"<{len(self)} weights in {self.path}: {listed(self)}>"


def load_weights(
    path: str | os.PathLike[str], names: Mapping[str, str] | Callable[[str], str] | None = None
) -> Weights:
    """The tensors of a `.safetensors` file or a sharded checkpoint's index, each read when it is asked for.

    `names` renames them: a dictionary from some of the file's names to yours, or a function of the name.
    """
    path = as_path(path).absolute()
    with opened(path) as file:
        is_index = check_format(path, file, "safetensors", "index") == "index" or path.suffix == ".json"
        stored = _read_index(path, file) if is_index else _read_tensors(path, file, path)
    if isinstance(names, Mapping):
        if absent := [name for name in names if name not in stored]:
            raise WorkbenchError(f"{path} lacks {listed(absent)}; it has {listed(stored)}")
        renamed = [names.get(name, name) for name in stored]
    elif names is None or callable(names):
        renamed = list(map(names or str, stored))
    else:
        raise WorkbenchError(f"`names` is a dictionary or a function, not {type(names).__name__}")
    if not all(isinstance(name, str) for name in renamed):
        raise WorkbenchError("`names` must give a string for each name")
    if repeated := [name for name, count in Counter(renamed).items() if count > 1]:
        raise WorkbenchError(f"`names` gives several tensors of {path} one name: {listed(repeated)}")
    return Weights(path, dict(zip(renamed, stored.values(), strict=True)))


def listed(names: Iterable[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    more = f" and {len(quoted) - _NAMES_SHOWN} more" * (len(quoted) > _NAMES_SHOWN)
    return ", ".join(quoted[:_NAMES_SHOWN]) + more or "none"


def _stamp(file: BufferedReader) -> object:
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


def _read_index(path: Path, file: BufferedReader) -> dict[str, _Stored]:
    try:
        shard_of = json.load(file)["weight_map"]
        names_files = all(isinstance(shard, str) for shard in shard_of.values())
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "it has no `weight_map`"
        raise WorkbenchError(f"{path} is cut, damaged or not a safetensors index: {reason}") from None
    if not names_files:
        raise WorkbenchError(f"the `weight_map` of {path} must give the name of a file for each tensor")
    shards = {}
    for shard in dict.fromkeys(shard_of.values()):
        with opened(shard_path := companion(path, shard)) as shard_file:
            check_format(path.parent / shard, shard_file, "safetensors")
            shards[shard] = _read_tensors(shard_path, shard_file, path.parent / shard)
    for name, shard in shard_of.items():
        if name not in shards[shard]:
            raise WorkbenchError(f"{path} says that `{name}` is in {shard}, which lacks it")
    return {name: shards[shard][name] for name, shard in sorted(shard_of.items())}


def _read_tensors(path: Path, file: BufferedReader, known_as: Path) -> dict[str, _Stored]:
    try:
        return _read_header(path, file)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "its header does not list tensors"
        raise WorkbenchError(f"{known_as} is cut, damaged or not a safetensors file: {reason}") from None


def _read_header(path: Path, file: BufferedReader) -> dict[str, _Stored]:
    size, length = os.fstat(file.fileno()).st_size, int.from_bytes(file.read(8), "little")
    if length > min(size - 8, _MAX_HEADER_BYTES):
        raise ValueError(f"it has {size} bytes, and claims a header of {length}")
    header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    stored, start, end, stamp = {}, 8 + length, 0, _stamp(file)
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        dtype, shape, (first, last) = entry["dtype"], entry["shape"], entry["data_offsets"]
        needed = byte_count(numpy_dtype(_DTYPES[dtype]), shape) if dtype in _DTYPES else last - first
        if type(last) is not int or first != end or not 0 <= needed == last - first:
            raise ValueError(f"the bytes of `{name}` do not fit its shape, or its neighbours")
        stored[name], end = _Stored(dtype, shape, start + end, path, stamp), last
    if start + end != size:
        raise ValueError(f"it has {size} bytes, and its tensors end at {start + end}")
    return dict(sorted(stored.items()))
