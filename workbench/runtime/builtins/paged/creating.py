"""The builtin that makes a paged cache."""

from typing import Any

import numpy as np

from workbench.errors import UnsupportedError
from workbench.runtime.builtins.declaration import AnyTensor, HostValue, builtin, require
from workbench.runtime.builtins.paged.cache import PagedKVCache
from workbench.runtime.builtins.paged.config import AttentionKind, Config, RopeMode, by_role
from workbench.runtime.values import Shape, is_tensor

_DEFAULT_LAYER_WINDOW = 1024


@builtin("vm.builtin.paged_attention_kv_cache_create")
def create(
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
