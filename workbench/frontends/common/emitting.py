"""Where an importer's calls of `R` go: into one function, with constants folded and every size named."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from workbench.builder import FunctionBuilder
from workbench.builder.frames import suspended
from workbench.builder.names import NameSupply
from workbench.frontends.common.checks import checking
from workbench.frontends.common.folding import folded
from workbench.frontends.common.names import fresh_symbol
from workbench.frontends.common.size_names import SizeNames
from workbench.ir import Expr, If
from workbench.ir.expr import emitter
from workbench.symbolic import Symbol


class Emitter:
    def __init__(self, builder: FunctionBuilder, symbols: NameSupply) -> None:
        """`symbols` has the names that are taken, such as those of the parameters' sizes."""
        self.builder = builder
        self._size_names = SizeNames(builder, partial(fresh_symbol, symbols))

    @contextmanager
    def scope(self) -> Iterator[None]:
        """For the function's body, and again for each branch. It opens and closes dataflow blocks."""
        with suspended(), checking(self.builder):
            token = emitter.set(self.emit)
            try:
                yield
            finally:
                self.builder.end_dataflow()
                emitter.reset(token)

    def emit(self, expr: Expr) -> Expr:
        """Constants are folded, and sizes that inference cannot tell get symbols of their own."""
        value = self.builder.normalize(expr)
        if (constant := folded(value)) is not None:
            return constant
        if isinstance(value, If):
            self.builder.end_dataflow()
        elif not self.builder.scope.in_dataflow:
            self.builder.begin_dataflow()
        return self._size_names.bind(value)

    def fresh_size(self) -> Symbol:
        """A symbol for a size that is known only when the program runs."""
        return self._size_names.fresh_symbol("size")
