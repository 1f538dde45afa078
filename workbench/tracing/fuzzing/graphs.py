"""A straight-line program, with the value of every variable on one set of inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.analysis import uses
from workbench.ir import (
    Binding,
    Call,
    MatchCast,
    TensorStructInfo,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from workbench.ops import Operator
from workbench.ops.signatures import Parameter
from workbench.runtime.values import Environment
from workbench.symbolic import Symbol
from workbench.tracing.fuzzing.parameters import arguments_of
from workbench.tracing.fuzzing.swarms import SYMBOLS


@dataclass(frozen=True, slots=True, eq=False)
class Node:
    """A call, and the bindings that take its result apart and name its unknown sizes."""

    call: Call
    bindings: Sequence[Binding]
    results: Sequence[Var]

    @property
    def arguments(self) -> dict[Parameter, Any]:
        return arguments_of(self.op, self.call)

    @property
    def op(self) -> Operator:
        assert isinstance(self.call.op, Operator)
        return self.call.op


@dataclass(slots=True)
class Graph:
    """Its inputs are the variables that no node binds, so any subset of the nodes is a graph too."""

    nodes: list[Node] = field(default_factory=list)
    values: Environment = field(default_factory=lambda: dict(SYMBOLS))

    @property
    def bindings(self) -> list[Binding]:
        return [binding for node in self.nodes for binding in node.bindings]

    @property
    def results(self) -> list[Var]:
        return [var for node in self.nodes for var in node.results]

    def only(self, nodes: Iterable[Node]) -> "Graph":
        return Graph(list(nodes), dict(self.values))

    def add(self, call: Call, value: Any) -> Node:
        """Binds a call whose result is `value`."""
        bindings = [Binding(Var("", call.struct_info), call)]
        self.values[whole := bindings[0].var] = value
        if isinstance(whole.struct_info, TupleStructInfo):
            for index, item in enumerate(value):
                bindings.append(Binding(Var("", whole.struct_info.fields[index]), TupleGetItem(whole, index)))
                self.values[bindings[-1].var] = item
        results = [self._sized(part.var, bindings) for part in bindings[1:] or bindings[:1]]
        self.nodes.append(Node(call, bindings, results))
        return self.nodes[-1]

    def _sized(self, var: Var, bindings: list[Binding]) -> Var:
        """`var`, or a cast of it that names its sizes if only a run can tell them."""
        if not isinstance(var.struct_info, TensorStructInfo) or var.struct_info.dims is not None:
            return var
        value = self.values[var]
        sizes = {Symbol.named(f"s{len(self.values)}_{axis}"): size for axis, size in enumerate(value.shape)}
        sized = Var("", TensorStructInfo(sizes, var.struct_info.dtype))
        bindings.append(MatchCast(sized, var))
        self.values.update([*sizes.items(), (sized, value)])
        return sized


def free_variables(bindings: Sequence[Binding]) -> list[Var]:
    """The variables that these bindings use and do not bind, in the order of their first use."""
    bound = {binding.var for binding in bindings}
    used = dict.fromkeys(use for binding in bindings for use in uses(binding))
    return [use for use in used if isinstance(use, Var) and use not in bound]
