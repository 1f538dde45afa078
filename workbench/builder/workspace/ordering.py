"""The order in which blocks take effect."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cache

from workbench.builder.workspace.log import Block


def in_page_order(blocks: Sequence[Block], positions: Mapping[Block, int]) -> list[Block]:
    """A block with a key stands where that key first appears, so what it builds on may have to come along."""
    waiting, ordered = sorted(blocks, key=positions.__getitem__), []
    while index := next((at + 1 for at, block in enumerate(waiting) if block.cell.key is not None), 0):
        *before, keyed = waiting[:index]
        needed, _ = with_prerequisites(waiting[index:], keyed.builds_on - {keyed.cell.slot})
        ordered += [*before, *needed, keyed]
        waiting = [block for block in waiting[index:] if block not in needed]
    return ordered + waiting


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
    blocks: Sequence[Block], wanted: Iterable[Hashable]
) -> tuple[list[Block], set[Hashable]]:
    """The blocks of the wanted slots with those that they build on, in order, and every slot involved."""
    slots = set(wanted)
    found: list[Block] = []
    for block in reversed(blocks):
        if block.cell.slot in slots:
            found.append(block)
            slots |= block.builds_on
    return found[::-1], slots
