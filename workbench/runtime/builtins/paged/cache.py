"""The builtins of the paged cache.

Of the kernels that it is given, it runs only the one that splits and rotates qkv, because RoPE's scaling and
the number of rotated features are written nowhere else.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from workbench.errors import UnsupportedError
from workbench.ir.dtypes import float_info
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import (
    AnyTensor,
    Destination,
    HostArray,
    HostValue,
    NDArray,
    builtin,
    require,
    require_shape,
    store,
)
from workbench.runtime.builtins.paged.attention import attend, merge, rotate
from workbench.runtime.builtins.paged.config import AttentionKind, Config, RopeMode, by_role
from workbench.runtime.builtins.paged.sequences import Page, TokenSequence
from workbench.runtime.builtins.state import SequenceState, dtype_to_keep
from workbench.runtime.values import Shape, is_tensor

_DEFAULT_LAYER_WINDOW = 1024
_COALESCED_BATCH = 32
"""From this many sequences with one prefix, TVM may decode as it prefills."""
_PROBED_POSITIONS = (1, 30, 1000, 20_000)


class _Appending(NamedTuple):
    """One sequence's part in a forward pass."""

    sequence: TokenSequence
    rows: slice
    """Where its new tokens are in the batch's tensors."""
    positions: NDArray
    past: dict[int, NDArray]
    """Its keys and values from before the pass. The new tokens see even those that the window then drops."""
    kept: NDArray


@dataclass(eq=False, repr=False)
class PagedKVCache(SequenceState[TokenSequence]):
    config: Config
    dtype: np.dtype[Any]
    _appending: list[_Appending] = field(default_factory=list, init=False)
    _has_rotated: bool = field(default=False, init=False)
    _has_plain_rope: bool = field(default=False, init=False)

    def contents(self) -> tuple[NDArray, ...]:
        """For each sequence by its id, its keys and then its values: (layer, token, head, feature)."""
        return tuple(part for seq_id in sorted(self.sequences) for part in self._keys_and_values(seq_id))

    def _keys_and_values(self, seq_id: int) -> NDArray:
        layers = [held.astype(self.dtype) for held in self.sequence(seq_id).layers.values()]
        return np.moveaxis(np.stack(layers), 2, 0)

    @property
    def kernels_not_run(self) -> tuple[str, ...]:
        ran = "split_rotary" if self._has_rotated else None
        held = (
            each for role, functions in self.config.functions.items() if role != ran for each in functions
        )
        return tuple(dict.fromkeys(each.kernel_name for each in held if each.kernel_name))

    def __repr__(self) -> str:
        lengths = {seq_id: sequence.length for seq_id, sequence in self.sequences.items()}
        return f"<PagedKVCache of {len(self.config.kinds)} layers, {self.dtype}, with the lengths {lengths}>"

    # Sequences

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

    # A forward pass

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
                _Appending(sequence, slice(row, row := row + count), positions, sequence.layers, kept)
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

    def _parts(self, layer: int) -> list[_Appending]:
        self.current_batch()
        require(layer in self.config.kinds, f"the cache has no layer {layer}")
        return self._appending

    @builtin("vm.builtin.attention_kv_cache_get_query_positions")
    def query_positions(self) -> NDArray:
        self.current_batch()
        return np.concatenate([each.positions for each in self._appending])

    def _require_heads(self, heads: int, **tensors: Any) -> None:
        for name, tensor in tensors.items():
            require_shape(tensor, (sum(self.current_batch().values()), heads, self.config.head_size), name)
            self.dtype = dtype_to_keep(self.dtype, tensor.dtype)

    @builtin("vm.builtin.attention_kv_cache_attention_with_fused_qkv")
    def attention_with_fused_qkv(
        self, layer: int, scale: float, qkv: HostArray, out: Destination, *, xp: Backend
    ) -> None:
        """Splits and rotates `qkv`, attends causally over each sequence, and stores the keys and values.

        Rows after the batch's tokens are padding, and stay as they were in `out`.
        """
        config, parts, positions = self.config, self._parts(layer), self.query_positions()
        require(qkv.ndim == 3, f"`qkv` must have rank 3, not the shape {qkv.shape}")
        require_shape(out, (len(qkv), config.query_heads, config.head_size), "out")
        qkv = qkv[: len(positions)]
        out = StorageView.within(out.storage, out.start, (len(qkv), *out.shape[1:]), out.dtype)
        self._require_heads(config.query_heads + 2 * config.kv_heads, qkv=qkv)
        self._require_heads(config.query_heads, out=out)
        q, k, v = self._split_rotary(xp, qkv, positions, config.rope_mode == RopeMode.NORMAL)
        self.attention_with_shared_kv(layer, scale, q, k, v, out, xp=xp)
        for each in parts:
            new = np.stack([k[each.rows], v[each.rows]], axis=1)
            each.sequence.layers[layer] = np.concatenate([each.past[layer].astype(new.dtype), new])[each.kept]

    @builtin("vm.builtin.attention_kv_cache_attention_with_shared_kv")
    def attention_with_shared_kv(
        self,
        layer: int,
        scale: float,
        q: HostArray,
        k: HostArray,
        v: HostArray,
        out: Destination,
        *,
        xp: Backend,
    ) -> None:
        """Attends over another layer's past and the new `k` and `v`, which that layer has stored already."""
        self._require_heads(self.config.query_heads, q=q, out=out)
        self._require_heads(self.config.kv_heads, k=k, v=v)
        new = np.stack([k, v], axis=1)
        seen = (
            np.concatenate([each.past[layer].astype(new.dtype), new[each.rows]])
            for each in self._parts(layer)
        )
        store(out, self._attention(xp, layer, scale, q, seen, is_causal=True)[0], "out")

    @builtin("vm.builtin.attention_kv_cache_self_attention")
    def self_attention(
        self,
        layer: int,
        scale: float,
        q: HostArray,
        k: HostArray,
        v: HostArray,
        out: Destination,
        lse: Destination,
        *,
        xp: Backend,
    ) -> None:
        """Causal attention among the new tokens alone."""
        self._require_heads(self.config.kv_heads, k=k, v=v)
        new = np.stack([k, v], axis=1)
        self._partial_attention(
            xp, layer, scale, q, (new[each.rows] for each in self._parts(layer)), out, lse, True
        )

    @builtin("vm.builtin.attention_kv_cache_cross_attention")
    def cross_attention(
        self, layer: int, scale: float, q: HostArray, out: Destination, lse: Destination, *, xp: Backend
    ) -> None:
        """Attention over the stored tokens. As in TVM, a decode step without windows sees its own too."""
        parts = self._parts(layer)
        is_decode = not self.config.slides and set(self.batch.values()) == {1}
        if is_decode and sum(each.sequence.prefix > 0 for each in parts) >= _COALESCED_BATCH:
            raise UnsupportedError("cross attention is not supported in a decode step of so many forks")
        seen = ((each.sequence.layers if is_decode else each.past)[layer] for each in parts)
        self._partial_attention(xp, layer, scale, q, seen, out, lse, False)

    def _partial_attention(
        self,
        xp: Backend,
        layer: int,
        scale: float,
        q: NDArray,
        seen: Iterator[NDArray],
        out: StorageView,
        lse: StorageView,
        is_causal: bool,
    ) -> None:
        if self.config.kinds[layer] != AttentionKind.MHA:
            raise UnsupportedError(
                "a sliding layer attends only with fused qkv or with shared keys and values"
            )
        self._require_heads(self.config.query_heads, q=q, out=out)
        output, logarithms = self._attention(xp, layer, scale, q, seen, is_causal=is_causal)
        store(lse, logarithms, "lse")
        store(out, output, "out")

    @builtin("vm.builtin.attention_kv_cache_merge_attn_output_inplace")
    def merge_attention(
        self, out: Destination, lse: Destination, other: HostArray, other_lse: HostArray, *, xp: Backend
    ) -> tuple[StorageView, StorageView]:
        require(
            len(self.config.functions["merge"]) > 1, "The general attention merge function is not defined."
        )
        require_shape(other, out.shape, "other")
        require_shape(lse, out.shape[:-1], "lse")
        require_shape(other_lse, lse.shape, "other_lse")
        output, logarithms = merge(np.asarray(out.read(xp)), np.asarray(lse.read(xp)), other, other_lse)
        store(out, output, "out")
        store(lse, logarithms, "lse")
        return out, lse

    def _attention(
        self, xp: Backend, layer: int, scale: float, q: NDArray, seen: Iterator[NDArray], *, is_causal: bool
    ) -> tuple[NDArray, NDArray]:
        """`seen` gives each sequence's keys and values. If `is_causal`, its new tokens come last."""
        results = []
        for each, kv in zip(self._appending, seen, strict=True):
            queries, at = q[each.rows], each.positions[:, None]
            places = np.arange(len(kv)) + (each.positions[-1] + 1 - len(kv) if is_causal else 0)
            visible = (places <= at) | (not is_causal)
            if self.config.kinds[layer] == AttentionKind.MHA_SLIDING:
                self._require_simple_window(each)
                # TVM's window cuts off only the past: the new tokens all see each other.
                visible &= (places > at - self.config.layer_window) | (places >= at[0])
            if self.config.rope_mode == RopeMode.INLINE:
                queries = self._rotated_inline(xp, queries, each.positions)
                kv = np.stack([self._rotated_inline(xp, kv[:, 0], places), kv[:, 1]], axis=1)
            results.append(attend(queries, kv, visible, scale))
        outputs, logarithms = zip(*results, strict=True)
        return np.concatenate(outputs), np.concatenate(logarithms)

    def _require_simple_window(self, each: _Appending) -> None:
        if self.config.rope_mode == RopeMode.INLINE:
            raise UnsupportedError("a sliding layer with inline RoPE is not supported")
        if each.sequence.prefix and each.sequence.length > self.config.layer_window:
            raise UnsupportedError(
                "a sliding layer is not supported on a forked sequence longer than its window"
            )

    # Rotation

    def _split_rotary(self, xp: Backend, qkv: NDArray, positions: NDArray, rotates: bool) -> list[NDArray]:
        config = self.config
        heads = config.query_heads, config.kv_heads, config.kv_heads
        outputs = [StorageView.allocated((len(qkv), count, config.head_size), qkv.dtype) for count in heads]
        last = int(rotates) if config.rope_factors is None else config.rope_factors
        config.functions["split_rotary"][0](xp, qkv, positions, *outputs, last)
        self._has_rotated = True
        return [np.asarray(output.read(xp)) for output in outputs]

    def _rotated_inline(self, xp: Backend, x: NDArray, positions: NDArray) -> NDArray:
        """The attention kernels rotate as the splitting kernel can, so that one shows if they scale."""
        config = self.config
        if not self._has_plain_rope:
            at = np.array(_PROBED_POSITIONS, np.int32)
            ones = np.ones((len(at), config.query_heads + 2 * config.kv_heads, config.head_size), x.dtype)
            found = self._split_rotary(xp, ones, at, True)[1].astype(np.float64)
            plain = rotate(ones[:, :1], at, config.rope_scale, config.rope_theta).astype(np.float64)
            if not np.allclose(found, plain, rtol=0, atol=max(0.02, 4 * float(float_info(x.dtype).eps))):
                raise UnsupportedError(
                    "inline RoPE is not supported with RoPE scaling or a partial rotary_dim"
                )
            self._has_plain_rope = True
        return rotate(x, positions, config.rope_scale, config.rope_theta)


@builtin("vm.builtin.paged_attention_kv_cache_create")
def _create(
    sizes: Shape,
    layer_partition: Shape,
    query_heads: int,
    kv_heads: int,
    qk_head_size: int,
    v_head_size: int,
    kinds: Shape,
    transfers_kv: bool,
    rope_mode: int,
    rope_scale: float,
    rope_theta: float,
    rope_factors: HostValue,
    like: AnyTensor,
    *functions: Any,
) -> PagedKVCache:
    require(len(sizes) in (5, 6) and min(sizes) >= 0, f"`sizes` must list 5 or 6 sizes, not {list(sizes)}")
    sequences, tokens, chunk_size, page_size, slides, layer_window = (*sizes, _DEFAULT_LAYER_WINDOW)[:6]
    require(page_size, "a page must hold at least one token")
    if transfers_kv or len(layer_partition) > 2:
        raise UnsupportedError("a cache that is spread over groups of workers is not supported")
    has_layers = len(layer_partition) == 2 and 0 <= layer_partition[0] < layer_partition[1] <= len(kinds)
    require(has_layers, f"{list(layer_partition)} is not a range of the {len(kinds)} layers")
    require(
        set(kinds) <= set(AttentionKind) and rope_mode in set(RopeMode), "a kind or the RoPE mode is unknown"
    )
    config = Config(
        # TVM has a spare page, and two more for each sequence whose window may straddle pages.
        pages=-(-tokens // page_size) + 1 + (2 * sequences if slides else 0),
        page_size=page_size,
        chunk_size=chunk_size,
        slides=bool(slides) and AttentionKind.MHA_SLIDING not in kinds,
        layer_window=layer_window,
        kinds={layer: AttentionKind(kinds[layer]) for layer in range(*layer_partition)},
        query_heads=query_heads,
        kv_heads=kv_heads,
        head_size=qk_head_size,
        rope_mode=RopeMode.INLINE if slides and rope_mode else RopeMode(rope_mode),
        rope_scale=rope_scale,
        rope_theta=rope_theta,
        rope_factors=np.array(rope_factors) if is_tensor(rope_factors) else None,
        functions=by_role(functions),
    )
    require(qk_head_size == v_head_size, "multi-head attention needs keys and values of one size")
    return PagedKVCache(config, like.dtype)
