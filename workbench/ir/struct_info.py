"""Struct info: what is known about a value before the program runs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ir.dtypes import BITS, as_dtype
from workbench.ir.global_info import DeviceMesh, InfoRef, VDevice
from workbench.ir.node import Node
from workbench.ir.placement import Placement
from workbench.symbolic import Dim, PrimExpr, as_dim

_WITHOUT_ARRAYS = re.compile(
    r"u?int[124]|float4_e2m1fn|float6_(e2m3|e3m2)fn|float8_(e3m4|e4m3|(e4m3|e4m3b11|e5m2)fnuz|e8m0fnu)"
)


class StructInfo(Node):
    """The type of a Relax value: what is known about it before the program runs."""

    __slots__ = ()

    if TYPE_CHECKING:
        # Users know which kind they hold, and write `x.struct_info.shape` without a check.
        shape: Any
        dtype: Any
        ndim: Any
        vdevice: Any
        device_mesh: Any
        placement: Any
        fields: Any


class ShapeSource(Node):
    """What can stand for a shape that is only known at run time: a variable."""

    __slots__ = ()

    def shape_rank(self) -> int:
        raise NotImplementedError


class Dims(tuple[Dim, ...]):
    """The sizes of a known shape. `values` is how TVM reads them."""

    __slots__ = ()

    @property
    def values(self) -> tuple[Dim, ...]:
        return self


def as_dims(sizes: Any) -> Dims:
    if isinstance(sizes, Dims):
        return sizes
    if not isinstance(sizes, (tuple, list)) and (isinstance(sizes, str) or not isinstance(sizes, Iterable)):
        raise WorkbenchError(f'a shape is a tuple of sizes, such as (2, "n"); not {sizes!r}')
    dims = Dims([size if type(size) is int else as_dim(size) for size in sizes])
    static = [dim for dim in dims if isinstance(dim, int)] or [0]
    limits.RANK.check(len(dims))
    limits.SIZE.check(max(static))
    if min(static) < 0:
        raise WorkbenchError(
            f'the shape {dims} has a negative size. Name a size that varies, as in ("n", 4).'
        )
    return dims


def stated_dtype(dtype: Any) -> str | None:
    """As `as_dtype`, but it also keeps those of TVM's dtypes that no array here can have, such as "int4"."""
    is_other = isinstance(dtype, str) and dtype not in BITS
    return dtype if is_other and _WITHOUT_ARRAYS.fullmatch(dtype) else as_dtype(dtype)


def _rank(known: int, stated: int) -> int:
    if not isinstance(stated, int) or stated < -1:
        raise WorkbenchError(f"ndim is a rank, or -1 for unknown; not {stated!r}")
    if -1 not in (known, stated) and known != stated:
        raise WorkbenchError(f"ndim is {stated}, but the shape has {known} dimensions")
    limits.RANK.check(stated)
    return max(known, stated)


@dataclass(frozen=True, slots=True, repr=False)
class ObjectStructInfo(StructInfo):
    """The struct info that every value has."""


@dataclass(frozen=True, slots=True, repr=False)
class PrimStructInfo(StructInfo):
    """A scalar, and the expression that it equals if that is known."""

    dtype: str
    value: PrimExpr | None = None


@dataclass(frozen=True, slots=True, repr=False, init=False)
class ShapeStructInfo(StructInfo):
    """A shape as a value. `values` is None and `ndim` is -1 where they are unknown."""

    values: Dims | None
    ndim: int

    def __init__(self, values: Iterable[Any] | None = None, ndim: int = -1) -> None:
        dims = None if values is None else as_dims(values)
        self._fill(values=dims, ndim=_rank(-1 if dims is None else len(dims), ndim))


@dataclass(frozen=True, slots=True, repr=False, init=False)
class TensorStructInfo(StructInfo):
    """A tensor. `shape` holds its sizes, or is a variable that holds them; unknown parts are None or -1."""

    shape: Dims | ShapeSource | None
    dtype: str | None
    vdevice: VDevice | InfoRef | None
    ndim: int

    def __init__(
        self,
        shape: Iterable[Any] | ShapeSource | None = None,
        dtype: Any = "float32",
        vdevice: VDevice | InfoRef | str | None = None,
        ndim: int = -1,
    ) -> None:
        if isinstance(shape, ShapeSource):
            rank = shape.shape_rank()
        elif shape is None:
            rank = -1
        else:
            shape = as_dims(shape)
            rank = len(shape)
        if isinstance(vdevice, str):
            vdevice = InfoRef(vdevice)
        if vdevice is not None and not isinstance(vdevice, VDevice | InfoRef):
            raise WorkbenchError(f'a vdevice is a VDevice or text such as "cuda:0", not {vdevice!r}')
        self._fill(shape=shape, dtype=stated_dtype(dtype), vdevice=vdevice, ndim=_rank(rank, ndim))

    @property
    def dims(self) -> Dims | None:
        """The sizes, if they are known one by one."""
        return self.shape if isinstance(self.shape, Dims) else None


@dataclass(frozen=True, slots=True, repr=False, init=False)
class DTensorStructInfo(StructInfo):
    """A tensor sharded over a mesh. `tensor_sinfo` has its global shape, not that of one shard."""

    tensor_sinfo: TensorStructInfo
    device_mesh: DeviceMesh | InfoRef
    placement: Placement

    def __init__(
        self,
        tensor_sinfo: TensorStructInfo,
        device_mesh: DeviceMesh | InfoRef | str,
        placement: Placement | str,
    ) -> None:
        mesh = InfoRef(device_mesh) if isinstance(device_mesh, str) else device_mesh
        if not isinstance(mesh, DeviceMesh | InfoRef):
            raise WorkbenchError(f'a mesh is a DeviceMesh or text such as "mesh[0]", not {mesh!r}')
        placement = placement if isinstance(placement, Placement) else Placement(placement)
        if isinstance(mesh, DeviceMesh):
            placement.check(mesh, tensor_sinfo.ndim)
        self._fill(tensor_sinfo=tensor_sinfo, device_mesh=mesh, placement=placement)

    @property
    def mesh(self) -> DeviceMesh:
        """`device_mesh` as a `DeviceMesh`. It raises if that is still text such as "mesh[0]"."""
        if not isinstance(self.device_mesh, DeviceMesh):
            raise WorkbenchError(f'"{self.device_mesh.text}" only has a meaning inside a module')
        return self.device_mesh

    @property
    def shape(self) -> Dims | ShapeSource | None:
        """The global shape."""
        return self.tensor_sinfo.shape

    @property
    def dtype(self) -> str | None:
        """The dtype of the elements."""
        return self.tensor_sinfo.dtype

    @property
    def ndim(self) -> int:
        """The rank, or -1 if it is unknown."""
        return self.tensor_sinfo.ndim


@dataclass(frozen=True, slots=True, repr=False, init=False)
class TupleStructInfo(StructInfo, limits.Measured):
    """A tuple, with the struct info of each of its `fields`."""

    fields: tuple[StructInfo, ...]

    def __init__(self, fields: Iterable[StructInfo] = ()) -> None:
        self._fill(fields=tuple(fields))
        self._measure(self.fields, limits.TYPE_PARTS, limits.TUPLE_DEPTH)


@dataclass(frozen=True, slots=True, repr=False, init=False)
class FuncStructInfo(StructInfo, limits.Measured):
    """A function. `params` is None for an opaque one, such as a packed function."""

    params: tuple[StructInfo, ...] | None
    ret: StructInfo
    purity: bool

    def __init__(self, params: Iterable[StructInfo] | None, ret: StructInfo, purity: bool = True) -> None:
        self._fill(params=None if params is None else tuple(params), ret=ret, purity=purity)
        self._measure((*(self.params or ()), ret), limits.TYPE_PARTS, limits.TUPLE_DEPTH)


OBJECT = ObjectStructInfo()
VOID = TupleStructInfo()


def as_struct_info(value: Any) -> StructInfo:
    """Struct info as users write it, where a bare `R.Tensor` or `T.int64` counts as one."""
    if isinstance(value, StructInfo):
        return value
    if isinstance(bare := getattr(value, "bare_struct_info", None), StructInfo):
        return bare
    raise WorkbenchError(f'expected struct info such as R.Tensor((2, 3), "float32"), not {value!r}')


def tensor_of(struct_info: StructInfo) -> TensorStructInfo | None:
    """The tensor that a Tensor or a DTensor describes."""
    if isinstance(struct_info, DTensorStructInfo):
        return struct_info.tensor_sinfo
    return struct_info if isinstance(struct_info, TensorStructInfo) else None


def is_plain_tensor(struct_info: StructInfo) -> bool:
    """Whether it lists its sizes, and means the same in every module: it has no vdevice or mesh."""
    return (
        isinstance(struct_info, TensorStructInfo)
        and isinstance(struct_info.shape, Dims)
        and struct_info.vdevice is None
    )


def leaves(struct_info: StructInfo) -> Iterator[StructInfo]:
    """The parts that are not tuples, left to right."""
    if isinstance(struct_info, TupleStructInfo):
        for field in struct_info.fields:
            yield from leaves(field)
    else:
        yield struct_info
