"""Local shards inside a per-device function, and the collectives that reshard them."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from workbench.analysis.kernel_calls import tuple_fields
from workbench.builder import FunctionBuilder
from workbench.ir import Binding, Call, DeviceMesh, Expr, Tuple, TupleStructInfo, Var, tensor_of
from workbench.ops import collectives
from workbench.ops.casts import astype
from workbench.sharding.resharding import Hop, Sharding, plan_resharding
from workbench.sharding.strategy import ShardedType

_SUFFIXES = {"slice": "block", "all_gather": "gathered", "all_reduce": "reduced", "reduce_scatter": "reduced"}


class Cause(NamedTuple):
    """The binding that made a collective necessary, and why."""

    binding: Binding
    reason: str


@dataclass(eq=False, slots=True)
class LocalTensor:
    """A global tensor, and the expression that gives one device's shard of it."""

    name: str
    type: ShardedType
    shard: Expr
    reduction_cause: Cause | None = None
    """If the shard is a partial result, the cause of the collective that will combine it."""
    copies: dict[Sharding, Expr] = field(default_factory=dict)
    """The shard under each sharding that has been computed so far."""

    def shard_under(self, sharding: Sharding) -> Expr | None:
        """None if that needs a collective or a slice first."""
        if not self.type.partial:
            self.copies.setdefault(self.type.sharding, self.shard)
        return self.copies.get(sharding)


LocalTree: TypeAlias = "LocalTensor | tuple[LocalTree, ...] | Expr"


class CollectiveEmitter:
    def __init__(self, builder: FunctionBuilder, mesh: DeviceMesh) -> None:
        self._builder, self._mesh = builder, mesh
        self.causes: dict[Var, Cause] = {}

    def reshard(self, x: LocalTensor, target: Sharding, cause: Cause, name: str = "") -> Expr:
        """The shard of `x` under `target`, computed once, from the copy that is cheapest to reshard."""
        if (known := x.shard_under(target)) is not None:
            return known
        starts = [(ShardedType(x.type.tensor, sharding), shard) for sharding, shard in x.copies.items()]
        starts, mesh = starts or [(x.type, x.shard)], self._mesh
        source, shard = min(starts, key=lambda start: start[0].resharding_cost(mesh, target))
        hops, _ = plan_resharding(
            mesh, source.dims, source.sharding, target, source.partial, source.reduction
        )
        reductions = [hop for hop in hops if hop.reduces]
        for hop in hops:
            hint = name if name and hop is hops[-1] else f"{x.name}_{_SUFFIXES.get(hop.kind, 'moved')}"
            blamed = x.reduction_cause if hop.reduces and x.reduction_cause else cause
            if source.is_widened and hop is reductions[-1]:
                total = self._emit(self._collective(hop, shard, source), f"{x.name}_wide", blamed)
                shard = self._builder.emit(astype.call(total, source.tensor.dtype), hint)
            else:
                shard = self._emit(self._collective(hop, shard, source), hint, blamed)
        x.copies[target] = shard
        return shard

    def _emit(self, call: Call, name: str, cause: Cause) -> Var:
        shard = self._builder.emit(call, name)
        self.blame(-1, cause)
        return shard

    def blame(self, position: int, cause: Cause) -> None:
        """Record why a binding exists. Its origin says so too, for readers of the lowered module alone."""
        entries, blamed = self._builder.scope.entries, cause.binding.origin
        binding, in_dataflow = entries[position]
        origin = replace(binding.origin, location=blamed.location, parents=(blamed,), reason=cause.reason)
        entries[position], self.causes[binding.var] = (replace(binding, origin=origin), in_dataflow), cause

    def _collective(self, hop: Hop, shard: Expr, x: ShardedType) -> Call:
        group = self._mesh, hop.mesh_axes
        sizes = replace(x, sharding=hop.after).local(self._mesh).dims or ()
        match hop.kind:
            case "slice":
                return collectives.local_slice.call(shard, hop.split_dim, *group)
            case "all_reduce":
                return collectives.all_reduce.call(shard, x.reduction, *group, x.reduce_dtype)
            case "reduce_scatter":
                return collectives.reduce_scatter.call(shard, hop.split_dim, *group, x.reduce_dtype)
            case "all_gather":
                return collectives.all_gather.call(shard, sizes[hop.joined_dim], hop.joined_dim, *group)
            case "all_to_all":
                dims = hop.split_dim, hop.joined_dim
                return collectives.all_to_all.call(shard, sizes[hop.joined_dim], *dims, *group)
        orders = (
            list(dict.fromkeys(sum(sharding, ()) + hop.mesh_axes)) for sharding in (hop.before, hop.after)
        )
        return collectives.permute.call(shard, self._mesh, *orders)


def to_expr(tree: LocalTree, shards: Iterator[Expr]) -> Expr:
    """`tree` as an expression, with each tensor replaced by the next of `shards`."""
    if isinstance(tree, tuple):
        return Tuple(tuple([to_expr(field, shards) for field in tree]))
    return next(shards) if isinstance(tree, LocalTensor) else tree


def tree_over(shard: Expr, name: str, types: Iterator[ShardedType], cause: Cause | None = None) -> LocalTree:
    """Pair each tensor in the local value `shard` with the next of the global `types`."""
    if isinstance(shard.struct_info, TupleStructInfo):
        fields = enumerate(tuple_fields(shard))
        return tuple(tree_over(field, f"{name}_{index}", types, cause) for index, field in fields)
    return LocalTensor(name, next(types), shard, cause) if tensor_of(shard.struct_info) else shard
