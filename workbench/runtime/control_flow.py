"""Tracing an `if` as `lax.cond`, and a loop as `lax.scan` or `lax.while_loop`.

What is traced inside one of these must not escape it. So each part gets a tracer of its own, and gives out
one integer for all its run-time checks: the number of the first that failed.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from workbench import limits
from workbench.analysis.loops import Loop
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import OBJECT, Binding, Constant, If, Origin, Tuple, Var
from workbench.runtime.machine import complete
from workbench.runtime.packing import Heap, pack, unpack
from workbench.runtime.values import Environment, contents, map_tensors
from workbench.symbolic import evaluate

if TYPE_CHECKING:
    from workbench.runtime.tracer import Tracer

_ALL_HELD = np.int32(-1)


class _InnerChecks:
    def __init__(self) -> None:
        self._checks: dict[tuple[str, Binding], int] = {}
        """JAX may trace a body twice, and a check then keeps its number."""

    def first_failed(self, inner: "Tracer") -> Any:
        failed = jnp.asarray(_ALL_HELD)
        for (holds, message), binding in reversed(list(zip(inner.xp.requirements, inner.blame, strict=True))):
            number = self._checks.setdefault((message, binding), len(self._checks))
            failed = jnp.where(holds, failed, np.int32(number))
        return failed

    def require(self, outer: "Tracer", failed: Any) -> None:
        for (message, binding), number in self._checks.items():
            outer.require(failed != number, message, binding)


def _defer(tracer: "Tracer", error: WorkbenchError, is_reached: Any) -> None:
    """Sizes that do not fit are an error only if the run gets there, as in the interpreter."""
    if isinstance(error, UnsupportedError):
        raise error
    culprit = Binding(Var(error.binding or "", OBJECT), Tuple(()), Origin(error.location))
    tracer.require(jnp.logical_not(is_reached), error.message, culprit)


def _arrays(tracer: "Tracer", value: Any) -> Any:
    return map_tensors(contents(tracer.xp, value), jnp.asarray)


def traced_branch(tracer: "Tracer", choice: If, condition: Any, env: Environment) -> Any:
    checks, scopes = _InnerChecks(), {True: choice.true_branch, False: choice.false_branch}
    unfinished: set[bool] = set()

    def arm(truth: bool) -> tuple[Any, Any]:
        inner, heap = tracer.nested(), Heap()
        inner.open_branches = {*tracer.open_branches, choice}
        heap.pack(tuple(env.values()))
        before = heap.snapshot()
        unfinished.add(truth)
        result = _arrays(inner, complete(inner.scope(scopes[truth], dict(env))))
        unfinished.remove(truth)
        if heap.save(since=before):
            raise UnsupportedError("JAX cannot trace an `if` that writes to a storage from outside it")
        return pack(result), checks.first_failed(inner)

    try:
        result, failed = jax.lax.cond(condition, partial(arm, True), partial(arm, False))
    except WorkbenchError as error:
        broken = True in unfinished
        _defer(tracer, error, condition == broken)
        result, failed = arm(not broken)
    except TypeError:
        raise UnsupportedError(
            "JAX can trace an `if` on a tensor only if both branches give the same shapes"
        ) from None
    checks.require(tracer, failed)
    return unpack(result)


class TracedLoop:
    """A call of a loop that keeps its types. The parameters that do not change are closed over."""

    def __init__(self, tracer: "Tracer", loop: Loop, env: Environment) -> None:
        self._tracer, self._loop, self._env, self._checks = tracer, loop, env, _InnerChecks()
        self._args = [self._env[param] for param in loop.function.params]
        self._first = tuple(self._args[at] for at in loop.carried)
        self.starts = self._goes_on(self._first)
        """Whether it takes a step at all."""
        self.length = self._known_length()

    def result(self) -> Any:
        tracer, state = self._tracer, (_arrays(self._tracer, self._first), jnp.asarray(_ALL_HELD))
        try:
            carried, failed = self._while(state) if self.length is None else self._scan(state)
        except WorkbenchError as error:
            _defer(tracer, error, self.starts)
            carried, failed = state
        self._checks.require(tracer, failed)
        return complete(tracer.scope(self._loop.exit, self._after_header(tracer, carried)))

    def _known_length(self) -> int | None:
        """In a program of the driver's, constants are arguments. Only the user's own trace knows them."""
        if (counter := self._loop.counter) is None:
            return None
        start, stop = self._args[counter.position], counter.stop
        end = (
            self._tracer.constant(stop) if isinstance(stop, Constant) else evaluate(stop.values[0], self._env)
        )
        is_traced = any(isinstance(each, jax.core.Tracer) for each in (start, end))
        return None if is_traced else max(int(end) - int(start), 0)

    def _scan(self, state: Any) -> Any:
        """Unlike `lax.while_loop`, it has a gradient in reverse mode."""
        return jax.lax.scan(lambda state, _: (self._step(*state), None), state, length=self.length)[0]

    def _while(self, state: Any) -> Any:
        most = None if self._loop.counter else limits.LOOP_STEPS.most

        def goes_on(counted: Any) -> Any:
            (carried, failed), count = counted
            # A device that left the loop alone would leave the others stuck in a collective.
            is_sound = failed == _ALL_HELD if self._tracer.xp.mesh is None else True
            return self._goes_on(carried) & is_sound & (most is None or count <= most)

        state, count = jax.lax.while_loop(
            goes_on, lambda counted: (self._step(*counted[0]), counted[1] + 1), (state, np.int32(0))
        )
        if most is not None:
            self._tracer.require(count <= most, limits.LOOP_STEPS.message, self._loop.tail_call)
        return state

    def _goes_on(self, carried: Sequence[Any]) -> Any:
        """The header's checks are dropped here, because the step or the exit that follows repeats them."""
        inner = self._tracer.nested()
        condition = inner.value(self._loop.choice.cond, self._after_header(inner, carried))
        return condition == self._loop.repeats_if

    def _step(self, carried: Sequence[Any], failed: Any) -> tuple[Any, Any]:
        inner = self._tracer.nested()
        inner.tail_calls.add(self._loop.tail_call)
        args = complete(inner.scope(self._loop.step, self._after_header(inner, carried))).args
        failed = jnp.where(failed == _ALL_HELD, self._checks.first_failed(inner), failed)
        return _arrays(inner, tuple(args[at] for at in self._loop.carried)), failed

    def _after_header(self, tracer: "Tracer", carried: Sequence[Any]) -> Environment:
        params = self._loop.function.params
        env = self._env | {params[at]: value for at, value in zip(self._loop.carried, carried, strict=True)}
        for binding in self._loop.header:
            complete(tracer.execute(binding, env))
        return env
