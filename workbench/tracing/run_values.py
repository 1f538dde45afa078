"""The value of every binding in one run, both global and on each device."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from workbench.analysis import uses
from workbench.analysis.kernel_calls import callee_name
from workbench.errors import Location, WorkbenchError
from workbench.ir import VOID, Binding, Call, Function, IRModule, Var, as_module
from workbench.ir.node import Displayable
from workbench.ops import Operator
from workbench.ops.storage import StorageView
from workbench.progress import Progress
from workbench.runtime.machine import Task
from workbench.runtime.values import Environment, tensors_in
from workbench.script.printer import listing
from workbench.tracing.alignment import enclosing_functions
from workbench.tracing.parts import Part, parts
from workbench.tracing.recording import ValueRecorder
from workbench.tracing.statistics import Statistics, histogram
from workbench.tracing.tolerance import is_finite
from workbench.tracing.workloads import Request, first_call
from workbench.tracing.workloads.request import copied

_Time: TypeAlias = tuple[float, int]
"""How many values the host has computed, and then one device. The devices are simulated one after another,
but their values count as made in step, so that the first NaN is the same as without sharding."""
_NEVER: _Time = math.inf, 0


@dataclass(eq=False, repr=False)
class Recorded:
    """The value of one variable: its first, unless a later one was the run's first NaN or infinity."""

    function: str
    name: str
    """The printed name, which is unique within the function."""
    var: Var
    location: Location | None
    value: Any = None
    """None inside a per-device function, where there are only the devices' values."""
    runs: int = 0
    writer: Binding | None = None
    """In a lowered function, the call that wrote `value` into the tensor. `location` is then that call's."""
    _blocks: dict[int, Any] = field(default_factory=dict)

    @cached_property
    def parts(self) -> list[Part]:
        """The value itself, or the fields of a tuple."""
        return list(parts(self.var.struct_info, self.value, self._blocks))

    @property
    def per_device(self) -> Mapping[int, Any]:
        """Each device's shard, by id. Padding is included only inside a per-device function."""
        return self._blocks or ({} if type(self.value) is tuple else self.parts[0].per_device)

    @cached_property
    def statistics(self) -> Statistics | None:
        """The minimum, maximum, mean and other statistics, over all of the value's tensors together."""
        return Statistics.of(*self._tensors) if self._tensors else None

    @cached_property
    def histogram(self) -> list[int]:
        """The counts of the finite elements, if any, in 16 equal steps from the minimum to the maximum."""
        found = self.statistics
        if found is None or found.minimum is None or found.maximum is None:
            return []
        return histogram(self._tensors, found.minimum, found.maximum, bins=16)

    def _holds(self, value: Any) -> bool:
        return any(kept is value for kept in (self.value, *self._blocks.values()))

    @property
    def _tensors(self) -> list[Any]:
        return [tensor for part in self.parts for tensor in part.tensors]

    @property
    def label(self) -> str:
        """The name, and the function that wrote the value if the variable only allocates it."""
        return self.name + self._written_by

    @property
    def _written_by(self) -> str:
        call = self.writer and self.writer.value
        # `call_tir_dyn` takes its kernel as an argument.
        names = map(callee_name, (*call.args[:1], call.op)) if isinstance(call, Call) else ()
        return next((f", written by {name}" for name in names if name), "")

    def __repr__(self) -> str:
        found = self.statistics
        if found is None or found.mean is None:
            return f"{self.name}: {self.var.struct_info}" + (", not finite" if found and found.size else "")
        odd = f", {found.nans} NaN, {found.infinities} infinite" * bool(found.nans or found.infinities)
        return f"{self.name}: {found.minimum:.4g} to {found.maximum:.4g}, mean {found.mean:.4g}{odd}"


class Values(Displayable):
    """The values of one run on NumPy. `values["h"]` gives one variable's, and iterating gives them all."""

    def __init__(self, module: IRModule, function: str, args: Sequence[Any]) -> None:
        self.module, self.function = module, function
        self.result: Any = None
        self.error: WorkbenchError | None = None
        """What stopped the run, if anything did. The values up to there are kept."""
        self.first_non_finite: Recorded | None = None
        """The first variable to hold a NaN or an infinity."""
        self.first_nan: Recorded | None = None
        """The first to hold a NaN. An infinity before it may be meant, as in a mask."""
        self._nan_time = self._non_finite_time = _NEVER
        self._allocated: set[Var] = set()
        watcher = _Watcher(module, self)
        runnable, launchers = watcher.module, set(watcher.launchers.values())
        self._owners = {b: name for b, name in enclosing_functions(runnable).items() if name not in launchers}
        self.listing = listing(runnable)
        """The module that ran, as it is printed."""
        self._names = {
            each.var: name for named in self.listing.variables.values() for name, each in named.items()
        }
        self._recorded: dict[Var, Recorded] = {}
        if not isinstance(module[function], Function):
            raise WorkbenchError(f"`{function}` is a kernel, and wb.values runs a Relax function")
        params = module[function].params
        self._progress = Progress(f"Running {function} on NumPy", len(params) + len(self._owners))
        try:
            with self._progress:
                for param, arg in zip(params, args, strict=False):
                    self._note(function, param, None, (0, 0), None, arg)
                self.result = copied(watcher.function(watcher.launchers.get(function, function))(*args))
        except WorkbenchError as error:
            if error.binding is None:  # the arguments are wrong
                raise
            self.error = error

    def __iter__(self) -> Iterator[Recorded]:
        """The parameters, then the bindings in the order in which they first ran."""
        return iter(self._recorded.values())

    def __len__(self) -> int:
        return len(self._recorded)

    def __getitem__(self, key: str | tuple[str, str]) -> Recorded:
        """A variable by name, or by function and name. A bare name prefers the function that was run."""
        function, name = key if isinstance(key, tuple) else (None, key)
        found = [each for each in self if each.name == name and function in (None, each.function)]
        if not found:
            raise WorkbenchError(f"no variable named `{name}` got a value in this run")
        return min(found, key=lambda each: each.function != self.function)

    def on_device(self, device: int) -> dict[str, Any]:
        """What one device held of each variable, by name."""
        held = {each.name: each.per_device[device] for each in self if device in each.per_device}
        if not held:
            raise WorkbenchError(f"no tensor of this run is on a mesh that has device {device}")
        return held

    def __repr__(self) -> str:
        lines = list(map(repr, self))
        if first := self.first_non_finite:
            lines.append(f"\nThe first value that is not finite is `{first.name}`{first._written_by}.")
        return "\n".join([*lines, *([f"\n{self.error}"] if self.error else [])])

    def _watch(self, binding: Binding, running: Binding, time: _Time, device: int | None, value: Any) -> None:
        """`running` is the binding that has just run: `binding` itself, or a call that wrote to it."""
        if binding not in self._owners or binding.var.struct_info == VOID:
            return
        recorded = self._note(
            self._owners[binding], binding.var, binding.origin.location, time, device, value
        )
        if running is not binding and recorded._holds(value):
            recorded.writer, recorded.location = running, running.origin.location or recorded.location
        match binding.value:
            case Call(op=Operator(memory="allocates")):
                self._allocated.add(binding.var)
            case Var() as tensor if tensor in self._allocated:
                # Lowering turns `y = f(x)` into an allocation, a call, and `y` as the tensor's second name.
                recorded.writer = self._recorded[tensor].writer
                if self.first_nan and self.first_nan.var is tensor:
                    self.first_nan = recorded
                if self.first_non_finite and self.first_non_finite.var is tensor:
                    self.first_non_finite = recorded

    def _note(
        self, function: str, var: Var, location: Location | None, time: _Time, device: int | None, value: Any
    ) -> Recorded:
        recorded = self._recorded.setdefault(
            var, Recorded(function, self._names.get(var, var.name), var, location)
        )
        self._progress.done, self._progress.step = len(self._recorded), recorded.name
        is_first_bad = False
        if time < self._nan_time and not is_finite(value):
            if is_first_bad := time < self._non_finite_time:
                self.first_non_finite, self._non_finite_time = recorded, time
            if any(np.isnan(x).any() for x in tensors_in(value)):
                self.first_nan, self._nan_time, is_first_bad = recorded, time, True
        if device is None:
            recorded.value = value if is_first_bad or not recorded.runs else recorded.value
        elif is_first_bad or device not in recorded._blocks:
            recorded._blocks[device] = value
        recorded.runs += device in (None, next(iter(recorded._blocks), None))
        return recorded


class _Watcher(ValueRecorder):
    def __init__(self, module: IRModule, values: Values) -> None:
        super().__init__(module)
        self._values = values
        self._time: _Time = 0, 0
        self._running: Binding
        self._overwritable: dict[Binding, list[tuple[Var, StorageView, object]]] = {}

    def execute(self, binding: Binding, env: Environment) -> Task:
        """A kernel that works in place may write the first NaN over what another kernel has written."""
        if isinstance(binding.value, Call) and binding.var.struct_info == VOID:
            self._overwritable[binding] = [
                (use, view, view.storage.writes)
                for use in uses(binding.value)
                if isinstance(use, Var) and use in self._allocations and use not in self._unwritten
                if isinstance(view := env.get(use), StorageView)
            ]
        return super().execute(binding, env)

    def bind(self, binding: Binding, value: Any, env: Environment) -> None:
        self._running = binding
        super().bind(binding, value, env)
        for var, view, writes in self._overwritable.pop(binding, ()):
            if view.storage.writes is not writes:
                self.keep(self._allocations[var], view.read(self.xp))

    def keep(self, binding: Binding, value: Any) -> Any:
        on_host, on_device = self._time
        self._time = (on_host + 1, 0) if self.device is None else (on_host, on_device + 1)
        self._values._watch(binding, self._running, self._time, self.device, value)
        return value


def values(
    mod: IRModule,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    function: str | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Values:
    """Run a function on NumPy, and keep the value of every binding. Without `inputs`, they are made up."""
    module = as_module(mod)
    call = first_call(module, Request.of(module, inputs, function, sizes))
    return Values(module, call.function, call.args)
