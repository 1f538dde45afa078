"""Letting the repeated layers of a large model share their choices."""

from collections.abc import Hashable, Sequence

from workbench.analysis.repeats import repeats

MOST_OPTIONS_UNSHARED = 600
"""Up to this many options in all, the solver is quick enough to lay out every layer on its own."""
_SHORTEST_STACK = 12
_LONGEST_PAIRED_LAYER = 12
"""Shorter layers are solved in pairs, as the best layout of plain products alternates columns and rows."""


def representatives(kinds: Sequence[Hashable], option_counts: Sequence[int]) -> list[int]:
    """For each step, the first one that is to choose as it does. That is always one of its own kind."""
    leaders = list(range(len(kinds)))
    if sum(option_counts) > MOST_OPTIONS_UNSHARED:
        for stack in repeats(kinds, [0] * (len(kinds) + 1), _SHORTEST_STACK):
            span = stack.period * (2 if stack.period <= _LONGEST_PAIRED_LAYER else 1)
            for step in range(stack.start + span, stack.stop):
                leaders[step] = leaders[step - span]
    return leaders
