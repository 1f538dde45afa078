"""The cost model for tensors: a shard's memory and a resharding's time, as `wb.plan` counts them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

from workbench.ir import DeviceMesh
from workbench.ir.dtypes import DTYPES, numpy_dtype
from workbench.ir.relations import substitute_symbols
from workbench.planning.hardware import Hardware, call_seconds, collective_seconds, for_devices
from workbench.planning.sizes import bound, matched_symbols
from workbench.sharding.graph import Instance, ShardingGraph, TensorNode
from workbench.sharding.resharding import Axes, Sharding, plan_resharding
from workbench.sharding.strategy import ShardedType
from workbench.symbolic import Dim, Symbol, symbols_in


@dataclass(frozen=True, slots=True)
class SizedType:
    """A tensor's type with concrete sizes. If its size is unknown, `itemsize` is 0 and it counts as empty."""

    dims: tuple[Dim, ...]
    """The sizes as the program states them, which decide whether a split is provably even."""
    shape: tuple[int, ...]
    """The sizes that are planned for."""
    itemsize: int

    @property
    def replicated(self) -> Sharding:
        return ((),) * len(self.shape)

    def of_dtype(self, dtype: str | None) -> "SizedType":
        return replace(self, itemsize=numpy_dtype(dtype).itemsize) if dtype and self.itemsize else self


@dataclass(frozen=True, slots=True)
class ReshardCost:
    seconds: float
    nbytes: tuple[int, ...]
    """The size of one device's shard at the start, and after each step."""
    is_stored: bool = True
    """False if it only slices, within the kernel that reads it."""
    replaced: int | None = None
    """If it has to store a source that would have stayed in a kernel: the bytes that this is made from."""

    def extra_bytes(self, *, source_stays: bool) -> int:
        """The peak memory beyond the source's. Each step holds both its operand and its result."""
        source, *made = self.nbytes
        if self.replaced is not None:
            return max(before + after for before, after in pairwise(self.nbytes)) - self.replaced
        later = (before + after - (0 if source_stays else source) for before, after in pairwise(made))
        return max([*made[:1], *later], default=0)


@dataclass(slots=True)
class CostModel:
    mesh: DeviceMesh
    hardware: Hardware

    def __post_init__(self) -> None:
        self.hardware = for_devices(self.hardware, 1 + max(self.mesh.device_ids))

    def local_shape(self, tensor: SizedType, sharding: Sharding) -> list[int]:
        parts = map(self.mesh.count_along, sharding)
        return [-(-size // count) for size, count in zip(tensor.shape, parts, strict=True)]

    def shard_bytes(self, tensor: SizedType, sharding: Sharding) -> int:
        return math.prod(self.local_shape(tensor, sharding)) * tensor.itemsize

    def reshard(
        self,
        tensor: SizedType,
        source: Sharding,
        target: Sharding,
        computed: ShardedType | None = None,
        *,
        source_share: float | None = None,
        is_read_fused: bool = False,
    ) -> ReshardCost:
        """`computed` is the tensor's type as a call leaves it, if that may be a partial result.

        The keywords are as in `FusedCall`. A slice or a cast at the end runs in the kernel that reads it,
        and a collective cuts the kernel that makes the source in two.
        """
        partial = (computed.partial, computed.reduction) if computed else ((), "sum")
        hops = plan_resharding(self.mesh, tensor.dims, source, target, *partial).hops
        sent = tensor.of_dtype(computed.shard_dtype) if computed else tensor
        seconds, nbytes = 0.0, [self.shard_bytes(sent, source)]
        share = source_share  # the bytes to read for each of the latest shard's. None once that is stored.
        for position, hop in enumerate(hops):
            nbytes.append(self.shard_bytes(sent, hop.after))
            if hop.kind == "slice":
                share = 1 if share is None else share
            else:
                travelling = tensor.of_dtype(computed.sent_dtype) if computed and hop.reduces else sent
                operand_bytes = self.shard_bytes(travelling, hop.before)
                seconds += self.collective_seconds(hop.kind, operand_bytes, hop.mesh_axes)
                seconds += 0 if share is None else self.pass_seconds((share + 1) * nbytes[-2])
                share = None
            if sent != tensor and not any(later.reduces for later in hops[position + 1 :]):
                sent = tensor  # a widened reduction is cast back once it is complete
                nbytes.append(self.shard_bytes(tensor, hop.after))
                share = nbytes[-2] / (nbytes[-1] or 1)
        if share is not None and not is_read_fused and source_share is None:
            seconds += self.pass_seconds((share + 1) * nbytes[-1])
        else:  # the reader has been charged as if nothing were resharded
            more = (1 if share is None else share) - (1 if source_share is None else source_share)
            seconds += more * call_seconds(self.hardware, 0, nbytes[-1], is_fused=True)
        is_local = all(hop.kind == "slice" for hop in hops)
        is_stored = not (is_read_fused and is_local)
        replaced = nbytes[0] * min(round(source_share), 1) if source_share is not None and is_stored else None
        return ReshardCost(seconds, tuple(nbytes), is_stored, replaced if hops else None)

    def collective_seconds(self, kind: str, operand_bytes: int, axes: Axes) -> float:
        return collective_seconds(self.hardware, kind, operand_bytes, self.mesh, axes)

    def pass_seconds(self, touched_bytes: float) -> float:
        """The time of a kernel that only moves so much."""
        return call_seconds(self.hardware, 0, round(touched_bytes))


class GraphSizes:
    """The sized type of every tensor of a graph. Each instance of a function binds its own symbols."""

    def __init__(self, graph: ShardingGraph, given: Mapping[str, int]) -> None:
        self.owners = {tensor: instance for instance in graph.instances for tensor in instance.tensors}
        self.symbols: dict[Instance, dict[Symbol, Dim]] = {instance: {} for instance in graph.instances}
        self._given = given
        for edge in graph.edges:
            if edge.is_data_flow:
                self._match(*edge.operands, *edge.results)
        self.tensors = {tensor: self._sized(tensor) for tensor in self.owners}

    def _match(self, source: TensorNode, target: TensorNode) -> None:
        actual = substitute_symbols(source.global_type, self._symbols_for(source))
        for symbol, value in matched_symbols(target.global_type, actual).items():
            if isinstance(value, int):
                self.symbols[self.owners[target]].setdefault(symbol, value)

    def _symbols_for(self, tensor: TensorNode) -> dict[Symbol, Dim]:
        """The symbols of the tensor's instance. Those that no call or cast binds take the user's sizes."""
        known = self.symbols[self.owners[tensor]]
        for size in tensor.global_type.dims or ():
            for symbol in symbols_in(size):
                if symbol.name in self._given:
                    known.setdefault(symbol, self._given[symbol.name])
        return known

    def _sized(self, tensor: TensorNode) -> SizedType:
        stated, symbols = tensor.global_type, self._symbols_for(tensor)
        shape = [number for size in stated.dims or () if isinstance(number := bound(size, symbols), int)]
        if stated.dims is None or len(shape) < stated.ndim or stated.dtype not in DTYPES:
            ones = (1,) * stated.ndim
            return SizedType(stated.dims or ones, ones, 0)
        return SizedType(stated.dims, tuple(shape), numpy_dtype(stated.dtype).itemsize)
