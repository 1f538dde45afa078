"""The machine that JAX traces."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp

from workbench.errors import Location, UnsupportedError
from workbench.ir import Binding, Call, Constant, DTensorStructInfo, IRModule, StructInfo, TupleStructInfo
from workbench.ops import Operator
from workbench.runtime.devices import Devices
from workbench.runtime.jax_backend import JaxBackend
from workbench.runtime.machine import Machine
from workbench.runtime.operators import run_operator
from workbench.runtime.values import Environment, is_tensor, map_tensors


class Tracer(Machine):
    xp: JaxBackend

    def __init__(self, module: IRModule, devices: Devices, constants: Mapping[Constant, Any]) -> None:
        super().__init__(module)
        self.xp = JaxBackend()
        self.blame: list[Location | None] = []
        """The user's line for each of `xp.requirements`."""
        self._devices, self._constants = devices, constants

    def constant(self, constant: Constant) -> Any:
        return self._constants[constant] if constant in self._constants else jnp.asarray(constant.data)

    def to_host(self, value: Any) -> Any:
        raise UnsupportedError(
            "this needs a tensor's values on the host, which JAX cannot give while it traces"
        )

    def operate(self, op: Operator, call: Call, env: Environment) -> Any:
        if op.on_host:
            return super().operate(op, call, env)
        values = [map_tensors(self.value(arg, env), jnp.asarray) for arg in call.args]
        with jax.named_scope(op.name):
            return run_operator(self.xp, op, call, values, env)

    def bind(self, binding: Binding, value: Any, env: Environment) -> None:
        super().bind(binding, value, env)
        env[binding.var] = self._constrained(binding.var.struct_info, env[binding.var])
        self.blame += [binding.origin.location] * (len(self.xp.requirements) - len(self.blame))

    def _constrained(self, struct_info: StructInfo, value: Any) -> Any:
        if isinstance(struct_info, TupleStructInfo):
            return tuple(map(self._constrained, struct_info.fields, value))
        if not isinstance(struct_info, DTensorStructInfo) or not is_tensor(value) or not value.size:
            return value
        return jax.lax.with_sharding_constraint(
            value, self._devices.sharding(struct_info.mesh, struct_info.placement)
        )
