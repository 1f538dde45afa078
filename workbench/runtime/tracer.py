"""The interpreter on JAX tracers: running it under `jax.jit` turns bindings into a jaxpr."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Sharding

from workbench.errors import UnsupportedError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    If,
    IRModule,
    SeqExpr,
    StructInfo,
    leaves,
)
from workbench.ops import Operator
from workbench.ops.microbatches import call_microbatched
from workbench.ops.numerics import holds_floats
from workbench.ops.per_device import Launch, call_per_device, send
from workbench.runtime.control_flow import TracedLoop, traced_branch
from workbench.runtime.devices import Devices
from workbench.runtime.jax_backend import JaxBackend
from workbench.runtime.machine import Batch, Closure, Machine, Task, complete
from workbench.runtime.minmax_gradients import DeviceBackend, SharedExtreme, shared_extremes
from workbench.runtime.operators import run_operator
from workbench.runtime.shard_map import PaddedBlocks, shard_map
from workbench.runtime.structure import Structure
from workbench.runtime.values import Environment, contents, map_tensors, map_typed


def opaque_to_folding(array: Any) -> Any:
    """Hides that a float is a constant in the user's program. XLA would drop `+ 0.0` and regroup sums."""
    return jax.lax.optimization_barrier(array) if holds_floats(array) else array


class Tracer(Machine):
    xp: JaxBackend

    def __init__(self, module: IRModule, devices: Devices, constants: Mapping[Constant, Any]) -> None:
        super().__init__(module)
        self.xp = JaxBackend()
        self.blame: list[Binding] = []
        """The binding that asked for each of `xp.requirements`."""
        self._devices, self._constants = devices, constants
        self.open_branches: set[If] = set()
        self._padded: PaddedBlocks = {}

    def nested(self) -> "Tracer":
        """A fresh tracer for a branch or a step of a loop, whose traced values must not escape."""
        return type(self)(self.module, self._devices, self._constants)

    def constant(self, constant: Constant) -> Any:
        return self._constants[constant] if constant in self._constants else opaque_to_folding(constant.data)

    def to_host(self, value: Any) -> Any:
        raise UnsupportedError(
            "this needs a tensor's values on the host, which JAX cannot give while it traces"
        )

    def operate(self, op: Operator, call: Call, env: Environment) -> Any:
        if op.on_host:
            return super().operate(op, call, env)
        literals: dict[Expr, Any] = {constant: constant.data for constant in op.literals(call)}
        values = [literals[arg] if arg in literals else self.value(arg, env) for arg in call.args]
        if op.memory == "value":
            values = [map_tensors(contents(self.xp, value), jnp.asarray) for value in values]
        with jax.named_scope(op.name):
            return run_operator(self.xp, op, call, values, env)

    def require(self, condition: Any, message: str, binding: Binding) -> None:
        """A run-time check on behalf of a binding that another tracer has traced."""
        self.xp.require(condition, message)
        self.blame.append(binding)

    def branch(self, choice: If, env: Environment) -> Task:
        """The driver runs a branch on the host, unless it is in a loop or in the user's own trace."""
        condition = contents(self.xp, self.value(choice.cond, env))
        if not isinstance(condition, jax.core.Tracer):
            return (yield super().branch(choice, env))
        if choice in self.open_branches:
            raise UnsupportedError(
                "JAX can trace a recursion whose depth depends on a tensor's value only if it is a loop: "
                "a function that calls itself last, with the same shapes"
            )
        return traced_branch(self, choice, condition, env)

    def body(self, callee: Closure, scope: SeqExpr, env: Environment) -> Task:
        if (loop := self.loop(callee)) and loop.keeps_types and not self.tracks_writes:
            traced = TracedLoop(self, loop, env)
            # Under a bare `jax.grad` Python can follow the condition, and JAX cannot differentiate a `while`.
            if traced.length is not None or isinstance(traced.starts, jax.core.Tracer):
                return traced.result()
        return (yield from self.scope(scope, env))

    def launch(self, launch: Launch) -> Any:
        callee = [launch.function.function] if isinstance(launch.function, Closure) else []
        used = {
            c: self._constants[c] for c in Structure(self.module, callee).constants if c in self._constants
        }
        worker = DeviceTracer(self.module, self._devices, {}, launch.mesh)

        def body(blocks: Sequence[Any], copies: Sequence[Any]) -> tuple[Any, list[Any]]:
            worker._constants = dict(zip(used, copies, strict=True))
            result = complete(worker.on_device(launch.function, blocks))
            return result, [holds for holds, _ in worker.xp.requirements]

        mesh = self._devices.resolve(launch.mesh)
        result, conditions = shard_map(worker.xp, launch, mesh, body, list(used.values()), self._padded)
        for holds, (_, message) in zip(conditions, worker.xp.requirements, strict=True):
            self.xp.require(holds, message)
        self.blame += worker.blame
        return result

    def bind(self, binding: Binding, value: Any, env: Environment) -> None:
        super().bind(binding, value, env)
        env[binding.var] = self.laid_out(binding, env[binding.var])
        self.blame += [binding] * (len(self.xp.requirements) - len(self.blame))

    def laid_out(self, binding: Binding, value: Any) -> Any:
        """Constrains an operator outside an SPMD function to be replicated, so that XLA shards nothing."""
        op = binding.value.op if isinstance(binding.value, Call) else None
        if not isinstance(op, Operator) or op in (call_per_device, call_microbatched, send):
            return value
        meshes = (x.mesh for x in leaves(binding.var.struct_info) if isinstance(x, DTensorStructInfo))
        if (mesh := next(meshes, None)) is None:
            return value
        return map_tensors(value, partial(constrained, sharding=self._devices.sharding(mesh)))


class DeviceTracer(Tracer):
    """The tracer inside an SPMD (per-device) function."""

    xp: DeviceBackend

    def __init__(
        self, module: IRModule, devices: Devices, constants: Mapping[Constant, Any], mesh: DeviceMesh
    ) -> None:
        super().__init__(module, devices, constants)
        self.xp, self._mesh = DeviceBackend(mesh), mesh
        self._extremes: dict[Binding, SharedExtreme] = {}

    def nested(self) -> Tracer:
        return DeviceTracer(self.module, self._devices, self._constants, self._mesh)

    def steps(self, scope: SeqExpr) -> Sequence[Binding | Batch]:
        self._extremes |= shared_extremes(self.module, scope, self._mesh)
        return super().steps(scope)

    def execute(self, binding: Binding, env: Environment) -> Task:
        shared = self._extremes.get(binding)
        self.xp.shared = shared.evaluated(env) if shared else None
        return super().execute(binding, env)


def with_declared_shardings(devices: Devices, struct_info: StructInfo, value: Any) -> Any:
    """A traced value, with each DTensor constrained to the sharding that its struct info declares."""

    def laid_out(leaf: StructInfo, array: Any) -> Any:
        if not isinstance(leaf, DTensorStructInfo):
            return array
        return constrained(array, devices.sharding_for(leaf, array.shape, leaf.mesh))

    return map_typed(struct_info, value, laid_out)


def constrained(value: Any, sharding: Sharding) -> Any:
    is_array = isinstance(value, jax.Array) and value.size
    return jax.lax.with_sharding_constraint(value, sharding) if is_array else value
