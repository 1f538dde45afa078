"""How struct info, attributes and single expressions are written."""

import json
import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    OBJECT,
    Call,
    Constant,
    DataTypeImm,
    DeviceMesh,
    DTensorStructInfo,
    DummyGlobalInfo,
    Expr,
    ExternFunc,
    FuncStructInfo,
    GlobalInfo,
    GlobalInfos,
    GlobalVar,
    Handle,
    InfoRef,
    MissingConstant,
    Op,
    Placement,
    PrimStructInfo,
    PrimValue,
    SerializedObject,
    ShapeExpr,
    ShapeStructInfo,
    StringImm,
    StructInfo,
    Target,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    VDevice,
    leaves,
)
from workbench.ir.dtypes import dtype_name
from workbench.ir.global_info import reference_to, references_by_position
from workbench.ops import Operator
from workbench.ops.calls import EXTERN, OutputTypes, assert_op, call_inplace_packed, invoke_pure_closure
from workbench.ops.kernel_calls import call_tir
from workbench.ops.parameters import TENSOR_OR_SCALAR
from workbench.script.metadata import CONSTANTS_KEY, TENSORS_KEY, Entry
from workbench.script.printer.names import Identifiers
from workbench.symbolic import Dim, Imm, PrimExpr, ScalarSpelling, Symbol

# TVM reads other scalar constants from the metadata only.
_INLINE_DTYPES = ("bool", "int8", "int16", "int32", "int64", "float16", "float32", "float64")


def quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if text.isprintable() else repr(text)


def parenthesized(items: Iterable[str]) -> str:
    parts = list(items)
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"


class ModuleSpelling:
    """What the functions of one printed text share."""

    def __init__(self, global_infos: GlobalInfos | None = None) -> None:
        self.global_infos = global_infos or {}
        self.metadata: dict[str, dict[Entry, int]] = {}
        self.lacks_data = False
        self.missing_key: str | None = None
        """Replaces the key that each missing constant was read with."""
        self.functions = Identifiers(reserved=("I", "R", "T"))

    @cached_property
    def references(self) -> dict[GlobalInfo, str]:
        """A pipeline lists a mesh for each stage, which is too many to search for each tensor."""
        return references_by_position(self.global_infos)

    def in_metadata(self, key: str, entry: Entry) -> str:
        entries = self.metadata.setdefault(key, {})
        return f"metadata[{quoted(key)}][{entries.setdefault(entry, len(entries))}]"


class Spelling(ScalarSpelling):
    """Writes the pieces of one function."""

    def __init__(self, module: ModuleSpelling | None = None) -> None:
        self.module = module or ModuleSpelling()
        self.names = Identifiers()
        self.bare_symbols: set[Symbol] | None = None
        """Inside a signature, the symbols that need no quotes. Python has not defined the others yet."""

    def symbol(self, symbol: Symbol) -> str:
        return self.names.of(symbol, symbol.name)

    def size(self, size: Dim) -> str:
        if isinstance(size, int):
            return str(size)
        text = self.scalar(size)
        return text if self.bare_symbols is None or size in self.bare_symbols else quoted(text)

    def struct_info(self, struct_info: StructInfo) -> str:
        match struct_info:
            case TensorStructInfo():
                return self._tensor(struct_info)
            case DTensorStructInfo(tensor_sinfo=tensor):
                shape = self._shape(tensor) or "None"
                rest = map(self.attribute, (tensor.dtype, struct_info.device_mesh, struct_info.placement))
                return (
                    f"R.DTensor({shape}, {', '.join(rest)}{f', ndim={tensor.ndim}' * (tensor.shape is None)})"
                )
            case ShapeStructInfo(values=None):
                return f"R.Shape(ndim={struct_info.ndim})"
            case ShapeStructInfo(values=tuple(values)):
                return f"R.Shape([{', '.join(map(self.size, values))}])"
            case PrimStructInfo(value=PrimExpr() as value):
                return f"R.Prim(value={self.size(value)})"
            case PrimStructInfo():
                return f"T.{struct_info.dtype}"
            case TupleStructInfo(fields=fields):
                return f"R.Tuple({', '.join(map(self._inner_type, fields))})" if fields else "R.Tuple"
            case FuncStructInfo(params=None, ret=result, purity=purity):
                is_plain = result == OBJECT and not purity
                return (
                    "R.Callable"
                    if is_plain
                    else f"R.Callable(ret={self._inner_type(result)}, purity={purity})"
                )
            case FuncStructInfo(params=tuple(params), ret=result):
                listed = parenthesized(map(self._inner_type, params))
                return f"R.Callable({listed}, {self._inner_type(result)}, {struct_info.purity})"
        return "R.Any"

    def _inner_type(self, struct_info: StructInfo) -> str:
        """TVM prints `T.int64` inside other types and in `ty_args` too, but there it cannot read it."""
        if isinstance(struct_info, PrimStructInfo) and struct_info.value is None:
            return f'R.Prim("{struct_info.dtype}")'
        return self.struct_info(struct_info)

    def _shape(self, tensor: TensorStructInfo) -> str:
        if isinstance(tensor.shape, Expr):
            return self.expr(tensor.shape)
        return "" if tensor.dims is None else parenthesized(map(self.size, tensor.dims))

    def _tensor(self, tensor: TensorStructInfo) -> str:
        parts = [
            self._shape(tensor),
            tensor.dtype and f'dtype="{tensor.dtype}"',
            f"ndim={tensor.ndim}" if tensor.shape is None and tensor.ndim >= 0 else None,
            f"vdevice={self.attribute(tensor.vdevice)}" if tensor.vdevice else None,
        ]
        return f"R.Tensor({', '.join(filter(None, parts))})" if any(parts) else "R.Tensor"

    def attribute(self, value: Any) -> str:
        match value:
            case str():
                return quoted(value)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case int() | float() | None:
                return repr(value)
            case tuple():
                return f"[{', '.join(map(self.attribute, value))}]"
            case Mapping():
                return (
                    "{"
                    + ", ".join(f"{quoted(key)}: {self._entry(value[key])}" for key in sorted(value))
                    + "}"
                )
            case Placement():
                return quoted(str(value))
            case GlobalInfo():
                reference = (
                    self.module.references.get(value)
                    if isinstance(value, DeviceMesh)
                    else reference_to(value, self.module.global_infos)
                )
                return quoted(reference) if reference else self.global_info(value)
            case Target():
                return f"T.target({self.attribute(value.options)})"
            case PrimExpr():
                return (
                    f"T.int64({value})"
                    if getattr(value, "value", None) is not None and value.dtype == "int64"
                    else self.scalar(value)
                )
            case StructInfo():
                return self.struct_info(value)
            case Expr():
                return self.expr(value)
            case SerializedObject():
                return self.module.in_metadata(value.type_key, value)
            case Op():
                return repr(value)
        if not hasattr(value, "spell"):
            raise UnsupportedError(f"TVMScript cannot write a {type(value).__name__} as an attribute")
        text: str = value.spell()
        return text

    def _entry(self, value: Any) -> str:
        """In the attributes of a module or a function, TVM keeps weights as bare tensors."""
        if isinstance(value, tuple):
            return f"[{', '.join(map(self._entry, value))}]"
        if isinstance(value, Constant) and value.struct_info == Constant.of(value.data).struct_info:
            return self.module.in_metadata(TENSORS_KEY, value)
        return self.attribute(value)

    def global_info(self, info: GlobalInfo) -> str:
        match info:
            case DeviceMesh(device_range=span):
                ids = list(info.device_ids) if span is None else f"I.Range({span.start}, {span.stop})"
                return f"R.device_mesh({info.shape}, {ids})"
            case VDevice():
                fields = info.target.options, info.vdevice_id, info.memory_scope
                return f"I.vdevice({', '.join(map(self.attribute, fields))})"
            case InfoRef():
                return quoted(info.text)
        assert isinstance(info, DummyGlobalInfo)
        return "I.dummy_global_info()"

    def expr(self, expr: Expr) -> str:
        match expr:
            case Var():
                return self.names.of(expr, expr.name)
            case Handle():
                return self.expr(expr.current())
            case Call(op=Operator() as op):
                return self._operator_call(op, expr)
            case Call(op=ExternFunc(global_symbol=name)):
                # No declaration says that an attribute here is a vdevice, so a reference would read as text.
                attrs = [f"{key}={Spelling().attribute(value)}" for key, value in expr.attrs.items()]
                parts = [quoted(name), *map(self.expr, expr.args), *attrs, *self._ty_args(expr)]
                return f"R.call_packed({', '.join(parts)})"
            case Call(op=Expr() as callee):
                parts = [*map(self._typed_operand, expr.args), *self._ty_args(expr)]
                return f"{self.expr(callee)}({', '.join(parts)})"
            case Tuple():
                return parenthesized(map(self.expr, expr.fields)) if expr.fields else "R.tuple()"
            case TupleGetItem():
                return f"{self.expr(expr.tuple_value)}[{expr.index}]"
            case ShapeExpr():
                return f"R.shape([{', '.join(map(self.size, expr.values))}])"
            case PrimValue(value=Imm(value=flag, dtype="bool")):
                return f"T.bool({flag})"  # TVM reads a bare one as an integer
            case PrimValue():
                return self.scalar(expr.value)
            case Constant():
                return self._constant(expr)
            case MissingConstant():
                self.module.lacks_data = True
                return f"metadata[{quoted(self.module.missing_key or expr.key)}][{expr.index}]"
            case GlobalVar():
                return f"cls.{self.module.functions.of(expr.name, expr.name)}"
            case StringImm():
                return f"R.str({quoted(expr.value)})"
            case DataTypeImm():
                return f"R.dtype({quoted(expr.value or 'void')})"
            case ExternFunc():
                is_opaque = expr.struct_info == ExternFunc(expr.global_symbol).struct_info
                stated = [] if is_opaque else [self.struct_info(expr.struct_info)]
                return f"R.ExternFunc({', '.join([quoted(expr.global_symbol), *stated])})"
        raise WorkbenchError(f"a {type(expr).__name__} can only be printed as the value of a binding")

    def _operator_call(self, op: Operator, call: Call) -> str:
        if op.name.startswith("inspect."):  # TVM prints `R.inspect`, and does not have it
            return f'R.emit_with_ty("relax.{op.name}", {parenthesized(map(self._typed_operand, call.args))})'
        parts = []
        for parameter, arg in op.by_parameter(call.args):
            if parameter.kind is EXTERN and isinstance(arg, ExternFunc):
                parts.append(quoted(arg.global_symbol))
            elif parameter.kind is TENSOR_OR_SCALAR and isinstance(arg, PrimValue):
                parts.append(self.attribute(arg.value))  # a bare integer would come back as an int32
            else:
                text = (
                    self.scalar(arg.value)
                    if isinstance(arg, PrimValue) and not parameter.variadic
                    else self.expr(arg)
                )
                parts.append(f"{parameter.name}=" * op.needs_keyword(parameter) + text)
        if op is assert_op and len(parts) > 2:
            parts[1:-1] = [f"[{', '.join(parts[1:-1])}]"]  # TVM reads the values of a message as one list
        parts += [f"{key}={self.attribute(value)}" for key, value in call.attrs.items()]
        if op.types and isinstance(op.types.kind, OutputTypes):
            (result,) = call.sinfo_args
            several = (
                result.fields if isinstance(result, TupleStructInfo) and len(result.fields) > 1 else None
            )
            parts.append(f"out_ty={self.attribute(several or result)}")
        else:
            parts += self._ty_args(call)
        is_distributed = op is call_tir and any(
            isinstance(leaf, DTensorStructInfo) for leaf in leaves(call.sinfo_args[0])
        )
        return f"{'R.dist.call_tir' if is_distributed else repr(op)}({', '.join(parts)})"

    def _typed_operand(self, operand: Expr) -> str:
        """For where TVM would refuse a bare number, or read it as an int32."""
        if isinstance(operand, PrimValue) and operand.value.dtype == "int64":
            return self.attribute(operand.value)
        return self.expr(operand)

    def _ty_args(self, call: Call) -> list[str]:
        types = list(map(self._inner_type, call.sinfo_args))
        if call.op in (call_inplace_packed, invoke_pure_closure):  # there, TVM cannot read a bare `R.Any`
            types = [text if text.endswith(")") else f"{text}()" for text in types]
        return [f"ty_args={parenthesized(types)}"] if types else []

    def _constant(self, constant: Constant) -> str:
        data, struct_info = constant.data, constant.struct_info
        has_vdevice = isinstance(struct_info, TensorStructInfo) and struct_info.vdevice
        if (
            data.ndim
            or (dtype := dtype_name(data.dtype)) not in _INLINE_DTYPES
            or np.isnan(data)
            or has_vdevice
        ):
            return self.module.in_metadata(CONSTANTS_KEY, constant)
        # NumPy gives the shortest digits that come back to the same float32.
        value = self.attribute(float(str(data[()])) if data.dtype.kind == "f" else data.item())
        if isinstance(struct_info, DTensorStructInfo):
            return f"R.dist.const({value}, {self.struct_info(struct_info)})"
        return f'R.const({value}, "{dtype}")'
