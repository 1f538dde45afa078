"""The value of every binding in one run, whole and on each device."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis import nested_bindings
from workbench.errors import Location, WorkbenchError
from workbench.ir import VOID, Binding, DeviceMesh, DTensorStructInfo, IRModule, StructInfo, Var, as_module
from workbench.ir.relations import with_sizes
from workbench.runtime.machine import Machine
from workbench.runtime.numpy_backend import NumpyBackend
from workbench.runtime.values import is_tensor
from workbench.sharding.layout import Index, Layout, device_at
from workbench.tracing.inputs import candidate_inputs, default_function, entry, in_order
from workbench.tracing.recording import Recorder
from workbench.tracing.tolerance import is_finite


class Statistics(NamedTuple):
    """The first four are over the finite elements, and are None if there are none."""

    minimum: float | None
    maximum: float | None
    mean: float | None
    std: float | None
    nans: int
    infinities: int
    zeros: int
    size: int

    @classmethod
    def of(cls, array: Any) -> "Statistics":
        with np.errstate(all="ignore"):
            wide = np.asarray(array, np.float64)
            finite, nans = wide[np.isfinite(wide)], int(np.isnan(wide).sum())
            low, high, mean, std = (float(f(finite)) if finite.size else None for f in _SUMMARIES)
        return cls(
            low, high, mean, std, nans, wide.size - finite.size - nans, int((wide == 0).sum()), wide.size
        )


_SUMMARIES = (np.min, np.max, np.mean, np.std)


@dataclass(eq=False, repr=False)
class Recorded:
    """What a variable held: the first time that it was bound, or the first time that it was not finite."""

    function: str
    var: Var
    location: Location | None
    value: Any = None
    """None inside a per-device function, where there are only the devices' values."""
    runs: int = 0
    _blocks: dict[int, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.var.name

    @cached_property
    def per_device(self) -> Mapping[int, Any]:
        """By device id. A per-device function's blocks include their padding, and a DTensor's do not."""
        return self._blocks or _shards(self.var.struct_info, self.value)

    @cached_property
    def statistics(self) -> Statistics | None:
        """Of a tensor; in a per-device function, of all the devices' blocks together."""
        held = list(self._blocks.values()) or [self.value]
        return (
            Statistics.of(np.concatenate([np.ravel(x) for x in held])) if all(map(is_tensor, held)) else None
        )

    def __repr__(self) -> str:
        found = self.statistics
        if found is None or found.mean is None:
            return f"{self.name}: {self.var.struct_info}" + (", not finite" if found and found.size else "")
        odd = f", {found.nans} NaN, {found.infinities} infinite" * bool(found.nans or found.infinities)
        return f"{self.name}: {found.minimum:.4g} to {found.maximum:.4g}, mean {found.mean:.4g}{odd}"


def _shards(struct_info: StructInfo, value: Any) -> dict[int, Any]:
    if not isinstance(struct_info, DTensorStructInfo):
        return {}
    sized = with_sizes(struct_info, value.shape)
    assert isinstance(sized, DTensorStructInfo)
    return {
        shard.device: value[(..., *(slice(span.start, span.stop) for span in shard.spans))]
        for shard in Layout(sized).shards()
    }


class Values:
    def __init__(self, module: IRModule, function: str, args: Sequence[Any]) -> None:
        self.module, self.function = module, function
        self.result: Any = None
        self.error: WorkbenchError | None = None
        """What stopped the run, if anything did. The values up to there are kept."""
        self.first_non_finite: Recorded | None = None
        """The first variable to hold a NaN or an infinity."""
        watcher = _Watcher(module, self)
        runnable, launchers = watcher.module, set(watcher.entries.values()) - set(module)
        self._owners = {
            b: name for name in set(runnable) - launchers for b in nested_bindings(runnable[name])
        }
        self._recorded: dict[Var, Recorded] = {}
        for param, arg in zip(entry(module, function).params, args, strict=False):
            self._note(Recorded(function, param, None), None, arg)
        try:
            self.result = watcher.function(watcher.entries[function])(*args)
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
        """By name, or by function and name. A bare name is looked for first in the function that was run."""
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
        lines += (
            [f"\nThe first value that is not finite is `{odd.name}`."]
            if (odd := self.first_non_finite)
            else []
        )
        return "\n".join([*lines, *([f"\n{self.error}"] if self.error else [])])

    def _watch(self, binding: Binding, device: int | None, value: Any) -> None:
        if binding in self._owners and binding.var.struct_info != VOID:
            self._note(Recorded(self._owners[binding], binding.var, binding.origin.location), device, value)

    def _note(self, fresh: Recorded, device: int | None, value: Any) -> None:
        recorded = self._recorded.setdefault(fresh.var, fresh)
        is_first_odd = self.first_non_finite is None and not is_finite(value)
        if is_first_odd:
            self.first_non_finite = recorded
        if device is None:
            recorded.value = value if is_first_odd or not recorded.runs else recorded.value
        elif is_first_odd or device not in recorded._blocks:
            recorded._blocks[device] = value
        recorded.runs += device in (None, next(iter(recorded._blocks), None))


class _Watcher(Recorder):
    def __init__(self, module: IRModule, values: Values) -> None:
        super().__init__(module)
        self._values = values
        self._device: int | None = None

    def keep(self, binding: Binding, value: Any) -> Any:
        self._values._watch(binding, self._device, value)
        return value

    def worker(self, mesh: DeviceMesh, position: Index) -> Machine:
        worker = copy.copy(self)
        worker.xp, worker._device = NumpyBackend(mesh, position), device_at(mesh, position)
        worker._unwritten = {}
        return worker


def values(
    mod: IRModule,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    function: str | None = None,
    sizes: Mapping[str, int] | None = None,
) -> Values:
    """Run a function on NumPy, and keep the value of every binding. Without `inputs`, they are made up."""
    module = as_module(mod)
    function = function or default_function(module)
    if inputs is None:
        return Values(module, function, next(candidate_inputs(entry(module, function), sizes or {}, seed=0)))
    return Values(module, function, in_order(entry(module, function), inputs))
