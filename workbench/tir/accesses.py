"""The statements and buffer accesses of a kernel, each with the loops and blocks that enclose it."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from workbench import limits
from workbench.ir.kernel import Block, Body, Buffer, For, Let, Load, Stmt, Store, loads, statements
from workbench.ir.kernel_exprs import Intrinsic
from workbench.symbolic import PrimExpr, Symbol, substitute, symbols_in

_MAX_INLINED_PARTS = 256
"""A chain of `Let`s that each use the last one twice would double in size at every step."""


def buffers_read(expr: PrimExpr) -> set[Buffer]:
    return {load.buffer for load in loads(expr)}


def can_inline(value: PrimExpr) -> bool:
    """Whether `value` may stand for the name that it is bound to. A buffer could change in between."""
    return limits.part_count(value) <= _MAX_INLINED_PARTS and not _observes_state(value)


def _observes_state(expr: PrimExpr) -> bool:
    has_effects = isinstance(expr, Intrinsic) and not expr.is_pure
    return has_effects or isinstance(expr, Load) or any(map(_observes_state, expr.operands))


class Nest(NamedTuple):
    """What surrounds a statement, outermost first."""

    enclosing: tuple[Stmt, ...] = ()
    loops: tuple[For, ...] = ()
    values: Mapping[Symbol, PrimExpr] = {}
    """The axes and `Let`s that can be inlined, written over the variables of the loops."""
    block: Block | None = None
    is_init: bool = False

    def inlined(self, expr: PrimExpr) -> PrimExpr:
        return substitute(expr, self.values)

    def inlined_load(self, load: Load) -> Load:
        return load.with_operands(tuple(map(self.inlined, load.indices)))

    def loops_in(self, *exprs: PrimExpr) -> list[For]:
        symbols = {symbol for expr in exprs for symbol in symbols_in(expr)}
        return [loop for loop in self.loops if loop.var in symbols]

    def reduction_loops(self) -> list[For]:
        """The loops that decide whether the block's `init` runs."""
        axes = self.block.axes if self.block else ()
        return self.loops_in(*(self.inlined(axis.var) for axis in axes if axis.kind == "reduce"))

    def binding(self, values: Mapping[Symbol, PrimExpr]) -> "Nest":
        new = {var: each for var, value in values.items() if can_inline(each := self.inlined(value))}
        return self._replace(values={**self.values, **new}) if new else self


def walk(body: Body, nest: Nest = Nest()) -> Iterator[tuple[Stmt, Nest]]:  # noqa: B008
    """Every statement in `body`, in the order of the text."""
    for statement in body:
        yield statement, nest
        if isinstance(statement, Let):
            nest = nest.binding({statement.var: statement.value})
        elif statement.bodies:
            loops = (*nest.loops, statement) if isinstance(statement, For) else nest.loops
            inside = nest._replace(enclosing=(*nest.enclosing, statement), loops=loops)
            if isinstance(statement, Block):
                inside = inside.binding({x.var: x.value for x in statement.axes})._replace(block=statement)
                yield from walk(statement.init, inside._replace(is_init=True))
            for inner in (statement.body,) if isinstance(statement, Block) else statement.bodies:
                yield from walk(inner, inside)


def reads(body: Body) -> Iterator[tuple[Load, Stmt]]:
    """Every load in `body`, with the statement that it is in."""
    for statement in statements(body):
        for expr in statement.expressions:
            yield from ((load, statement) for load in loads(expr))


def stores(body: Body) -> list[Store]:
    return [statement for statement in statements(body) if isinstance(statement, Store)]
