"""The arguments of a search, validated once."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Self, TypeAlias

from workbench import limits
from workbench.analysis import reachable, subexpressions, typed_values
from workbench.analysis.donation import Donate
from workbench.analysis.lowered import has_explicit_memory
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Call, DeviceMesh, DTensorStructInfo, Function, IRModule, as_module, leaves
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device
from workbench.ops.placement import annotate_sharding
from workbench.planning.hardware import Hardware, checked_hardware
from workbench.planning.plans import Plan, plan
from workbench.sharding.propagation import made_shardable
from workbench.sharding.unmerging import unmerged

Meshes: TypeAlias = DeviceMesh | int | Sequence[DeviceMesh]

_USUAL_AXES = 2
_AS_INFINITE = 2**100


@dataclass(frozen=True)
class Request:
    module: IRModule
    function: str
    hardware: Hardware
    """Its `memory` is the search's limit."""
    sizes: Mapping[str, int]
    donate: Donate = None

    @classmethod
    def checked(
        cls,
        mod: IRModule,
        function: str,
        hardware: Hardware | None,
        memory_limit: float | None,
        sizes: Mapping[str, int] | None,
        donate: Donate = None,
    ) -> Self:
        hardware = checked_hardware(hardware)
        if memory_limit is not None:
            hardware = hardware.replace(memory=positive("memory_limit", "bytes", memory_limit))
        request = cls(as_module(mod), function, hardware, {} if sizes is None else sizes, donate)
        request._check()
        return request

    def plan(self, module: IRModule) -> Plan:
        planned = plan(module, self.hardware, sizes=self.sizes, function=self.function, donate=self.donate)
        if names := planned.symbols:
            example = ", ".join(f'"{name}": ...' for name in names)
            listed = ", ".join(f"`{name}`" for name in names)
            raise WorkbenchError(f"the best sharding depends on {listed}. Search with sizes={{{example}}}.")
        return planned

    @cached_property
    def prepared(self) -> IRModule:
        """The module with the rewrites that propagation makes where they let a split through."""
        return unmerged(made_shardable(self.module, [self.function]))

    @cached_property
    def own_plan(self) -> Plan:
        """The plan of the module as the user wrote it."""
        return self.plan(self.module)

    @cached_property
    def own_meshes(self) -> list[DeviceMesh]:
        """The meshes of the user's annotations and DTensors."""
        types = (x for f in self._functions for value in typed_values(f) for x in leaves(value.struct_info))
        stated = (each.mesh for each in types if isinstance(each, DTensorStructInfo))
        annotated = (call.attrs.device_mesh for call in self._calls() if call.op is annotate_sharding)
        return list(dict.fromkeys([*stated, *annotated]))

    def _check(self) -> None:
        """Raise unless the function can be planned, and is still written for global tensors."""
        _ = self.own_plan
        if any(has_explicit_memory(self.module, function) for function in self._functions):
            raise WorkbenchError("the module's memory is explicit already. Shard it before CallTIRRewrite.")
        for op in (call.op for call in self._calls()):
            if isinstance(op, Operator) and (op.per_device or op.collective or op is call_per_device):
                raise WorkbenchError(
                    f"the module is written for local shards already: it calls {op!r}. "
                    "Search before it is lowered."
                )

    def meshes(self, given: Meshes) -> list[DeviceMesh]:
        """The meshes to compare. A count of devices stands for the annotations' mesh, if there is one."""
        if len(self.own_meshes) > 1:
            raise UnsupportedError(f"the search shards over one mesh, but `{self.function}` uses several")
        if isinstance(given, Integral) and not isinstance(given, bool) and int(given) > 0:
            limits.MESH_DEVICES.check(count := int(given))
            own = [mesh for mesh in self.own_meshes if len(mesh.device_ids) == count]
            meshes = own or [DeviceMesh(shape, range(count)) for shape in _mesh_shapes(count, self.hardware)]
        else:
            meshes = list(given) if isinstance(given, list | tuple) else [given]  # type: ignore[list-item]
        if not meshes or not all(isinstance(mesh, DeviceMesh) for mesh in meshes):
            raise WorkbenchError(
                "`mesh` is a mesh such as wb.DeviceMesh((2, 4), range(8)), a list of them, or a number of "
                f"devices; not {given!r}"
            )
        for mesh in meshes:
            limits.SEARCHED_AXES.check(sum(size > 1 for size in mesh.shape))
            if self.own_meshes not in ([], [mesh]):
                raise WorkbenchError(
                    f"`{self.function}` is annotated on {self.own_meshes[0]!r}, "
                    f"so it cannot be sharded over {mesh!r}"
                )
        return list(dict.fromkeys(meshes))

    @cached_property
    def _functions(self) -> list[Function]:
        functions = (self.module[name] for name in reachable(self.module, [self.function]))
        return [function for function in functions if isinstance(function, Function)]

    def _calls(self) -> Iterator[Call]:
        return (part for each in self._functions for part in subexpressions(each) if isinstance(part, Call))


def _mesh_shapes(devices: int, hardware: Hardware) -> list[tuple[int, ...]]:
    """Shapes with as many axes as the hardware has links for, or else with one axis or two.

    The squarest come first, since they usually win and the time may run out. Where all links are alike, the
    order of the axes does not matter. Where there are nodes, an axis that fills one comes first of all.
    """
    if links := [len(x) for x in (hardware.link_bandwidth, hardware.link_latency) if isinstance(x, tuple)]:
        return sorted(_factorings(devices, min(links)), key=max)
    node = hardware.levels[0].devices if hardware.levels else devices
    is_ordered = node < devices or hardware.torus is not None
    pairs = (x for x in _factorings(devices, _USUAL_AXES) if min(x) > 1 and (is_ordered or x[0] <= x[1]))
    return sorted([(devices,), *pairs], key=lambda shape: (shape[1:] != (node,), max(shape)))


def _factorings(number: int, count: int) -> Iterator[tuple[int, ...]]:
    if count == 1:
        yield (number,)
        return
    for first in (divisor for divisor in range(1, number + 1) if number % divisor == 0):
        yield from ((first, *rest) for rest in _factorings(number // first, count - 1))


def positive(name: str, unit: str, given: float) -> float:
    if isinstance(given, bool) or not isinstance(given, int | float | Real) or not given > 0:
        raise WorkbenchError(f"`{name}` must be a positive number of {unit}, not {given!r}")
    if given >= _AS_INFINITE:
        return math.inf
    return int(given) if isinstance(given, Integral) else float(given)
