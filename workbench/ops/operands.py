"""Operands as an operator's rules see them.

A rule need not know of meshes, vdevices or shape variables. A tensor of known rank always has `dims`: where
its sizes are unknown they are stand-in symbols, and a result that mentions one is known by rank only.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.frozen import quick_init
from workbench.ir import (
    DeviceMesh,
    Expr,
    Placement,
    PrimStructInfo,
    PrimValue,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.relations import mentioned, with_sizes
from workbench.symbolic import Dim, Imm, PrimExpr, Scalar, Symbol, product, simplify, symbols_in

Shapes: TypeAlias = Sequence[Sequence[Dim]]
"""A rule's `out`: the sizes of each result."""


@quick_init
@dataclass(frozen=True, slots=True)
class TensorArg:
    """A tensor operand as a rule sees it: its sizes and its dtype."""

    name: str
    """How to refer to the operand in a message."""
    dims: tuple[Dim, ...] | None
    """None if the rank is unknown."""
    dtype: str | None
    struct_info: StructInfo

    @property
    def ndim(self) -> int:
        return -1 if self.dims is None else len(self.dims)

    @property
    def size(self) -> Dim:
        """The number of elements, of a tensor of known rank."""
        return product(self.dims or ())

    @property
    def lists_sizes(self) -> bool:
        """Whether the struct info gives the sizes one by one, so that `dims` holds no stand-in."""
        stated = tensor_of(self.struct_info)
        return stated is None or stated.dims is not None

    @property
    def shape_variable(self) -> Var | None:
        stated = tensor_of(self.struct_info)
        return stated.shape if stated is not None and isinstance(stated.shape, Var) else None

    def axis(self, axis: int) -> int:
        """`axis` counted from the front. With an unknown rank it is returned as it is."""
        if self.dims is None:
            return axis
        if not -self.ndim <= axis < self.ndim:
            raise WorkbenchError(f"{self.name} has rank {self.ndim}, so it has no axis {axis}")
        return axis % self.ndim

    def axes(self, axes: Sequence[int] | None) -> tuple[int, ...]:
        """Distinct axes counted from the front. None stands for all of them."""
        found = tuple(range(self.ndim) if axes is None else map(self.axis, axes))
        if len(set(found)) != len(found):
            raise WorkbenchError(f"the axes {list(axes or ())} name one axis of {self.name} twice")
        return found

    def of_rank(self, rank: int) -> tuple[Dim, ...]:
        """The sizes of an operand that must have this rank."""
        if self.dims is None:
            return unknown_sizes(rank)
        if self.ndim != rank:
            raise WorkbenchError(f"{self.name} must have rank {rank}, not {self.ndim}")
        return self.dims


class _StandIn(Symbol):
    __slots__ = ()


def unknown_size() -> Dim:
    """A size that is not known before the program runs."""
    return _StandIn("?")


def unknown_sizes(rank: int) -> tuple[Dim, ...]:
    return tuple(unknown_size() for _ in range(rank))


def is_known(size: Dim) -> bool:
    """Whether the program can name this size: it mentions no stand-in."""
    return not any(isinstance(symbol, _StandIn) for symbol in symbols_in(size))


def tensor(dims: Sequence[Dim] | None, dtype: str | None, ndim: int = -1) -> TensorStructInfo:
    """A rule's result."""
    return TensorStructInfo(None if dims is None else [simplify(dim) for dim in dims], dtype, ndim=ndim)


def label(expr: Expr, position: int) -> str:
    return f"`{expr.name}`" if isinstance(expr, Var) and expr.name else f"operand {position + 1}"


@dataclass(slots=True)
class Operands:
    """Reads the operands of one call for its rules, and turns their result back into full struct info."""

    tensors: list[TensorArg] = field(default_factory=list)
    """Every tensor read so far, left to right."""
    _variable_sizes: dict[object, tuple[Dim, ...]] = field(default_factory=dict)

    def tensor(self, expr: Expr, name: str) -> TensorArg:
        return self._tensor(expr.struct_info, name)

    def tensor_list(self, expr: Expr, name: str) -> list[TensorArg]:
        if isinstance(expr, Tuple):
            return [self.tensor(item, label(item, index)) for index, item in enumerate(expr.fields)]
        if not isinstance(expr.struct_info, TupleStructInfo):
            raise WorkbenchError(f"{name} must be a tuple of tensors")
        return [
            self._tensor(item, f"field {index} of {name}")
            for index, item in enumerate(expr.struct_info.fields)
        ]

    def shape(self, expr: Expr, name: str) -> tuple[Dim, ...] | None:
        struct_info = expr.struct_info
        if not isinstance(struct_info, ShapeStructInfo):
            raise WorkbenchError(f"{name} must be a shape")
        return (
            struct_info.values if struct_info.values is not None else self._sizes_of(expr, struct_info.ndim)
        )

    def scalar(self, expr: Expr, name: str) -> Scalar | PrimExpr:
        if isinstance(expr, PrimValue):
            return expr.value.value if isinstance(expr.value, Imm) else expr.value
        return self._scalar(expr.struct_info, name)

    def scalar_list(self, expr: Expr, name: str) -> tuple[Scalar | PrimExpr, ...]:
        if isinstance(expr, Tuple):
            return tuple(self.scalar(item, f"each field of {name}") for item in expr.fields)
        if not isinstance(expr.struct_info, TupleStructInfo):
            raise WorkbenchError(f"{name} must be a tuple of scalars")
        return tuple(self._scalar(item, f"each field of {name}") for item in expr.struct_info.fields)

    def mesh(self) -> DeviceMesh | None:
        """The mesh of the DTensor operands. Plain tensors beside them count as replicated on it."""
        mesh: DeviceMesh | None = self._shared("mesh", "meshes", "R.dist.redistribute")
        return mesh

    def placements(self) -> list[Placement | None]:
        return [getattr(operand.struct_info, "placement", None) for operand in self.tensors]

    def complete(self, leaf: StructInfo) -> StructInfo:
        """One part of a rule's result, without stand-in sizes and on the operands' vdevice."""
        if isinstance(leaf, TensorStructInfo):
            shape, vdevice = leaf.shape, leaf.vdevice or self._shared("vdevice", "vdevices", "R.to_vdevice")
            for variable, sizes in self._variable_sizes.items():
                if isinstance(variable, Var) and sizes and shape == sizes:
                    shape = variable
            if shape is not leaf.shape or vdevice is not leaf.vdevice:
                leaf = TensorStructInfo(shape, leaf.dtype, vdevice, leaf.ndim)
        return with_sizes(leaf, None) if any(isinstance(name, _StandIn) for name in mentioned(leaf)) else leaf

    def _shared(self, field: str, plural: str, remedy: str) -> Any:
        """The one mesh or vdevice of the operands that have any."""
        placed = [(x.name, found) for x in self.tensors if (found := getattr(x.struct_info, field, None))]
        for name, found in placed[1:]:
            if found != placed[0][1]:
                raise WorkbenchError(
                    f"{placed[0][0]} and {name} are on different {plural}. Move one with {remedy}."
                )
        return placed[0][1] if placed else None

    def _tensor(self, struct_info: StructInfo, name: str) -> TensorArg:
        stated = tensor_of(struct_info)
        if stated is None:
            hint = (
                " Write a number as R.const(number, dtype), and `==` as R.equal."
                if isinstance(struct_info, PrimStructInfo)
                else ""
            )
            raise WorkbenchError(f"{name} must be a tensor.{hint}")
        dims = stated.dims if stated.dims is not None else self._sizes_of(stated.shape, stated.ndim)
        self.tensors.append(TensorArg(name, dims, stated.dtype, struct_info))
        return self.tensors[-1]

    def _scalar(self, struct_info: StructInfo, name: str) -> PrimExpr:
        if not isinstance(struct_info, PrimStructInfo):
            raise WorkbenchError(f"{name} must be a scalar")
        return _StandIn("?", struct_info.dtype) if struct_info.value is None else struct_info.value

    def _sizes_of(self, variable: object, rank: int) -> tuple[Dim, ...] | None:
        """Stand-ins for a shape, the same ones each time that a variable is asked about."""
        if rank < 0:
            return None
        sizes = unknown_sizes(rank)
        return sizes if variable is None else self._variable_sizes.setdefault(variable, sizes)
