"""The tier that runs each block of a kernel, as notes on the kernel's rows."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from workbench.errors import WorkbenchError
from workbench.ir import PrimFunc
from workbench.runtime.kernels import kernel_tiers
from workbench.script.printer.spelling import quoted


class Note(NamedTuple):
    badge: str
    text: str


def tier_notes(kernel: PrimFunc, rows: Mapping[int, str]) -> dict[int, list[Note]]:
    """`rows` are those that open the kernel and its blocks. Stores outside any are noted at the first."""
    signature = min(rows)
    try:
        tiers = kernel_tiers(kernel)
    except WorkbenchError as error:
        return {signature: [Note("no tiers", _plain(error.message))]}
    notes = defaultdict(list)
    for each in tiers:
        header = f"with T.sblock({quoted(each.block)}):"
        own = [row for row, text in rows.items() if text == header]
        reason = each.reason if own else f"{each.block}: {each.reason}"
        for row in own or [signature]:
            notes[row].append(Note(f"{each.tier} tier", _plain(reason)))
    return notes


def _plain(text: str) -> str:
    """A note stands in a line of code, where names need no backticks."""
    return text.replace("`", "")
