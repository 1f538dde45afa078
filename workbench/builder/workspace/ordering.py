"""The order in which blocks take effect.

The log is in the order of first runs, because Jupyter does not say where a cell is on the page.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import cache

from workbench.builder.workspace.log import Block


def in_effect_order(blocks: Sequence[Block]) -> list[Block]:
    """Settings come first and callees before their callers, so that each block sees their final state."""
    callees: defaultdict[str | None, set[str]] = defaultdict(set)
    for block in blocks:
        callees[block.function] |= block.calls
    entered = set()

    @cache
    def height(function: str | None) -> int:
        if function in entered:  # recursion: the order of the log decides
            return 0
        entered.add(function)
        return max((height(callee) + 1 for callee in sorted(callees[function] - {function})), default=0)

    return sorted(blocks, key=lambda block: -1 if block.only_settings else height(block.function))


def with_prerequisites(
    blocks: Sequence[Block], is_wanted: Callable[[Block], bool]
) -> tuple[list[Block], set[Hashable]]:
    """The wanted blocks with those that they build on, in order, and the slots of every cell involved."""
    slots = {block.cell.slot for block in blocks if is_wanted(block)}
    found: list[Block] = []
    for block in reversed(blocks):
        if block.cell.slot in slots:
            found.append(block)
            slots |= block.builds_on
    return found[::-1], slots
