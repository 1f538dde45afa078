"""How `T` declares buffers, and stores to them."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from workbench.builder.frames import perform
from workbench.builder.kernel import KernelBuilder
from workbench.builder.site import assigned_name, user_frame
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Attrs
from workbench.ir.buffers import BufferLayout, row_major_strides
from workbench.ir.dtypes import kernel_dtype, value_bits
from workbench.ir.kernel import (
    Allocate,
    Block,
    Buffer,
    BufferData,
    DeclBuffer,
    Load,
    Region,
    Span,
    Store,
    Window,
)
from workbench.ir.kernel_exprs import Pointer, StringImm
from workbench.ir.scalars import kernel_scalar
from workbench.script.namespace import documented
from workbench.symbolic import PrimExpr, Symbol, as_dim, product, simplify


def act(action: Callable[[KernelBuilder], Any]) -> Any:
    return perform(lambda draft: action(draft.kernel))


def update_block(change: Callable[[Block], Block]) -> None:
    act(lambda kernel: kernel.update_block(change))


def python_name(default: str) -> str:
    return assigned_name(user_frame()) or default


def argument(value: Any) -> PrimExpr:
    """What an intrinsic or an attribute is given: a scalar, a string or a buffer."""
    if isinstance(value, str):
        return StringImm(value)
    if isinstance(value, Buffer):
        return BufferData(value, is_bare=True)
    if value is None or isinstance(value, list | tuple | Mapping):
        raise UnsupportedError(f"an intrinsic takes scalars, strings and pointers, not {value!r}")
    return kernel_scalar(value)


def as_region(value: Any) -> Region:
    if isinstance(value, Buffer):
        value = value[(slice(None),) * len(value.shape)]
    if not isinstance(value, Load | Region):
        raise WorkbenchError(f"expected a region of a buffer, such as A[i, 0:4]; not {value!r}")
    return value if isinstance(value, Region) else Region(value.buffer, value.indices)


# Types


class Strided:
    """`T.S[shape:strides]`, from which a `T.TileLayout` is made."""

    __iter__ = None  # or Python would index it with 0, 1, 2, ... for ever

    def __getitem__(self, key: Any) -> slice:
        return key if isinstance(key, slice) else slice(key, None)


@dataclass(frozen=True)
class TileLayout:
    """Where the elements of a buffer lie, as in `T.TileLayout(T.S[(4, 8):(8, 1)])`. It must be row-major."""

    tiles: slice

    def is_row_major(self, shape: Sequence[PrimExpr]) -> bool:
        extents, strides = self.tiles.start, self.tiles.stop
        has_shape = _numbers(extents) == _numbers(shape)
        return has_shape and (strides is None or _numbers(strides) == _numbers(row_major_strides(shape)))


def _several(value: Any) -> Sequence[Any]:
    return value if isinstance(value, tuple | list) else [value]


def _numbers(sizes: Any) -> list[Any]:
    return [simplify(as_dim(size)) for size in _several(sizes)]


def _layout(layout: Any, shape: Sequence[PrimExpr]) -> BufferLayout:
    if layout is None or layout == "default":
        return "none" if layout is None else "default"
    if isinstance(layout, TileLayout) and layout.is_row_major(shape):
        return "tile"
    raise UnsupportedError("a buffer's layout must be row-major")


def _size(value: Any) -> PrimExpr:
    size = as_dim(value)
    if isinstance(size, int) and size < 0:
        raise WorkbenchError(f"a buffer cannot have the size {size}")
    return kernel_scalar(value if isinstance(value, PrimExpr) else size)


def _index(value: Any, dtype: str) -> PrimExpr:
    """A stride or an offset. As in TVM, a name in quotes is a new symbol."""
    if isinstance(value, str):
        return Symbol(value, dtype)
    return kernel_scalar(as_dim(value) if isinstance(value, TypeVar) else value)


def _new_buffer(
    shape: Any,
    dtype: Any = "float32",
    *,
    scope: str = "global",
    strides: Any = None,
    elem_offset: Any = None,
    byte_offset: Any = None,
    align: int = 0,
    offset_factor: int = 0,
    axis_separators: Sequence[int] | None = None,
    layout: Any = "default",
    allocated_addr: Any = None,
    buffer_type: str = "",
    index_dtype: str = "int32",
) -> Buffer:
    if allocated_addr or buffer_type not in ("", "default"):
        raise UnsupportedError("a buffer cannot have an allocated_addr or a buffer_type")
    if not isinstance(scope, str):
        raise WorkbenchError(f'a buffer\'s scope is a string such as "shared", not {scope!r}')
    sizes, element = tuple(map(_size, _several(shape))), kernel_dtype(dtype)
    if byte_offset is not None:
        elem_offset = byte_offset * 8 // value_bits(element)
    return Buffer(
        python_name("buffer"),
        sizes,
        element,
        scope,
        tuple(_index(stride, index_dtype) for stride in strides or ()),
        None if elem_offset is None else _index(elem_offset, index_dtype),
        max(operator.index(align), 0),
        operator.index(offset_factor),
        tuple(map(operator.index, axis_separators or ())),
        _layout(layout, sizes),
    )


def _with_open_offset(buffer: Buffer) -> Buffer:
    """An `offset_factor` says that the memory which is matched may start at an offset."""
    if not buffer.offset_factor or buffer.elem_offset is not None:
        return buffer
    return replace(buffer, elem_offset=Symbol("elem_offset", buffer.index_dtype))


class BufferType:
    """A buffer's type: `T.Buffer((4, "n"), "float32")`, or in older text `T.Buffer[(4, 4), "float32"]`."""

    __iter__ = None  # or Python would index it with 0, 1, 2, ... for ever

    def __call__(self, shape: Any, dtype: Any = "float32", *, data: Any = None, **options: Any) -> Buffer:
        if data is not None:  # how older releases print an alias
            return decl_buffer(shape, dtype, data, **options)
        return _with_open_offset(_new_buffer(shape, dtype, **options))

    def __getitem__(self, key: Any) -> Buffer:
        has_dtype = isinstance(key, tuple) and len(key) == 2 and isinstance(key[1], str)
        return self(*key) if has_dtype else self(key)

    def __repr__(self) -> str:
        return "T.Buffer"


buffer = BufferType()


# Declarations


def match_buffer(source: Any, shape: Any = None, dtype: Any = "float32", **options: Any) -> Buffer:
    """The buffer behind a `T.handle` parameter; or, in a block, one that stands for a region of another."""
    if options.pop("data", None) is not None:
        raise UnsupportedError("T.match_buffer takes its data from what it matches")
    if shape is None and not isinstance(source, Symbol):
        region = as_region(source)
        shape = [simplify(x.stop - x.start) if isinstance(x, Span) else 1 for x in region.extents]
        dtype = region.buffer.dtype
    index_dtype = _new_buffer(shape).index_dtype
    matched = _with_open_offset(_new_buffer(shape, dtype, index_dtype=index_dtype, **options))
    if isinstance(source, Symbol):
        act(lambda kernel: kernel.match_handle(source, matched))
    else:
        window = Window(matched, as_region(source))
        update_block(lambda block: replace(block, windows=(*block.windows, window)))
    return matched


def sblock_alloc_buffer(shape: Any, dtype: Any = "float32", **options: Any) -> Buffer:
    """A scratch buffer of the innermost block, or of the kernel outside any block."""
    scratch = _new_buffer(shape, dtype, **options)
    act(lambda kernel: kernel.add_scratch(scratch))
    return scratch


def alloc_buffer(
    shape: Any, dtype: Any = "float32", *, annotations: Mapping[str, Any] | None = None, **options: Any
) -> Buffer:
    """A scratch buffer that lasts to the end of the enclosing body."""
    scratch, hints = _new_buffer(shape, dtype, **options), Attrs(annotations)
    act(lambda kernel: kernel.allocate(scratch, hints))
    return scratch


def alloc_scalar(dtype: Any = "float32", scope: str = "global") -> Load:
    """A scalar that can be assigned to, which is the one element of a new buffer."""
    statement = Allocate(replace(_new_buffer(1, dtype, scope=scope), layout="tile"))
    act(lambda kernel: kernel.add(statement))
    return Load(statement.buffer, (kernel_scalar(0),))


def _in_scope(allocate: Callable[..., Any], scope: str, name: str) -> Callable[..., Any]:
    return documented(
        partial(allocate, scope=scope), name, f'`T.{allocate.__name__}` in the scope "{scope}".'
    )


alloc_local, alloc_shared = (_in_scope(alloc_buffer, x, f"alloc_{x}") for x in ("local", "shared"))
local_scalar, shared_scalar = (_in_scope(alloc_scalar, x, f"{x}_scalar") for x in ("local", "shared"))


def decl_buffer(shape: Any, dtype: Any = "float32", data: Any = None, **options: Any) -> Buffer:
    """A buffer over the memory at the pointer `data`, such as `A.data`. Without one, the memory is new."""
    if isinstance(data, BufferData | Pointer):
        options.setdefault("scope", data.scope if isinstance(data, Pointer) else data.buffer.scope)
    declared = _new_buffer(shape, dtype, **options)
    statement = Allocate(declared) if data is None else DeclBuffer(declared, argument(data))
    act(lambda kernel: kernel.add(statement))
    return declared


def view(buffer: Buffer, *shape: Any) -> Buffer:
    """`A.view(64)` or `A.view("uint8")`: an alias of `buffer` with another shape, or another dtype."""
    dtype, offset = buffer.dtype, buffer.elem_offset
    if len(shape) == 1 and isinstance(shape[0], str) and buffer.shape and not buffer.strides:
        dtype = kernel_dtype(shape[0])
        old, new = value_bits(buffer.dtype), value_bits(dtype)
        shape = (*buffer.shape[:-1], simplify(buffer.shape[-1] * old // new))
        offset = offset if offset is None else kernel_scalar(simplify(offset * old // new), offset.dtype)
    known = product(as_dim(size) for size in shape if as_dim(size) != -1)
    sizes = [simplify(product(buffer.shape) // known) if as_dim(size) == -1 else size for size in shape]
    if offset is None and _new_buffer(sizes).index_dtype != buffer.index_dtype:
        offset = kernel_scalar(0, buffer.index_dtype)  # whose dtype TVM would otherwise take from the shape
    hints = {"strides": buffer.strides, "align": buffer.align, "offset_factor": buffer.offset_factor}
    return decl_buffer(sizes, dtype, buffer.data, elem_offset=offset, **hints)


def buffer_store(buffer: Buffer, value: Any, indices: Any) -> None:
    """`buffer[indices] = value`, with the value cast to the buffer's dtype. A last slice stores a vector."""
    if not isinstance(buffer, Buffer):
        raise WorkbenchError(f"only a buffer can be stored to, not a {type(buffer).__name__}")
    target = buffer.vload(indices)
    store = Store(target, kernel_scalar(value, target.dtype))
    act(lambda kernel: kernel.add(store))
