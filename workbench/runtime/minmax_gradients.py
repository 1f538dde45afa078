"""The gradient of a `max` or `min` reduction that is sharded over several devices.

JAX divides the gradient evenly among the elements that tie. A local reduction and then an all-reduce would
divide it among the devices that tie, however many such elements each holds. So the local reduction is given
the derivative of the global one. The all-reduce then averages equal derivatives, which changes nothing.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import jax

from workbench.analysis import uses
from workbench.analysis.kernel_calls import kernel_call
from workbench.ir import (
    Binding,
    Call,
    DeviceMesh,
    IRModule,
    PrimValue,
    SeqExpr,
    Var,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.collectives import IDENTITIES, axis_names, fill_padding, filler, local_slice
from workbench.ops.numerics import holds_floats, widened
from workbench.ops.parameters import Array
from workbench.runtime.jax_backend import JaxBackend
from workbench.runtime.values import Environment
from workbench.symbolic import Dim, evaluate, product
from workbench.tir import match_reduction
from workbench.tir.accesses import stores


class SharedExtreme(NamedTuple):
    op_type: str
    mesh_axes: tuple[int, ...]
    size: Dim
    padded_size: Dim
    """The product of the reduced dimensions that are split unevenly, without and with their padding."""

    def evaluated(self, env: Environment) -> "SharedExtreme":
        return self._replace(size=evaluate(self.size, env), padded_size=evaluate(self.padded_size, env))


class DeviceBackend(JaxBackend):
    """The `xp` of a per-device function."""

    shared: SharedExtreme | None = None
    """Set while a binding computes this device's part of a sharded `max` or `min`."""

    def extreme(self, x: Array, op_type: str, axes: tuple[int, ...]) -> Array:
        own = partial(super().extreme, op_type=op_type, axes=axes)
        if self.shared is None or self.shared.op_type != op_type or not holds_floats(x):
            return own(x)
        names = axis_names(self.shared.mesh_axes)
        size, padded_size = int(self.shared.size), int(self.shared.padded_size)

        def with_tangent(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
            (x,), (dx,) = primals, tangents
            result = extreme(x)
            overall = self.extreme_across(result, op_type, names)
            wins = widened((x == overall).astype(x.dtype))
            ties = jax.lax.psum(wins.sum(axes, keepdims=True), names)
            if size != padded_size:  # where the padding ties, so does every element
                is_filler = overall == filler(x, IDENTITIES[op_type])
                ties = self.where(is_filler, ties * (size / padded_size), ties)
            weights = wins / ties
            tangent = jax.lax.psum((widened(dx) * weights).sum(axes, keepdims=True), names)
            return result, tangent.astype(x.dtype)

        extreme = jax.custom_jvp(lambda x: own(x))
        extreme.defjvp(with_tangent)
        return extreme(x)


def shared_extremes(module: IRModule, scope: SeqExpr, mesh: DeviceMesh) -> dict[Binding, SharedExtreme]:
    """The `max` and `min` reductions whose only use is an all-reduce of the same kind."""
    users: dict[object, list[Binding | None]] = defaultdict(list)
    for binding in scope.bindings:
        for use in uses(binding):
            users[use].append(binding)
    for use in uses(scope.body):
        users[use].append(None)

    def reducing_axes(var: Var, op_type: str) -> Iterator[int]:
        while len(users[var]) == 1 and (user := users[var][0]):
            if isinstance(call := user.value, Call):
                collective = getattr(call.op, "collective", None)
                if collective == "all_reduce" and call.attrs.op_type == op_type:
                    yield from call.attrs.get("mesh_axes", range(len(mesh.shape)))
                elif call.op is not local_slice and collective not in ("all_gather", "all_to_all"):
                    return
            var = user.var

    calls: dict[object, Call] = {
        each.var: each.value for each in scope.bindings if isinstance(each.value, Call)
    }

    def sizes(binding: Binding, axes: Sequence[int]) -> tuple[Dim, Dim]:
        masks = {}
        for use in uses(binding):
            call = calls.get(use)
            while call and call.op is fill_padding:
                operand, size = call.args
                block, along = tensor_of(operand.struct_info), call.attrs.mesh_axes
                if isinstance(size, PrimValue) and block and block.dims and set(along) <= set(axes):
                    masks[along] = size.value, block.dims[call.attrs.axis] * mesh.count_along(along)
                call = calls.get(operand)
        return product(size for size, _ in masks.values()), product(padded for _, padded in masks.values())

    found = {}
    for binding in scope.bindings:
        op_type = _extreme_taken(module, binding)
        if op_type and (axes := tuple(dict.fromkeys(reducing_axes(binding.var, op_type)))):
            found[binding] = SharedExtreme(op_type, axes, *sizes(binding, axes))
    return found


def _extreme_taken(module: IRModule, binding: Binding) -> str | None:
    """Which of "max" and "min" a binding reduces by, as an operator or as a kernel's only reduction."""
    call = binding.value
    if not isinstance(call, Call) or not isinstance(call.op, Operator):
        return None
    taken = [call.op.name]
    if found := kernel_call(module.functions, call):
        taken = [each.combiner for each in map(match_reduction, stores(found.kernel.body)) if each]
    return taken[0] if taken in (["max"], ["min"]) else None
