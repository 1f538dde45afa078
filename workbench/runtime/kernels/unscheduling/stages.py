"""A stage: one store of a kernel, over its own iteration space."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from workbench.ir.kernel import Buffer, IfThenElse, Load, Stmt, Store
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.lowering.forms import counted
from workbench.symbolic import Apply, PrimExpr, Symbol, symbols_in
from workbench.tir.affine import Affine, affine_form, expressions_in
from workbench.tir.bounds import ConstIntBounds, Interval
from workbench.tir.reductions import Reduction, match_reduction


class Unproved(Exception):
    """The kernel is not shown to mean what its stages do, so it must run as it is scheduled."""


def require(condition: object) -> None:
    if not condition:
        raise Unproved


@dataclass(frozen=True, eq=False)
class Stage:
    """A store, which runs for all values of its variables at which the guards hold."""

    block: str
    store: Store
    extents: Mapping[Symbol, int]
    guards: tuple[PrimExpr, ...]
    repeats: Mapping[Symbol, int]
    """The variables that occur nowhere, and so only make the loops do the same again."""
    replaced: Mapping[Symbol, Affine]
    """Each variable that is gone, in terms of those that took its place."""
    _values: dict[Symbol, Affine] = field(default_factory=dict, init=False)

    @cached_property
    def bounds(self) -> ConstIntBounds:
        return bounds_of({**self.extents, **self.repeats})

    @cached_property
    def indices(self) -> list[Affine]:
        return [affine_form(index, self.bounds) for index in self.store.target.indices]

    @cached_property
    def box(self) -> list[Interval]:
        return [index.interval(self.bounds) for index in self.indices]

    @cached_property
    def reduced(self) -> list[Symbol]:
        """The variables that do not move the target."""
        return [var for var in self.extents if not any(var in index.terms for index in self.indices)]

    @cached_property
    def reduction(self) -> Reduction | None:
        return match_reduction(self.store)

    @cached_property
    def reads(self) -> list[tuple[Load, list[Interval]]]:
        """Each load but that of the accumulator, with the range of each index where the load is reached."""
        bounds = self.bounds
        for guard in self.guards:
            bounds = bounds.assuming(guard, True)
        return list(_reads(self.reduction.term if self.reduction else self.store.value, bounds))

    def uses(self, buffer: Buffer) -> bool:
        return buffer is self.store.target.buffer or any(load.buffer is buffer for load, _ in self.reads)

    def fills_its_box(self) -> bool:
        """Whether the variables in the target are the digits of its indices, each in one place."""
        digits = [var for index in self.indices for var in index.terms]
        if len(set(digits)) < len(digits) or not all(var in self.extents for var in digits):
            return False
        for index in self.indices:
            reached = 1
            for var, stride in sorted(index.terms.items(), key=lambda term: term[1]):
                if stride != reached or not isinstance(var, Symbol):
                    return False
                reached *= self.extents[var]
        return True

    def iteration_at(self, element: Sequence[Affine], bounds: ConstIntBounds) -> dict[Symbol, Affine]:
        """The values of the variables at which it stores an element of its box."""
        values = {}
        for index, wanted in zip(self.indices, element, strict=True):
            rest = wanted + Affine({}, -index.offset)
            for var, stride in sorted(index.terms.items(), key=lambda term: -term[1]):
                assert isinstance(var, Symbol)
                values[var] = rest.quotient(stride, bounds)
                rest += values[var] * -stride
        return values

    def value_of(self, loop: Symbol) -> Affine:
        """A variable of the schedule's loops, in terms of the stage's own."""
        if loop not in self._values:
            if (form := self.replaced.get(loop)) is None:
                return Affine({loop: 1})
            values = {var: self.value_of(var) for var in variables_in(form) if var in self.replaced}
            self._values[loop] = form.substituted(values, self.bounds) if values else form
        return self._values[loop]

    def parts_of(self, loop: Symbol) -> set[Symbol]:
        return set(variables_in(self.value_of(loop)))

    def nest(self) -> Stmt:
        nest: Stmt = self.store
        for guard in self.guards:
            nest = IfThenElse(guard, (nest,), location=self.store.location)
        for var in reversed(dict.fromkeys([*symbols_in(self.store.target), *self.reduced])):
            nest = counted(var, self.extents[var], [nest])
        return nest


def bounds_of(extents: Mapping[Symbol, int]) -> ConstIntBounds:
    return ConstIntBounds({var: Interval(0, extent - 1) for var, extent in extents.items()})


def variables_in(form: Affine) -> Iterator[Symbol]:
    return (x for x in expressions_in(form.terms) if isinstance(x, Symbol))


def _reads(expr: PrimExpr, bounds: ConstIntBounds) -> Iterator[tuple[Load, list[Interval]]]:
    if isinstance(expr, Load):
        yield expr, [bounds.of(index) for index in expr.indices]
    inner = [bounds] * len(expr.operands)
    if isinstance(expr, Apply) and expr.op in CHOICES:
        inner[1:] = [bounds.assuming(expr.args[0], holds) for holds in (True, False)]
    for operand, known in zip(expr.operands, inner, strict=True):
        yield from _reads(operand, known)


def is_within(inner: Iterable[Interval], outer: Iterable[Interval]) -> bool:
    return all(b.low <= a.low and a.high <= b.high for a, b in zip(inner, outer, strict=True))


def whole(shape: Iterable[int]) -> list[Interval]:
    return [Interval(0, size - 1) for size in shape]
