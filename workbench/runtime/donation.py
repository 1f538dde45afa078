"""The arrays that a caller gives up: making them safe to overwrite, and knowing when nothing needs them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import jax
import numpy as np
from jax._src.array import ArrayImpl

from workbench.analysis import uses
from workbench.analysis.liveness import Liveness
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Function, GlobalVar, IRModule, SeqExpr, Var
from workbench.ops.microbatches import call_microbatched
from workbench.runtime.machine import Batch
from workbench.runtime.values import tensors_in

_LISTED_NAMES = 4


class Ownership:
    """The arrays that a call may overwrite, and how many variables that are still needed hold each."""

    def __init__(self, arrays: Iterable[Any]) -> None:
        self._owned: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._holders: Counter[int] = Counter()
        self.adopt(arrays)

    def adopt(self, arrays: Iterable[Any]) -> None:
        self._owned.update({id(array): array for array in arrays})

    def disown(self, value: Any) -> None:
        for array in tensors_in(value):
            self._owned.pop(id(array), None)

    def hold(self, value: Any) -> list[int]:
        """Returns what to give to `release`."""
        held = [id(array) for array in tensors_in(value) if id(array) in self._owned]
        self._holders.update(held)
        return held

    def release(self, held: Iterable[int]) -> None:
        self._holders.subtract(held)

    def spare(self, arguments: Sequence[Any]) -> frozenset[int]:
        """The positions of those arguments of a program that nothing else needs, not even the program."""
        counts = Counter(map(id, arguments))
        free = {key for key, count in counts.items() if count == 1 and not self._holders[key]}
        return frozenset(at for at, x in enumerate(arguments) if id(x) in free and id(x) in self._owned)


class LastUses(NamedTuple):
    """What one step of a scope does to the variables that may hold donated arrays."""

    given: list[Var]
    """It is their last use, and it may overwrite their arrays."""
    captured: list[Var]
    """It may keep their arrays where no variable shows it, as a closure does."""
    borrowed: list[Var]
    """It is their last use, but it needs their arrays to its end."""


def last_uses(module: IRModule, scope: SeqExpr, steps: Iterable[Binding | Batch]) -> list[LastUses]:
    liveness, found = Liveness(scope.bindings, scope.body), []
    for step in steps:
        bindings = [step] if isinstance(step, Binding) else step.bindings
        used = list(dict.fromkeys(use for each in bindings for use in uses(each) if isinstance(use, Var)))
        ending = [var for var in used if not liveness.is_live_after(var, bindings[-1])]
        value = step.value if isinstance(step, Binding) else None
        op = value.op if isinstance(value, Call) else None
        calls_function = isinstance(op, GlobalVar) and isinstance(module[op.name], Function)
        if calls_function or not isinstance(value, Call | Function):
            found.append(LastUses(ending, [], []))
        else:
            found.append(LastUses([], [] if op is call_microbatched else used, ending))
    return found


ownership: ContextVar[Ownership | None] = ContextVar("ownership", default=None)


@contextmanager
def owning(donated: Sequence[Any]) -> Iterator[None]:
    """Lets the driver overwrite the arrays of these arguments."""
    # XLA never writes to memory that NumPy owns, so for a NumPy array it is the device's copy that is given.
    arrays = [x for x in jax.tree.leaves(donated) if isinstance(x, ArrayImpl | np.ndarray)]
    token = ownership.set(Ownership(arrays) if donated else None)
    try:
        yield
    finally:
        ownership.reset(token)


def call_donating(
    run: Callable[[tuple[Any, ...]], Any],
    params: Sequence[Var],
    donated: Collection[int],
    args: tuple[Any, ...],
) -> Any:
    """`run(args)`, after which the JAX arrays at the `donated` positions are deleted, used or not."""
    given = jax_arrays([args[at] for at in donated])
    shapes = {array.aval.shape for array in given}
    kept = _addresses(jax_arrays([arg for at, arg in enumerate(args) if at not in donated]), shapes)
    taken = _addresses(given, shapes)
    is_shared = len(set(taken).difference(kept)) < len(taken)
    try:
        result = run(_unshared(args, donated, set(kept)) if is_shared else args)
    except BaseException as error:
        lost = (at for at in sorted(donated) if any(x.is_deleted() for x in jax_arrays(args[at])))
        _report_losses(error, (params[at].name for at in lost))
        raise
    if remaining := [array for array in given if not array.is_deleted()]:
        in_use = {*kept, *_addresses(jax_arrays(result), shapes)}
        for array in remaining:
            if not array.is_deleted() and in_use.isdisjoint(_memory_left(array)):
                array.delete()
    return result


def _memory_left(array: Any) -> list[int]:
    try:
        return _addresses([array], [array.shape])
    except jax.errors.JaxRuntimeError:  # JAX 0.11 does not mark an array whose alias was donated as deleted
        return []


def _unshared(args: tuple[Any, ...], donated: Collection[int], in_use: set[int]) -> tuple[Any, ...]:
    """Copies each donated array whose memory another argument has, as when one array starts two caches."""

    def own(array: Any) -> Any:
        if not isinstance(array, ArrayImpl):
            return array
        if in_use.isdisjoint(addresses := _addresses([array], [array.shape])):
            in_use.update(addresses)
            return array
        with jax.enable_x64(True):
            return jax.device_put(array, array.sharding, may_alias=False)

    return tuple(jax.tree.map(own, arg) if at in donated else arg for at, arg in enumerate(args))


def _addresses(arrays: Iterable[Any], shapes: Collection[tuple[int, ...]]) -> list[int]:
    """The device memory of those arrays that have one of these shapes."""
    # `addressable_shards` gives the same as `_arrays`, at several times the cost.
    return [shard.unsafe_buffer_pointer() for x in arrays if x.aval.shape in shapes for shard in x._arrays]


def jax_arrays(value: Any) -> list[Any]:
    return [leaf for leaf in jax.tree.leaves(value) if type(leaf) is ArrayImpl]


def _report_losses(error: BaseException, names: Iterable[str]) -> None:
    if not (lost := list(dict.fromkeys(names))):
        return
    listed = ", ".join(f"`{name}`" for name in lost[:_LISTED_NAMES])
    listed += f" and {len(lost) - _LISTED_NAMES} more" * (len(lost) > _LISTED_NAMES)
    note = f"The call had already overwritten what was donated as {listed}"
    if isinstance(error, WorkbenchError):
        error.message = f"{error.message.rstrip('.')}. {note}"
        error.args = (error.message,)
    else:
        error.add_note(note)
