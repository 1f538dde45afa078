"""Composing the kernels that a function calls into one, which runs their loop nests in order."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from workbench.analysis.kernel_calls import KernelCall
from workbench.builder.names import NameSupply
from workbench.ir import (
    Attrs,
    Constant,
    Expr,
    Function,
    IRModule,
    MatchCast,
    PrimFunc,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.kernel import Axis, Block, Buffer, For, Load, Span, Stmt, Store
from workbench.ir.relations import defined_symbols, sizes_of
from workbench.ir.scalars import kernel_scalar
from workbench.sharding.trees import flatten
from workbench.symbolic import Symbol, as_prim, literal
from workbench.tir.visitors import DefRenewer
from workbench.transform.fusion.fusible import fusible_call

Buffers: TypeAlias = "Buffer | tuple[Buffers, ...] | None"
"""The buffers of the kernel that hold a value of the function. A shape or a scalar is in no buffer."""


@dataclass(frozen=True, slots=True, eq=False)
class Composition:
    """A kernel whose parameters stand for `inputs`, `scalars` and `outputs`, in the terms of `function`."""

    function: Function
    kernel: PrimFunc
    inputs: tuple[Expr, ...]
    scalars: tuple[Symbol, ...]
    outputs: tuple[StructInfo, ...]


class _NotComposable(Exception):
    pass


def compose(module: IRModule, function: Function) -> Composition | None:
    """None if the function does more than call kernels, or if the shape of one of its tensors is unknown."""
    try:
        return _Composer(module, function).finish()
    except _NotComposable:
        return None


class _Composer:
    def __init__(self, module: IRModule, function: Function) -> None:
        self._function = function
        self._inputs: dict[Buffer, Expr] = {}
        self._types: dict[Buffer, StructInfo] = {}
        self._scratch: list[Buffer] = []
        self._body: list[Stmt] = []
        self._block_names = NameSupply()
        self._buffers: dict[Expr, Buffers] = {
            param: self._input(param, param.name) for param in function.params
        }
        for binding in function.body.bindings:
            if isinstance(binding, MatchCast):
                raise _NotComposable
            call = fusible_call(module, binding.value)
            self._buffers[binding.var] = (
                self._inline(call, binding.var) if call else self._find(binding.value)
            )

    def finish(self) -> Composition:
        outputs: list[Buffer] = []
        for buffer in flatten(self._find(self._function.body.body), object):
            if not isinstance(buffer, Buffer):
                raise _NotComposable
            is_taken = buffer in self._inputs or buffer in outputs
            outputs.append(self._copied(buffer, f"{buffer.name}_out") if is_taken else buffer)
        if not outputs:
            raise _NotComposable
        sizes = {size for buffer in self._inputs for size in buffer.shape}
        defined = (symbol for param in self._function.params for symbol in defined_symbols(param.struct_info))
        scalars = tuple(symbol for symbol in dict.fromkeys(defined) if symbol not in sizes)
        kernel = PrimFunc(
            (*self._inputs, *scalars, *outputs),
            tuple(self._body),
            tuple(buffer for buffer in self._scratch if buffer not in outputs),
            Attrs({"tirx.noalias": True}),
        )
        types = tuple(map(self._types.__getitem__, outputs))
        return Composition(self._function, kernel, tuple(self._inputs.values()), scalars, types)

    def _find(self, expr: Expr) -> Buffers:
        match expr:
            case Tuple():
                return tuple(map(self._find, expr.fields))
            case TupleGetItem() if isinstance(fields := self._find(expr.tuple_value), tuple):
                return fields[expr.index]
            case Constant() if expr not in self._buffers:
                self._buffers[expr] = self._input(expr, "constant")
        if expr not in self._buffers:
            raise _NotComposable
        return self._buffers[expr]

    def _input(self, expr: Expr, name: str) -> Buffers:
        if isinstance(struct_info := expr.struct_info, TupleStructInfo):
            indices = range(len(struct_info.fields))
            return tuple(self._input(TupleGetItem(expr, index), f"{name}_{index}") for index in indices)
        if tensor_of(struct_info) is None and sizes_of(struct_info) is not None:
            return None
        self._inputs[buffer := self._buffer(name, struct_info)] = expr
        return buffer

    def _buffer(self, name: str, struct_info: StructInfo) -> Buffer:
        tensor = tensor_of(struct_info)
        if tensor is None or tensor.dims is None or tensor.dtype is None:
            raise _NotComposable
        buffer = Buffer(name, tuple(kernel_scalar(as_prim(size)) for size in tensor.dims), tensor.dtype)
        self._types[buffer] = struct_info
        return buffer

    def _inline(self, call: KernelCall, var: Var) -> Buffers:
        kernel, is_tuple = call.kernel, len(call.results) > 1
        given: dict[Any, Any] = {
            s: kernel_scalar(as_prim(value), s.dtype) for s, value in call.symbols.items()
        }
        for param, arg in zip(kernel.params, call.inputs, strict=False):
            if isinstance(param, Buffer):
                given[param] = self._find(arg)
        results = []
        for index, position in enumerate(call.output_positions):
            param, name = kernel.params[position], f"{var.name}_{index}" if is_tuple else var.name
            if param in given:  # The operands of an in-place call keep their values.
                given[param] = self._copied(given[param], name)
            else:
                given[param] = self._buffer(name, call.results[index])
                self._scratch.append(given[param])
            results.append(given[param])
        inlined = _KernelInliner(given, self._block_names).rewrite(kernel)
        self._scratch += inlined.scratch
        self._body += inlined.body
        return tuple(results) if isinstance(var.struct_info, TupleStructInfo) else results[0]

    def _copied(self, source: Buffer, name: str) -> Buffer:
        self._scratch.append(target := self._buffer(name, self._types[source]))
        axes = [
            Axis(Symbol(f"v{dim}"), "spatial", Span(literal(0), size), Symbol(f"i{dim}"))
            for dim, size in enumerate(source.shape)
        ]
        index = tuple(axis.var for axis in axes)
        store = Store(Load(target, index), Load(source, index))
        nest: Stmt = Block(self._block_names.take("copy"), tuple(axes), (store,))
        for axis in reversed(axes):
            assert isinstance(axis.value, Symbol)
            nest = For(axis.value, axis.domain, (nest,))
        self._body.append(nest)
        return target


class _KernelInliner(DefRenewer):
    """Puts `given` for a kernel's parameters, and gives its blocks names that are not taken."""

    def __init__(self, given: Mapping[Any, Any], block_names: NameSupply) -> None:
        super().__init__(given)
        self._block_names = block_names

    def visit_block(self, block: Block) -> Block:
        return replace(block, name=self._block_names.take(block.name))
