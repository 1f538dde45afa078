"""Residuals: the forward values that the backward pass reads, and whether each is kept or computed again.

A value is computed again if the checkpoint marks or the training step ask for that, and in two cases where
it saves memory for no arithmetic. A view, a transpose or a widening cast is derived again from its operand,
so that a function returns no copy of it. A gathered weight is gathered again, as in ZeRO 3.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from workbench.analysis import impure_call, uses
from workbench.analysis.training import GRADIENT, RECOMPUTED, origin_in
from workbench.builder import FunctionBuilder
from workbench.builder.substitution import Copier
from workbench.ir import (
    Binding,
    Call,
    Expr,
    MatchCast,
    Origin,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ops import Operator
from workbench.ops.casts import astype
from workbench.ops.marks import end_checkpoint, start_checkpoint
from workbench.ops.placement import annotate_sharding
from workbench.ops.shapes import shape_of
from workbench.sharding.strategy import typical_elements


@dataclass(slots=True)
class Recomputation:
    """Regions of the forward pass that the backward pass runs again, by the variables of their bindings."""

    inside: set[Var] = field(default_factory=set)
    outputs: set[Var] = field(default_factory=set)
    """Those that are kept all the same. If one is a call's result, the call's own residuals are not."""
    reread: set[Var] = field(default_factory=set)
    """Values that are kept, but whose resharded copies are not: a product gathers them again."""

    def drops(self, var: Var) -> bool:
        return var in self.inside and var not in self.outputs

    def add_marked(self, bindings: Iterable[Binding]) -> None:
        """As in TVM, a region has all that is computed from a start mark without passing an end mark."""
        marked: set[object] = set()
        for binding in bindings:
            value = binding.value
            if isinstance(value, Call) and value.op is start_checkpoint:
                self.outputs.update(operands(value))
                marked.add(binding.var)
            elif isinstance(value, Call) and value.op is end_checkpoint:
                self.outputs.add(binding.var)
            elif marked and not marked.isdisjoint(uses(value)):
                marked.add(binding.var)
            if binding.var in marked:
                self.inside.add(binding.var)


def operands(value: Expr) -> list[Var]:
    return [use for use in dict.fromkeys(uses(value)) if isinstance(use, Var)]


def is_free(value: Expr) -> bool:
    """Whether it is a call that only moves, converts or creates elements."""
    if not isinstance(value, Call) or not isinstance(op := value.op, Operator) or op.on_host or op.per_device:
        return False
    return op.operations(value, value.struct_info) == 0


def _bytes(struct_info: StructInfo) -> int:
    tensors = filter(None, map(tensor_of, leaves(struct_info)))
    return sum(typical_elements(x) * numpy_dtype(x.dtype or "float32").itemsize for x in tensors)


class Residuals:
    """The forward bindings of one scope, and the way to their values from the backward pass's `builder`."""

    def __init__(
        self, builder: FunctionBuilder, bindings: Sequence[Binding], plan: Recomputation, *, is_callee: bool
    ) -> None:
        self._builder, self._plan, self._is_callee = builder, plan, is_callee
        self._definitions = {binding.var: binding for binding in bindings}
        self._positions = {binding.var: (at, 0) for at, binding in enumerate(bindings)}
        self._fields = {
            (value.tuple_value, value.index): binding.var
            for binding in bindings
            if isinstance(value := binding.value, TupleGetItem) and not isinstance(binding, MatchCast)
        }
        self._dropped: set[Var] = set()
        self._hidden = {var for var in plan.reread if var not in self._definitions}
        """What may only be read behind a barrier, since merging with the forward pass would cost memory."""
        self._copies: dict[Var, Expr] = {}
        for binding in bindings:
            self._classify(binding)

    def forward(self) -> list[Binding]:
        """The forward bindings, with those that `saved` has added."""
        return [self._definitions[var] for var in sorted(self._positions, key=self._positions.__getitem__)]

    def _classify(self, binding: Binding) -> None:
        var, value = binding.var, binding.value
        if impure_call(value):
            return
        read = operands(value)
        if self._plan.drops(var) or self._is_gathered(value):
            self._dropped.add(var)
            self._hidden.add(var)
        elif var in self._plan.reread:
            self._hidden.add(var)
        elif var not in self._plan.outputs and not any(map(self._plan.drops, read)):
            from_hidden = bool(read) and self._hidden.issuperset(read)
            is_cast = isinstance(value, Call) and value.op is astype
            if (self._is_callee or from_hidden or is_cast) and self._is_derived_for_free(binding, read):
                self._dropped.add(var)
                self._hidden.update([var] if from_hidden else [])

    def _is_gathered(self, value: Expr) -> bool:
        """Whether it annotates an input, or asks for fewer shards than an annotation before it."""
        if not _is_annotation(value) or not (read := operands(value)):
            return False
        if (source := self._definitions.get(read[0])) is None:
            return True
        is_weight = source.var in self._dropped and not self._plan.drops(source.var)
        return _is_annotation(source.value) and (is_weight or _shards(source.value) > _shards(value))

    def _is_derived_for_free(self, binding: Binding, read: Sequence[Var]) -> bool:
        value = binding.value
        if isinstance(value, Var | Tuple):
            return not isinstance(binding, MatchCast)
        if isinstance(value, TupleGetItem):
            return not any(var in self._definitions and var not in self._dropped for var in read)
        if not is_free(value) or _is_annotation(value):
            return False
        return _bytes(value.struct_info) >= sum(_bytes(var.struct_info) for var in read)

    def saved(self, value: Expr) -> Expr:
        """A forward variable for a part of a rule that takes less memory than what it reads, or else `value`.

        So a tuple's field is kept alone, a mask as bools, and a tensor's shape without the tensor.
        """
        match value:
            case TupleGetItem(tuple_value=Var() as source, index=index) if source in self._definitions:
                if (source, index) not in self._fields:
                    self._fields[source, index] = self._add(source, value, f"saved_{source.name}_{index}")
                return self._fields[source, index]
            case Call(op=op, args=[Var() as source]) if source in self._definitions:
                is_narrowed = op is astype and _bytes(value.struct_info) < _bytes(source.struct_info)
                if op is shape_of or is_narrowed:
                    return self._add(source, value, f"saved_{source.name}")
        return value

    def _add(self, source: Var, value: Expr, name: str) -> Var:
        var = Var(name, value.struct_info)
        origin = Origin.helping(GRADIENT, self._definitions[source].origin)
        self._definitions[var] = Binding(var, value, origin)
        self._positions[var] = self._positions[source][0], len(self._positions)
        for group in (self._dropped, self._hidden):
            group.update([var] if source in self._dropped and source in group else [])
        self._builder.declare(var)
        return var

    def recall(self, wanted: Iterable[Var], after: Expr, *, rereads: bool) -> dict[Var, Expr]:
        """What stands for those of these forward variables that the backward pass may not read directly.

        They are computed no earlier than `after`. Only with `rereads` is a kept value put behind the barrier.
        """
        wanted, builder = list(wanted), self._builder
        missing = self._missing(wanted)
        kept = {var: None for each in missing for var in operands(each.value) if var not in self._dropped}
        if not any(each.var in self._hidden for each in missing):
            kept = {}
        if rereads:
            hidden = (var for var in wanted if var in self._hidden and var not in self._dropped)
            kept |= {var: None for var in hidden if var not in self._copies}
        fresh = self._behind_barrier(list(kept), after)
        # The products that read one activation share its gather. An input's users may be stages apart.
        self._copies |= {var: fresh[var] for var in wanted if var in fresh and var in self._definitions}
        for binding in missing:
            known = {var: fresh.get(var, self._copies.get(var, var)) for var in operands(binding.value)}
            again = Var(binding.var.name + RECOMPUTED, binding.var.struct_info)
            origin = origin_in("recomputed", binding.origin)
            copy = Copier(builder, known).binding(replace(binding, var=again, origin=origin))
            self._copies[binding.var] = copy
        return {**fresh, **{var: self._copies[var] for var in wanted if var in self._copies}}

    def _missing(self, wanted: list[Var]) -> list[Binding]:
        """The bindings that must run again to give these variables, in order."""
        found, pending = set[Var](), list(wanted)
        while pending:
            var = pending.pop()
            if var in self._dropped and var not in self._copies and var not in found:
                found.add(var)
                pending += operands(self._definitions[var].value)
        return [self._definitions[var] for var in sorted(found, key=self._positions.__getitem__)]

    def _behind_barrier(self, kept: list[Var], after: Expr) -> dict[Var, Expr]:
        tensors = [var for var in kept if all(map(tensor_of, leaves(var.struct_info)))]
        if not tensors:
            return {}
        held = self._builder.emit(Tuple((*tensors, after)), "held")  # TVM cannot parse it written out
        barrier = self._builder.emit(start_checkpoint.call(held), "barrier")
        return {var: self._builder.emit(TupleGetItem(barrier, at), "kept") for at, var in enumerate(tensors)}


def _is_annotation(value: Expr) -> bool:
    return isinstance(value, Call) and value.op is annotate_sharding


def _shards(annotation: Expr) -> int:
    assert isinstance(annotation, Call)
    split = [axis for axis, dim in enumerate(annotation.attrs.placement) if dim is not None]
    return int(annotation.attrs.device_mesh.count_along(split))
