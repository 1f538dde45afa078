"""Tensor constants in text: TVM's `metadata = tvm.ir.load_json(...)`.

The JSON is a list of nodes that refer to each other by index. Its root maps a type name to the list of
objects of that type. A constant points to a base64 tensor and to its struct info. Attributes can also hold
bare tensors, which are read as constants, and compiled libraries, whose bytes are kept as they are.
"""

import base64
import json
import math
import struct
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    MissingConstant,
    Placement,
    SerializedObject,
    StructInfo,
    TensorStructInfo,
    VDevice,
)
from workbench.ir.dtypes import BITS, DTYPES, dlpack_code, numpy_dtype
from workbench.symbolic import Imm

CONSTANTS_KEY = "ir.GenericConst"
TENSORS_KEY = "ffi.Tensor"
MISSING_KEY = "missing"
"""Where a text that has the data of some constants lists the others."""
Entry: TypeAlias = Constant | SerializedObject

_MAGIC = 0xDD5E40F096B4A13F
_HEADER = struct.Struct("<QQiiiBBH")  # magic, 0, device type, device id, rank, dtype code, bits, lanes
_SHARDED, _REPLICATED = 0, 1


def _code_and_bits(dtype: str) -> tuple[int, int]:
    return dlpack_code(dtype), BITS[dtype]


_DTYPE_OF = {_code_and_bits(dtype): dtype for dtype in DTYPES} | {(1, 1): "bool"}


class _LeftOut:
    """Stands for a list of constants that the text does not hold."""

    __iter__ = None  # it has no end

    def __init__(self, key: str) -> None:
        self._key = key

    def __getitem__(self, index: int) -> MissingConstant:
        if type(index) is not int or not 0 <= index < 2**63:
            raise WorkbenchError("a constant's index in the metadata is an integer from 0")
        return MissingConstant(self._key, index)


_CONSTANT_KEYS = (CONSTANTS_KEY, "relax.expr.Constant")
_STRINGS_KEY = "ir.StringImm"
NO_METADATA = {
    key: _LeftOut(key) for key in (*_CONSTANT_KEYS, _STRINGS_KEY, TENSORS_KEY, "ffi.Module", MISSING_KEY)
}
"""What `metadata` means in text that does not define it."""


def read_metadata(text: str) -> dict[str, list[Entry | str] | _LeftOut]:
    try:
        document = json.loads(text)
        if "root_index" not in document:
            raise UnsupportedError(
                "this metadata is in the format of TVM 0.21 or older; print it with a newer TVM"
            )
        nodes = [_contents(node) for node in document["nodes"]]
        root = nodes[document["root_index"]]
        return {MISSING_KEY: NO_METADATA[MISSING_KEY]} | {
            nodes[key]: [_read_entry(nodes, nodes[key], nodes[index]) for index in nodes[entries]]
            for key, entries in zip(root[::2], root[1::2], strict=True)
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error) as error:
        raise WorkbenchError(f"the metadata is damaged, or holds more than constants ({error!r})") from None


class _Map(list[int]):
    """Keys and values in turn."""


def _contents(node: dict[str, Any]) -> Any:
    return _Map(node["data"]) if node.get("type") == "ffi.Map" else node.get("data")


def _read_entry(nodes: list[Any], key: str, node: Any) -> Entry | str:
    if key == _STRINGS_KEY:
        return str(nodes[node["value"]])
    if key == TENSORS_KEY:
        return Constant.of(_read_tensor(node))
    is_bytes = isinstance(key, str) and isinstance(node, str) and key not in _CONSTANT_KEYS
    return SerializedObject(key, node) if is_bytes else _read_constant(nodes, node)


def _read_constant(nodes: list[Any], node: dict[str, int]) -> Constant:
    constant = Constant.of(_read_tensor(nodes[node.get("value", node.get("data", -1))]))
    layout = nodes[node.get("ty", node.get("struct_info_", -1))] or {}
    if "vdevice" in layout and (found := nodes[layout["vdevice"]]):
        vdevice = VDevice(
            _read_target(nodes, found["target"]), found["vdevice_id"], nodes[found["memory_scope"]]
        )
        return constant.retyped(TensorStructInfo(constant.data.shape, constant.data.dtype, vdevice))
    if "device_mesh" not in layout:
        return constant
    mesh = nodes[layout["device_mesh"]]
    specs = [nodes[index] for index in nodes[nodes[layout["placement"]]["dim_specs"]]]
    ids: Sequence[int] = [_read_integer(nodes, index) for index in nodes[mesh["device_ids"]]]
    if nodes[mesh["device_range"]]:
        ids = range(ids[0], ids[0] + len(ids))
    placement = Placement(spec["axis"] if spec["kind"] == _SHARDED else None for spec in specs)
    assert isinstance(constant.struct_info, TensorStructInfo)
    return constant.retyped(
        DTensorStructInfo(constant.struct_info, DeviceMesh(nodes[mesh["shape"]], ids), placement)
    )


def _read_target(nodes: list[Any], index: int) -> dict[str, Any]:
    target = nodes[index]
    options = {key: _read_plain(nodes, target[key], set()) for key in ("kind", "keys", "tag")}
    options["host"] = nodes[target["host"]] and _read_target(nodes, target["host"])
    attrs: dict[str, Any] = _read_plain(nodes, target["attrs"], set())
    return {key: value for key, value in options.items() if value} | attrs


def _read_plain(nodes: list[Any], index: int, seen: set[int]) -> Any:
    if not isinstance(node := nodes[index], list):
        return node
    if index in seen:  # a few lists that repeat each other would unfold into billions
        raise ValueError("a target repeats a list")
    seen.add(index)
    items = [_read_plain(nodes, each, seen) for each in node]
    return dict(zip(items[::2], items[1::2], strict=True)) if isinstance(node, _Map) else items


def _read_integer(nodes: list[Any], index: int) -> Any:
    return nodes[index]["value"] if isinstance(nodes[index], dict) else nodes[index]


def _read_tensor(encoded: str) -> np.ndarray[Any, Any]:
    raw = base64.b64decode(encoded)
    magic, _, _, _, rank, code, bits, lanes = _HEADER.unpack_from(raw)
    if magic != _MAGIC or lanes != 1:
        raise ValueError("not a tensor")
    *shape, size = struct.unpack_from(f"<{rank + 1}q", raw, _HEADER.size)
    dtype, data = numpy_dtype(_DTYPE_OF[code, bits]), raw[_HEADER.size + 8 * (rank + 1) :]
    if not len(data) == size == math.prod(shape) * dtype.itemsize:
        raise ValueError(f"{len(data)} bytes for a {dtype} tensor of shape {shape}")
    return np.frombuffer(data, dtype).reshape(shape)


def write_metadata(metadata: Mapping[str, Sequence[Entry]]) -> str:
    """The JSON, one node a line."""
    writer = _MetadataWriter()
    items = []
    for key, entries in metadata.items():
        listed = writer.add("ffi.Array", [writer.entry(key, entry) for entry in entries])
        items += [writer.add("ffi.String", key), listed]
    root = writer.add("ffi.Map", items)
    nodes = ",\n".join(f"    {json.dumps(node)}" for node in writer.nodes)
    version = json.dumps({"tvm_version": "0.27.0"})
    return f'{{\n  "root_index": {root},\n  "nodes": [\n{nodes}\n  ],\n  "metadata": {version}\n}}'


class _MetadataWriter:
    _NONE = 0

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = [{"type": "None"}]

    def add(self, kind: str, data: Any) -> int:
        self.nodes.append({"type": kind, "data": data})
        return len(self.nodes) - 1

    def _spanless(self, kind: str, **fields: Any) -> int:
        return self.add(kind, {"span": self._NONE, **fields})

    def entry(self, key: str, entry: Entry) -> int:
        if isinstance(entry, SerializedObject):
            return self.add(entry.type_key, entry.data)
        if key == TENSORS_KEY:
            return self._tensor(entry.data)
        struct_info = self._struct_info(entry.struct_info, entry.data)
        return self._spanless(CONSTANTS_KEY, ty=struct_info, value=self._tensor(entry.data))

    def _tensor(self, data: np.ndarray[Any, Any]) -> int:
        header = _HEADER.pack(_MAGIC, 0, 1, 0, data.ndim, *_code_and_bits(data.dtype.name), 1)
        raw = header + struct.pack(f"<{data.ndim + 1}q", *data.shape, data.nbytes) + data.tobytes()
        return self.add(TENSORS_KEY, base64.b64encode(raw).decode())

    def _struct_info(self, struct_info: StructInfo, data: np.ndarray[Any, Any]) -> int:
        sizes = self.add("ffi.Array", [self._integer(n, "int64") for n in data.shape])
        shape_type = self._spanless("relax.ShapeType", values=sizes, ndim=data.ndim)
        shape = self._spanless("relax.expr.ShapeExpr", ty=shape_type, values=sizes)
        dtype = self._spanless("ir.PrimType", dtype=data.dtype.name)
        stated = struct_info.vdevice if isinstance(struct_info, TensorStructInfo) else None
        vdevice = self._vdevice(stated) if isinstance(stated, VDevice) else self._NONE
        tensor = self._spanless("relax.TensorType", shape=shape, dtype=dtype, vdevice=vdevice, ndim=data.ndim)
        if not isinstance(struct_info, DTensorStructInfo):
            return tensor
        mesh, placement = self._mesh(struct_info.mesh), self._placement(struct_info.placement)
        return self._spanless("relax.DTensorType", device_mesh=mesh, placement=placement, tensor_ty=tensor)

    def _vdevice(self, vdevice: VDevice) -> int:
        target, scope = (
            self._target({**vdevice.target.options, "kind": vdevice.target.kind}),
            self._plain(vdevice.memory_scope),
        )
        fields = {"target": target, "vdevice_id": vdevice.vdevice_id, "memory_scope": scope}
        return self.add("relax.VDevice", fields)

    def _target(self, options: Mapping[str, Any]) -> int:
        attrs = dict(options)
        fields = {
            "kind": self.add("target.TargetKind", attrs.pop("kind")),
            "tag": self._plain(attrs.pop("tag", "")),
            "keys": self._plain(attrs.pop("keys", ())),
            "host": self._NONE,
        }
        if isinstance(host := attrs.get("host"), Mapping) and "kind" in host:
            fields["host"] = self._target(attrs.pop("host"))
        return self.add("target.Target", {**fields, "attrs": self._plain(attrs)})

    def _plain(self, value: Any) -> int:
        match value:
            case None:
                return self._NONE
            case str():
                return self.add("ffi.String", value)
            case bool() | int() | float():
                return self.add(type(value).__name__, value)
            case Imm():
                return self._plain(value.value)
            case tuple():
                return self.add("ffi.Array", list(map(self._plain, value)))
            case Mapping():
                return self.add("ffi.Map", [self._plain(part) for item in value.items() for part in item])
        raise UnsupportedError(f"the target of a constant's vdevice cannot hold a {type(value).__name__}")

    def _mesh(self, mesh: DeviceMesh) -> int:
        ids = self.add("ffi.Array", [self.add("int", device) for device in mesh.device_ids])
        fields = {"shape": self.add("ffi.Shape", mesh.shape), "device_ids": ids, "device_range": self._NONE}
        if (span := mesh.device_range) is not None:  # to TVM, a range differs from the list of its ids
            start, extent = (self._integer(n, "int32") for n in (span.start, len(span)))
            fields["device_range"] = self._spanless("ir.Range", min=start, extent=extent)
        return self.add("relax.distributed.DeviceMesh", fields)

    def _integer(self, value: int, dtype: str) -> int:
        scalar = self._spanless("ir.PrimType", dtype=dtype)
        return self._spanless("ir.IntImm", ty=scalar, value=self.add("int", value))

    def _placement(self, placement: Placement) -> int:
        specs = [
            {"axis": -1, "kind": _REPLICATED} if dim is None else {"axis": dim, "kind": _SHARDED}
            for dim in placement
        ]
        listed = self.add("ffi.Array", [self.add("relax.distributed.PlacementSpec", spec) for spec in specs])
        return self.add("relax.distributed.Placement", {"dim_specs": listed})
