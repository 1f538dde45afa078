"""The order in which blocks take effect."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache

from workbench.builder.workspace.log import LogBlock


def in_page_order(blocks: Sequence[LogBlock], position: Callable[[LogBlock], int]) -> list[LogBlock]:
    """Sorts by position. A keyed block goes where its key first appears, after its prerequisites."""
    waiting = sorted(blocks, key=position)
    last = {block.cell.slot: at for at, block in enumerate(waiting)}
    ordered: dict[LogBlock, None] = {}
    for at, block in enumerate(waiting):
        if block.cell.key is not None and block not in ordered:
            wanted = block.builds_on - {block.cell.slot}
            if any(last.get(slot, 0) > at for slot in wanted):
                rest = [each for each in waiting[at + 1 :] if each not in ordered]
                ordered.update(dict.fromkeys(with_prerequisites(rest, wanted)[0]))
        ordered[block] = None
    return list(ordered)


def callees_of(blocks: Iterable[LogBlock]) -> defaultdict[str | None, set[str]]:
    """The other functions that each function calls."""
    callees: defaultdict[str | None, set[str]] = defaultdict(set)
    for block in blocks:
        callees[block.function] |= block.calls - {block.function}
    return callees


def in_effect_order(blocks: Sequence[LogBlock]) -> list[LogBlock]:
    """Settings come first and callees before their callers, so that each block sees their final state."""
    callees, entered = callees_of(blocks), set()

    @cache
    def height(function: str | None) -> int:
        if function in entered:  # recursion: the order of the log decides
            return 0
        entered.add(function)
        return max((height(callee) + 1 for callee in sorted(callees[function])), default=0)

    return sorted(blocks, key=lambda block: -1 if block.only_settings else height(block.function))


def with_prerequisites(
    blocks: Sequence[LogBlock], wanted: Iterable[Hashable]
) -> tuple[list[LogBlock], set[Hashable]]:
    """The blocks of the wanted slots with those that they build on, in order, and every slot involved."""
    slots = set(wanted)
    found: list[LogBlock] = []
    for block in reversed(blocks):
        if block.cell.slot in slots:
            found.append(block)
            slots |= block.builds_on
    return found[::-1], slots
