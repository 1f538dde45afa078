"""The options of every call and stored tensor of a graph, worked out once for all that are alike."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache

from workbench.analysis import structural_hash
from workbench.ir import Call, IRModule
from workbench.ops import Operator
from workbench.planning.charges import kernel_of
from workbench.planning.search.options import Option, call_options
from workbench.planning.search.prices import Prices
from workbench.planning.search.runs import SizedCall
from workbench.planning.search.sizing import Sizing
from workbench.planning.search.space import Space
from workbench.sharding.graph import Edge, Graph, Tensor
from workbench.sharding.routes import Splits


@dataclass(frozen=True, eq=False, slots=True)
class Offer:
    """Calls that are alike get the very same one."""

    options: Sequence[Option]
    is_view: bool = False


class Menu:
    def __init__(self, module: IRModule, graph: Graph, sizing: Sizing, space: Space, prices: Prices) -> None:
        self.sizing, self.space, self.prices, self._module = sizing, space, prices, module
        self._calls = {edge: (x, binding.value) for x in graph.instances for binding, edge in x.edges.items()}
        self._offers: dict[Hashable, Offer] = {}
        self._kernel_hash = cache(structural_hash)

    def offer(self, edge: Edge) -> Offer:
        if edge.is_handover:
            return self.storage(edge.results[0])
        instance, call = self._calls[edge]
        assert isinstance(call, Call)
        tensors = tuple(self.sizing.tensors[tensor] for tensor, _ in edge.labelled)
        fixed, kernel = tuple(map(self._fixed, edge.results)), kernel_of(self._module, call)
        work = (
            call.op if isinstance(call.op, Operator) else None,
            call.attrs,
            kernel and self._kernel_hash(kernel),
        )
        factors = tuple(tuple(labels) for _, labels in edge.labelled), tuple(edge.factors.sizes.items())
        if (key := (work, factors, tensors, fixed)) not in self._offers:
            site = SizedCall(self._module, call, edge, tensors, fixed, self.sizing.symbols[instance])
            self._offers[key] = Offer(list(call_options(site, self.space, self.prices)), site.is_view)
        return self._offers[key]

    def storage(self, tensor: Tensor) -> Offer:
        key = sized, fixed = self.sizing.tensors[tensor], self._fixed(tensor)
        if key not in self._offers:
            layouts = self.space.layouts(sized) if fixed is None else [fixed]
            self._offers[key] = Offer([Option((layout,)) for layout in layouts])
        return self._offers[key]

    def _fixed(self, tensor: Tensor) -> Splits | None:
        return tuple(map(self.space.cut, tensor.splits)) if tensor.is_fixed else None
