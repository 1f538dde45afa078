"""A store over its own iteration space, which is recovered from the loops that a schedule made of it.

Three changes of variables undo a schedule. Each maps the iterations that run one to one, so none is lost or
doubled, whatever the schedule got wrong.

    merge  `a` and `b`, which only ever occur as `a * 4 + b` with `b < 4`, become one variable.
    split  `x`, which occurs in `x // 4`, becomes `a * 4 + b`.
    trim   The predicate `x < 10` becomes the extent of `x`, and `x >= 2` its start.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from workbench.ir.kernel import Buffer, IfThenElse, Load, Stmt, Store
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.folding import in_dtype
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
    _values: dict[Symbol, Affine] = field(default_factory=dict, init=False)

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

    def value_of(self, loop: Symbol) -> Affine:
        """A variable of the schedule's loops, in terms of the stage's own."""
        if loop not in self._values:
            if (form := self.replaced.get(loop)) is None:
                return Affine({loop: 1})
            values = {var: self.value_of(var) for var in _variables(form) if var in self.replaced}
            self._values[loop] = form.substituted(values, self.bounds) if values else form
        return self._values[loop]

    def parts_of(self, loop: Symbol) -> set[Symbol]:
        return set(_variables(self.value_of(loop)))

    def nest(self) -> Stmt:
        nest: Stmt = self.store
        for guard in self.guards:
            nest = IfThenElse(guard, (nest,), location=self.store.location)
        for var in reversed(dict.fromkeys([*symbols_in(self.store.target), *self.reduced])):
            nest = counted(var, self.extents[var], [nest])
        return nest


def recovered(block: str, store: Store, extents: Mapping[Symbol, int], guards: Iterable[PrimExpr]) -> Stage:
    """The stage of a store that is inside loops of these extents, and under these conditions."""
    space = _Space(extents, store.expressions)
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
        tuple(as_expression(Affine(x.terms), space.bounds) < 1 - x.offset for x in space.limits()),
        {var: extent for var, extent in space.extents.items() if var not in used},
        space.replaced,
    )


class _Space:
    def __init__(self, extents: Mapping[Symbol, int], exprs: Iterable[PrimExpr]) -> None:
        self.extents: dict[Symbol, int] = {}
        self.bounds = _bounds(extents)
        self.holes: dict[Symbol, Affine] = {}
        """The integer expressions of the store that depend on the loops alone."""
        self.excesses: list[Affine] = []
        """An iteration runs if none of these is positive."""
        self._hole_of: dict[int, Symbol] = {}
        # Stages share loops, so each has variables of its own. A fused loop is split at once, because an
        # affine form loses the range of a remainder.
        divisors = dict(_divisions(exprs))
        self.replaced = {
            var: self._digits(var, extent, divisors.get(var, 1)) for var, extent in extents.items()
        }

    def _digits(self, var: Symbol, extent: int, size: int) -> Affine:
        """New variables for `var // size` and `var % size`, or a single one if it does not split so."""
        if 1 < size < extent and extent % size == 0:
            return Affine(
                {self._new(f"{var.name}_0", extent // size): size, self._new(f"{var.name}_1", size): 1}
            )
        return Affine({self._new(var.name, extent): 1} if extent > 1 else {})

    def _new(self, name: str, extent: int) -> Symbol:
        var = Symbol(name)
        self.extents[var], self.bounds.known[var] = extent, Interval(0, extent - 1)
        return var

    def _form(self, expr: PrimExpr) -> Affine | None:
        if expr.dtype not in ("int32", "int64") or buffers_read(expr):
            return None
        form = affine_form(expr, self.bounds, self.replaced)
        if not all(isinstance(x, Symbol) and x in self.extents for x in expressions_in(form.terms)):
            return None
        return form if is_within([form.interval(self.bounds)], [dtype_range(expr.dtype)]) else None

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
            return in_dtype(as_expression(self.holes[expr], self.bounds), expr.dtype)
        operands = tuple(map(self.filled, expr.operands))
        if isinstance(expr, Apply) and expr.op in _EXCESSES and isinstance(hole := expr.args[0], Symbol):
            # With no cast in between, a condition bounds the other expressions of the same variables.
            operands = as_expression(self.holes[hole], self.bounds), in_dtype(operands[1], "int64")
        is_choice = isinstance(expr, Apply) and expr.op in CHOICES and not buffers_read(operands[0])
        if is_choice and (holds := self.bounds.of(operands[0])) in (ALWAYS, NEVER):
            return operands[1 if holds == ALWAYS else 2]
        return expr.with_operands(operands)

    def restrict(self, condition: PrimExpr) -> None:
        if not isinstance(condition, Apply) or condition.op not in _EXCESSES:
            require(not buffers_read(condition) and self.bounds.of(condition) == ALWAYS)
            return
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

    def limits(self) -> list[Affine]:
        """The excesses, and what they imply for the holes: `a * 8 + b < 576` gives `a < 72`."""
        found = dict.fromkeys(self.excesses)
        for excess, hole in product(self.excesses, self.holes.values()):
            if hole.terms and hole.terms.keys() <= excess.terms.keys():
                scale = min(excess.terms[atom] // count for atom, count in hole.terms.items())
                if scale > 0:
                    most = (hole * scale + excess * -1).interval(self.bounds).high // scale
                    if most < hole.interval(self.bounds).high:
                        found[hole + Affine({}, -most)] = None
        return list(found)

    # Each of these makes one change if it can, and says whether it did.

    def trim(self) -> bool:
        self.excesses = [form for form in self.excesses if form.interval(self.bounds).high > 0]
        for form in self.excesses:
            room = -form.interval(self.bounds).low
            require(room >= 0)
            # A quotient's range is loose, and an extent that is trimmed by it might no longer split.
            for var, stride in form.terms.items() if form.terms.keys() <= self.extents.keys() else ():
                if isinstance(var, Symbol) and (extent := room // abs(stride) + 1) < self.extents[var]:
                    surplus = self.extents.pop(var) - extent
                    skipped = surplus if stride < 0 else 0
                    self.replaced[var] = Affine(
                        {self._new(var.name, extent): 1} if extent > 1 else {}, skipped
                    )
                    self._substitute({var: self.replaced[var]})
                    return True
        return False

    def merge(self) -> bool:
        sums, values = self._sums(), {}
        columns = {tuple(each.terms.get(var, 0) for each in sums): var for var in self.extents}
        for column in sorted(filter(any, columns), key=lambda column: max(map(abs, column))):
            digits, size = [], 1
            while (var := columns.pop(tuple(stride * size for stride in column), None)) is not None:
                digits.append((var, size))
                size *= self.extents[var]
            if len(digits) > 1:
                whole = Affine({self._new(digits[-1][0].name, size): 1})
                above = Affine({})
                for var, stride in reversed(digits):
                    here = whole if stride == 1 else Affine({Quotient(whole, stride): 1})
                    self.replaced[var], above = here + above * -self.extents.pop(var), here
                    values[var] = whole if stride == 1 else Affine({})
        if values:
            self._substitute(values)
        return bool(values)

    def split(self) -> bool:
        for quotient in (atom for each in self._sums() for atom in each.terms if isinstance(atom, Quotient)):
            for var, stride in quotient.dividend.terms.items():
                size, rest = divmod(quotient.divisor, stride)
                if not isinstance(var, Symbol) or rest:
                    continue
                if 1 < size < self.extents[var] and self.extents[var] % size == 0:
                    self.replaced[var] = self._digits(var, self.extents.pop(var), size)
                    self._substitute({var: self.replaced[var]})
                    return True
        return False


def _bounds(extents: Mapping[Symbol, int]) -> ConstIntBounds:
    return ConstIntBounds({var: Interval(0, extent - 1) for var, extent in extents.items()})


def _divisions(exprs: Iterable[PrimExpr]) -> Iterator[tuple[Symbol, int]]:
    for expr in exprs:
        match expr:
            case Apply(op="floordiv" | "floormod", args=(Symbol() as var, Imm(value=int(divisor)))):
                yield var, divisor
            case Apply() | Load():
                yield from _divisions(expr.operands)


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
