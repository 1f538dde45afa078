"""Tensor constants in text: TVM's `metadata = tvm.ir.load_json(...)`.

The JSON is a list of nodes that refer to each other by index. Its root maps a type name to the list of
constants, and each constant points to a base64 tensor and to its struct info.
"""

import base64
import json
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Constant, DeviceMesh, DTensorStructInfo, Placement, StructInfo, TensorStructInfo
from workbench.ir.dtypes import DTYPES, dlpack_code, numpy_dtype

CONSTANTS_KEY = "ir.GenericConst"

_MAGIC = 0xDD5E40F096B4A13F
_HEADER = struct.Struct("<QQiiiBBH")  # magic, 0, device type, device id, rank, dtype code, bits, lanes
_SHARDED, _REPLICATED = 0, 1


def _code_and_bits(dtype: str) -> tuple[int, int]:
    return dlpack_code(dtype), numpy_dtype(dtype).itemsize * 8


_DTYPE_OF = {_code_and_bits(dtype): dtype for dtype in DTYPES} | {(1, 1): "bool"}


def read_metadata(text: str) -> dict[str, list[Constant]]:
    try:
        document = json.loads(text)
        if "root_index" not in document:
            raise UnsupportedError(
                "this metadata is in the format of TVM 0.21 or older; print it with a newer TVM"
            )
        nodes = [node.get("data") for node in document["nodes"]]
        root = nodes[document["root_index"]]
        return {
            nodes[key]: [_read_constant(nodes, nodes[index]) for index in nodes[entries]]
            for key, entries in zip(root[::2], root[1::2], strict=True)
        }
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, struct.error) as error:
        raise WorkbenchError(f"the metadata is damaged, or holds more than constants ({error!r})") from None


def _read_constant(nodes: list[Any], node: dict[str, int]) -> Constant:
    constant = Constant.of(_read_tensor(nodes[node.get("value", node.get("data", -1))]))
    layout = nodes[node.get("ty", node.get("struct_info_", -1))] or {}
    if "device_mesh" not in layout:
        return constant
    mesh = nodes[layout["device_mesh"]]
    specs = [nodes[index] for index in nodes[nodes[layout["placement"]]["dim_specs"]]]
    ids = [_read_integer(nodes, index) for index in nodes[mesh["device_ids"]]]
    placement = Placement(spec["axis"] if spec["kind"] == _SHARDED else None for spec in specs)
    assert isinstance(constant.struct_info, TensorStructInfo)
    return constant.retyped(
        DTensorStructInfo(constant.struct_info, DeviceMesh(nodes[mesh["shape"]], ids), placement)
    )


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


def write_metadata(constants: Sequence[Constant]) -> str:
    """The JSON, one node a line."""
    writer = _Writer()
    entries = writer.add("ffi.Array", [writer.constant(constant) for constant in constants])
    root = writer.add("ffi.Map", [writer.add("ffi.String", CONSTANTS_KEY), entries])
    nodes = ",\n".join(f"    {json.dumps(node)}" for node in writer.nodes)
    version = json.dumps({"tvm_version": "0.27.0"})
    return f'{{\n  "root_index": {root},\n  "nodes": [\n{nodes}\n  ],\n  "metadata": {version}\n}}'


class _Writer:
    _NONE = 0

    def __init__(self) -> None:
        self.nodes: list[dict[str, Any]] = [{"type": "None"}]

    def add(self, kind: str, data: Any) -> int:
        self.nodes.append({"type": kind, "data": data})
        return len(self.nodes) - 1

    def _spanless(self, kind: str, **fields: Any) -> int:
        return self.add(kind, {"span": self._NONE, **fields})

    def constant(self, constant: Constant) -> int:
        data = constant.data
        header = _HEADER.pack(_MAGIC, 0, 1, 0, data.ndim, *_code_and_bits(data.dtype.name), 1)
        raw = header + struct.pack(f"<{data.ndim + 1}q", *data.shape, data.nbytes) + data.tobytes()
        struct_info = self._struct_info(constant.struct_info, data)
        return self._spanless(
            CONSTANTS_KEY, ty=struct_info, value=self.add("ffi.Tensor", base64.b64encode(raw).decode())
        )

    def _struct_info(self, struct_info: StructInfo, data: np.ndarray[Any, Any]) -> int:
        int64 = self._spanless("ir.PrimType", dtype="int64")
        sizes = self.add(
            "ffi.Array", [self._spanless("ir.IntImm", ty=int64, value=self.add("int", n)) for n in data.shape]
        )
        shape_type = self._spanless("relax.ShapeType", values=sizes, ndim=data.ndim)
        shape = self._spanless("relax.expr.ShapeExpr", ty=shape_type, values=sizes)
        dtype = self._spanless("ir.PrimType", dtype=data.dtype.name)
        tensor = self._spanless(
            "relax.TensorType", shape=shape, dtype=dtype, vdevice=self._NONE, ndim=data.ndim
        )
        if not isinstance(struct_info, DTensorStructInfo):
            return tensor
        mesh, placement = self._mesh(struct_info.mesh), self._placement(struct_info.placement)
        return self._spanless("relax.DTensorType", device_mesh=mesh, placement=placement, tensor_ty=tensor)

    def _mesh(self, mesh: DeviceMesh) -> int:
        ids = self.add("ffi.Array", [self.add("int", device) for device in mesh.device_ids])
        fields = {"shape": self.add("ffi.Shape", mesh.shape), "device_ids": ids, "device_range": self._NONE}
        return self.add("relax.distributed.DeviceMesh", fields)

    def _placement(self, placement: Placement) -> int:
        specs = [
            {"axis": -1, "kind": _REPLICATED} if dim is None else {"axis": dim, "kind": _SHARDED}
            for dim in placement
        ]
        listed = self.add("ffi.Array", [self.add("relax.distributed.PlacementSpec", spec) for spec in specs])
        return self.add("relax.distributed.Placement", {"dim_specs": listed})
