"""Numbers for the sizes of every tensor in a graph, where each call of a function has its own."""

from collections.abc import Mapping

from workbench.ir.dtypes import DTYPES, numpy_dtype
from workbench.ir.relations import substitute_symbols
from workbench.planning.search.prices import Sized
from workbench.planning.sizes import bound, matched_symbols
from workbench.sharding.graph import Graph, Instance, Tensor
from workbench.symbolic import Dim, Symbol, symbols_in


class Sizing:
    def __init__(self, graph: Graph, given: Mapping[str, int]) -> None:
        self.owners = {tensor: instance for instance in graph.instances for tensor in instance.tensors}
        self.symbols: dict[Instance, dict[Symbol, Dim]] = {instance: {} for instance in graph.instances}
        self._given = given
        for edge in graph.edges:
            if edge.is_handover:
                self._match(*edge.operands, *edge.results)
        self.tensors = {tensor: self._sized(tensor) for tensor in self.owners}

    def _match(self, handed: Tensor, taken: Tensor) -> None:
        actual = substitute_symbols(handed.whole, self._symbols_for(handed))
        for symbol, value in matched_symbols(taken.whole, actual).items():
            if isinstance(value, int):
                self.symbols[self.owners[taken]].setdefault(symbol, value)

    def _symbols_for(self, tensor: Tensor) -> dict[Symbol, Dim]:
        """Those of its function. What no call or cast has told yet is taken from the user's sizes."""
        known = self.symbols[self.owners[tensor]]
        for size in tensor.whole.dims or ():
            for symbol in symbols_in(size):
                if symbol.name in self._given:
                    known.setdefault(symbol, self._given[symbol.name])
        return known

    def _sized(self, tensor: Tensor) -> Sized:
        whole, symbols = tensor.whole, self._symbols_for(tensor)
        shape = [number for size in whole.dims or () if isinstance(number := bound(size, symbols), int)]
        if whole.dims is None or len(shape) < whole.ndim or whole.dtype not in DTYPES:
            ones = (1,) * whole.ndim
            return Sized(whole.dims or ones, ones, 0)
        return Sized(whole.dims, tuple(shape), numpy_dtype(whole.dtype).itemsize)
