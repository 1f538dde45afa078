"""The device or the mesh of a tensor, according to its struct info. This module does not import JAX."""

from typing import TypeAlias

from workbench.ir import DeviceMesh, DTensorStructInfo, StructInfo, VDevice

DeviceSpec: TypeAlias = DeviceMesh | VDevice | None
"""None is JAX's default device, or else the first that this process has on the platform."""


def device_of(leaf: StructInfo) -> DeviceSpec:
    return leaf.mesh if isinstance(leaf, DTensorStructInfo) else getattr(leaf, "vdevice", None)
