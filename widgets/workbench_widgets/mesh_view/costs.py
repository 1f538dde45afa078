"""The collectives that reshard a tensor from one placement to another."""

from collections.abc import Sequence

from workbench.ir import Placement
from workbench.planning.moves import Move
from workbench.planning.sizes import total
from workbench.planning.text import in_seconds
from workbench.sharding.resharding import Hop
from workbench_widgets.figures import column_heading, figure
from workbench_widgets.layout_text import axes_text, bytes_text
from workbench_widgets.markup import MONOSPACE, RULE, Html, div

_HEADINGS = ("step", "along", "effect", "operand", "sent", "time")


def cost_figure(before: Placement, after: Placement, moves: Sequence[Move]) -> Html:
    cells = list(map(column_heading, _HEADINGS))
    style = f"padding:2px 8px;border-top:{RULE}"
    cells += (div(text, style=style) for move in moves for text in _texts(move))
    tracks = " ".join(["auto"] * len(_HEADINGS))
    table = div(*cells, style=f"display:inline-grid;grid-template-columns:{tracks};{MONOSPACE}")
    drawn = figure(f'From "{before}" to "{after}"', *[table] * bool(moves), remark=_in_all(moves))
    return div(drawn, class_="wb-moves")


def _in_all(moves: Sequence[Move]) -> str:
    if all(move.hop.kind == "slice" for move in moves):
        return "nothing is sent"
    if any(move.bytes_sent is None for move in moves):
        return "the bytes depend on a dtype that is not known"
    sent = f"each device sends {bytes_text(total(move.bytes_sent for move in moves))}"
    times = [move.seconds for move in moves if move.seconds is not None]
    if len(times) < len(moves):
        return f"{sent}; the time depends on the sizes"
    return f"{sent}, in a predicted {in_seconds(sum(times))}"


def _texts(move: Move) -> Sequence[str]:
    time = "?" if move.seconds is None else in_seconds(move.seconds) if move.seconds else "-"
    along = axes_text(move.hop.mesh_axes).removeprefix("mesh ")
    return move.hop.kind, along, _effect(move.hop), bytes_text(move.bytes), bytes_text(move.bytes_sent), time


def _effect(hop: Hop) -> str:
    match hop.kind:
        case "all_gather":
            return f"joins dim {hop.joined_dim}"
        case "all_to_all":
            return f"joins dim {hop.joined_dim}, cuts dim {hop.split_dim}"
        case "permute":
            return "blocks change owners"
    return f"cuts dim {hop.split_dim}"
