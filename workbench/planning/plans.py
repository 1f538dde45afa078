"""`wb.plan`: the cost of one call of a function, worked out from the types of its SPMD program."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING

from workbench.analysis import reachable, typed_values
from workbench.analysis.donation import Donate, donated_parameters
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import UNFINISHED, Function, IRModule, as_module
from workbench.ir.node import Displayable
from workbench.ir.relations import defined_symbols
from workbench.planning.charges import Charges
from workbench.planning.fusion import Fusion
from workbench.planning.hardware import Hardware, checked_hardware
from workbench.planning.interpreter import AbstractInterpreter
from workbench.planning.layouts import TensorLayout, tensor_layouts
from workbench.planning.memory import DeviceGroup, Lifetime, device_groups
from workbench.planning.sites import Sites
from workbench.planning.sizes import numbers, symbol_names, total
from workbench.planning.steps import Collective, Computation, Gap, Step
from workbench.planning.text import plan_text
from workbench.sharding import lower, propagate, with_workers
from workbench.symbolic import Dim, Symbol
from workbench.transform import BindSymbolicVars
from workbench.transform.functions.arguments import relax_function

if TYPE_CHECKING:
    from workbench.planning.xla import Compiled


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Displayable):
    """The predicted cost of one call of a function, as `wb.plan` returns it: collectives, memory and time."""

    module: IRModule
    """As it was given, but propagated, and with the sizes of its parameters bound."""
    function: str
    sizes: Mapping[str, int]
    donated: tuple[str, ...]
    """The parameters that the call may overwrite."""
    hardware: Hardware
    steps: tuple[Step, ...]
    """The computations and the collectives, in the order that they run in."""
    devices: tuple[DeviceGroup, ...]
    """The groups of devices that are in the same meshes, each with its memory over time."""
    storages: tuple[Lifetime, ...]
    """The storages that a program with explicit memory allocates, each with the tensors that it holds."""
    unplanned: tuple[Gap, ...]
    """What the types do not determine, and how each such binding was counted."""
    _given: IRModule

    @cached_property
    def collectives(self) -> list[Collective]:
        return [step for step in self.steps if isinstance(step, Collective)]

    @cached_property
    def layouts(self) -> list[TensorLayout]:
        """Each DTensor's placement, and the reason for it. Those of repeated layers share an entry."""
        propagated = propagate(self._given, only_annotated=True) if self.sizes else self.module
        return tensor_layouts(self.module, self.function, propagated)

    @property
    def bytes_sent(self) -> Dim:
        """The bytes sent by a device that takes part in every collective."""
        return total(each.bytes_sent for each in self.collectives)

    @property
    def operations(self) -> Dim:
        """The operations of a device that takes part in every computation."""
        return total(step.repeats * step.operations for step in self.steps if isinstance(step, Computation))

    @property
    def peak_bytes(self) -> int:
        """The most that any one device holds at a time."""
        numbers("the peak of memory", *(tensor.bytes for group in self.devices for tensor in group.tensors))
        return max(group.peak_bytes for group in self.devices)

    @property
    def fits(self) -> bool:
        """Whether `peak_bytes` is within the hardware's memory."""
        return self.peak_bytes <= self.hardware.memory

    @property
    def seconds(self) -> float:
        """A prediction, in which no step overlaps another."""
        numbers("the time", *self._costs())
        return sum((step.seconds for step in self.steps), 0.0)

    @property
    def communication_seconds(self) -> float:
        """The part of `seconds` that the collectives take."""
        return sum((each.seconds for each in self.collectives), 0.0)

    @property
    def symbols(self) -> list[str]:
        """The symbols that `sizes` has yet to bind."""
        return symbol_names([*self._costs(), *(x.bytes for group in self.devices for x in group.tensors)])

    def with_sizes(self, sizes: Mapping[str, int]) -> "Plan":
        """The plan with values for more of its `symbols`."""
        sizes = {**self.sizes, **sizes}
        return plan(self._given, self.hardware, sizes=sizes, function=self.function, donate=self.donated)

    def compiled(self) -> "Compiled":
        """What XLA makes of the module as it was given, with its own partitioner unless that is lowered.

        This needs the devices, but allocates no tensor.
        """
        from workbench.planning.xla import compiled

        return compiled(self)

    def _costs(self) -> list[Dim]:
        return [
            cost
            for step in self.steps
            for cost in (
                step.repeats,
                *([step.bytes] if isinstance(step, Collective) else [step.operations, step.touched_bytes]),
            )
        ]

    def __repr__(self) -> str:
        return plan_text(self)


@bulk_work()
def plan(
    mod: IRModule,
    hardware: Hardware | None = None,
    *,
    sizes: Mapping[str, int] | None = None,
    function: str = "main",
    donate: Donate = None,
) -> Plan:
    """The collectives, operations, memory and time of one call of a function. Nothing runs.

    The module may be at any stage. `sizes` gives values to its symbols, by name. `donate` names the
    parameters that the call may overwrite, as for `wb.compile`.
    """
    hardware, given = checked_hardware(hardware), as_module(mod)
    params = (planned := relax_function(given, function)).params
    if UNFINISHED in planned.attrs:
        raise WorkbenchError(f"`{function}` cannot be planned, because {planned.attrs[UNFINISHED]}.")
    values = _checked_sizes(given, function, {} if sizes is None else sizes)
    donated = tuple(param.name for param in donated_parameters({function: planned}, donate)[function])
    in_signature = {symbol.name for param in params for symbol in defined_symbols(param.struct_info)}
    fixed: dict[str | Symbol, int] = {name: value for name, value in values.items() if name in in_signature}
    # Sizes are bound last. Bound first, they could prove a split even that the real program has to gather.
    module = propagate(given, only_annotated=True)
    lowered = lower(module)
    module, per_device = (
        BindSymbolicVars(fixed, function)(each) if fixed else each for each in (module, lowered.module)
    )
    program, entries = with_workers(per_device)
    entry, sites = program[entries[function]], Sites(given)
    assert isinstance(entry, Function)
    charges = Charges(program, Fusion(program, entries[function]), lowered.causes, sites, hardware)
    AbstractInterpreter(program, module, sites, charges, values).run(function, entry, set(donated))
    steps, allocations = tuple(charges.ledger.steps), charges.ledger.allocations
    storages = tuple(each.frozen(len(steps)) for each in allocations if each.role == "storage")
    devices = device_groups(allocations, steps)
    gaps = charges.ledger.gaps
    return Plan(module, function, values, donated, hardware, steps, devices, storages, gaps, given)


def _symbol_names(module: IRModule, function: str) -> set[str]:
    values = (value for name in reachable(module, [function]) for value in typed_values(module[name]))
    return {symbol.name for value in values for symbol in defined_symbols(value.struct_info)}


def _checked_sizes(module: IRModule, function: str, sizes: Mapping[str, int]) -> dict[str, int]:
    if not isinstance(sizes, Mapping):
        raise WorkbenchError(f'`sizes` is a dictionary such as {{"n": 8}}, not {sizes!r}')
    names = _symbol_names(module, function) if sizes else ()
    for name, size in sizes.items():
        if name not in names:
            raise WorkbenchError(
                f"`{function}` has no symbol `{name}`; it has {', '.join(sorted(names)) or 'none'}"
            )
        if not isinstance(size, Integral) or size < 0:
            raise WorkbenchError(f"the size `{name}` must be an integer from 0, not {size!r}")
    return {name: int(size) for name, size in sizes.items()}
