"""The matrix operations of tensor cores (wmma), as loops over the elements of a tile.

A GPU spreads a tile over the registers of a warp. Here a buffer of fragments holds its tiles as they lay in
memory: side by side if it is a matrix, as in a schedule, or one after another once it has been flattened. So
a schedule whose blocks are only partly tensorised still means what it did.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from workbench.ir.kernel import (
    Block,
    Body,
    Buffer,
    BufferData,
    DeclBuffer,
    Evaluate,
    Load,
    PrimFunc,
    Stmt,
    Store,
    statements,
    subexpressions,
)
from workbench.ir.kernel_exprs import Intrinsic, StringImm
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.lowering.forms import calls_in, each_element
from workbench.symbolic import Imm, PrimExpr, literal
from workbench.tir.visitors import PyStmtExprMutator

_SIZED = ("tvm_fill_fragment", "tvm_load_matrix_sync", "tvm_store_matrix_sync")
"""Their arguments start with a fragment, the sizes m, n and k of the product, and the index of a tile."""

Element = Callable[[PrimExpr, PrimExpr], Load]
"""The element of a matrix at a row and a column."""


def without_fragments(kernel: PrimFunc) -> PrimFunc:
    if calls_in(kernel).isdisjoint(_SIZED):
        return kernel
    return replace(kernel, body=_Fragments(kernel.body).rewrite(kernel.body))


class _Fragments(PyStmtExprMutator):
    def __init__(self, body: Body) -> None:
        self._sources: dict[Buffer, Buffer] = {}
        for statement in statements(body):
            if isinstance(statement, Block):
                self._sources |= {each.buffer: self._owner(each.source.buffer) for each in statement.windows}
            elif isinstance(statement, DeclBuffer) and isinstance(statement.data, BufferData):
                self._sources[statement.buffer] = self._owner(statement.data.buffer)
        self._sizes: dict[Buffer, tuple[int, int, int]] = {}
        self._transposed: set[Buffer] = set()
        for call in subexpressions(body):
            match call:
                case Intrinsic(
                    name=name, args=(BufferData(buffer=buffer), Imm() as m, Imm() as n, Imm() as k, *_, last)
                ) if name in _SIZED:
                    self._sizes[owner := self._owner(buffer)] = int(m), int(n), int(k)
                    if _is_column_major(last) and owner.scope != "wmma.accumulator":
                        self._transposed.add(owner)
        self._views: list[Stmt] = []

    def _owner(self, buffer: Buffer) -> Buffer:
        return self._sources.get(buffer, buffer)

    def _is_known(self, *fragments: PrimExpr) -> bool:
        return all(isinstance(x, BufferData) and self._owner(x.buffer) in self._sizes for x in fragments)

    def visit_evaluate(self, node: Evaluate) -> list[Stmt] | None:
        self._views = []
        loops = self._loops(node.value) if isinstance(node.value, Intrinsic) else None
        return loops and [*self._views, *loops]

    def _loops(self, call: Intrinsic) -> list[Stmt] | None:
        match call.name, call.args:
            case "tvm_fill_fragment", (data, _, _, _, index, value) if self._is_known(data):
                tile = self._tile(data, index)
                return [self._each(data, tile, lambda *_: value)]
            case name, (data, _, _, _, index, pointer, stride, layout) if name in _SIZED and self._is_known(
                data
            ):
                tile, memory = self._tile(data, index), self._matrix(data, pointer, stride, layout)
                target, source = (tile, memory) if name == "tvm_load_matrix_sync" else (memory, tile)
                return [self._each(data, target, source)]
            case "tvm_mma_sync", args if len(args) == 8 and self._is_known(*args[::2]):
                return self._multiply_add(args)
        return None

    def _multiply_add(self, args: tuple[PrimExpr, ...]) -> list[Stmt]:
        """`D = A @ B + C`. The arguments are the fragment and the index of each of D, A, B and C."""
        d, a, b, c = map(self._tile, args[::2], args[1::2])

        def update(i: PrimExpr, j: PrimExpr, k: PrimExpr) -> Store:
            left, right = (kernel_scalar(each, d(i, j).dtype) for each in (a(i, k), b(k, j)))
            return Store(d(i, j), d(i, j) + left * right)

        first = [] if args[:2] == args[6:] else [self._each(args[0], d, c)]
        return [*first, each_element((*self._shape(args[0]), self._shape(args[2])[1]), update)]

    def _each(self, data: PrimExpr, target: Element, source: Callable[..., PrimExpr]) -> Stmt:
        def store(i: PrimExpr, j: PrimExpr) -> Store:
            return Store(element := target(i, j), kernel_scalar(source(i, j).astype(element.dtype)))

        return each_element(self._shape(data), store)

    def _shape(self, data: Any) -> tuple[int, int]:
        m, n, k = self._sizes[owner := self._owner(data.buffer)]
        return {"wmma.matrix_a": (m, k), "wmma.matrix_b": (k, n)}.get(owner.scope, (m, n))

    def _tile(self, data: Any, index: PrimExpr) -> Element:
        owner = self._owner(data.buffer)
        rows, columns = self._shape(data)[:: -1 if owner in self._transposed else 1]
        stride = owner.shape[-1] if len(owner.shape) > 1 else literal(columns)
        across = stride // columns
        start = index // across * rows * stride + index % across * columns
        return self._view(data, owner.dtype, start, stride, owner in self._transposed)

    def _matrix(self, data: Any, pointer: PrimExpr, stride: PrimExpr, layout: PrimExpr) -> Element:
        return self._view(pointer, data.buffer.dtype, literal(0), stride, _is_column_major(layout))

    def _view(
        self, pointer: PrimExpr, dtype: str, start: PrimExpr, stride: PrimExpr, is_transposed: bool
    ) -> Element:
        strides = (kernel_scalar(stride), literal(1))[:: -1 if is_transposed else 1]
        unsized = (literal(0), literal(0))  # an alias is bounded by the memory under it
        view = Buffer("tile", unsized, dtype, strides=strides, elem_offset=kernel_scalar(start))
        self._views.append(DeclBuffer(view, pointer))
        return lambda row, column: Load(view, (row, column))


def _is_column_major(layout: PrimExpr) -> bool:
    return isinstance(layout, StringImm) and layout.value == "col_major"
