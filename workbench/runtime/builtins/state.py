"""What the objects that keep a model's state between calls have in common."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Self, TypeVar

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import dtype_name, is_float
from workbench.ops.backend import Backend
from workbench.runtime.builtins.callbacks import call_in_place
from workbench.runtime.builtins.declaration import NDArray, builtin, require
from workbench.runtime.builtins.workers import WorkerLocal
from workbench.runtime.values import Shape

SequenceT = TypeVar("SequenceT")


class State(WorkerLocal, ABC):
    """An object that builtins change in place. `copy.deepcopy` gives one that changes independently."""

    @abstractmethod
    def contents(self) -> tuple[NDArray, ...]:
        """Copies of what it holds, without the room that is only reserved."""

    @property
    def kernels_not_run(self) -> tuple[str, ...]:
        """The names of the kernels that it was given, and whose work it does without running them."""
        return ()

    def sample_arguments(self, kernel: str) -> tuple[Any, ...] | None:
        """Seeded arguments such as TVM would give one of those kernels, or None if they are not known."""
        return None


def states_in(value: Any) -> list[State]:
    if type(value) in (tuple, list):
        return [state for each in value for state in states_in(each)]
    return [value] if isinstance(value, State) else []


def dtype_to_keep(kept: np.dtype[Any], given: np.dtype[Any]) -> np.dtype[Any]:
    """TVM takes only the cache's own dtype. A wider float is taken too, so that a trace can widen a model."""
    is_wider = all(is_float(dtype_name(each)) for each in (kept, given)) and given.itemsize > kept.itemsize
    require(given == kept or is_wider, f"dtype mismatch: the cache holds {kept}, and is given {given}")
    return given


@dataclass(frozen=True, slots=True)
class HeldFunction:
    """A kernel or a Python function that a state was given. Copies of the state share it."""

    function: Any

    @property
    def kernel(self) -> Any:
        """The executor's `Kernel`, or None for a Python function."""
        return self.function if hasattr(self.function, "run_in_place") else None

    def __call__(self, xp: Backend, *args: Any) -> None:
        call_in_place(xp, self.function, *args)

    def __deepcopy__(self, memo: Mapping[int, Any]) -> Self:
        return self


@dataclass(eq=False, repr=False)
class SequenceState(State, Generic[SequenceT]):
    """The state of several sequences, by their ids. A forward pass appends tokens to a batch of them.

    A call that raises changes nothing.
    """

    sequences: dict[int, SequenceT] = field(default_factory=dict, init=False)
    batch: dict[int, int] = field(default_factory=dict, init=False)
    """How many tokens the latest forward pass appends to each of its sequences."""

    @abstractmethod
    def _new(self) -> SequenceT: ...

    @abstractmethod
    def _forked(self, parent: SequenceT, position: int) -> SequenceT: ...

    @abstractmethod
    def _pop(self, sequence: SequenceT, count: int) -> None: ...

    @abstractmethod
    def _begin(self, xp: Backend, batch: dict[int, int], parents: Shape | None) -> None: ...

    @abstractmethod
    def _end(self) -> None: ...

    def sequence(self, seq_id: int) -> SequenceT:
        if seq_id not in self.sequences:
            raise WorkbenchError(f'The sequence "{seq_id}" cannot be found in KV cache.')
        return self.sequences[seq_id]

    def current_batch(self) -> dict[int, int]:
        require(self.batch, "no forward pass has begun. Call vm.builtin.kv_state_begin_forward first.")
        return self.batch

    def _require_unused(self, seq_id: int) -> None:
        require(seq_id not in self.sequences, f'The sequence "{seq_id}" is already in the KV cache.')

    def _changed(self, seq_id: int) -> None:
        """A forward pass cannot go on once one of its sequences has changed."""
        if seq_id in self.batch:
            self.batch = {}

    @builtin("vm.builtin.kv_state_clear")
    def clear(self) -> None:
        self.sequences, self.batch = {}, {}

    @builtin("vm.builtin.kv_state_add_sequence")
    def add_sequence(self, seq_id: int) -> None:
        self._require_unused(seq_id)
        self.sequences[seq_id] = self._new()

    @builtin("vm.builtin.kv_state_remove_sequence")
    def remove_sequence(self, seq_id: int) -> None:
        self.sequence(seq_id)
        del self.sequences[seq_id]
        self._changed(seq_id)

    @builtin("vm.builtin.kv_state_fork_sequence")
    def fork_sequence(self, parent_id: int, child_id: int, position: int = -1) -> None:
        """Starts a sequence with the first `position` tokens of another, or with all of them."""
        parent = self.sequence(parent_id)
        self._require_unused(child_id)
        self.sequences[child_id] = self._forked(parent, position)
        self._changed(parent_id)

    @builtin("vm.builtin.kv_state_popn")
    def popn(self, seq_id: int, count: int) -> None:
        """Forgets the last `count` tokens of a sequence."""
        require(count >= 0, f"The length of popping {count} cannot be negative.")
        self._pop(self.sequence(seq_id), count)
        if count:
            self._changed(seq_id)

    @builtin("vm.builtin.kv_state_begin_forward")
    def begin_forward(
        self, seq_ids: Shape, lengths: Shape, parents: Shape | None = None, *, xp: Backend
    ) -> None:
        """Says whose tokens the next calls of the model are given, in order, and how many each has."""
        require(len(seq_ids) == len(lengths), f"{len(seq_ids)} sequences cannot take {len(lengths)} lengths")
        require(
            len(set(seq_ids)) == len(seq_ids) > 0, f"a batch needs distinct sequences, not {list(seq_ids)}"
        )
        require(min(lengths) > 0, f"Append with length {min(lengths)} is not allowed.")
        for seq_id in seq_ids:
            self.sequence(seq_id)
        self._begin(xp, batch := dict(zip(seq_ids, lengths, strict=True)), parents)
        self.batch = batch

    @builtin("vm.builtin.kv_state_end_forward")
    def end_forward(self) -> None:
        self._end()
