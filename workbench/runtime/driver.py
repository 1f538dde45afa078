"""The host's side of running on JAX: it binds the symbols, moves the data, and calls compiled segments."""

import warnings
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import jax
from jax.sharding import Sharding

from workbench.analysis import typed_values, uses
from workbench.analysis.lowered import victim_of
from workbench.ir import (
    OBJECT,
    Binding,
    Constant,
    DTensorStructInfo,
    Function,
    GlobalVar,
    If,
    IRModule,
    SeqExpr,
    StructInfo,
    TupleStructInfo,
    Var,
)
from workbench.ir.relations import defined_symbols
from workbench.ops.storage import View
from workbench.progress import tracked
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.runtime.devices import Devices, uneven_dims
from workbench.runtime.jitted import Jitted
from workbench.runtime.machine import Batch, Machine, Task, complete
from workbench.runtime.memory import Killed
from workbench.runtime.packing import Heap, Saved
from workbench.runtime.partition import Partitioner, Run, places_in
from workbench.runtime.tracer import Tracer
from workbench.runtime.transfers import fetched, moved
from workbench.runtime.values import Environment, contents, is_tensor, map_tensors
from workbench.symbolic import Symbol

LONGEST_INLINED = 32
"""A function of more operators is a program of its own, so that editing it recompiles nothing else."""

_OWN_PLACE: Any = object()


class Driver(Machine):
    def __init__(self, module: IRModule, platform: str | None, default_device: Any) -> None:
        super().__init__(module)
        places = _places_used(module.relax_functions().values())
        self.devices = Devices(places, platform, default_device)
        self.partitioner = Partitioner(module, places, LONGEST_INLINED)
        self._copies: dict[int, dict[Sharding, Any]] = {}
        """Where each constant's data has been put, by its `id`. The module keeps the data alive."""

    def steps(self, scope: SeqExpr) -> Sequence[Binding | Batch]:
        steps: list[Binding | Batch] = []
        needed: set[Any] = set(uses(scope.body))
        for step in reversed(self.partitioner.partition(scope)):
            steps.append(step if isinstance(step, Binding) else Segment(self, step, needed))
            needed.update(
                use
                for binding in ([step] if isinstance(step, Binding) else step.bindings)
                for use in uses(binding)
            )
        return steps[::-1]

    def constant(self, constant: Constant) -> Any:
        self._copies.setdefault(id(constant.data), {})
        return constant.data

    def to_host(self, value: Any) -> Any:
        return super().to_host(map_tensors(contents(self.xp, value), fetched))

    def branch(self, choice: If, env: Environment) -> Task:
        if isinstance(choice.cond, Var):
            env[choice.cond] = fetched(env[choice.cond])
        return super().branch(choice, env)

    def put(self, struct_info: StructInfo, value: Any, place: DeviceSpec = _OWN_PLACE) -> Any:
        """`value` on `place`, laid out as its struct info says. By default, on any place that it states."""
        if type(value) is tuple:
            fields = struct_info.fields if isinstance(struct_info, TupleStructInfo) else [OBJECT] * len(value)
            return tuple(self.put(field, item, place) for field, item in zip(fields, value, strict=True))
        if not is_tensor(value) or isinstance(value, View):
            return value
        if place is _OWN_PLACE and device_of(struct_info) is None and isinstance(value, jax.Array):
            return value
        if isinstance(struct_info, DTensorStructInfo):
            _warn_if_uneven(struct_info, value.shape)
        sharding = self.devices.storage(
            struct_info, value.shape, device_of(struct_info) if place is _OWN_PLACE else place
        )
        if (copies := self._copies.get(id(value))) is None:
            return moved(value, sharding)
        if sharding not in copies:
            copies[sharding] = moved(value, sharding)
        return copies[sharding]

    def placed_constant(self, constant: Constant, place: DeviceSpec) -> Any:
        return self.put(constant.struct_info, self.constant(constant), place)


def _warn_if_uneven(leaf: DTensorStructInfo, shape: Sequence[int]) -> None:
    for dim, axes in uneven_dims(leaf, shape).items():
        warnings.warn(
            f"dimension {dim} of a tensor of shape {tuple(shape)} does not split evenly "
            f"{leaf.mesh.count_along(axes)} ways, "
            "so as an argument or a result each device holds that dimension whole",
            stacklevel=1,
        )


def _places_used(functions: Collection[Function]) -> set[DeviceSpec]:
    values = (value for function in functions for value in typed_values(function))
    stated = {value.struct_info for value in values} | {function.ret_struct_info for function in functions}
    return {place for struct_info in stated for place in places_in(struct_info)}


class Segment:
    """A run of bindings as one jitted function. Constants are arguments, since closures compile slowly."""

    def __init__(self, driver: Driver, run: Run, needed_later: set[Any]) -> None:
        self.bindings: Sequence[Binding] = run.bindings
        self._driver, self._run = driver, run
        own = dict.fromkeys(binding.var for binding in run.bindings)
        used = dict.fromkeys(
            use for binding in run.bindings for use in uses(binding) if not isinstance(use, GlobalVar)
        )
        self._inputs = [use for use in used if use not in own]
        symbols = dict.fromkeys(symbol for var in own for symbol in defined_symbols(var.struct_info))
        kills = ((victim_of(binding), binding) for binding in run.bindings)
        # They name this module's bindings, so they must not come out of a program that others share.
        self._killed = {victim: Killed.by(binding) for victim, binding in kills if victim in needed_later}
        self._outputs: list[Var | Symbol] = [
            *(var for var in own if var in needed_later and var not in self._killed),
            *symbols,
        ]

    @cached_property
    def _jitted(self) -> Jitted:
        parts = tuple(self._inputs), tuple(self.bindings), tuple(self._outputs)
        title = f"Compiling up to {self.bindings[-1].var.name}"
        return Jitted(self._driver, title, self._run, parts, self._trace)

    def run(self, env: Environment) -> None:
        driver, place, heap = self._driver, self._run.place, Heap()
        # A symbol is absent if a `match_cast` in this segment is what binds it.
        inputs = {
            position: heap.pack(
                driver.put(name.struct_info, env[name], place) if isinstance(name, Var) else env[name]
            )
            for position, name in enumerate(self._inputs)
            if name in env
        }
        memory = heap.save(move=lambda array: driver.put(OBJECT, array, place))
        outputs, memory = self._jitted((inputs, memory))
        # The host reads storages without asking the other processes.
        heap.load(jax.tree.map(fetched, memory))
        env.update(zip(self._outputs, heap.unpack(outputs), strict=True))
        env.update(self._killed)

    def _trace(self, tracer: Tracer, args: tuple[dict[int, Any], Saved]) -> tuple[Any, Saved]:
        (inputs, memory), heap = args, Heap()
        heap.load(memory)
        before = heap.snapshot()
        env = {self._inputs[position]: heap.unpack(value) for position, value in inputs.items()}
        for binding in tracked("Tracing", self.bindings, lambda binding: binding.var.name):
            complete(tracer.execute(binding, env))
        return heap.pack(tuple(env[name] for name in self._outputs)), heap.save(since=before)
