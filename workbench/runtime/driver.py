"""The host driver of JAX execution: it binds symbols, moves data between devices, and calls segments."""

import warnings
from collections.abc import Callable, Collection, Sequence
from functools import cached_property, partial
from typing import Any

import jax
from jax.sharding import Sharding

from workbench.analysis import typed_values, uses
from workbench.analysis.liveness import Liveness
from workbench.analysis.lowered import killed_variable
from workbench.ir import (
    OBJECT,
    Binding,
    Call,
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
from workbench.ops.storage import StorageView
from workbench.progress import tracked
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.runtime.devices import Devices
from workbench.runtime.donation import LastUses, Ownership, last_uses, ownership
from workbench.runtime.jitted import Jitted
from workbench.runtime.machine import Batch, Closure, Task, complete
from workbench.runtime.memory import Killed
from workbench.runtime.packing import Heap, Saved
from workbench.runtime.partition import Partitioner, Segment, devices_in
from workbench.runtime.replay import recording
from workbench.runtime.stacking import StackingMachine
from workbench.runtime.tracer import Tracer
from workbench.runtime.transfers import computed_on_devices, fetched, moved
from workbench.runtime.values import Environment, contents, is_tensor, map_tensors, map_typed, tensors_in
from workbench.sharding.layout import uneven_dims
from workbench.symbolic import Symbol

LONGEST_INLINED = 32
"""A function of more operators is compiled separately, so that editing it recompiles nothing else."""

_DECLARED: Any = object()


class Driver(StackingMachine):
    """Interprets control flow and host calls, and runs all other bindings as compiled segments."""

    def __init__(self, module: IRModule, platform: str | None, default_device: Any) -> None:
        super().__init__(module)
        specs = _devices_used(module.relax_functions().values())
        self.devices = Devices(specs, platform, default_device)
        self.partitioner = Partitioner(module, specs, LONGEST_INLINED)
        self._copies: dict[int, dict[Sharding, Any]] = {}
        """The device copies of each constant, by the `id` of its data, which the module keeps alive."""
        self._holdings: dict[SeqExpr, tuple[list[Var], list[LastUses]]] = {}
        self.compilations = 0

    def steps(self, scope: SeqExpr) -> Sequence[Binding | Batch]:
        live, steps = Liveness(scope.bindings, scope.body), list[Binding | Batch]()
        for step in self.partitioner.partition(scope):
            if isinstance(step, Binding):
                steps.append(step)
            elif step.length == 0 and step.device is None:  # checks, views and allocations need no XLA
                steps += step.bindings
            else:
                steps.append(CompiledSegment(self, step, live))
        return steps

    @property
    def ownership(self) -> Ownership | None:
        """Of the call that is running. Tensors in storages are not followed."""
        return None if self.tracks_writes else ownership.get()

    def scope(self, scope: SeqExpr, env: Environment) -> Task:
        owned = self.ownership
        return self._scope_holding(owned, scope, env) if owned else super().scope(scope, env)

    def _scope_holding(self, owned: Ownership, scope: SeqExpr, env: Environment) -> Task:
        """Runs a scope, and lets go of each variable just before the step that may overwrite its arrays."""
        if scope not in self._holdings:
            free = [use for use in dict.fromkeys(uses(scope)) if isinstance(use, Var)]
            self._holdings[scope] = (
                free,
                last_uses(self.module, scope, [step for step, _ in self._schedule(scope)]),
            )
        free, endings = self._holdings[scope]
        held = {var: owned.hold(env[var]) for var in free if var in env}
        for (step, last_used), (given, captured, borrowed) in zip(
            self._schedule(scope), endings, strict=True
        ):
            owned.release(key for var in given for key in held.pop(var, ()))
            owned.disown(tuple(env[var] for var in captured if var in env))
            if isinstance(step, Binding):
                yield from self.execute(step, env)
            else:
                step.run(env)
            for var in last_used:
                env.pop(var, None)
            made = [step] if isinstance(step, Binding) else step.bindings
            held.update({each.var: owned.hold(env[each.var]) for each in made if each.var in env})
            owned.release(key for var in borrowed for key in held.pop(var, ()))
        owned.release(key for keys in held.values() for key in keys)
        return self.value(scope.body, env)

    def execute(self, binding: Binding, env: Environment) -> Task:
        if (recorder := recording.get()) and isinstance(value := binding.value, Call | If | Function):
            callee = value.op if isinstance(value, Call) else None
            if not (isinstance(callee, GlobalVar) and isinstance(self.module[callee.name], Function)):
                recorder.on_host()
        return super().execute(binding, env)

    def constant(self, constant: Constant) -> Any:
        self._copies.setdefault(id(constant.data), {})
        if recorder := recording.get():
            recorder.constant(constant.data)
        return constant.data

    def to_host(self, value: Any) -> Any:
        return super().to_host(map_tensors(contents(self.xp, value), fetched))

    def branch(self, choice: If, env: Environment) -> Task:
        if isinstance(choice.cond, Var):
            env[choice.cond] = fetched(env[choice.cond])
        return super().branch(choice, env)

    def body(self, callee: Closure, scope: SeqExpr, env: Environment) -> Task:
        if loop := self.loop(callee):  # or each step would move what it reads a row of
            unchanged = (param for at, param in enumerate(loop.function.params) if at not in loop.carried)
            env.update({param: self.put(param.struct_info, env[param]) for param in unchanged})
        return super().body(callee, scope, env)

    def combined(self, combine: Callable[[Any, Sequence[Any]], Any], parts: Sequence[Any]) -> Any:
        is_on_device = all(isinstance(part, jax.Array) for part in parts)
        return computed_on_devices(combine, parts) if is_on_device else super().combined(combine, parts)

    def put(self, struct_info: StructInfo, value: Any, device: DeviceSpec = _DECLARED) -> Any:
        """Moves `value` to `device`, sharded as its struct info says. By default, to its declared device."""
        return map_typed(struct_info, value, lambda leaf, tensor: self._put(leaf, tensor, device))

    def _put(self, leaf: StructInfo, tensor: Any, device: DeviceSpec) -> Any:
        if not is_tensor(tensor) or isinstance(tensor, StorageView):
            return tensor
        if device is _DECLARED and (device := device_of(leaf)) is None and isinstance(tensor, jax.Array):
            return tensor
        if isinstance(leaf, DTensorStructInfo):
            _warn_if_uneven(leaf, tensor.shape)
        sharding = self.devices.sharding_for(leaf, tensor.shape, device)
        copies = self._copies.get(id(tensor), {})
        if sharding not in copies:
            copies[sharding] = moved(tensor, sharding)
        if recorder := recording.get():
            recorder.moved(tensor, copies[sharding])
        return copies[sharding]

    def device_constant(self, constant: Constant, device: DeviceSpec) -> Any:
        return self.put(constant.struct_info, self.constant(constant), device)


def _warn_if_uneven(leaf: DTensorStructInfo, shape: Sequence[int]) -> None:
    for dim, axes in uneven_dims(leaf, shape).items():
        warnings.warn(
            f"dimension {dim} of a tensor of shape {tuple(shape)} does not split evenly "
            f"{leaf.mesh.count_along(axes)} ways, "
            "so as an argument or a result it is replicated along that dimension",
            stacklevel=1,
        )


def _devices_used(functions: Collection[Function]) -> set[DeviceSpec]:
    values = (value for function in functions for value in typed_values(function))
    types = {value.struct_info for value in values} | {function.ret_struct_info for function in functions}
    return {device for struct_info in types for device in devices_in(struct_info)}


class CompiledSegment:
    """A segment as one jitted function. Constants are arguments, since closures compile slowly."""

    def __init__(self, driver: Driver, segment: Segment, liveness: Liveness) -> None:
        self._driver, self._segment = driver, segment
        self.bindings: Sequence[Binding] = segment.bindings
        own = dict.fromkeys(binding.var for binding in self.bindings)
        used = dict.fromkeys(use for binding in self.bindings for use in uses(binding))
        self._inputs = [use for use in used if use not in own and not isinstance(use, GlobalVar)]
        is_live_out = partial(liveness.is_live_after, binding=self.bindings[-1])
        kills = ((killed_variable(binding), binding) for binding in self.bindings)
        # A `Killed` names one of this module's bindings, so a shared program must not return it.
        self._killed = {killed: Killed.by(binding) for killed, binding in kills if is_live_out(killed)}
        symbols = dict.fromkeys(symbol for var in own for symbol in defined_symbols(var.struct_info))
        results = (var for var in own if is_live_out(var) and var not in self._killed)
        self._outputs: list[Var | Symbol] = [*results, *symbols]

    @cached_property
    def _jitted(self) -> Jitted:
        parts = tuple(self._inputs), tuple(self.bindings), tuple(self._outputs)
        title = f"Compiling up to {self.bindings[-1].var.name}"
        types = (name.struct_info if isinstance(name, Var) else OBJECT for name in self._outputs)
        result_type = TupleStructInfo([TupleStructInfo(types), OBJECT])
        return Jitted(self._driver, title, self._segment, parts, self._trace, result_type)

    def run(self, env: Environment) -> None:
        driver, device, heap = self._driver, self._segment.device, Heap()
        # A symbol is absent if a `match_cast` in this segment is what binds it.
        inputs = {
            position: heap.pack(
                driver.put(name.struct_info, env[name], device) if isinstance(name, Var) else env[name]
            )
            for position, name in enumerate(self._inputs)
            if name in env
        }
        memory = heap.save(move=lambda array: driver.put(OBJECT, array, device))
        owned = driver.ownership
        arrays = tensors_in(tuple(env[name] for name in self._inputs if name in env)) if owned else []
        donated = owned.spare(arrays) if owned else frozenset()
        outputs, memory = self._jitted((inputs, memory), donated)
        if owned and donated:  # what takes the place of a donated array may be overwritten in its turn
            kinds = {(arrays[at].shape, arrays[at].dtype) for at in donated}
            owned.adopt(x for x in tensors_in(outputs) if (x.shape, x.dtype) in kinds)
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
