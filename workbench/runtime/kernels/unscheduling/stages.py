"""A store over its own iteration space, which is recovered from the loops that a schedule made of it.

Three changes of variables undo a schedule. Each maps the iterations that run one to one, so none is lost or
doubled, whatever the schedule got wrong.

    merge  `a` and `b`, which only ever occur as `a * 4 + b` with `b < 4`, become one variable.
    split  `x`, which occurs in `x // 4`, becomes `a * 4 + b`.
    trim   The predicate `x < 10` becomes the extent of `x`.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from os.path import commonprefix

from workbench.ir.kernel import Buffer, IfThenElse, Load, Stmt, Store
from workbench.ir.scalars import CHOICES, kernel_scalar
from workbench.runtime.kernels.lowering.forms import counted
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol, symbols_in
from workbench.tir.accesses import buffers_read
from workbench.tir.affine import Affine, Quotient, affine_form, as_expression, expressions_in
from workbench.tir.bounds import ALWAYS, NEVER, ConstIntBounds, Interval, conjuncts, dtype_range
from workbench.tir.reductions import Reduction, match_reduction

_EXCESSES = {"lt": [(1, 1)], "le": [(1, 0)], "gt": [(-1, 1)], "ge": [(-1, 0)], "eq": [(1, 0), (-1, 0)]}
"""A comparison holds if `sign * (left - right) + gap` is at most zero, for each of its signs and gaps."""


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

    @cached_property
    def bounds(self) -> ConstIntBounds:
        return _bounds({**self.extents, **self.repeats})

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

    def value_of(self, loop: Symbol, values: Mapping[Symbol, Affine], bounds: ConstIntBounds) -> Affine:
        """A variable of the schedule's loops, given some of the stage's own."""
        if loop not in self.replaced:
            return values.get(loop, Affine({loop: 1}))
        form = self.replaced[loop]
        return form.substituted({x: self.value_of(x, values, bounds) for x in _variables(form)}, bounds)

    def parts_of(self, loop: Symbol) -> set[Symbol]:
        """The stage's own variables that a loop's is made of. With none, it runs only in iteration 0."""
        if loop not in self.replaced:
            return {loop}
        return set[Symbol]().union(*map(self.parts_of, _variables(self.replaced[loop])))

    def nest(self) -> Stmt:
        nest: Stmt = self.store
        for guard in self.guards:
            nest = IfThenElse(guard, (nest,), location=self.store.location)
        for var in reversed(dict.fromkeys([*symbols_in(self.store.target), *self.reduced])):
            nest = counted(var, self.extents[var], [nest])
        return nest


def recovered(block: str, store: Store, extents: Mapping[Symbol, int], guards: Iterable[PrimExpr]) -> Stage:
    """The stage of a store that is inside loops of these extents, and under these conditions."""
    space = _Space(extents)
    target, value = space.with_holes(store.target), space.with_holes(store.value)
    for guard in guards:
        for condition in conjuncts(guard):
            space.restrict(condition)
    while space.trim() or space.merge() or space.split():
        pass
    used = {var for form in (*space.holes.values(), *space.excesses) for var in _variables(form)}
    return Stage(
        block,
        replace(store, target=space.filled(target), value=space.filled(value)),  # type: ignore[arg-type]
        {var: extent for var, extent in space.extents.items() if var in used},
        tuple(as_expression(Affine(x.terms), space.bounds) < 1 - x.offset for x in space.excesses),
        {var: extent for var, extent in space.extents.items() if var not in used},
        space.replaced,
    )


class _Space:
    def __init__(self, extents: Mapping[Symbol, int]) -> None:
        self.extents: dict[Symbol, int] = {}
        self.bounds = _bounds(extents)
        self.holes: dict[Symbol, Affine] = {}
        """The integer expressions of the store that depend on the loops alone."""
        self.excesses: list[Affine] = []
        """An iteration runs if none of these is positive."""
        self.replaced: dict[Symbol, Affine] = {}
        self._hole_of: dict[int, Symbol] = {}
        # Stages share loops, but may trim them differently.
        self._own = {var: Affine({self._new(var.name, extent): 1}) for var, extent in extents.items()}
        self.replaced.update(self._own)

    def _new(self, name: str, extent: int) -> Symbol:
        self._resize(var := Symbol(name), extent)
        return var

    def _resize(self, var: Symbol, extent: int) -> None:
        self.extents[var], self.bounds.known[var] = extent, Interval(0, extent - 1)

    def _form(self, expr: PrimExpr) -> Affine | None:
        if expr.dtype not in ("int32", "int64") or buffers_read(expr):
            return None
        form = affine_form(expr, self.bounds)
        if not all(isinstance(x, Symbol) and x in self._own for x in expressions_in(form.terms)):
            return None
        (low, high), (lowest, highest) = form.interval(self.bounds), dtype_range(expr.dtype)
        return form.substituted(self._own, self.bounds) if lowest <= low and high <= highest else None

    def with_holes(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, Imm):
            return expr
        if id(expr) not in self._hole_of:
            if (form := self._form(expr)) is None:
                require(isinstance(expr, Apply | Load))
                return expr.with_operands(tuple(map(self.with_holes, expr.operands)))
            self._hole_of[id(expr)] = hole = Symbol("hole", expr.dtype)
            self.holes[hole] = form
        return self._hole_of[id(expr)]

    def filled(self, expr: PrimExpr) -> PrimExpr:
        if isinstance(expr, Symbol):
            return kernel_scalar(as_expression(self.holes[expr], self.bounds), expr.dtype)
        operands = tuple(map(self.filled, expr.operands))
        is_choice = isinstance(expr, Apply) and expr.op in CHOICES and not buffers_read(operands[0])
        if is_choice and (holds := self.bounds.of(operands[0])) in (ALWAYS, NEVER):
            return operands[1 if holds == ALWAYS else 2]
        return expr.with_operands(operands)

    def restrict(self, condition: PrimExpr) -> None:
        if isinstance(condition, Imm) and condition.value:
            return
        if not isinstance(condition, Apply) or condition.op not in _EXCESSES:
            raise Unproved
        left, right = map(self._form, condition.args)
        if left is None or right is None:
            raise Unproved
        self.excesses += [
            (left + right * -1) * sign + Affine({}, gap) for sign, gap in _EXCESSES[condition.op]
        ]

    def _substitute(self, values: Mapping[Symbol, Affine]) -> None:
        self.holes = {hole: form.substituted(values, self.bounds) for hole, form in self.holes.items()}
        self.excesses = [form.substituted(values, self.bounds) for form in self.excesses]

    def _sums(self) -> list[Affine]:
        """Those of the target come first, and dividends last."""
        sums = [*self.holes.values(), *self.excesses]
        for each in sums:
            sums += [atom.dividend for atom in each.terms if isinstance(atom, Quotient)]
        return sums

    # Each of these makes one change if it can, and says whether it did.

    def trim(self) -> bool:
        self.excesses = [form for form in self.excesses if form.interval(self.bounds).high > 0]
        for form in self.excesses:
            room = -form.interval(self.bounds).low
            require(room >= 0)
            for var, stride in form.terms.items():
                if isinstance(var, Symbol) and stride > 0 and room // stride + 1 < self.extents[var]:
                    self._resize(var, room // stride + 1)
                    if self.extents[var] == 1:
                        self.replaced[var] = Affine({})
                        del self.extents[var]
                    self._substitute({var: self.replaced.get(var, Affine({var: 1}))})
                    return True
        return False

    def merge(self) -> bool:
        sums = self._sums()
        strides = {tuple(each.terms.get(var, 0) for each in sums): var for var in self.extents}
        for column, inner in strides.items():
            size = self.extents[inner]
            if any(column) and (outer := strides.get(tuple(stride * size for stride in column))) is not None:
                name = commonprefix([outer.name, inner.name]).rstrip("_") or outer.name  # noqa: RUF071
                whole = Affine({self._new(name, self.extents.pop(outer) * self.extents.pop(inner)): 1})
                self.replaced[outer] = Affine({Quotient(whole, size): 1})
                self.replaced[inner] = whole + self.replaced[outer] * -size
                self._substitute({outer: Affine({}), inner: whole})
                return True
        return False

    def split(self) -> bool:
        for quotient in (atom for each in self._sums() for atom in each.terms if isinstance(atom, Quotient)):
            for var, stride in quotient.dividend.terms.items():
                size, rest = divmod(quotient.divisor, stride)
                if isinstance(var, Symbol) and not rest and size > 1 and self.extents[var] % size == 0:
                    if self.extents[var] == size:
                        continue
                    outer = self._new(f"{var.name}_0", self.extents.pop(var) // size)
                    self.replaced[var] = Affine({outer: size, self._new(f"{var.name}_1", size): 1})
                    self._substitute({var: self.replaced[var]})
                    return True
        return False


def _bounds(extents: Mapping[Symbol, int]) -> ConstIntBounds:
    return ConstIntBounds({var: Interval(0, extent - 1) for var, extent in extents.items()})


def _variables(form: Affine) -> Iterator[Symbol]:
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
