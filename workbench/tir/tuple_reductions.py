"""Reductions of several values at once, which TVM writes as `Let`s followed by their stores.

Sums that do not read each other are just separate stores. In an argmax they do read each other:

    index = T.Select(Best[i] > x or Best[i] == x and Index[i] < k, Index[i], k)
    best = T.Select(Best[i] > x, Best[i], x)
    Index[i], Best[i] = index, best

That is two reductions: the greatest `x`, and the least `k` among those that reach it.
"""

from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import takewhile

from workbench.ir.kernel import Body, Buffer, IfThenElse, Let, Load, Stmt, Store
from workbench.symbolic import Apply, PrimExpr, Symbol, combine, literal, select, symbols_in
from workbench.tir.accesses import buffers_read
from workbench.tir.bounds import dtype_range


@dataclass(frozen=True, slots=True, eq=False)
class Extremum(Stmt):
    """`best` and `index` are each a min or a max. Together they touch what the pair does."""

    best: Store
    index: Store

    @property
    def bodies(self) -> tuple[Body, ...]:
        return ((self.best, self.index),)

    def expanded(self) -> Body:
        """Statements that are right however many iterations run side by side. As in NumPy, a NaN wins."""
        assert isinstance(self.best.value, Apply) and isinstance(self.index.value, Apply)
        best, index, x = self.best.target, self.index.target, self.best.value.args[1]
        before, (lowest, highest) = Symbol("before", best.dtype), dtype_range(index.dtype)
        is_beaten = combine("and", best != before, before == before)
        op, forgotten, kept = (
            ("max", highest, lowest) if self.index.value.op == "min" else ("min", lowest, highest)
        )
        forget = select(is_beaten, literal(forgotten, index.dtype), literal(kept, index.dtype))
        return (
            Let(before, best, location=self.location),
            self.best,
            Store(index, combine(op, index, forget), location=self.location),
            IfThenElse(combine("or", x == best, x != x), (self.index,), location=self.location),
        )


def simplify_tuple_update(body: Body, kernel_wide: Container[Buffer]) -> Body:
    """The body of a block, ending in plain reductions if it ends in one of these forms."""
    return _as_separate_stores(_as_extremum(body, kernel_wide))


def _as_separate_stores(body: Body) -> Body:
    count = len(list(takewhile(lambda each: isinstance(each, Store), reversed(body))))
    head = max(len(body) - 2 * count, 0)
    lets = [each for each in body[head:] if isinstance(each, Let)]
    stores = [each for each in body[head:] if isinstance(each, Store)]
    if len(lets) != count:
        return body
    names = {let.var for let in lets}
    for position, (let, store) in enumerate(zip(lets, stores, strict=True)):
        changed = {earlier.target.buffer for earlier in stores[:position]}
        if store.value is not let.var or any(
            _reads(part, changed, names) for part in (let.value, store.target)
        ):
            return body
    return (*body[:head], *(replace(store, value=let.value) for let, store in zip(lets, stores, strict=True)))


def _as_extremum(body: Body, kernel_wide: Container[Buffer]) -> Body:
    match body[-4:]:
        case (
            Let(first, Apply("select", (Apply("or", (wins, Apply("and", (ties, is_nearer)))), held, k))),
            Let(second, Apply("select", (also_wins, kept, x))),
            Store(Load() as index, stored_first) as last,
            Store(Load() as best, stored_second),
        ):
            by_value, by_index = _preference(wins, best, x), _preference(is_nearer, index, k)
            pairs = (
                (first, stored_first),
                (second, stored_second),
                (held, index),
                (kept, best),
                (also_wins, wins),
            )
            pair = {index.buffer, best.buffer}
            if (
                by_value
                and by_index
                and all(left == right for left, right in (*pairs, (ties, best == x)))
                and "int" in index.dtype
                and len(pair) == 2
                and all(buffer in kernel_wide for buffer in pair)
                and index.indices == best.indices
                and not any(_reads(part, pair, {first, second}) for part in (x, k, *best.indices))
            ):
                stores = (
                    Store(target, combine(op, target, term), location=last.location)
                    for target, op, term in ((best, by_value, x), (index, by_index, k))
                )
                return (*body[:-4], Extremum(*stores, location=last.location))
    return body


def _preference(keeps: PrimExpr, held: PrimExpr, new: PrimExpr) -> str | None:
    """What is computed by keeping `held` where the condition holds, and otherwise taking `new`."""
    forms = {"max": (held > new, new < held), "min": (held < new, new > held)}
    return next((op for op, written in forms.items() if keeps in written), None)


def _reads(expr: PrimExpr, buffers: set[Buffer], symbols: set[Symbol]) -> bool:
    return not (symbols.isdisjoint(symbols_in(expr)) and buffers.isdisjoint(buffers_read(expr)))
