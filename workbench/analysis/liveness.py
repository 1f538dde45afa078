"""Liveness analysis: until which binding a variable, or the memory that it holds, is in use.

`Liveness` gives the live ranges of variables and symbols. It decides where the executor frees a value, where
`KillAfterLastUse` kills one, and what a fused group or a compiled segment must return. `memory_ends` extends
liveness through aliases, for the memory plan and for the copies that in-place calls need. `live_bindings`
is the backward sweep of dead-code elimination.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from workbench.analysis.aliasing import (
    Aliases,
    Edges,
    Location,
    called_functions,
    may_alias,
    overwritten_operands,
    reached,
)
from workbench.analysis.caching import once_per_module
from workbench.analysis.usage import children, nested_bindings, uses
from workbench.ir import Binding, Call, Constant, Expr, Function, If, IRModule, SeqExpr, Var
from workbench.ir.relations import mentioned


class Liveness:
    """The live ranges of the variables and symbols in a sequence of bindings that ends in `result`."""

    def __init__(self, bindings: Iterable[Binding], result: Expr) -> None:
        self.positions = {binding: position for position, binding in enumerate(bindings)}
        self.ends: dict[object, float] = {}
        """The position of the last binding to define or use each. It is infinite for what `result` uses."""
        for binding, position in self.positions.items():
            self.ends[binding.var] = position
            for use in uses(binding):
                self.ends[use] = position
        self.ends.update(dict.fromkeys(uses(result), math.inf))

    def is_live_after(self, name: object, binding: Binding) -> bool:
        return self.ends.get(name, -1) > self.positions[binding]

    def dying(self) -> dict[Binding, list[Var]]:
        """For each binding, the variables of the sequence whose live ranges end there."""
        by_end = defaultdict(list)
        for binding in self.positions:
            by_end[self.ends[binding.var]].append(binding.var)
        return {binding: by_end[position] for binding, position in self.positions.items()}


def live_bindings(function: Function, is_kept: Callable[[Binding], bool]) -> set[Binding]:
    """The bindings that `is_kept`, and those that they or the result depend on. The rest are dead code."""
    live, used = set[Binding](), set[object]()

    def sweep(expr: Expr) -> None:
        if isinstance(expr, SeqExpr):
            used.update(uses(expr.body))
            for binding in reversed(expr.bindings):
                if binding.var in used or is_kept(binding):
                    live.add(binding)
                    used.update(mentioned(binding.var.struct_info))
                    sweep(binding.value)
        elif isinstance(expr, (Function, If)):
            if isinstance(expr, Function):  # its type as a whole may be past the limit of parts
                for struct_info in *(param.struct_info for param in expr.params), expr.ret_struct_info:
                    used.update(mentioned(struct_info))
            for part in children(expr):
                sweep(part)
        else:
            used.update(uses(expr))

    sweep(function)
    return live


class Moment(NamedTuple):
    """When memory is used: the position of a binding, and the order of the operand within that binding."""

    position: float
    operand: float = 0


FOREVER = Moment(math.inf)


def memory_ends(last_uses: Mapping[Location, Moment], edges: Edges) -> dict[Location, Moment]:
    """The last use of each location, where using a location also uses all that its edges lead to."""
    latest_first = sorted(last_uses, key=last_uses.__getitem__, reverse=True)
    return {location: last_uses[user] for location, user in reached(latest_first, edges).items()}


@once_per_module
def operands_to_copy(module: IRModule) -> frozenset[tuple[Binding, Expr]]:
    """Each in-place call, with each operand that it may not overwrite, because that memory is still live."""
    called = called_functions(module)
    return frozenset(
        found
        for name, function in module.relax_functions().items()
        for found in _operands_to_copy(module, function, is_called=name in called)
    )


def _operands_to_copy(module: IRModule, function: Function, *, is_called: bool) -> list[tuple[Binding, Expr]]:
    bindings = list(nested_bindings(function))
    if not any(overwritten_operands(binding.value) for binding in bindings):
        return []
    aliases, last_uses = Aliases(module, bindings), dict[Location, Moment]()
    writes: list[tuple[Binding, Expr, Location, Moment]] = []
    for position, binding in enumerate(bindings):
        # A call reads its operands while it writes, so its reads count as later than its writes.
        reads = Counter(aliases.locations(*_read_by(binding.value)))
        for operand in overwritten_operands(binding.value):
            for location in aliases.locations(operand):
                reads[location] -= 1
                last_uses[location] = Moment(position, len(writes))
                writes.append((binding, operand, location, last_uses[location]))
        last_uses.update(dict.fromkeys(+reads, Moment(position, math.inf)))
    # A caller may read its arguments again, or have given one tensor for two parameters.
    outliving = aliases.locations(function.body.body, *(function.params if is_called else ()))
    last_uses.update(dict.fromkeys(outliving, FOREVER))
    # Two locations may alias if they have a source in common, other than the function that was called.
    ends = {at: end for at, end in memory_ends(last_uses, aliases.sources).items() if at not in module}
    ends = memory_ends(ends, aliases.dependents())
    return [
        (binding, operand)
        for binding, operand, location, moment in writes
        if isinstance(operand, Constant) or ends.get(location, moment) > moment
    ]


def _read_by(value: Expr) -> Iterable[Expr]:
    if isinstance(value, If):  # the bindings of its arms come before it, with their own reads
        return value.cond, *may_alias(value)
    return children(value) if isinstance(value, Call) else may_alias(value)
