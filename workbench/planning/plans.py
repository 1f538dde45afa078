"""`wb.plan`: the cost of one call of a function, worked out from the types of its SPMD program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING

from workbench.analysis import nested_bindings, reachable, typed_values
from workbench.analysis.donation import Donate, donated_parameters
from workbench.analysis.training import parameter_roles
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import UNFINISHED, Call, Function, IRModule, as_module
from workbench.ir.node import Displayable
from workbench.ir.relations import defined_symbols
from workbench.planning.charges import Charges
from workbench.planning.dependences import hold_prefetched
from workbench.planning.exports import JaxShardings, TorchPlacements, jax_shardings, torch_placements
from workbench.planning.fusion import Fusion
from workbench.planning.hardware import Hardware, checked_hardware, for_devices
from workbench.planning.interpreter import AbstractInterpreter
from workbench.planning.layouts import TensorLayout, tensor_layouts
from workbench.planning.ledger import Attribution
from workbench.planning.memory import DeviceGroup, Lifetime, device_groups
from workbench.planning.memory_kinds import infer_kinds
from workbench.planning.microbatches import hold_in_flight
from workbench.planning.simulation import StepOrder, simulate
from workbench.planning.sites import Sites
from workbench.planning.sizes import numbers, symbol_names, total
from workbench.planning.steps import Collective, Computation, Gap, Step
from workbench.planning.text import plan_text
from workbench.planning.timeline import Timeline
from workbench.planning.uneven import uneven_gaps
from workbench.planning.utilisation import seconds_at_peak, tokens_in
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
    """The computations and the collectives, in the program's order. Those of a microbatch are listed once."""
    devices: tuple[DeviceGroup, ...]
    """The groups of devices that are in the same meshes, each with its memory over time."""
    storages: tuple[Lifetime, ...]
    """The storages that a program with explicit memory allocates, each with the tensors that it holds."""
    unplanned: tuple[Gap, ...]
    """What the types do not determine, and how each such binding was counted."""
    attribution: Attribution
    """Which of `steps` each call takes, and the memory that each fills."""
    _given: IRModule
    _order: StepOrder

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

    @cached_property
    def peak_bytes(self) -> int:
        """The most that any one device holds at a time."""
        numbers("the peak of memory", *(tensor.bytes for group in self.devices for tensor in group.tensors))
        return max(group.peak_bytes for group in self.devices)

    @property
    def fits(self) -> bool:
        """Whether `peak_bytes` is within the hardware's memory."""
        return self.peak_bytes <= self.hardware.memory

    @cached_property
    def fullest(self) -> DeviceGroup:
        """The first group of `devices` that needs `peak_bytes`."""
        peak = self.peak_bytes
        return next(group for group in self.devices if group.peak_bytes == peak)

    @property
    def bytes_by_kind(self) -> dict[str, int]:
        """`peak_bytes` as "weights", "gradients", "optimizer state" and "activations"."""
        return self.fullest.bytes_by_kind

    @cached_property
    @bulk_work()
    def timeline(self) -> Timeline:
        """When each group of `devices` computes, communicates and waits."""
        numbers("the time", *self._costs())
        return simulate(self._order, self.devices)

    @property
    def seconds(self) -> float:
        """The predicted time until the last device has finished."""
        return self.timeline.seconds

    @property
    def communication_seconds(self) -> float:
        """The part of `seconds` in which the busiest device communicates and does not compute."""
        return self.timeline.busiest.exposed_seconds

    @property
    def bubble_seconds(self) -> float:
        """The part of `seconds` in which even the busiest device waits for others, as in a pipeline."""
        return self.timeline.busiest.idle_seconds

    @property
    def utilisation(self) -> float:
        """MFU: the share of the devices' peak that goes into products, less those that are repeated."""
        available = self.seconds * sum(len(group.ids) for group in self.devices)
        return seconds_at_peak(self.steps) / available if available else 0.0

    @property
    def tokens_per_second(self) -> float | None:
        """For a training step, over all devices. None for any other function."""
        roles = parameter_roles(relax_function(self.module, self.function))
        tokens = next((tokens_in(x.struct_info) for x, role in roles.items() if role == "batch"), None)
        return numbers("the batch", tokens)[0] / self.seconds if tokens is not None and self.seconds else None

    @cached_property
    def symbols(self) -> list[str]:
        """The symbols that `sizes` has yet to bind."""
        return symbol_names([*self._costs(), *(x.bytes for group in self.devices for x in group.tensors)])

    def with_sizes(self, sizes: Mapping[str, int]) -> "Plan":
        """The plan with values for more of its `symbols`."""
        sizes = {**self.sizes, **sizes}
        return plan(self._given, self.hardware, sizes=sizes, function=self.function, donate=self.donated)

    def to_jax(self, axis_names: Sequence[str] | None = None) -> JaxShardings:
        """The mesh and each parameter's `PartitionSpec`, as data and as `code`."""
        return jax_shardings(self.module, self.function, axis_names)

    def to_torch(self, axis_names: Sequence[str] | None = None) -> TorchPlacements:
        """The mesh and each parameter's DTensor placements, as data and as `code`."""
        return torch_placements(self.module, self.function, axis_names)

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
    lowered = lower(module, to_plan=not planned.is_private)  # a private one might be left to its twin
    module, per_device = (
        BindSymbolicVars(fixed, function)(each) if fixed else each for each in (module, lowered.module)
    )
    program, entries = with_workers(per_device)
    entry, sites = program[entries[function]], Sites(given, lowered)
    assert isinstance(entry, Function)
    in_use = for_devices(hardware, _device_count(program))
    charges = Charges(program, Fusion(program, entries[function]), lowered.causes, sites, in_use)
    interpreter = AbstractInterpreter(program, module, sites, charges, values, lowered.twins)
    interpreter.run(function, entry, set(donated))
    ledger, loops = charges.ledger, interpreter.microbatch_loops
    order = StepOrder.of(ledger, loops, overlap=hardware.overlap)
    if order.issue_points:
        hold_prefetched(order.steps, ledger.accesses, order.issue_points)
    infer_kinds(ledger.accesses)
    for loop in loops:
        hold_in_flight(ledger, loop)
    steps, allocations = order.steps, ledger.allocations
    storages = tuple(each.frozen(len(steps)) for each in allocations if each.role == "storage")
    devices = device_groups(allocations, steps)
    gaps = (*ledger.gaps, *uneven_gaps(function, relax_function(module, function)))
    return Plan(
        module,
        function,
        values,
        donated,
        hardware,
        steps,
        devices,
        storages,
        gaps,
        Attribution.of(ledger),
        given,
        order,
    )


def _device_count(program: IRModule) -> int:
    values = (
        each.value for function in program.relax_functions().values() for each in nested_bindings(function)
    )
    meshes = {each.attrs.get("device_mesh") for each in values if isinstance(each, Call)}
    return 1 + max((max(mesh.device_ids) for mesh in meshes if mesh), default=0)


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
