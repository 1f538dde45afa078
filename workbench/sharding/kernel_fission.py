"""Loop fission: giving each inner loop of a kernel a nest of its own, so that the kernel can be cut between.

A softmax that is written row by row, with a scalar for the maximum and one for the sum, becomes one nest that
finds every row's maximum, one that finds every sum, and one that divides. Each scalar becomes a vector.
"""

from collections.abc import Container, Iterator
from dataclasses import replace

from workbench.ir.kernel import (
    Allocate,
    Block,
    Body,
    Buffer,
    For,
    Let,
    Load,
    PrimFunc,
    Stmt,
    Store,
    statements,
)
from workbench.symbolic import PrimExpr, Symbol
from workbench.tir import PyStmtExprMutator
from workbench.tir.accesses import can_inline
from workbench.tir.visitors import renew_defs


def distributed(kernel: PrimFunc, parallel: Container[For]) -> PrimFunc:
    """The same computation, with `parallel` loops distributed over the loops and the `Let`s in them."""
    fission = _Fission(parallel)
    body = tuple(map(renew_defs, fission.pieces(kernel.body, ())))
    return replace(kernel, body=body, scratch=(*kernel.scratch, *fission.scratch))


class _Fission(PyStmtExprMutator):
    """As a mutator, it redirects the uses of what `pieces` has moved out of the loops."""

    def __init__(self, parallel: Container[For]) -> None:
        self._parallel = parallel
        self._values: dict[Symbol, PrimExpr] = {}
        self._expanded: dict[Buffer, Load] = {}
        """For a buffer of one iteration: the buffer that holds those of all, at the loops' variables."""
        self.scratch: list[Buffer] = []

    def pieces(self, body: Body, loops: tuple[For, ...]) -> Iterator[Stmt]:
        """Statements that each run for all iterations of `loops` before the next starts."""
        for statement in body:
            has_steps = any(isinstance(x, For | Let) for inner in statement.bodies for x in statements(inner))
            match statement:
                case Allocate():
                    self._expand(statement.buffer, loops)
                case Let():
                    yield from self._bind(statement.var, statement.value, loops)
                case For() if has_steps and statement in self._parallel:
                    for piece in self.pieces(statement.body, (*loops, statement)):
                        yield For(statement.var, self.rewrite(statement.span), (piece,))
                case Block(init=(), predicate=None) if has_steps:
                    for axis in statement.axes:
                        yield from self._bind(axis.var, axis.value, loops)
                    for buffer in statement.scratch:
                        self._expand(buffer, loops)
                    yield from self.pieces(statement.body, loops)
                case _:
                    yield self.rewrite(statement)

    def _expand(self, buffer: Buffer, loops: tuple[For, ...]) -> Load:
        shape = (*(loop.span.stop for loop in loops), *(() if buffer.is_scalar else buffer.shape))
        self.scratch.append(whole := Buffer(buffer.name, shape, buffer.dtype))
        self._expanded[buffer] = Load(whole, tuple(loop.var for loop in loops))
        return self._expanded[buffer]

    def _bind(self, var: Symbol, value: PrimExpr, loops: tuple[For, ...]) -> Iterator[Store]:
        self._values[var] = value = self.rewrite(value)
        if not can_inline(value):
            self._values[var] = element = self._expand(Buffer(var.name, (), var.dtype), loops)
            yield Store(element, value)

    def visit_symbol(self, symbol: Symbol) -> PrimExpr | None:
        return self._values.get(symbol)

    def visit_load(self, load: Load) -> Load:
        if (outer := self._expanded.get(load.buffer)) is None:
            return load
        return Load(outer.buffer, (*outer.indices, *(() if load.buffer.is_scalar else load.indices)))

    def visit_store(self, store: Store) -> Store:
        return replace(store, target=self.visit_load(store.target))

    def visit_block(self, block: Block) -> Block:
        return replace(block, reads=None, writes=None)
