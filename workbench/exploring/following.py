"""Which one variable stands for another in a later or an earlier module of a trace."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from workbench.exploring.inspection import Name
from workbench.ir import Binding
from workbench.script.printer import Listing
from workbench.tracing import Diff
from workbench.tracing.steps import Step


class Following:
    """`Trace.follow` gives all that a binding became. A selection needs the one that best stands for it."""

    def __init__(self, steps: Sequence[Step], listing_at: Callable[[int], Listing]) -> None:
        self._steps, self._listing_at = steps, listing_at
        self.across = cache(self._across)

    def _across(self, start: int, stop: int) -> dict[Name, Name | None]:
        """The variables that go by another name, or by none, in a neighbouring module."""
        step = self._steps[min(start, stop)]
        if step.before.functions == step.after.functions:
            return {}
        here, there = self._listing_at(start), self._listing_at(stop)
        relatives = _successors(step.diff, there) if start < stop else _predecessors(step.diff, here, there)
        moves: dict[Name, Name | None] = {}
        for function, variables in here.variables.items():
            for printed, variable in variables.items():
                name = function or "", printed
                if variable.binding:
                    found = _best(name, relatives[variable.binding])
                else:
                    found = name if printed in there.variables.get(function, {}) else None
                if found != name:
                    moves[name] = found
        return moves


_Relatives = defaultdict[Binding, list[tuple[Name, bool]]]
"""For each binding, those across a step that it is related to, and whether each has the same value.
Of equals, the last is the closest."""


def _named(listing: Listing) -> list[tuple[Name, Binding]]:
    return [
        ((function, name), variable.binding)
        for function, variables in listing.variables.items()
        for name, variable in variables.items()
        if function is not None and variable.binding
    ]


def _successors(diff: Diff, after: Listing) -> _Relatives:
    found: _Relatives = defaultdict(list)
    for name, new in _named(after):
        same = diff.counterparts(new)
        for old in diff.sources(new):
            found[old].append((name, old in same))
    return found


def _predecessors(diff: Diff, after: Listing, before: Listing) -> _Relatives:
    names = {binding: name for name, binding in _named(before)}
    found: _Relatives = defaultdict(list)
    for _, new in _named(after):
        same = diff.counterparts(new)
        found[new] = [(names[old], old in same) for old in diff.sources(new)[::-1] if old in names]
    return found


def _best(name: Name, relatives: list[tuple[Name, bool]]) -> Name | None:
    """Staying in the function comes first: fusion's private copy of a binding is gone a pass later."""
    ranked = [
        (each[0] == name[0], same, same and each[1] == name[1], at)
        for at, (each, same) in enumerate(relatives)
    ]
    return relatives[max(ranked)[-1]][0] if ranked else None
