"""The sequences of a paged cache: adding, forking and shortening them, and making room for a forward pass."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.ops.backend import Backend
from workbench.runtime.builtins.declaration import (
    Destination,
    NDArray,
    builtin,
    require,
    require_shape,
    store,
)
from workbench.runtime.builtins.paged.config import Config
from workbench.runtime.builtins.paged.sequences import Page, TokenSequence
from workbench.runtime.builtins.state import SequenceState
from workbench.runtime.values import Shape


class Appending(NamedTuple):
    """One sequence's part in a forward pass."""

    sequence: TokenSequence
    rows: slice
    """Where its new tokens are in the batch's tensors."""
    positions: NDArray
    past: dict[int, NDArray]
    """Its keys and values from before the pass. The new tokens see even those that the window then drops."""
    kept: NDArray


@dataclass(eq=False, repr=False)
class PagedSequences(SequenceState[TokenSequence]):
    config: Config
    dtype: np.dtype[Any]
    _appending: list[Appending] = field(default_factory=list, init=False)

    def contents(self) -> tuple[NDArray, ...]:
        """For each sequence by its id, its keys and then its values: (layer, token, head, feature)."""
        return tuple(part for seq_id in sorted(self.sequences) for part in self._keys_and_values(seq_id))

    def _keys_and_values(self, seq_id: int) -> NDArray:
        layers = [held.astype(self.dtype) for held in self.sequence(seq_id).layers.values()]
        return np.moveaxis(np.stack(layers), 2, 0)

    def _pages(self, without: TokenSequence | None = None) -> set[Page]:
        return {
            page for each in self.sequences.values() if each is not without for page in each.pages.values()
        }

    def _require_room(self, pages: set[Page]) -> None:
        require(len(pages) <= self.config.pages, "The KV cache is full. No page can be allocated.")

    def _new(self) -> TokenSequence:
        return TokenSequence(
            self.config.page_size, dict.fromkeys(self.config.kinds, self.config.empty(self.dtype))
        )

    def _forked(self, parent: TokenSequence, position: int) -> TokenSequence:
        position = parent.length if position == -1 else position
        require(
            0 <= position <= parent.length, f"a sequence of {parent.length} cannot be forked at {position}"
        )
        is_stable = parent.window is None or position <= parent.sinks
        require(is_stable, f"a sequence with a window can only be forked within sink size = {parent.sinks}")
        child = parent.start(position)
        self._require_room(self._pages() | set(child.pages.values()))
        child.mark_fork()
        return child

    def _pop(self, sequence: TokenSequence, count: int) -> None:
        require(
            count <= sequence.length, f"The sequence only has length {sequence.length}, not {count} to pop."
        )
        length, others = sequence.length - count, self._pages(without=sequence)
        if sequence.window is not None and length < sequence.prefix:
            raise UnsupportedError("a sequence with a window cannot be popped to before the point of a fork")
        if count and sequence.pages.get(length // sequence.page_size) in others:
            start = sequence.start(length)
            self._require_room(others | set(start.pages.values()))
            start.mark_fork()
            sequence.layers, sequence.length, sequence.pages = start.layers, start.length, start.pages
        else:
            sequence.truncate(length)

    @builtin("vm.builtin.attention_kv_cache_enable_sliding_window_for_seq")
    def enable_sliding_window(self, seq_id: int, window: int, sinks: int) -> None:
        """From now on the sequence keeps `window` tokens: its first `sinks`, and the latest."""
        config, sequence = self.config, self.sequence(seq_id)
        require(config.slides or config.has_sliding_layers, "The KV cache does not support sliding window.")
        require(0 <= sinks < window, "The attn sink size should be less than the sliding window size.")
        require(sequence.window is None, "A sequence cannot be enabled twice for sliding window.")
        if config.slides:  # with sliding layers, TVM accepts a window and forgets nothing
            require(sequence.prefix <= window, f"the window cannot hold a shared prefix of {sequence.prefix}")
            sequence.window, sequence.sinks = window, max(sinks, sequence.prefix)

    @builtin("vm.builtin.attention_kv_cache_empty")
    def is_empty(self) -> bool:
        return not self.sequences

    @builtin("vm.builtin.attention_kv_cache_get_num_available_pages")
    def available_pages(self) -> int:
        return self.config.pages - len(self._pages())

    @builtin("vm.builtin.attention_kv_cache_get_sequence_length")
    def sequence_length(self, seq_id: int) -> int:
        return self.sequence(seq_id).length

    @builtin("vm.builtin.attention_kv_cache_get_total_sequence_length")
    def total_sequence_length(self) -> int:
        return sum(sequence.length for sequence in self.sequences.values())

    @builtin("vm.builtin.attention_kv_cache_debug_get_kv")
    def debug_get_kv(self, seq_id: int, start: int, end: int, keys: Destination, values: Destination) -> None:
        length = self.sequence(seq_id).length
        require(0 <= start < end <= length, f"a sequence of {length} has no tokens from {start} to {end}")
        held = self._keys_and_values(seq_id)[:, :, start:end]
        require_shape(values, held[1].shape, "values")
        store(keys, held[0], "keys")
        store(values, held[1], "values")

    def _begin(self, xp: Backend, batch: dict[int, int], parents: Shape | None) -> None:
        if parents is not None:
            raise UnsupportedError("attention over a tree of tokens is not supported")
        total, most = sum(batch.values()), self.config.chunk_size
        require(total <= most, f"the batch has {total} tokens, but the prefill chunk size is {most}")
        appending, resized, row = [], {}, 0
        for seq_id, count in batch.items():
            sequence = self.sequences[seq_id]
            positions, kept = sequence.length + np.arange(count, dtype=np.int32), sequence.kept(count)
            appending.append(
                Appending(sequence, slice(row, row := row + count), positions, sequence.layers, kept)
            )
            forgotten = sequence.forgotten + sequence.length + count - len(kept)
            resized[seq_id] = len(kept), forgotten, sequence.pages_for(len(kept), forgotten)
        tables = (resized[at][2] if at in resized else each.pages for at, each in self.sequences.items())
        self._require_room({page for table in tables for page in table.values()})
        for each, sizes in zip(appending, resized.values(), strict=True):
            each.sequence.length, each.sequence.forgotten, each.sequence.pages = sizes
            unwritten = xp.uninitialized(
                (len(each.positions), *self.config.empty(self.dtype).shape[1:]), self.dtype
            )
            each.sequence.layers = {
                at: np.concatenate([kv, unwritten])[each.kept] for at, kv in each.past.items()
            }
        self._appending = appending

    def _end(self) -> None:
        """As in TVM, the batch stays until the next begins."""

    def _parts(self, layer: int) -> list[Appending]:
        self.current_batch()
        require(layer in self.config.kinds, f"the cache has no layer {layer}")
        return self._appending

    @builtin("vm.builtin.attention_kv_cache_get_query_positions")
    def query_positions(self) -> NDArray:
        self.current_batch()
        return np.concatenate([each.positions for each in self._appending])
