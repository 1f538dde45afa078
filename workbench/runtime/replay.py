"""The fast path for a repeated call: the XLA programs of an earlier call, with no interpreter between them.

Unless the host runs an operator or takes a branch, its checks and decisions depend only on the arguments'
signature: their shapes, dtypes and devices, and the values of the scalars. So the first call with a signature
records which arrays each program took and gave, and later calls go straight from one program to the next.
"""

from collections.abc import Hashable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import ReferenceType, ref

import jax
import numpy as np
from jax._src.array import ArrayImpl
from jax.tree_util import tree_flatten, tree_leaves

from workbench.runtime import settings
from workbench.runtime.executable import Executable
from workbench.runtime.values import Shape, is_tensor

if TYPE_CHECKING:
    from workbench.runtime.jitted import Jitted


class _Step(NamedTuple):
    """One program's run. A call's arrays are numbered: first its arguments, then the others as they arise."""

    jitted: "Jitted"
    executable: ReferenceType[Executable]
    """It is weak, so that a program is freed when the caches evict it."""
    tree: Any
    operands: list[int]
    result_tree: Any
    results: slice
    dying: list[int]


class Replay:
    """It holds the module's constants, and no array of any call. Make it under `settings.running`."""

    def __init__(self, steps: Sequence[_Step], later: Sequence[Any], tree: Any, kept: Sequence[int]) -> None:
        self._steps, self._later, self._tree, self._kept = steps, later, tree, kept
        self._precision = settings.matmul_precision()
        self.is_read_at_once = False
        """Whether the caller copies each result to NumPy, and so waits for it."""
        self.is_in_place = False
        """Whether the results arise where the function's signature puts them."""

    def executables(self) -> list[Executable] | None:
        """None if one was evicted."""
        executables: list[Any] = [step.executable() for step in self._steps]
        return None if None in executables else executables

    def run(self, executables: Sequence[Executable], args: tuple[Any, ...]) -> Any:
        arrays = tree_leaves(args)
        arrays += self._later
        read = arrays.__getitem__
        for step, executable in zip(self._steps, executables, strict=True):
            given = step.tree.unflatten(map(read, step.operands))
            arrays[step.results] = tree_leaves(step.jitted.run_again(executable, given, self._precision))
            for at in step.dying:
                arrays[at] = None
        return self._tree.unflatten(map(read, self._kept))


class _DirectReplay(Replay):
    """One program takes the call's arguments and gives its results, so no array needs a number."""

    def executables(self) -> list[Executable] | None:
        return None if (executable := self._steps[0].executable()) is None else [executable]

    def run(self, executables: Sequence[Executable], args: tuple[Any, ...]) -> Any:
        (executable,) = executables
        call = (self.is_read_at_once and executable.unwaited) or executable
        return self._steps[0].jitted.run_again(call, args, self._precision)


class Recorder:
    """Follows one call's arrays by their identity, and keeps none but the constants alive."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.is_valid = True
        self.needs_host = False
        """Whether the function itself stands in the way, and not just these arguments."""
        self._steps: list[_Step] = []
        self._numbers: dict[int, tuple[ReferenceType[Any], int]] = {}
        self._tree: Any
        leaves, self._tree = tree_flatten(args)
        self._arrays: list[Any] = [None] * len(leaves)
        self._arguments = len(leaves)
        for at, leaf in enumerate(leaves):
            leaves[at] = leaf if self._number(leaf) is None else _view(leaf)
            self._note(leaves[at], at)
        self.args = self._tree.unflatten(leaves)
        """What the call must take: the same arguments, with no object twice among them."""

    def on_host(self) -> None:
        self.is_valid, self.needs_host = False, True

    def constant(self, array: Any) -> None:
        if (at := self._number(array)) is None:
            self._note(array, self._added(array))
        elif at < self._arguments:  # its uses as the one cannot be told from those as the other
            self.is_valid = False

    def moved(self, old: Any, new: Any) -> None:
        if new is old or (at := self._number(old)) is None:
            return
        if self._arrays[at] is not None:
            self.constant(new)
        elif type(old) is np.ndarray:  # an executable takes NumPy arrays to its devices, but no others
            self._note(new, at)

    def ran(self, jitted: "Jitted", executable: Executable, args: Any, results: Any) -> None:
        operands, tree = tree_flatten(args)
        numbers, start = list(map(self._known, operands)), len(self._arrays)
        made, result_tree = tree_flatten(results)
        for array in made:
            self._note(array, self._added(None))
        span = slice(start, len(self._arrays))
        self._steps.append(_Step(jitted, ref(executable), tree, numbers, result_tree, span, []))

    def replay(self, result: Any) -> Replay | None:
        leaves, tree = tree_flatten(result)
        kept = [self._known(leaf) if is_tensor(leaf) else self._added(leaf) for leaf in leaves]
        needed = {*kept, *range(self._arguments)}
        for step in reversed(self._steps):
            step.dying.extend({*step.operands, *range(step.results.start, step.results.stop)} - needed)
            needed.update(step.dying)
        kind = _DirectReplay if self._is_direct(tree, kept) else Replay
        return kind(self._steps, self._arrays[self._arguments :], tree, kept) if self.is_valid else None

    def _is_direct(self, result_tree: Any, kept: list[int]) -> bool:
        if len(self._steps) != 1:
            return False
        (step,), numbers = self._steps, list(range(len(self._arrays)))
        takes_all = (step.tree, step.operands) == (self._tree, numbers[: self._arguments])
        return takes_all and (step.result_tree, numbers[step.results]) == (result_tree, kept)

    def _added(self, value: Any) -> int:
        self._arrays.append(value)
        return len(self._arrays) - 1

    def _note(self, array: Any, number: int) -> None:
        if type(array) in (np.ndarray, ArrayImpl):
            self._numbers[id(array)] = ref(array), number

    def _number(self, array: Any) -> int | None:
        entry = self._numbers.get(id(array))
        return entry[1] if entry and entry[0]() is array else None

    def _known(self, array: Any) -> int:
        self.is_valid &= (at := self._number(array)) is not None
        return at or 0


def _view(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array.view()
    shards = [shard.data for shard in array.addressable_shards]
    return jax.make_array_from_single_device_arrays(array.shape, array.sharding, shards)


recording: ContextVar[Recorder | None] = ContextVar("recording", default=None)


class Replays:
    """A function's replays, by the signature of the arguments and the user's JAX settings."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._all: dict[Hashable, Replay] = {}
        self._latest: tuple[Hashable, Replay | None] = None, None

    def get(self, args: tuple[Any, ...]) -> Replay | None:
        if not self._all:
            return None
        key, (latest_key, latest) = (settings.snapshot(), _signature(args)), self._latest
        # JAX hashes types and shardings in Python. To compare them is free where they are the same objects.
        if key == latest_key:
            return latest
        self._latest = key, (found := self._all.get(key))
        return found

    def add(self, args: tuple[Any, ...], replay: Replay) -> None:
        if not settings.allows_direct_calls():
            return
        if len(self._all) == self._capacity:
            self._all.clear()
        self._all[settings.snapshot(), _signature(args)] = replay
        self._latest = None, None


def _signature(values: Sequence[Any]) -> Hashable:
    found: list[Any] = []
    for x in values:
        if (kind := type(x)) is ArrayImpl:
            found += x.aval, x.sharding
        elif kind is np.ndarray or isinstance(x, np.generic):
            found += x.shape, x.dtype
        elif kind is tuple:
            found += tuple, _signature(x)
        else:  # what is not known to be fixed by its `repr` equals nothing
            found += kind, repr(x) if kind in (Shape, int, float, bool) else object()
    return tuple(found)
