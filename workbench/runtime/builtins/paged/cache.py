"""The attention builtins of the paged cache."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from workbench.errors import UnsupportedError
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import (
    Destination,
    HostArray,
    NDArray,
    builtin,
    require,
    require_shape,
    store,
)
from workbench.runtime.builtins.paged.attention import attend, merge
from workbench.runtime.builtins.paged.config import AttentionKind, RopeMode
from workbench.runtime.builtins.paged.kernel_arguments import sample_arguments
from workbench.runtime.builtins.paged.rotary import Rotary
from workbench.runtime.builtins.paged.table import Appending, PagedSequences
from workbench.runtime.builtins.state import dtype_to_keep

_COALESCED_BATCH = 32
"""From this many sequences with one prefix, TVM may decode as it prefills."""


class PagedKVCache(PagedSequences):
    """Of the kernels that it is given, it runs only the one that splits and rotates qkv."""

    @cached_property
    def _rotary(self) -> Rotary:
        return Rotary(self.config)

    @property
    def kernels_not_run(self) -> tuple[str, ...]:
        ran = "split_rotary" if self._rotary.has_run else None
        return tuple(name for name, (role, _) in self.config.kernels.items() if role != ran)

    def sample_arguments(self, kernel: str) -> tuple[Any, ...] | None:
        held = self.config.kernels.get(kernel)
        return None if held is None else sample_arguments(self.config, *held)

    def __repr__(self) -> str:
        lengths = {seq_id: sequence.length for seq_id, sequence in self.sequences.items()}
        return f"<PagedKVCache of {len(self.config.kinds)} layers, {self.dtype}, with the lengths {lengths}>"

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
        q, k, v = self._rotary.split(xp, qkv, positions, rotates=config.rope_mode == RopeMode.NORMAL)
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
                queries = self._rotary.inline(xp, queries, each.positions)
                kv = np.stack([self._rotary.inline(xp, kv[:, 0], places), kv[:, 1]], axis=1)
            results.append(attend(queries, kv, visible, scale))
        outputs, logarithms = zip(*results, strict=True)
        return np.concatenate(outputs), np.concatenate(logarithms)

    def _require_simple_window(self, each: Appending) -> None:
        if self.config.rope_mode == RopeMode.INLINE:
            raise UnsupportedError("a sliding layer with inline RoPE is not supported")
        if each.sequence.prefix and each.sequence.length > self.config.layer_window:
            raise UnsupportedError(
                "a sliding layer is not supported on a forked sequence longer than its window"
            )
