"""Where a tensor lives, as its struct info says. Nothing here needs JAX."""

from typing import TypeAlias

from workbench.ir import DeviceMesh, DTensorStructInfo, StructInfo, VDevice

Place: TypeAlias = DeviceMesh | VDevice | None
"""None is JAX's default device, or else the first that this process has on the platform."""


def place_of(leaf: StructInfo) -> Place:
    return leaf.mesh if isinstance(leaf, DTensorStructInfo) else getattr(leaf, "vdevice", None)
