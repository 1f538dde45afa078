"""Removing the stages that a schedule added: padding, caches, and the partial results of `rfactor`."""

import math
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from workbench.ir.dtypes import widened_dtype
from workbench.ir.kernel import Buffer, Load, Store
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.unscheduling.legality import Definition
from workbench.runtime.kernels.unscheduling.recovery import recovered
from workbench.runtime.kernels.unscheduling.stages import Stage, Unproved, is_within, whole
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, literal, substitute
from workbench.tir.affine import affine_form, as_expression
from workbench.tir.bounds import conjuncts
from workbench.tir.reductions import Reduction

_IDEMPOTENT = {"add": 0, "mul": 1}
"""The start that may be counted any number of times. For a minimum or a maximum, any start may."""


class Simplifier:
    def __init__(
        self,
        definitions: Mapping[Buffer, Definition],
        shapes: Mapping[Buffer, tuple[int, ...]],
        scratch: Collection[Buffer],
    ) -> None:
        self._shapes, self._scratch = shapes, scratch
        self.definitions = dict(definitions)

    def simplify(self) -> None:
        """The definitions are in an order in which they can run."""
        for buffer in reversed(list(self.definitions)):
            self._skip_padding(*self.definitions[buffer])
            if self._is_removable(buffer):
                self._trim(buffer)
        for buffer in list(self.definitions):
            if self._is_removable(buffer) and (self._forward_copy(buffer) or self._merge_reduction(buffer)):
                del self.definitions[buffer]

    def _is_removable(self, buffer: Buffer) -> bool:
        """A read that may be out of bounds must still take place, and raise."""
        reads = (read for stage in self.definitions[buffer].stages for read in stage.reads)
        return buffer in self._scratch and all(
            is_within(box, whole(self._shapes[x.buffer])) for x, box in reads
        )

    def _readers(self, buffer: Buffer) -> list[Stage]:
        stages = (stage for definition in self.definitions.values() for stage in definition.stages)
        return [stage for stage in stages if any(load.buffer is buffer for load, _ in stage.reads)]

    def _replace(self, old: Stage, new: Stage) -> None:
        buffer = old.store.target.buffer
        self.definitions[buffer] = Definition(
            *(new if x is old else x for x in self.definitions[buffer].stages)
        )

    def _skip_padding(self, start: Stage, update: Stage | None) -> None:
        """Leaves out of a sum of products the terms in which both factors are padding."""
        if (
            update is None
            or len(update.reads) != 2
            or start.store.value != literal(0, start.store.value.dtype)
        ):
            return
        match update.reduction:
            case Reduction("add", Apply(op="mul", args=factors)):
                left, right = (self._zero_unless(factor, update) for factor in factors)
                if limits := [condition for condition in left if condition in right]:
                    with suppress(Unproved):
                        self._replace(
                            update, _rebuilt(update, update.store, update.extents, [*update.guards, *limits])
                        )

    def _zero_unless(self, factor: PrimExpr, reader: Stage) -> list[PrimExpr]:
        """Conditions of which any, if it fails, makes the factor zero."""
        if isinstance(factor, Apply) and factor.op == "cast":
            return self._zero_unless(factor.args[0], reader)
        if not isinstance(factor, Load) or factor.buffer not in self.definitions:
            return []
        pad, update = self.definitions[factor.buffer]
        match pad.store.value:
            case Apply(op=op, args=(condition, _, Imm(value=0))) if op in CHOICES and update is None:
                return list(conjuncts(substitute(condition, _at(pad, factor, reader))))
        return []

    def _trim(self, buffer: Buffer) -> None:
        """Computes nothing beyond the last element that is read."""
        boxes = [box for stage in self._readers(buffer) for load, box in stage.reads if load.buffer is buffer]
        lasts = [max(span.high for span in spans) for spans in zip(*boxes, strict=True)]
        for stage in self.definitions[buffer].stages if boxes else ():
            spans = zip(stage.store.target.indices, stage.box, lasts, strict=True)
            limits = [at <= last for at, span, last in spans if last < span.high]
            if limits:
                self._replace(stage, _rebuilt(stage, stage.store, stage.extents, [*stage.guards, *limits]))

    def _forward_copy(self, buffer: Buffer) -> bool:
        """Makes the readers of a cache read its source."""
        copy, update = self.definitions[buffer]
        if update is not None or not isinstance(copy.store.value, Load) or len(copy.reads) > 1:
            return False
        for reader in self._readers(buffer):
            store = replace(reader.store, value=_forwarded(reader.store.value, copy, reader))
            if any(len(index.terms) > 1 for index in copy.indices):  # the reader's loops may now split
                self._replace(reader, _rebuilt(reader, store, reader.extents, reader.guards))
            else:
                self._replace(reader, replace(reader, store=store))
        return True

    def _merge_reduction(self, buffer: Buffer) -> bool:
        """Makes a reduction of partial results reduce their terms. Narrow partial results must be rounded."""
        (start, partial), readers = self.definitions[buffer], self._readers(buffer)
        if partial is None or len(readers) != 1 or widened_dtype(buffer.dtype) != buffer.dtype:
            return False
        (total,) = readers
        inner, outer, zero = partial.reduction, total.reduction, start.store.value
        if not (
            inner
            and outer
            and inner.combiner == outer.combiner
            and isinstance(outer.term, Load)
            and outer.term.buffer is buffer
            and isinstance(zero, Imm)
            and zero.value == _IDEMPOTENT.get(inner.combiner, zero.value)
            and zero == self.definitions[total.store.target.buffer].first.store.value
            and math.prod(total.extents.values()) <= math.prod(start.extents.values())
        ):
            return False
        values = _at(partial, outer.term, total)
        guards = [*total.guards, *(substitute(guard, values) for guard in partial.guards)]
        for index, span in zip(outer.term.indices, partial.box, strict=True):
            guards += [index >= span.low, index <= span.high]
        assert isinstance(partial.store.value, Apply)
        op, target = "add" if inner.combiner == "add" else partial.store.value.op, total.store.target
        store = replace(total.store, value=Apply(op, (target, substitute(inner.term, values)), target.dtype))
        extents = {**total.extents, **{var: partial.extents[var] for var in partial.reduced}}
        self._replace(total, _rebuilt(total, store, extents, guards))
        return True


def _rebuilt(stage: Stage, store: Store, extents: Mapping[Symbol, int], guards: Iterable[PrimExpr]) -> Stage:
    """A variable that comes to occur nowhere is kept, since a sum still has a term for each of its values."""
    new = recovered(stage.block, store, extents, guards)
    return replace(new, extents={**new.extents, **new.repeats}, repeats={})


def _at(writer: Stage, load: Load, reader: Stage) -> dict[Symbol, PrimExpr]:
    """The writer's variables where it stores the element that is loaded."""
    element = [affine_form(index, reader.bounds) for index in load.indices]
    values = writer.iteration_at(element, reader.bounds)
    return {var: as_expression(form, reader.bounds) for var, form in values.items()}


def _forwarded(expr: PrimExpr, copy: Stage, reader: Stage) -> PrimExpr:
    expr = expr.with_operands(tuple(_forwarded(operand, copy, reader) for operand in expr.operands))
    if isinstance(expr, Load) and expr.buffer is copy.store.target.buffer:
        return substitute(copy.store.value, _at(copy, expr, reader))
    return expr
