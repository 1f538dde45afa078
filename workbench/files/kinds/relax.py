"""The kinds of entry for plain values, scalars and Relax."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from workbench import ir
from workbench.errors import Location
from workbench.files.forms import checked_apply, checked_call
from workbench.files.kinds.kind import Kind
from workbench.ops import Operator
from workbench.ops.layout_transform import IndexMap
from workbench.ops.placement import Device
from workbench.ops.unknown import UnknownOperator
from workbench.redaction import redacted
from workbench.sharding.explanation import SearchedTrails, TrailEntry, Trails
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol
from workbench.tracing.steps import Step


def _location_parts(location: Location) -> list[Any]:
    shared = redacted(location)
    return [shared.source, shared.line, shared.text, shared.columns, shared.cell_id, shared.module_path]


def _float(text: Literal["inf", "-inf", "nan"]) -> float:
    return float(text)


def _list(items: tuple[Any, ...]) -> list[Any]:
    return list(items)


def _dict(items: tuple[tuple[str | int | Step, Any], ...]) -> dict[Any, Any]:
    return dict(items)


def _attrs(items: tuple[tuple[str, Any], ...]) -> ir.Attrs:
    return ir.Attrs(dict(items))


def _items(mapping: Mapping[Any, Any]) -> list[Any]:
    return [tuple(mapping.items())]


def _elements(sequence: Sequence[Any]) -> list[Any]:
    return [tuple(sequence)]


def _dims(sizes: tuple[int | PrimExpr, ...]) -> ir.Dims:
    return ir.Dims(sizes)


def _symbol(name: str, dtype: str, is_named: bool) -> Symbol:
    return Symbol.named(name, dtype) if is_named else Symbol(name, dtype)


def _symbol_parts(symbol: Symbol) -> list[Any]:
    return [symbol.name, symbol.dtype, symbol is Symbol.named(symbol.name, symbol.dtype)]


def _mesh(shape: tuple[int, ...], device_ids: tuple[int, ...], is_range: bool) -> ir.DeviceMesh:
    first = device_ids[0]
    return ir.DeviceMesh(shape, range(first, first + len(device_ids)) if is_range else device_ids)


def _mesh_parts(mesh: ir.DeviceMesh) -> list[Any]:
    return [mesh.shape, mesh.device_ids, mesh.device_range is not None]


def _target(options: ir.Attrs) -> ir.Target:
    return ir.Target(options)


def _placement(dims: tuple[int | None, ...]) -> ir.Placement:
    return ir.Placement(dims)


def _unknown_operator(name: str, pure: bool) -> UnknownOperator:
    return UnknownOperator(name, pure)


def _call(
    op: ir.Op | ir.Expr, args: tuple[ir.Expr, ...], attrs: ir.Attrs, sinfo_args: tuple[ir.StructInfo, ...]
) -> ir.Call:
    if not isinstance(op, UnknownOperator):
        return checked_call(op, args, attrs, sinfo_args)
    if not all(map(str.isidentifier, attrs)):  # they are printed as keywords
        raise ValueError(f"{op!r} cannot have the attributes {list(attrs)}")
    return ir.Call(op, args, attrs, sinfo_args)


def _dataflow(bindings: tuple[ir.Binding, ...], outputs: tuple[ir.Var, ...]) -> ir.DataflowBlock:
    return ir.DataflowBlock(bindings, frozenset(outputs))


def _dataflow_parts(block: ir.DataflowBlock) -> list[Any]:
    return [block.bindings, tuple(each.var for each in block.bindings if each.var in block.outputs)]


def _function_parts(function: ir.Function) -> list[Any]:
    notes = function.notes if isinstance(function.notes, Trails) else None  # a user's can be any object
    return [function.params, function.body, function.ret_struct_info, function.is_pure, function.attrs, notes]


def _module(
    functions: tuple[tuple[str, ir.BaseFunc], ...], attrs: ir.Attrs, global_infos: ir.Attrs
) -> ir.IRModule:
    return ir.IRModule(dict(functions), attrs, global_infos)


def _module_parts(module: ir.IRModule) -> list[Any]:
    return [tuple(module.functions.items()), module.attrs, module.global_infos]


KINDS = (
    # Plain values
    Kind("Float", float, "text", _float, lambda number: [repr(number)]),
    Kind("List", list, "items", _list, _elements),
    Kind("Dict", dict, "items", _dict, _items),
    Kind("Attrs", ir.Attrs, "items", _attrs, _items),
    Kind(
        "Location", Location, "source line text columns cell_id", parts=_location_parts, added="module_path"
    ),
    Kind("Origin", ir.Origin, "location pass_name parents continues reason", prose="pass_name reason"),
    # Scalars
    Kind("Symbol", Symbol, "name dtype is_named", _symbol, _symbol_parts),
    Kind("Imm", Imm, "value dtype"),
    Kind("Apply", Apply, "op args dtype", checked_apply, added="is_unfolded"),
    Kind("Dims", ir.Dims, "sizes", _dims, _elements),
    Kind("IndexMap", IndexMap, "inputs outputs"),
    # Hardware
    Kind("DeviceMesh", ir.DeviceMesh, "shape device_ids is_range", _mesh, _mesh_parts),
    Kind("Placement", ir.Placement, "dims", _placement),
    Kind("Target", ir.Target, "options", _target),
    Kind("VDevice", ir.VDevice, "target vdevice_id memory_scope"),
    Kind("Device", Device, "device_type index"),
    Kind("InfoRef", ir.InfoRef, "text"),
    Kind("DummyGlobalInfo", ir.DummyGlobalInfo, ""),
    # Struct info
    Kind("ObjectStructInfo", ir.ObjectStructInfo, ""),
    Kind("PrimStructInfo", ir.PrimStructInfo, "dtype value"),
    Kind("ShapeStructInfo", ir.ShapeStructInfo, "values ndim"),
    Kind("TensorStructInfo", ir.TensorStructInfo, "shape dtype vdevice ndim"),
    Kind("DTensorStructInfo", ir.DTensorStructInfo, "tensor_sinfo device_mesh placement"),
    Kind("TupleStructInfo", ir.TupleStructInfo, "fields"),
    Kind("FuncStructInfo", ir.FuncStructInfo, "params ret purity"),
    # Relax
    Kind("Op", Operator, "name", ir.Op.named),
    Kind("UnknownOp", UnknownOperator, "name pure", _unknown_operator),
    Kind("Var", ir.Var, "name struct_info"),
    Kind("GlobalVar", ir.GlobalVar, "name struct_info"),
    Kind("ExternFunc", ir.ExternFunc, "global_symbol struct_info"),
    Kind("Weight", ir.Weight, "name dims"),
    Kind("Constant", ir.Constant, "data struct_info", added="weight"),
    Kind("ShapeExpr", ir.ShapeExpr, "values"),
    Kind("PrimValue", ir.PrimValue, "value"),
    Kind("StringImm", ir.StringImm, "value"),
    Kind("DataTypeImm", ir.DataTypeImm, "value"),
    Kind("Tuple", ir.Tuple, "fields"),
    Kind("TupleGetItem", ir.TupleGetItem, "tuple_value index"),
    Kind("Call", ir.Call, "op args attrs sinfo_args", _call),
    Kind("If", ir.If, "cond true_branch false_branch"),
    Kind("Binding", ir.Binding, "var value origin"),
    Kind("MatchCast", ir.MatchCast, "var value origin"),
    Kind("BindingBlock", ir.BindingBlock, "bindings"),
    Kind("DataflowBlock", ir.DataflowBlock, "bindings outputs", _dataflow, _dataflow_parts),
    Kind("SeqExpr", ir.SeqExpr, "blocks body struct_info"),
    Kind("Function", ir.Function, "params body ret_struct_info is_pure attrs notes", parts=_function_parts),
    Kind("ExternalFunction", ir.ExternalFunction, "reference source attrs"),
    Kind("SerializedObject", ir.SerializedObject, "type_key data"),
    Kind("Trails", Trails, "entries positions"),
    Kind("SearchedTrails", SearchedTrails, "entries positions reasons", prose="reasons"),  # since version 2
    Kind("TrailEntry", TrailEntry, "name location placement sources is_fixed"),
    Kind("Module", ir.IRModule, "functions attrs global_infos", _module, _module_parts),
)
