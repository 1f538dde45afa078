"""Buffers, and the ways to name their elements: one at a time, by region, and by pointer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ir.dtypes import element_dtype, is_integer, lanes, vector_dtype
from workbench.ir.kernel_exprs import Intrinsic, Ramp, StringImm
from workbench.ir.node import Node
from workbench.ir.scalars import in_common_dtype, kernel_scalar
from workbench.ir.struct_info import TensorStructInfo
from workbench.symbolic import Dim, PrimExpr, Symbol, product, simplify, symbols_in

BufferLayout: TypeAlias = Literal["default", "none", "tile"]
"""TVM's `layout`: left out, `None`, or a `T.TileLayout` that spells out row-major. All mean the same."""

READ, WRITE = 1, 2
"""The bits of the mask of `T.tvm_access_ptr`."""


@dataclass(frozen=True, slots=True, eq=False)
class Buffer(Node):
    """An array. Indexing it gives a `Load`, or a `Region` if there is a slice.

    It is dense and row-major, unless `strides` and `elem_offset` say where its elements lie from its `data`.
    The fields after those two are hints for a compiler.
    """

    name: str
    shape: tuple[PrimExpr, ...]
    dtype: str = "float32"
    scope: str = "global"
    strides: tuple[PrimExpr, ...] = ()
    elem_offset: PrimExpr | None = None
    align: int = 0
    offset_factor: int = 0
    axis_separators: tuple[int, ...] = ()
    layout: BufferLayout = field(default="default", compare=False)

    __iter__ = None  # or Python would index it with 0, 1, 2, ... for ever

    @property
    def struct_info(self) -> TensorStructInfo:
        """Relax has no vectors, so their lanes are one more dimension."""
        if (count := lanes(self.dtype)) > 1:
            return TensorStructInfo((*self.shape, count), element_dtype(self.dtype))
        return TensorStructInfo(self.shape, self.dtype)

    @property
    def data(self) -> "BufferData":
        """The pointer to its memory."""
        return BufferData(self)

    @property
    def placement(self) -> tuple[PrimExpr, ...]:
        """Its strides, and then its offset, as far as it has them."""
        return self.strides if self.elem_offset is None else (*self.strides, self.elem_offset)

    @property
    def layout_symbols(self) -> tuple[Symbol, ...]:
        """The strides and the offset that are left open. A parameter or a window gives them their values."""
        return tuple(part for part in self.placement if isinstance(part, Symbol))

    @property
    def is_scalar(self) -> bool:
        """Whether it has the shape `(1,)`, in which TVM holds a variable."""
        return [getattr(size, "value", None) for size in self.shape] == [1]

    @property
    def index_dtype(self) -> str:
        return self.shape[0].dtype if self.shape else "int32"

    def access_ptr(
        self, access_mask: str | int, ptr_type: str = "handle", offset: Any = 0, extent: Any = None
    ) -> Intrinsic:
        """A pointer to its element `offset`, through which a call reads ("r"), writes ("w") or both."""
        if isinstance(access_mask, str):
            if not set(access_mask) <= {"r", "w"}:
                raise WorkbenchError(f'an access mask is "r", "w" or "rw", not {access_mask!r}')
            access_mask = READ * ("r" in access_mask) | WRITE * ("w" in access_mask)
        if extent is None:
            whole = self.strides[0] * self.shape[0] if self.strides else product(self.shape)
            extent = simplify(whole - offset)
        start = offset if self.elem_offset is None else simplify(self.elem_offset + offset)
        element = Intrinsic("type_annotation", (StringImm(self.dtype),), self.dtype)
        numbers = map(kernel_scalar, (start, extent, access_mask))
        return Intrinsic("tvm_access_ptr", (element, self.data, *numbers), "handle")

    def spell(self) -> str:
        """How it is written in an attribute, outside the text of its kernel."""
        return self.name

    def __getitem__(self, key: Any) -> "Load | Any":  # not `Region`, or mypy would refuse `A[i] * B[i]`
        parts = self._parts(key)
        if not any(isinstance(part, slice) for part in parts):
            return Load(self, tuple(map(self._index, parts)))
        return Region(self, tuple(map(self._span, parts, self.shape)))

    def vload(self, key: Any) -> "Load":
        """As `self[key]`, but a slice in the last place is a vector of elements, as in `A[i, 0:4]`."""
        return Load(self, tuple(map(self._lanes, self._parts(key), self.shape)))

    def _parts(self, key: Any) -> tuple[Any, ...]:
        parts = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(parts) != len(self.shape):
            raise WorkbenchError(
                f"`{self.name}` has {len(self.shape)} dimensions, but is indexed with {len(parts)}"
            )
        return parts

    def _lanes(self, part: Any, size: PrimExpr) -> PrimExpr:
        if not isinstance(part, slice):
            return self._index(part)
        span = self._span(slice(part.start, part.stop), size)
        assert isinstance(span, Span)
        step = self._index(1 if part.step is None else part.step)
        count = simplify((span.stop - span.start + step - 1) // step)
        if not isinstance(count, int) or count < 1:
            raise WorkbenchError(
                f"a slice of `{self.name}` is a vector, so it needs a fixed, positive length"
            )
        return span.start if count == 1 else Ramp(*in_common_dtype(span.start, step), count)

    def _index(self, value: Any) -> PrimExpr:
        if not is_integer((index := kernel_scalar(value)).dtype):
            raise WorkbenchError(f"an index of `{self.name}` must be an integer, and `{index}` is not")
        return index

    def _span(self, part: Any, size: PrimExpr) -> "PrimExpr | Span":
        if not isinstance(part, slice):
            return self._index(part)
        if part.step is not None:
            raise WorkbenchError(f"a region of `{self.name}` cannot have a step")
        start, stop = 0 if part.start is None else part.start, size if part.stop is None else part.stop
        return Span(self._index(start), self._index(stop))


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Load(PrimExpr, limits.Measured):
    """One element of a buffer, or one for each lane of the last index if that is a vector."""

    buffer: Buffer
    indices: tuple[PrimExpr, ...]

    def __post_init__(self) -> None:
        self._measure(self.indices, limits.SCALAR_PARTS, limits.INDEX_DEPTH)

    @property
    def dtype(self) -> str:  # type: ignore[override]
        dtype = self.buffer.dtype
        count = lanes(self.indices[-1].dtype) if self.indices else 1
        return dtype if count == 1 else vector_dtype(element_dtype(dtype), count * lanes(dtype))

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.indices

    def with_operands(self, operands: tuple[PrimExpr, ...]) -> "Load":
        return Load(self.buffer, operands)

    def written_form(self) -> object:
        return self.buffer, *(index.written_form() for index in self.indices)

    def __repr__(self) -> str:
        return f"{self.buffer.name}[{', '.join(map(repr, self.indices)) or '()'}]"


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class BufferData(PrimExpr):
    """`A.data`: the pointer to a buffer's memory, which a window shares with its source."""

    buffer: Buffer
    is_bare: bool = False
    """Whether an intrinsic is given the buffer itself, as `A`."""
    dtype = "handle"

    def written_form(self) -> object:
        return BufferData, self.buffer, self.is_bare

    def __repr__(self) -> str:
        return self.buffer.name + ".data" * (not self.is_bare)


@dataclass(frozen=True, slots=True, eq=False)
class Span:
    """The integers from `start` up to, but not including, `stop`."""

    start: PrimExpr
    stop: PrimExpr


@dataclass(frozen=True, slots=True, eq=False)
class Region:
    """A box of a buffer: one index or one span for each dimension."""

    buffer: Buffer
    extents: tuple[PrimExpr | Span, ...]

    @property
    def names(self) -> Iterator[Buffer | Symbol]:
        """The buffers and symbols that it mentions."""
        yield self.buffer
        for part in self.extents:
            for end in (part.start, part.stop) if isinstance(part, Span) else (part,):
                yield from symbols_in(end)
                yield from (load.buffer for load in loads(end))


def loads(expr: PrimExpr) -> Iterator[Load]:
    """Every load in `expr`, those in the indices of others included."""
    if isinstance(expr, Load):
        yield expr
    for operand in expr.operands:
        yield from loads(operand)


def row_major_strides(shape: Sequence[Dim]) -> list[Dim]:
    return [product(shape[axis + 1 :]) for axis in range(len(shape))]
