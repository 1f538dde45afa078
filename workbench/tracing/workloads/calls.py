"""The kinds of workload."""

import copy
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.runtime import Shape, get_global_func
from workbench.runtime.builtins import SequenceState, State, states_in
from workbench.runtime.values import map_tensors
from workbench.tracing.workloads.request import copied
from workbench.tracing.workloads.stages import Runner, Stages

_SAMPLED_ELEMENTS = 256


class Workload(Protocol):
    """Calls that every stage of a trace can be given, in terms of the original's signatures."""

    @property
    def function(self) -> str:
        """The name to use in messages."""

    @property
    def functions(self) -> Sequence[str]:
        """If there are several, the result is a tuple with an entry that each of them is to answer for."""

    @property
    def is_extreme(self) -> bool:
        """Whether the values are so far from the usual ones that only a gross difference counts."""

    def run(self, runner: Runner) -> Any:
        """Makes the calls from fresh state. The result holds only arrays, numbers, shapes and tuples."""


def frozen(value: Any) -> Any:
    """The value with each cache replaced by what it holds now."""
    if type(value) is tuple:
        return tuple(map(frozen, value))
    return value.contents() if isinstance(value, State) else value


@dataclass(frozen=True, eq=False)
class SingleCall:
    """One call of a Relax function or of a kernel.

    A kernel is given all of its buffers. Its result is the buffer that it writes, or a tuple of several.
    """

    function: str
    args: Sequence[Any]
    stages: Stages = field(default_factory=Stages, repr=False)
    is_extreme: bool = False

    @property
    def functions(self) -> Sequence[str]:
        return (self.function,)

    def run(self, runner: Runner) -> Any:
        return frozen(self.stages.call(runner, self.function, self.args))


@dataclass(frozen=True, slots=True)
class Made:
    """In the arguments of a session's call, one of the objects that its first calls made."""

    index: int


class Turn(NamedTuple):
    """One call of a session."""

    function: str
    args: tuple[Any, ...]
    batch: tuple[int, ...] = ()
    """How many tokens it adds to the first sequences of a paged cache. Empty if it is no forward pass."""

    def take(self, call: Callable[[str, Sequence[Any]], Any], objects: Sequence[Any]) -> Any:
        args = _replaced(self.args, lambda value: objects[value.index] if isinstance(value, Made) else value)
        caches = [cache for cache in states_in(args) if isinstance(cache, SequenceState) and self.batch]
        sequences = Shape(range(len(self.batch)))
        for cache in caches:
            for new in (number for number in sequences if number not in cache.sequences):
                cache.add_sequence(new)
            get_global_func("vm.builtin.kv_state_begin_forward")(cache, sequences, Shape(self.batch))
        result = call(self.function, args)
        for cache in caches:
            cache.end_forward()
        return result


@dataclass(frozen=True, eq=False)
class Session:
    """Calls that share caches: the user's, or those that the `creators` return.

    The result has an entry for each turn, and then one for the caches as the last turn leaves them.
    """

    creators: Sequence[Turn]
    turns: Sequence[Turn]
    stages: Stages = field(repr=False)
    is_extreme: bool = False

    @property
    def function(self) -> str:
        return self.functions[0]

    @property
    def functions(self) -> Sequence[str]:
        return *(turn.function for turn in self.turns), self.turns[-1].function

    def run(self, runner: Runner) -> Any:
        call, copies = partial(self.stages.call, runner), dict[int, Any]()

        def fresh(value: Any) -> Any:
            return copy.deepcopy(value, copies) if isinstance(value, State) else value

        objects = flattened(tuple(creator.take(call, ()) for creator in self.creators))
        turns = [turn._replace(args=_replaced(turn.args, fresh)) for turn in self.turns]
        results = [frozen(turn.take(call, objects)) for turn in turns]
        return *results, _held_by([objects, *(turn.args for turn in turns)])


class _Copies:
    """Copies of a script's arguments. Weights that it passes again and again are copied and digested once."""

    def __init__(self) -> None:
        self._earlier: dict[Hashable, Any] = {}
        self._latest: dict[Hashable, Any] = {}

    def next_run(self) -> None:
        """Forget those that the last run did not use."""
        self._earlier, self._latest = self._latest, {}

    def of(self, array: Any) -> Any:
        key = array.shape, array.dtype, array.flat[:: array.size // _SAMPLED_ELEMENTS | 1].tobytes()
        kept = self._latest.get(key, self._earlier.get(key))
        if kept is None or not np.array_equal(_words(kept), _words(array)):
            kept = array.copy()
        self._latest[key] = kept
        return kept


def _words(array: Any) -> Any:
    """Its bits, in which -0.0 differs from 0.0 and a NaN equals itself."""
    return array.ravel().view(np.uint8 if array.nbytes % 8 else np.uint64)


@dataclass(eq=False)
class Scripted:
    """The calls that a user's function makes, as in `lambda vm: vm["prefill"](ids)`."""

    script: Callable[[Any], object]
    stages: Stages = field(repr=False)
    functions: Sequence[str] = ("main",)
    """Those that it called on its first run, and the last of them again for the caches."""
    is_extreme: bool = False
    _has_run: bool = False
    _copies: _Copies = field(default_factory=_Copies, repr=False)

    @property
    def function(self) -> str:
        return self.functions[0]

    def run(self, runner: Runner) -> Any:
        self._copies.next_run()
        machine = _ScriptedMachine(partial(self.stages.call, runner), self._copies)
        self.script(machine)
        if not self._has_run:
            if not machine.called:
                raise WorkbenchError('`inputs` must call a function, as in `lambda vm: vm["main"](x)`')
            self.functions, self._has_run = (*machine.called, machine.called[-1]), True
        return *machine.results, _held_by(machine.caches)


class _ScriptedMachine:
    """Stands where TVM's `VirtualMachine` would."""

    def __init__(self, call: Callable[[str, Sequence[Any]], Any], copies: _Copies) -> None:
        self._call, self._copies = call, copies
        self.called: list[str] = []
        self.results: list[Any] = []
        self.caches: list[State] = []

    def __getitem__(self, name: str) -> Callable[..., Any]:
        def function(*args: Any) -> Any:
            caches = states_in(args)
            # The script drives the caches, so they stay its own. It may go on to change an array.
            result = self._call(name, copied(args, {id(cache): cache for cache in caches}, self._copies.of))
            self.called.append(name)
            self.results.append(copied(frozen(result)))
            self.caches += caches
            return map_tensors(result, copy.copy)  # later stages share the array that a kernel gave

        return function


@dataclass(frozen=True, slots=True)
class Unavailable:
    """A function that cannot be checked. It is kept, so that the trace says so."""

    function: str
    reason: str
    is_extreme: bool = False

    @property
    def functions(self) -> Sequence[str]:
        return (self.function,)

    def run(self, runner: Runner) -> Any:
        raise UnsupportedError(self.reason)


def flattened(value: Any) -> list[Any]:
    """The parts of a run-time value that are not tuples."""
    return [part for each in value for part in flattened(each)] if type(value) is tuple else [value]


def _replaced(value: Any, change: Callable[[Any], Any]) -> Any:
    return tuple(_replaced(each, change) for each in value) if type(value) is tuple else change(value)


def _held_by(values: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(cache.contents() for cache in {id(cache): cache for cache in states_in(values)}.values())
