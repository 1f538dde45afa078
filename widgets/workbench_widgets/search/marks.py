"""How each candidate is marked, in the plot and in the list."""

from dataclasses import dataclass
from itertools import chain, cycle

from workbench.graphs.labels import shortened
from workbench.ir import DeviceMesh
from workbench.planning.search import Candidate, ShardingSearch
from workbench.planning.search.candidates import shape_text

BEST, FOUND, OWN = "★", "●", "◇"
# Mid tones that suit both themes. A colour never stands alone: the list names each candidate's mesh.
_LEADING = "#5b86c4"
_OTHERS = ("#c98a3c", "#4a9e86", "#a879bd", "#c76f7f", "#8f9a45", "#4fa3b8")
_UNSHARDED = "#888"
_LONGEST_LABEL = 28


@dataclass(frozen=True, slots=True)
class Marker:
    candidate: Candidate
    symbol: str
    colour: str
    mesh: str
    caption: str
    """Its label, cut short, and with its mesh unless that is the mesh of the best."""


def marks_of(search: ShardingSearch) -> list[Marker]:
    leader = search.best or min(search.candidates, key=lambda each: (not each.is_found, each.plan.peak_bytes))
    meshes = list(dict.fromkeys(mesh_name(each.mesh) for each in (leader, *search.candidates) if each.mesh))
    colours = dict(zip(meshes, chain([_LEADING], cycle(_OTHERS)), strict=False))

    def mark(candidate: Candidate) -> Marker:
        mesh, label = mesh_name(candidate.mesh), candidate.label
        symbol = BEST if candidate is search.best else FOUND if candidate.is_found else OWN
        caption = shortened(label, _LONGEST_LABEL)
        omits_mesh = not candidate.mesh or mesh == meshes[0] or label.endswith(mesh)
        caption += "" if omits_mesh else f" ({mesh})"
        return Marker(candidate, symbol, colours.get(mesh, _UNSHARDED), mesh, caption)

    return list(map(mark, search.candidates))


def mesh_name(mesh: DeviceMesh | None) -> str:
    return shape_text(mesh) if mesh else "none"
