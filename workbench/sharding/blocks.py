"""Tensors as the devices hold them inside a per-device function, and the collectives that move them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from workbench.builder import FunctionBuilder
from workbench.ir import (
    Binding,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.placement import block_size
from workbench.ir.relations import with_sizes
from workbench.ops import collectives
from workbench.ops.casts import astype
from workbench.sharding.routes import Hop, Splits, route, splits_of
from workbench.sharding.strategy import ShardedType

_SUFFIXES = {"slice": "block", "all_gather": "gathered", "all_reduce": "reduced", "reduce_scatter": "reduced"}


class Cause(NamedTuple):
    """Why a collective is there."""

    binding: Binding
    reason: str


@dataclass(eq=False, slots=True)
class Blocks:
    """One tensor on the devices, in each of the forms that it has been brought into."""

    name: str
    lying: ShardedType
    block: Expr
    maker: Cause | None = None
    """What its pending reduction is to be blamed on."""
    forms: dict[Splits, Expr] = field(default_factory=dict)


Local: TypeAlias = "Blocks | tuple[Local, ...] | Expr"


class Mover:
    def __init__(self, builder: FunctionBuilder, mesh: DeviceMesh) -> None:
        self._builder, self._mesh = builder, mesh
        self.causes: dict[Var, Cause] = {}

    def moved(self, x: Blocks, target: Splits, cause: Cause, name: str = "") -> Expr:
        """The block of `x` when it is cut as `target` says. Each form is made once."""
        if not x.lying.pending and x.lying.splits not in x.forms:
            x.forms[x.lying.splits] = x.block
        if target in x.forms:
            return x.forms[target]
        starts = [(ShardedType(x.lying.tensor, splits), block) for splits, block in x.forms.items()]
        lying, block = min(
            starts or [(x.lying, x.block)], key=lambda start: start[0].cost_to(self._mesh, target)
        )
        hops = route(self._mesh, lying.dims, lying.splits, target, lying.pending, lying.reduction).hops
        is_wide, reductions = lying.held.dtype != lying.tensor.dtype, [hop for hop in hops if hop.reduces]
        for hop in hops:
            hint = name if name and hop is hops[-1] else f"{x.name}_{_SUFFIXES.get(hop.kind, 'moved')}"
            blamed = x.maker if hop.reduces and x.maker else cause
            if is_wide and hop is reductions[-1]:
                total = self._emit(self._collective(hop, block, lying), f"{x.name}_wide", blamed)
                block = self._builder.emit(astype.call(total, lying.tensor.dtype), hint)
            else:
                block = self._emit(self._collective(hop, block, lying), hint, blamed)
        x.forms[target] = block
        return block

    def _emit(self, call: Call, name: str, cause: Cause) -> Var:
        """The origin tells the cause too, for whoever has only the lowered module."""
        usual = self._builder.origin
        blamed = cause.binding.origin
        self._builder.origin = replace(
            usual, location=blamed.location, parents=(blamed,), reason=cause.reason
        )
        block = self._builder.emit(call, name)
        self._builder.origin, self.causes[block] = usual, cause
        return block

    def _collective(self, hop: Hop, block: Expr, x: ShardedType) -> Call:
        group = self._mesh, hop.mesh_axes
        sizes = self.block_type(replace(x, splits=hop.after)).dims or ()
        match hop.kind:
            case "slice":
                return collectives.local_slice.call(block, hop.split_dim, *group)
            case "all_reduce":
                return collectives.all_reduce.call(block, x.reduction, *group)
            case "reduce_scatter":
                return collectives.reduce_scatter.call(block, hop.split_dim, *group)
            case "all_gather":
                return collectives.all_gather.call(block, sizes[hop.joined_dim], hop.joined_dim, *group)
            case "all_to_all":
                dims = hop.split_dim, hop.joined_dim
                return collectives.all_to_all.call(block, sizes[hop.joined_dim], *dims, *group)
        orders = (list(dict.fromkeys(sum(splits, ()) + hop.mesh_axes)) for splits in (hop.before, hop.after))
        return collectives.permute.call(block, self._mesh, *orders)

    def block_type(self, x: ShardedType) -> TensorStructInfo:
        parts = map(self._mesh.count_along, x.splits)
        block = with_sizes(x.held, list(map(block_size, x.dims, parts)))
        assert isinstance(block, TensorStructInfo)
        return block


def tensors_in(struct_info: StructInfo) -> Iterator[StructInfo]:
    return filter(tensor_of, leaves(struct_info))


def as_stated(leaf: StructInfo) -> ShardedType:
    tensor = leaf.tensor_sinfo if isinstance(leaf, DTensorStructInfo) else leaf
    assert isinstance(tensor, TensorStructInfo)
    return ShardedType(tensor, splits_of(leaf))


def retyped(struct_info: StructInfo, tensors: Iterator[StructInfo]) -> StructInfo:
    if isinstance(struct_info, TupleStructInfo):
        return TupleStructInfo(retyped(each, tensors) for each in struct_info.fields)
    return next(tensors) if tensor_of(struct_info) else struct_info


def held_in(local: Local) -> Iterator[Blocks]:
    if isinstance(local, tuple):
        for part in local:
            yield from held_in(part)
    elif isinstance(local, Blocks):
        yield local


def refilled(local: Local, tensors: Iterator[Blocks]) -> Local:
    if isinstance(local, tuple):
        return tuple(refilled(part, tensors) for part in local)
    return next(tensors) if isinstance(local, Blocks) else local


def joined(local: Local, blocks: Iterator[Expr]) -> Expr:
    if isinstance(local, tuple):
        return Tuple(tuple(joined(part, blocks) for part in local))
    return next(blocks) if isinstance(local, Blocks) else local
