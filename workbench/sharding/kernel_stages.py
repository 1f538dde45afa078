"""What one device runs for a kernel: its local form, cut into stages where a reduction needs an all-reduce.

A softmax over a split axis has three stages: the maximum, the sum, and the quotient. `relu(x @ w + b)` with
the contraction split has two. Most kernels have one.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from workbench.ir import Call, Expr, PrimValue, StructInfo, Tuple, TupleGetItem, TupleStructInfo
from workbench.ir.kernel import Allocate, Body, Buffer, PrimFunc, written_buffers
from workbench.ir.relations import substitute_symbols
from workbench.ops.kernel_calls import call_tir, call_tir_inplace
from workbench.ops.partitioning import Partition, shard_offset
from workbench.sharding.kernel_factors import FactoredCall, KernelFactors
from workbench.sharding.local_kernels import local_kernel, with_params
from workbench.sharding.partition_rules import in_dtypes_of
from workbench.symbolic import Dim, Symbol, as_prim
from workbench.tir.visitors import post_order


class Stage(NamedTuple):
    """The buffers here are those of the global kernel."""

    kernel: PrimFunc
    """It takes the `inputs`, the `ranks`, the scalars that it needs, and those `outputs` that are new."""
    inputs: Sequence[Buffer]
    ranks: Sequence[Hashable]
    """The factors along which it must know the device's position."""
    outputs: Sequence[Buffer]
    reductions: Mapping[Buffer, tuple[str, Sequence[Hashable]]]
    """For each output that must then be all-reduced: how, and along which factors."""

    @property
    def scalars(self) -> list[Symbol]:
        return [param for param in self.kernel.params if isinstance(param, Symbol)]

    def local(self, buffer: Buffer) -> Buffer:
        """The parameter that stands for an input or an output."""
        new = [each for each in self.outputs if each not in self.inputs]
        position = self.inputs.index(buffer) if buffer in self.inputs else new.index(buffer) - len(new)
        return self.kernel.buffers[position]

    def tensors(self, values: Mapping[Buffer | Symbol, Expr]) -> Iterator[Expr]:
        """The values of its inputs. A total that was added up in float32 is rounded here."""
        return (in_dtypes_of(self.local(buffer).struct_info, values[buffer]) for buffer in self.inputs)

    def unpacked(self, result: Expr) -> dict[Buffer, Expr]:
        if len(self.outputs) == 1:
            return {self.outputs[0]: result}
        return {buffer: TupleGetItem(result, at) for at, buffer in enumerate(self.outputs)}


def shares_of(found: KernelFactors, parts: Mapping[Hashable, int]) -> set[Buffer]:
    """The buffers that are added up in a wider dtype because the kernel's outputs are partial."""
    totals = (found.by_label[label].total for label in parts)
    is_rounded = found.factors.reduction in ("sum", "prod") and not found.factors.disjoint
    return {buffer for total in totals if total and is_rounded for buffer in total.partial}


@lru_cache(maxsize=4096)  # layers repeat
def stages_of(
    found: KernelFactors, split: frozenset[tuple[Hashable, int]], input_count: int, positions: tuple[int, ...]
) -> list[Stage]:
    """`split` has the number of shards of each split factor, and `positions` are those of the outputs."""
    kernel, parts = found.kernel, dict(sorted(split))
    ranks = {label: Buffer("device", (), "int32") for label in parts if label in found.factors.needs_rule}
    cuts = [(cut, label) for label in parts for cut in found.by_label[label].cuts]
    allocated = [each.buffer for each in kernel.body if isinstance(each, Allocate)]
    results = [buffer for at in positions if isinstance(buffer := kernel.params[at], Buffer)]
    buffers = [*kernel.buffers, *kernel.scratch, *allocated]
    held = {param for param in kernel.params[:input_count] if isinstance(param, Buffer)}
    stages = []
    for start, end in pairwise([0, *sorted({len(kernel.body), *(cut.end for cut, _ in cuts)})]):
        body = tuple(each for each in kernel.body[start:end] if not isinstance(each, Allocate))
        used, later = _buffers_in(body), {*results, *_buffers_in(kernel.body[end:])}
        given = written_buffers(body) | (set(results) - held if end == len(kernel.body) else set())
        outputs = [buffer for buffer in buffers if buffer in given & (later | held)]
        inputs = [buffer for buffer in buffers if buffer in used & held]
        params = (*inputs, *(buffer for buffer in outputs if buffer not in held))
        scratch = tuple(buffer for buffer in buffers if buffer in used and buffer not in params)
        held.update(outputs)
        shares, reductions = shares_of(found, parts), dict[Buffer, tuple[str, list[Hashable]]]()
        for (_, reduction), label in (each for each in cuts if each[0].end == end):
            if reduction.kind in ("sum", "prod") and not reduction.is_disjoint:
                shares |= reduction.partial
            for buffer in filter(reduction.partial.__contains__, outputs):
                reductions.setdefault(buffer, (reduction.kind, []))[1].append(label)
        local = local_kernel(
            found, replace(kernel, params=params, body=body, scratch=scratch), parts, shares, ranks
        )
        needed = {label: rank for label, rank in ranks.items() if rank in _buffers_in(local.body)}
        local = with_params(
            local, [*local.buffers[: len(inputs)], *needed.values()], local.buffers[len(inputs) :]
        )
        if outputs:
            stages.append(Stage(local, inputs, list(needed), outputs, reductions))
    return stages


def _buffers_in(body: Body) -> set[Buffer]:
    return {node for node in post_order(body) if isinstance(node, Buffer)}


@dataclass(frozen=True, slots=True)
class KernelRule:
    """The partition rule of a kernel's calls."""

    name: str = field(compare=False)
    own: KernelFactors
    input_count: int
    positions: tuple[int, ...]
    symbols: tuple[tuple[Symbol, Dim], ...]

    @classmethod
    def of(cls, found: FactoredCall) -> "KernelRule":
        call = found.call
        return cls(
            call.callee, found.own, len(call.inputs), call.output_positions, tuple(call.symbols.items())
        )

    def stages(self, parts: Mapping[Hashable, int]) -> list[Stage]:
        split = frozenset((label, count) for label, count in parts.items() if count > 1)
        return stages_of(self.own, split, self.input_count, self.positions)

    def arguments(self, call: Call) -> dict[Buffer | Symbol, Expr]:
        """What a call gives to the kernel's inputs and symbols."""
        inputs = call.args[1]
        assert isinstance(inputs, Tuple)
        given = dict(zip(self.own.kernel.params, inputs.fields, strict=False))
        return {**given, **{symbol: PrimValue(as_prim(size)) for symbol, size in self.symbols}}

    def typed(self, buffer: Buffer) -> StructInfo:
        return substitute_symbols(buffer.struct_info, dict(self.symbols))

    def results(self, values: Mapping[Buffer | Symbol, Expr], call: Call) -> Expr:
        results = tuple(values[self.own.kernel.params[at]] for at in self.positions)
        return Tuple(results) if isinstance(call.sinfo_args[0], TupleStructInfo) else results[0]

    def __call__(self, call: Call, split: Partition) -> Expr | None:
        values = self.arguments(call)
        stages = self.stages({label: split.parts(label) for label in self.own.by_label})
        if any(symbol not in values for stage in stages for symbol in stage.scalars):
            return None
        for stage in stages:
            for buffer, value in stage.unpacked(self._call(stage, values, split)).items():
                kind, labels = stage.reductions.get(buffer, ("sum", ()))
                values[buffer] = split.all_reduce(value, kind, *labels)
        return self.results(values, call)

    def _call(self, stage: Stage, values: Mapping[Buffer | Symbol, Expr], split: Partition) -> Call:
        callee = split.add_function(f"{self.name}_local", stage.kernel)
        # In a dimension of one element for each device, the offset is the rank.
        ranks = (
            shard_offset.call(split.parts(label), split.mesh, split.axes(label)) for label in stage.ranks
        )
        inputs = Tuple((*stage.tensors(values), *ranks, *(values[symbol] for symbol in stage.scalars)))
        types = [self.typed(stage.local(buffer)) for buffer in stage.outputs]
        stated = types[0] if len(types) == 1 else TupleStructInfo(types)
        updated = [stage.inputs.index(x) if x in stage.inputs else -1 for x in stage.outputs]
        if max(updated) < 0:
            return call_tir.call(callee, inputs, stated)
        return call_tir_inplace.call(callee, inputs, updated, stated)
