"""The recurrent state of models such as RWKV: some tensors for each layer and sequence, with a short history.

It is laid out as TVM's is, and the module's own kernels read and write it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from workbench import limits
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import (
    Destination,
    HostArray,
    HostValue,
    NDArray,
    builtin,
    require,
)
from workbench.runtime.builtins.state import HeldFunction, SequenceState
from workbench.runtime.values import Shape, is_tensor


@dataclass(slots=True)
class _Slot:
    """Where a sequence is in the tensors, whose first two axes are its row and a ring of past steps."""

    row: int
    step: int = 0
    undoable: int = 0


@dataclass(eq=False, repr=False)
class RNNState(SequenceState[_Slot]):
    rows: int
    history: int
    initial: Sequence[NDArray]
    getters: Sequence[HeldFunction]
    setters: Sequence[HeldFunction]
    tensors: list[list[NDArray]]
    """By layer, and then by state."""

    def contents(self) -> tuple[NDArray, ...]:
        """For each sequence by its id, each layer's states."""
        slots = (self.sequences[seq_id] for seq_id in sorted(self.sequences))
        return tuple(np.array(x[at.row, at.step]) for at in slots for layer in self.tensors for x in layer)

    def __repr__(self) -> str:
        return f"<RNNState of {len(self.tensors)} layers, with the sequences {sorted(self.sequences)}>"

    def _free_row(self) -> int:
        require(len(self.sequences) < self.rows, "The Sequence slot is full, cannot accept new sequence.")
        return min(set(range(len(self.sequences) + 1)) - {slot.row for slot in self.sequences.values()})

    def _new(self) -> _Slot:
        row = self._free_row()
        for layer in self.tensors:
            for tensor, initial in zip(layer, self.initial, strict=True):
                tensor[row, 0] = initial
        return _Slot(row)

    def _forked(self, parent: _Slot, position: int) -> _Slot:
        """As in TVM, the position is not looked at."""
        row = self._free_row()
        for layer in self.tensors:
            for tensor in layer:
                tensor[row] = tensor[parent.row]
        return replace(parent, row=row)

    def _pop(self, sequence: _Slot, count: int) -> None:
        require(count <= sequence.undoable, f"The sequence only has {sequence.undoable} available history.")
        sequence.step, sequence.undoable = (sequence.step - count) % self.history, sequence.undoable - count

    def _begin(self, xp: Backend, batch: dict[int, int], parents: Shape | None) -> None:
        chains = tuple(parent for length in batch.values() for parent in range(-1, length - 1))
        require(parents in (None, chains), "RNN state only supports chains as token trees.")

    def _end(self) -> None:
        for seq_id, length in self.batch.items():
            slot = self.sequences[seq_id]
            slot.step = (slot.step + 1) % self.history
            slot.undoable = min(slot.undoable + 1, self.history - 1) if length == 1 else 0
        self.batch = {}

    def _tensor(self, layer: int, index: int) -> NDArray:
        is_held = 0 <= layer < len(self.tensors) and 0 <= index < len(self.initial)
        require(is_held, f"there is no state {index} of layer {layer}")
        return self.tensors[layer][index]

    def _addresses(self) -> NDArray:
        slots = [self.sequences[seq_id] for seq_id in self.current_batch()]
        return np.array([[slot.row for slot in slots], [slot.step for slot in slots]], np.int32)

    @builtin("vm.builtin.rnn_state_get")
    def get(self, layer: int, index: int, out: Destination, *, xp: Backend) -> None:
        tensor = self._tensor(layer, index)
        self.getters[index](xp, tensor, *self._addresses(), replace(out, is_allocated=True))

    @builtin("vm.builtin.rnn_state_set")
    def set(self, layer: int, index: int, data: HostArray, *, xp: Backend) -> Self:
        """Writes the next step, which `kv_state_end_forward` makes the current one."""
        tensor = replace(StorageView.holding(self._tensor(layer, index)), is_allocated=True)
        self.setters[index](xp, tensor, *self._addresses(), data)
        self.tensors[layer][index] = np.array(tensor.read(xp))
        return self

    @builtin("vm.builtin.rnn_state_debug_get")
    def debug_get(self, layer: int, index: int, seq_id: int) -> NDArray:
        slot = self.sequence(seq_id)
        return np.array(self._tensor(layer, index)[slot.row, slot.step])


@builtin("vm.builtin.rnn_state_create")
def _create(
    layers: int,
    rows: int,
    history: int,
    getters: tuple[Any, ...],
    setters: tuple[Any, ...],
    initial: HostValue,
    *,
    xp: Backend,
) -> RNNState:
    require(
        min(layers, rows, history) > 0, "it needs at least one layer, one sequence and one step of history"
    )
    require(isinstance(initial, tuple | list) and all(map(is_tensor, initial)), "`initial` must list tensors")
    require(
        len(getters) == len(setters) == len(initial) > 0, "each state needs a getter, a setter and a value"
    )
    limits.TENSOR_BYTES.check(layers * rows * history * sum(each.nbytes for each in initial))
    tensors = [
        [np.array(xp.uninitialized((rows, history, *x.shape), x.dtype)) for x in initial]
        for _ in range(layers)
    ]
    held = [list(map(HeldFunction, functions)) for functions in (getters, setters)]
    return RNNState(rows, history, list(map(np.array, initial)), held[0], held[1], tensors)
