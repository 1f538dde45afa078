"""Colouring nodes by device or by placement."""

import colorsys
from collections.abc import Iterable
from itertools import count
from typing import Literal, NamedTuple, TypeAlias, get_args

from workbench.errors import WorkbenchError
from workbench.graphs.nodes import GraphNode
from workbench.ir import DeviceMesh, DTensorStructInfo, Placement, StructInfo, VDevice, leaves
from workbench.ir.global_info import GlobalInfos, reference_to

ColourBy: TypeAlias = Literal["placement", "device", "none", "time", "memory", "bytes sent", "divergence"]
Rgb: TypeAlias = tuple[int, int, int]

GREY = (125, 133, 144)
TINT_STRENGTH = 0.2
HEAT = (225, 55, 105)
HEAT_STRENGTHS = (0.08, 0.22, 0.4, 0.6, 0.82)
"""For each level, how much of `HEAT` is mixed into the page's colour. The levels are ordered by lightness, so
they read without colour vision, and the highest stands out most from a light page or a dark one."""
_FIRST_COLOURS = (
    (59, 130, 246),
    (245, 140, 20),
    (34, 170, 90),
    (232, 72, 85),
    (155, 100, 235),
    (20, 184, 196),
    (236, 100, 190),
    (190, 180, 20),
)
_GOLDEN_TURN = 0.381966  # steps of this much of the colour wheel keep neighbouring ids far apart
_FIRST_PLACEMENT_COLOUR = 4  # a placement is no device, so it avoids the colours of the commonest ones


def device_colour(device: int) -> Rgb:
    if device < len(_FIRST_COLOURS):
        return _FIRST_COLOURS[device]
    red, green, blue = colorsys.hls_to_rgb(device * _GOLDEN_TURN % 1, 0.5, 0.55)
    return round(255 * red), round(255 * green), round(255 * blue)


def on_white(colour: Rgb, strength: float) -> Rgb:
    red, green, blue = (round(255 - (255 - channel) * strength) for channel in colour)
    return red, green, blue


class Tint(NamedTuple):
    label: str
    colour: Rgb


class Colouring:
    """A mesh has the colour of its first device, or the next free colour if that one is taken.

    If `paints` is false, nodes get only labels, because a diff needs the colours for its changes.
    """

    def __init__(self, nodes: Iterable[GraphNode], by: ColourBy, infos: GlobalInfos, *, paints: bool) -> None:
        if by not in get_args(ColourBy):
            raise WorkbenchError(f"a graph is coloured by one of {', '.join(get_args(ColourBy))}; not {by!r}")
        self._by, self._infos, self.paints = by, infos, paints
        self._taken: set[int] = set()
        keys = dict.fromkeys(self._key(node.struct_info) for node in nodes)
        self._tints = {key: self._new_tint(key) for key in keys if key is not None}

    @property
    def legend(self) -> list[Tint]:
        return sorted(self._tints.values()) if self.paints else []

    def of(self, node: GraphNode) -> Tint | None:
        key = self._key(node.struct_info)
        return None if key is None else self._tints[key]

    def _key(self, struct_info: StructInfo) -> Placement | DeviceMesh | VDevice | None:
        """A tuple has a colour if its fields agree on one."""
        keys = set(map(self._leaf_key, leaves(struct_info)))
        return keys.pop() if len(keys) == 1 else None

    def _leaf_key(self, leaf: StructInfo) -> Placement | DeviceMesh | VDevice | None:
        if self._by == "placement":
            return leaf.placement if isinstance(leaf, DTensorStructInfo) else None
        device = leaf.device_mesh if isinstance(leaf, DTensorStructInfo) else getattr(leaf, "vdevice", None)
        return device if self._by == "device" and isinstance(device, DeviceMesh | VDevice) else None

    def _new_tint(self, key: Placement | DeviceMesh | VDevice) -> Tint:
        if isinstance(key, Placement):
            is_split = any(dim is not None for dim in key)
            return Tint(str(key), self._free_colour(_FIRST_PLACEMENT_COLOUR) if is_split else GREY)
        reference = reference_to(key, self._infos)
        if isinstance(key, DeviceMesh):
            return Tint(reference or f"mesh {key.shape}", self._free_colour(key.device_ids[0]))
        label = (reference or f"{key.target.kind}:{key.vdevice_id}").removesuffix(":global")
        return Tint(label, self._free_colour(key.vdevice_id))

    def _free_colour(self, wanted: int) -> Rgb:
        index = next(index for index in count(wanted) if index not in self._taken)
        self._taken.add(index)
        return device_colour(index)
