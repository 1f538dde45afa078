"""A module with float32 in place of its narrower floats.

Two stages that mean the same agree closely once they are widened, however differently they round. A fault of
logic stays. The rewrite keeps every binding in place, so a difference can be located in the widened module.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError
from workbench.ir import (
    Attrs,
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    DataTypeImm,
    DTensorStructInfo,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    PrimFunc,
    PrimValue,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    Var,
    tensor_of,
)
from workbench.ir.arrays import read_only
from workbench.ir.dtypes import dtype_name, element_dtype, lanes, numpy_dtype, vector_dtype
from workbench.ir.kernel import Buffer, BufferData, DeclBuffer
from workbench.ir.kernel_exprs import Intrinsic, Pointer, PointerType
from workbench.ir.relations import map_leaves
from workbench.ops.calls import packed_callee
from workbench.ops.memory import view
from workbench.runtime.values import map_tensors
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol
from workbench.tir.visitors import PyStmtExprMutator

WIDE = "float32"
GROWTH = 4
"""No widened tensor is more than this many times as large, so storages and their offsets grow by it."""

Nudge = Callable[[np.ndarray[Any, Any], str], np.ndarray[Any, Any]]
"""Given a widened constant and the dtype that it had, the constant to use."""


def _exactly(constant: np.ndarray[Any, Any], dtype: str) -> np.ndarray[Any, Any]:
    return constant


def widened_kernel(kernel: PrimFunc, dtypes: Collection[str], nudge: Nudge | None = None) -> PrimFunc:
    widened: PrimFunc = _KernelWidener(dtypes, nudge).rewrite(kernel)
    return widened


def widened_value(value: Any, dtypes: Collection[str]) -> Any:
    def widened(x: Any) -> Any:
        return (
            x.astype(WIDE) if isinstance(x, np.ndarray | np.generic) and dtype_name(x.dtype) in dtypes else x
        )

    return map_tensors(value, widened) if dtypes else value


class Widening:
    """Widens the Relax functions of a module. A runner widens each kernel when it is reached."""

    def __init__(self, module: IRModule, dtypes: Collection[str], nudge: Nudge | None = None) -> None:
        self._dtypes, self._nudge = dtypes, nudge or _exactly
        self._vars: dict[Var, Var] = {}
        self.originals: dict[Binding, Binding] = {}
        """For each binding of the widened `module`, the one that it stands for."""
        self.module = module.with_functions(
            {name: self._expr(f) for name, f in module.relax_functions().items()}
        )

    def _expr(self, expr: Any) -> Any:
        match expr:
            case Var():
                if expr not in self._vars:
                    # A variable that holds a shape must stay itself, because struct info refers to it.
                    wide = self._type(expr.struct_info)
                    self._vars[expr] = expr if wide == expr.struct_info else Var(expr.name, wide)
                return self._vars[expr]
            case GlobalVar():
                return GlobalVar(expr.name, self._type(expr.struct_info))
            case Constant() if (dtype := dtype_name(expr.data.dtype)) in self._dtypes:
                data = np.asarray(self._nudge(expr.data.astype(WIDE), dtype))
                return Constant(read_only(data), self._type(expr.struct_info))
            case DataTypeImm() if expr.value in self._dtypes:
                return DataTypeImm(WIDE)
            case Tuple():
                return Tuple(tuple(map(self._expr, expr.fields)))
            case TupleGetItem():
                return TupleGetItem(self._expr(expr.tuple_value), expr.index)
            case Call():
                return self._call(expr)
            case If():
                return If(*map(self._expr, (expr.cond, expr.true_branch, expr.false_branch)))
            case SeqExpr():
                blocks = tuple(map(self._block, expr.blocks))
                return SeqExpr(blocks, self._expr(expr.body), self._type(expr.struct_info))
            case Function():
                params, result = tuple(map(self._expr, expr.params)), self._type(expr.ret_struct_info)
                return replace(expr, params=params, body=self._expr(expr.body), ret_struct_info=result)
        return expr

    def _block(self, block: BindingBlock) -> BindingBlock:
        bindings = tuple(replace(b, var=self._expr(b.var), value=self._expr(b.value)) for b in block.bindings)
        self.originals.update(zip(bindings, block.bindings, strict=True))
        if isinstance(block, DataflowBlock):
            return DataflowBlock(bindings, frozenset(map(self._expr, block.outputs)))
        return BindingBlock(bindings)

    def _call(self, call: Call) -> Call:
        args = tuple(map(self._expr, call.args))
        if call.op is view or packed_callee(call) == "runtime.TVMTensorCreateView":
            args = (*args[:3], self._view_offset(*call.args))
        attrs = {
            key: WIDE if isinstance(x, str) and x in self._dtypes else x for key, x in call.attrs.items()
        }
        return Call(self._expr(call.op), args, Attrs(attrs), tuple(map(self._type, call.sinfo_args)))

    def _view_offset(self, data: Expr, shape: Expr, dtype: Expr, offset: Expr) -> Expr:
        source = getattr(tensor_of(data.struct_info), "dtype", None)
        target = (dtype.value if isinstance(dtype, DataTypeImm) else None) or source
        if source not in self._dtypes and target not in self._dtypes:
            return offset
        if source == target and isinstance(offset, Tuple):
            return offset
        if source != target or not isinstance(offset, PrimValue):
            raise UnsupportedError(f"a view reads the bytes of {source} as {target}")
        return PrimValue(offset.value * (numpy_dtype(WIDE).itemsize // numpy_dtype(source).itemsize))

    def _type(self, struct_info: StructInfo) -> StructInfo:
        def widened(leaf: StructInfo) -> StructInfo:
            if (tensor := tensor_of(leaf)) is None or tensor.dtype not in self._dtypes:
                return leaf
            wide = TensorStructInfo(tensor.shape, WIDE, tensor.vdevice, tensor.ndim)
            return replace(leaf, tensor_sinfo=wide) if isinstance(leaf, DTensorStructInfo) else wide

        return map_leaves(struct_info, widened)


class _KernelWidener(PyStmtExprMutator):
    def __init__(self, dtypes: Collection[str], nudge: Nudge | None) -> None:
        self._dtypes, self._nudge = dtypes, nudge or _exactly

    def _is_narrow(self, dtype: str) -> bool:
        return element_dtype(dtype) in self._dtypes

    def _wide(self, dtype: str) -> str:
        return vector_dtype(WIDE, lanes(dtype)) if self._is_narrow(dtype) else dtype

    def visit_buffer(self, node: Buffer | Symbol | Intrinsic) -> Any:
        return replace(node, dtype=self._wide(node.dtype)) if self._is_narrow(node.dtype) else None

    visit_symbol = visit_intrinsic = visit_buffer

    def visit_pointer(self, node: Pointer | PointerType) -> Any:
        return replace(node, element=self._wide(node.element)) if self._is_narrow(node.element) else None

    visit_pointer_type = visit_pointer

    def visit_imm(self, node: Imm) -> Imm | None:
        if node.dtype not in self._dtypes:
            return None
        return Imm(float(self._nudge(np.asarray(node.value, WIDE), node.dtype)), WIDE)

    def visit_apply(self, node: Apply) -> PrimExpr | None:
        if node.op == "reinterpret":
            # Bits mean what they did, so the value is narrow on both sides of this one operation.
            if self._is_narrow(source := self.path[-1].args[0].dtype):
                node = Apply(node.op, (Apply("cast", node.args, source),), node.dtype)
            return Apply("cast", (node,), self._wide(node.dtype)) if self._is_narrow(node.dtype) else node
        if node.op == "cast" and self._is_narrow(node.dtype):
            return Apply("cast", node.args, self._wide(node.dtype))
        return None

    def visit_decl_buffer(self, node: DeclBuffer) -> None:
        alias = self.path[-1]
        if isinstance(alias.data, BufferData):
            dtypes = [element_dtype(each.buffer.dtype) for each in (alias.data, alias)]
            if dtypes[0] != dtypes[1] and any(map(self._is_narrow, dtypes)):
                raise UnsupportedError(f"`{node.buffer.name}` reads the bytes of {dtypes[0]} as {dtypes[1]}")
