"""The first rows in which two large modules differ, found without printing either of them in full."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, takewhile

from workbench.ir import Binding, Function, IRModule
from workbench.script.printer import Listing
from workbench.script.printer.excerpts import Scissors
from workbench.tracing.alignment import Alignment
from workbench.tracing.diffs import Diff
from workbench.tracing.rows import CONTEXT_LINES, Row, SideBySide


@dataclass(frozen=True, slots=True)
class Excerpt:
    """Rows of one function. Of a Relax function there is only the body."""

    function: str | None
    listings: tuple[Listing, Listing]
    rows: list[Row]


def first_changes(diff: Diff) -> Excerpt:
    name = next(_changed_functions(diff), None)
    alignment = diff._alignments.get(name or "")
    skipped = max(_alike_at_first(alignment) - CONTEXT_LINES, 0) if alignment else 0
    old_name = diff._old_names.get(name or "", name)
    listings = _listing(diff.before, old_name, skipped), _listing(diff.after, name, skipped)
    alignments = {name: alignment} if name and alignment else {}
    rows = SideBySide(listings, diff._old_names, alignments, unchanged=()).rows()
    paired = [row for row in rows if not _lacks_counterpart(row, diff)]
    return Excerpt(name, listings, _up_to_last_change(paired))


def first_changes_by_pass(before: IRModule, after: IRModule) -> Excerpt:
    """As `first_changes`, without a full diff. It skips the bindings that the two modules share."""
    unshared = (
        name
        for name in chain(["main"], after, before)
        if before.functions.get(name) is not after.functions.get(name)
    )
    name = next(unshared, "")
    old, new = before.functions.get(name), after.functions.get(name)
    shared = 0
    if isinstance(old, Function) and isinstance(new, Function):
        pairs = zip(old.body.bindings, new.body.bindings, strict=False)
        shared = sum(1 for _ in takewhile(lambda pair: pair[0] is pair[1], pairs))
    both, skipped = (Scissors(), Scissors()), max(shared - CONTEXT_LINES, 0)
    parts = (
        IRModule({name: scissors.function(function, skipped)} if function else {}, {}, module.global_infos)
        for scissors, function, module in zip(both, (old, new), (before, after), strict=True)
    )
    excerpt = first_changes(Diff(*parts))
    rows = excerpt.rows
    if old and new and any(scissors.has_cut for scissors in both):
        while rows and not (rows[-1].before and rows[-1].after):  # its counterpart may lie beyond the cut
            rows.pop()
    return excerpt


def _changed_functions(diff: Diff) -> Iterator[str]:
    names = sorted(diff._alignments, key=lambda name: name != "main")
    yield from (name for name in names if not diff._alignments[name].is_in_step)
    yield from (change.function for change in chain(diff.added, diff.removed))
    yield from (detail.function for detail in diff._outer_details if detail.function)


def _alike_at_first(alignment: Alignment) -> int:
    """How many bindings of the top level come before the one that is, or holds, the first difference."""
    count = 0
    for (new, site), old in zip(alignment.new_sites.items(), alignment.old_sites, strict=False):
        if alignment.earlier.get(new) is not old or new in alignment.changed:
            return count - (site.owner is not None)
        count += site.owner is None
    return count


def _listing(module: IRModule, name: str | None, skipped: int) -> Listing:
    if name is None or name not in module:
        return Listing()
    scissors = Scissors()
    printed = scissors.listing(
        IRModule({name: scissors.function(module[name], skipped)}, {}, module.global_infos)
    )
    lines = [line for line in printed.lines if line.function]
    if isinstance(module[name], Function):
        lines = lines[next((at for at, line in enumerate(lines) if line.binding), len(lines) - 1) :]
    return replace(printed, lines=lines)


def _lacks_counterpart(row: Row, diff: Diff) -> bool:
    """Whether the row has one side only because the binding's counterpart is outside the excerpt."""
    if row.before and row.after:
        return False
    line = row.before or row.after
    binding: Binding | None = line.binding if line else None
    return binding in (diff._paired if row.before else diff._earlier)


def _up_to_last_change(rows: list[Row]) -> list[Row]:
    last = max((index for index, row in enumerate(rows) if row.kind != "same"), default=-1)
    return rows[: last + 1 + CONTEXT_LINES]
