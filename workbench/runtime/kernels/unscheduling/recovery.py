"""Recovering the iteration space of a store from the loops that a schedule made of it.

Three changes of variables undo a schedule. Each maps the iterations that run one to one, so none is lost or
doubled, whatever the schedule got wrong.

    merge  `a` and `b`, which only ever occur as `a * 4 + b` with `b < 4`, become one variable.
    split  `x`, which occurs in `x // 4`, becomes `a * 4 + b`.
    trim   The predicate `x < 10` becomes the extent of `x`, and `x >= 2` its start.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product

from workbench.ir.kernel import Load, Store
from workbench.ir.scalars import CHOICES
from workbench.runtime.kernels.folding import in_dtype
from workbench.runtime.kernels.unscheduling.stages import (
    Stage,
    Unproved,
    bounds_of,
    is_within,
    require,
    variables_in,
)
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol
from workbench.tir.accesses import buffers_read
from workbench.tir.affine import Affine, Quotient, affine_form, as_expression, expressions_in
from workbench.tir.bounds import ALWAYS, NEVER, Interval, conjuncts, dtype_range

_EXCESSES = {"lt": [(1, 1)], "le": [(1, 0)], "gt": [(-1, 1)], "ge": [(-1, 0)], "eq": [(1, 0), (-1, 0)]}
"""A comparison holds if `sign * (left - right) + gap` is at most zero, for each of its signs and gaps."""


def recovered(block: str, store: Store, extents: Mapping[Symbol, int], guards: Iterable[PrimExpr]) -> Stage:
    """The stage of a store that is inside loops of these extents, and under these conditions."""
    space = _Space(extents, store.expressions)
    target, value = space.with_holes(store.target), space.with_holes(store.value)
    for guard in guards:
        for condition in conjuncts(guard):
            space.restrict(condition)
    while space.trim() or space.merge() or space.split():
        pass
    used = {var for form in (*space.holes.values(), *space.excesses) for var in variables_in(form)}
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
        self.bounds = bounds_of(extents)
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
        """Those of the target come first, so that its splits win, and dividends last."""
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

    # Each of these makes a change if it can, and says whether it did.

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
        """A variable is the next digit above another if each of its strides spans the other's whole range."""
        sums, values = self._sums(), {}
        columns = {tuple(each.terms.get(var, 0) for each in sums): var for var in self.extents}
        for column in sorted(filter(any, columns), key=lambda column: max(map(abs, column))):
            digits, size = [], 1
            while (var := columns.pop(tuple(stride * size for stride in column), None)) is not None:
                digits.append((var, size))
                size *= self.extents[var]
            if len(digits) > 1:
                merged = Affine({self._new(digits[-1][0].name, size): 1})
                above = Affine({})
                for var, stride in reversed(digits):
                    here = merged if stride == 1 else Affine({Quotient(merged, stride): 1})
                    self.replaced[var], above = here + above * -self.extents.pop(var), here
                    values[var] = merged if stride == 1 else Affine({})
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


def _divisions(exprs: Iterable[PrimExpr]) -> Iterator[tuple[Symbol, int]]:
    for expr in exprs:
        match expr:
            case Apply(op="floordiv" | "floormod", args=(Symbol() as var, Imm(value=int(divisor)))):
                yield var, divisor
            case Apply() | Load():
                yield from _divisions(expr.operands)
