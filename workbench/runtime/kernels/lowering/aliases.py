"""Resolving pointers, so that each access names the buffer that owns the memory.

An alias becomes a position in its owner. If the aliases of a buffer differ in the size of their elements,
or skip some of its memory, its contents move to a flat scratch buffer of the narrowest elements.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.ir.buffers import row_major_strides
from workbench.ir.dtypes import value_bits
from workbench.ir.kernel import (
    Allocate,
    Block,
    Body,
    Buffer,
    BufferData,
    DeclBuffer,
    Let,
    Load,
    PrimFunc,
    Span,
    Stmt,
    Store,
    Window,
    statements,
    subexpressions,
)
from workbench.ir.kernel_exprs import Intrinsic, StringImm
from workbench.ir.scalars import kernel_scalar
from workbench.runtime.kernels.lowering.bits import joined, piece, reinterpreted
from workbench.runtime.kernels.lowering.forms import each_element, stored_buffers, unsupported
from workbench.symbolic import Imm, PrimExpr, Symbol, literal, symbols_in
from workbench.tir.accesses import stores
from workbench.tir.visitors import PyStmtExprMutator

Owner = Buffer | Symbol
"""A buffer with memory of its own, or a parameter that is a handle."""


@dataclass(frozen=True, slots=True)
class _Address:
    owner: Owner
    offsets: tuple[tuple[PrimExpr, int], ...] = ()
    """From the owner's pointer: counts, each of elements of so many bytes."""

    def plus(self, count: PrimExpr, size: int) -> "_Address":
        is_zero = isinstance(count, Imm) and count.value == 0
        return self if is_zero else _Address(self.owner, (*self.offsets, (count, size)))

    def position(self, size: int) -> PrimExpr:
        """The offset in elements of `size` bytes."""
        if all(each % size == 0 for _, each in self.offsets):
            return _dot([count for count, _ in self.offsets], [literal(n // size) for _, n in self.offsets])
        return kernel_scalar(self.position(1) // size)


def without_aliases(kernel: PrimFunc) -> PrimFunc:
    found = list(statements(kernel.body))
    windows = [window.buffer for each in found if isinstance(each, Block) for window in each.windows]
    has_layouts = any(buffer.layout_symbols for buffer in (*kernel.buffers, *windows))
    if not has_layouts and not any(isinstance(each, DeclBuffer) for each in found):
        return kernel
    return _Aliases(kernel).kernel()


def _bytes(dtype: str) -> int:
    return value_bits(dtype) // 8


def _dot(counts: Sequence[PrimExpr], steps: Sequence[PrimExpr]) -> PrimExpr:
    terms = [
        count if isinstance(step, Imm) and step.value == 1 else kernel_scalar(count, "int64") * step
        for count, step in zip(counts, steps, strict=True)
    ]
    return kernel_scalar(sum(terms[1:], terms[0])) if terms else literal(0)


def _dense_strides(shape: Sequence[PrimExpr]) -> list[PrimExpr]:
    return [kernel_scalar(stride, "int64") for stride in row_major_strides(shape)]


def _strides(buffer: Buffer) -> Sequence[PrimExpr]:
    return buffer.strides or _dense_strides(buffer.shape)


def _offset(buffer: Buffer) -> PrimExpr:
    return literal(0) if buffer.elem_offset is None else buffer.elem_offset


def _corner(window: Window) -> list[PrimExpr]:
    return [part.start if isinstance(part, Span) else part for part in window.source.extents]


class _Aliases(PyStmtExprMutator):
    def __init__(self, kernel: PrimFunc) -> None:
        self._kernel = kernel
        self._pointers: dict[Owner, _Address] = {
            param: _Address(param) for param in kernel.params if param.dtype == "handle"
        }
        """What each handle points to, and the `data` of each buffer that does not own its memory."""
        self._strides: dict[Buffer, Sequence[PrimExpr]] = {}
        self._offsets: dict[Buffer, PrimExpr] = {}
        """With `_strides`, where the elements of a window lie."""
        aliased: dict[Owner, list[Buffer]] = {}
        for statement in statements(kernel.body):
            self._note(statement)
            if isinstance(statement, DeclBuffer) and statement.buffer in self._pointers:
                aliased[self._pointers[statement.buffer].owner] = []
        accessed = [each.target for each in stores(kernel.body)] + [*subexpressions(kernel.body)]
        for buffer in dict.fromkeys(each.buffer for each in accessed if isinstance(each, Load)):
            aliased.get(self._data(buffer).owner, []).append(buffer)
        self._homes = {owner: self._home(owner, users) for owner, users in aliased.items() if users}
        """The buffer in which each owner's elements are kept, which may be the owner."""

    # Where each name points

    def _note(self, statement: Stmt) -> None:
        match statement:
            case (
                DeclBuffer(buffer=name, data=pointer) | Let(var=Symbol(dtype="handle") as name, value=pointer)
            ):
                if (address := self._address(pointer)) is not None:
                    self._pointers[name] = address
            case Block():
                for window in statement.windows:
                    self.visit_window(window)

    def _data(self, buffer: Buffer) -> _Address:
        return self._pointers.get(buffer) or _Address(buffer)

    def _strides_of(self, buffer: Buffer) -> Sequence[PrimExpr]:
        return self._strides.get(buffer) or _strides(buffer)

    def _flat(self, buffer: Buffer, indices: Sequence[PrimExpr]) -> PrimExpr:
        """The position of an element from the buffer's `data`."""
        offset = self._offsets.get(buffer, _offset(buffer))
        return _dot([*indices, offset], [*self._strides_of(buffer), literal(1)])

    def _address(self, pointer: PrimExpr) -> _Address | None:
        match pointer:
            case BufferData(buffer=buffer):
                return self._data(buffer)
            case Symbol():
                return self._pointers.get(pointer)
            case Intrinsic(name="address_of", args=(Load(buffer=buffer, indices=indices),)):
                return self._data(buffer).plus(self._flat(buffer, indices), _bytes(buffer.dtype))
            case Intrinsic(
                name="tvm_access_ptr", args=(Intrinsic(args=(StringImm(value=dtype),)), base, count, *_)
            ):
                return (address := self._address(base)) and address.plus(count, _bytes(dtype))
            case Intrinsic(name="handle_add_byte_offset" | "ptr_byte_offset", args=(base, count, *_)):
                return (address := self._address(base)) and address.plus(count, 1)
            case Intrinsic(name="reinterpret", args=(_, base)):
                return self._address(base)
        return None

    def _home(self, owner: Owner, users: Sequence[Buffer]) -> Buffer:
        dtype = min((each.dtype for each in users), key=_bytes)
        if isinstance(owner, Symbol):
            return Buffer(owner.name, (Symbol(f"{owner.name}_size"),), dtype)
        is_dense = all(isinstance(stride, Symbol) for stride in owner.strides)
        is_param = owner in self._kernel.params
        if is_param and _bytes(owner.dtype) < _bytes(dtype):
            dtype = owner.dtype
        if is_dense and (_bytes(dtype) == _bytes(owner.dtype) if is_param else dtype == owner.dtype):
            return owner
        extent = _dot(owner.shape[:1], _strides(owner)[:1]) if owner.shape else literal(1)
        size = kernel_scalar(extent * _bytes(owner.dtype) // _bytes(dtype))
        return Buffer(owner.name, (size,), dtype, owner.scope)

    # The rewriting

    def kernel(self) -> PrimFunc:
        kernel = self._kernel
        moved = [buffer for buffer in kernel.buffers if self._homes.get(buffer, buffer) is not buffer]
        body = self.rewrite(kernel.body)
        written = stored_buffers(body)
        bound = {symbol for param in kernel.params for symbol in _sizes_in(param)}
        layouts = (
            Let(symbol, kernel_scalar(value, symbol.dtype))
            for buffer in kernel.buffers
            for symbol, value in _layout(buffer, _dense_strides(buffer.shape), literal(0))
            if symbol not in bound
        )
        return replace(
            kernel,
            params=tuple(self._homes.get(x, x) if isinstance(x, Symbol) else x for x in kernel.params),
            scratch=tuple(self._homes.get(buffer, buffer) for buffer in kernel.scratch),
            body=(
                *layouts,
                *(Allocate(self._homes[buffer]) for buffer in moved),
                *(self._move_in(buffer) for buffer in moved),
                *body,
                *(self._move_out(buffer) for buffer in moved if self._homes[buffer] in written),
            ),
        )

    def _move_in(self, param: Buffer) -> Stmt:
        return each_element(
            param.shape, lambda *at: Block("", body=self._stores(Load(param, at), Load(param, at)))
        )

    def _move_out(self, param: Buffer) -> Stmt:
        return each_element(param.shape, lambda *at: Store(Load(param, at), self.visit_load(Load(param, at))))

    def _is_moved(self, buffer: Buffer) -> bool:
        """Whether the buffer's elements must be looked for in another."""
        return self._homes.get(self._data(buffer).owner, buffer) is not buffer

    def _pieces(self, load: Load) -> list[Load]:
        """The elements of the owner's home that this element lies in."""
        address = self._data(load.buffer).plus(self._flat(load.buffer, load.indices), _bytes(load.dtype))
        home, owner = self._homes[address.owner], address.owner
        if isinstance(owner, Buffer) and isinstance(owner.elem_offset, Imm):
            address = address.plus(owner.elem_offset, -_bytes(owner.dtype))
        start = address.position(size := _bytes(home.dtype))
        return [
            _unravelled(home, start + place if place else start)
            for place in range(_bytes(load.dtype) // size)
        ]

    def _stores(self, target: Load, value: PrimExpr) -> Body:
        first, *others = pieces = self._pieces(target)
        if not others:
            return (Store(first, reinterpreted(value, first.dtype)),)
        held = Let(Symbol("value", value.dtype), value)
        return held, *(Store(x, piece(held.var, literal(place), x.dtype)) for place, x in enumerate(pieces))

    def visit_load(self, node: Load) -> PrimExpr:
        if not self._is_moved(node.buffer):
            return node
        first, *others = pieces = self._pieces(node)
        return joined(pieces, node.dtype) if others else reinterpreted(first, node.dtype)

    def visit_intrinsic(self, node: Intrinsic) -> PrimExpr | None:
        is_pointer_known = node.name == "isnullptr" and self._address(self.path[-1].args[0]) is not None
        return literal(False) if is_pointer_known else None

    def visit_store(self, node: Store) -> Body | None:
        return self._stores(node.target, node.value) if self._is_moved(node.target.buffer) else None

    def visit_allocate(self, node: Allocate) -> Stmt:
        return replace(node, buffer=self._homes.get(node.buffer, node.buffer))

    def visit_decl_buffer(self, node: DeclBuffer) -> Body:
        return self._captured(node.buffer, self.path[-1].data)

    def visit_let(self, node: Let) -> Body | None:
        return self._captured(node.var, self.path[-1].value) if node.var.dtype == "handle" else None

    def _captured(self, name: Owner, pointer: PrimExpr) -> Body:
        """`Let`s for the offsets of a pointer, since what they are computed from may change."""
        if (address := self._address(pointer)) is None:
            return (unsupported(f"the executor cannot tell what `{pointer}` points to"),)
        lets = [Let(Symbol("offset", count.dtype), self.rewrite(count)) for count, _ in address.offsets]
        offsets = tuple((let.var, size) for let, (_, size) in zip(lets, address.offsets, strict=True))
        self._pointers[name] = _Address(address.owner, offsets)
        return tuple(lets)

    def visit_window(self, node: Window) -> None:
        view, source = node.buffer, node.source.buffer
        strides = self._strides_of(source)
        self._pointers[view] = self._data(source)
        self._strides[view] = strides[len(strides) - len(view.shape) :]
        self._offsets[view] = self._flat(source, _corner(node))

    def visit_block(self, node: Block) -> Stmt:
        layouts = tuple(
            Let(symbol, kernel_scalar(value, symbol.dtype))
            for view in (window.buffer for window in node.windows)
            for symbol, value in _layout(view, self._strides[view], self._offsets[view])
        )
        return replace(
            node,
            scratch=tuple(self._homes.get(buffer, buffer) for buffer in node.scratch),
            windows=tuple(window for window in node.windows if not self._is_moved(window.buffer)),
            init=(*layouts, *node.init) if node.init else (),
            body=(*layouts, *node.body),
        )


def _sizes_in(param: Owner) -> Iterator[Symbol]:
    for size in param.shape if isinstance(param, Buffer) else (param,):
        yield from symbols_in(size)


def _layout(
    buffer: Buffer, strides: Sequence[PrimExpr], offset: PrimExpr
) -> Iterator[tuple[Symbol, PrimExpr]]:
    """The values of the strides and the offset that a buffer leaves open."""
    for part, value in (*zip(buffer.strides, strides, strict=False), (buffer.elem_offset, offset)):
        if isinstance(part, Symbol):
            yield part, value


def _unravelled(buffer: Buffer, position: PrimExpr) -> Load:
    """The element at a position in row-major order. Only the first index can be out of bounds."""
    indices: list[PrimExpr] = []
    for size in reversed(buffer.shape[1:]):
        indices.insert(0, position % size)
        position = position // size
    return Load(buffer, tuple(map(kernel_scalar, (position, *indices)))[: len(buffer.shape)])
