"""The bindings of one function body or branch, while they are being gathered."""

from dataclasses import dataclass, field
from itertools import groupby

from workbench.analysis import uses
from workbench.ir import Binding, BindingBlock, DataflowBlock, Expr, Var


@dataclass(slots=True, eq=False)
class Scope:
    visible_before: int
    """How many variables and symbols were visible when the scope opened."""
    entries: list[tuple[Binding, bool]] = field(default_factory=list)
    """Each binding, and whether it is in a dataflow block."""
    outputs: list[Var] = field(default_factory=list)
    dataflow_start: int | None = None
    """Where the open dataflow block began, if one is open."""

    @property
    def in_dataflow(self) -> bool:
        return self.dataflow_start is not None

    def dataflow_vars(self) -> list[Var]:
        """What the open dataflow block has bound so far."""
        return [binding.var for binding, _ in self.entries[self.dataflow_start :]]

    def blocks(self, result: Expr) -> tuple[BindingBlock, ...]:
        """Neighbouring blocks of one kind merge, as in TVM. Whatever is used after its block is an output."""
        blocks: list[BindingBlock] = []
        needed: set[object] = {*self.outputs, *uses(result)}
        runs = [
            (kind, tuple(entry[0] for entry in run))
            for kind, run in groupby(self.entries, lambda entry: entry[1])
        ]
        for position, (in_dataflow, bindings) in reversed(list(enumerate(runs))):
            if in_dataflow:
                outputs = frozenset(b.var for b in bindings if b.var in needed or b.symbol in needed)
                blocks.append(DataflowBlock(bindings, outputs))
            else:
                blocks.append(BindingBlock(bindings))
            if position:
                needed.update(use for binding in bindings for use in uses(binding))
        return tuple(reversed(blocks))
