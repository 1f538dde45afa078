"""Made-up arguments for the kernels of a paged cache, so that one can be run alone.

Random integers would not do, because these kernels index through page tables. The arguments describe a batch
of two sequences. One has more keys than a kernel takes in one tile, and the other has three tokens.
"""

import math
from typing import Any

import numpy as np

from workbench.ir import PrimFunc
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.runtime.builtins.declaration import NDArray
from workbench.runtime.builtins.paged.config import Config, RopeMode

_KEYS = 70
"""A fault in how the softmax is rescaled shows only from the second tile of keys on."""
_BLOCK = 1024
"""Scheduled by dlight, the kernel that appends reads a slot for every thread, also past the last token."""
_NEW = 3
"""Tokens in a prefill: two of the first sequence, and one of the second."""
_TILE = 64
"""TVM's GPU kernels read a tree's nodes for a whole tile of queries, also past the last one."""


def sample_arguments(config: Config, role: str, kernel: PrimFunc) -> tuple[Any, ...] | None:
    """None if the kernel does not have the parameters that TVM's kernels have for this role."""
    if role.startswith("tree_mask"):  # TVM passes these two in either order
        has_pages = any(isinstance(param, Buffer) and len(param.shape) == 5 for param in kernel.params)
        role = "tree_mask_paged" if has_pages else "tree_mask"
    values = _by_role(config).get(role, ())
    if len(values) != len(kernel.params):
        return None
    return tuple(
        np.array(value, numpy_dtype(param.dtype)) if isinstance(param, Buffer) else value
        for param, value in zip(kernel.params, values, strict=True)
    )


def _by_role(config: Config) -> dict[str, tuple[Any, ...]]:
    random, size, page = np.random.default_rng(0), config.head_size, config.page_size

    def data(tokens: int, heads: int) -> NDArray:
        return random.normal(size=(tokens, heads, size))

    def outputs(tokens: int) -> tuple[NDArray, NDArray]:
        return np.zeros((tokens, config.query_heads, size)), np.zeros((tokens, config.query_heads))

    q, k, v = data(_NEW, config.query_heads), data(_NEW, config.kv_heads), data(_NEW, config.kv_heads)
    filled = max(_KEYS // page, 1)
    pages = random.normal(size=(filled + 3, 2, config.kv_heads, page, size))
    rows, last_pages = [0, 2, _NEW], [min(2, page), min(3, page)]
    lengths = [filled * page + last_pages[0], last_pages[1]]
    positions, slots = [lengths[0], lengths[0] + 1, lengths[1]], [page, 3 * page - 1, 0]
    scalars = int(config.rope_mode == RopeMode.INLINE), config.rope_scale, config.rope_theta, size**-0.5
    # Each node of a tree has the range that it and its descendants take in a depth-first order.
    trees = rows, [[0, 2], [1, 2], [0, 1], *[[0, 0]] * _TILE]

    def paged(length_info: Any) -> tuple[Any, ...]:
        return pages, [0, filled + 1, filled + 2], [*range(filled + 2, 2, -1), 0, 2], length_info, [0, 0]

    def prefill(length_info: Any) -> tuple[Any, ...]:
        return q, rows, *paged(length_info), positions, *outputs(_NEW)

    def decode(length_info: Any) -> tuple[Any, ...]:
        return q[:2], *paged(length_info), lengths, *outputs(2), *scalars

    # The first sequence has a sink of one token, and has forgotten the next.
    slid = [last_pages, [2, 0], [1, 0]]
    kept = np.zeros((len(config.kinds), _NEW, config.kv_heads, size))
    lse = random.normal(size=(2, _NEW, config.query_heads))
    rotates = int(config.rope_mode == RopeMode.NORMAL) if config.rope_factors is None else config.rope_factors
    # The slot -1 skips a token, so the tokens can be padded to whole blocks of threads.
    padded = _NEW * _BLOCK // math.gcd(_BLOCK, config.kv_heads * size)
    new_k, new_v = data(padded, config.kv_heads), data(padded, config.kv_heads)
    new_slots = [*slots, *[-1] * (padded - _NEW)]
    ragged = data(_KEYS, config.kv_heads), data(_KEYS, config.kv_heads), [0, _KEYS - 1, _KEYS]
    return {
        "append": (pages, new_k, new_v, new_slots),
        "append_mla": (pages[:, 0, 0], k[:, 0], slots),
        "prefill_ragged": (q, rows, *ragged, positions, lengths, *outputs(_NEW), 1, *scalars),
        "prefill": (*prefill(last_pages), 0, *scalars),
        "decode": decode(last_pages),
        "prefill_sliding_window": (*prefill(slid), 0, *scalars),
        "decode_sliding_window": decode(slid),
        "tree_mask_paged": (*prefill(last_pages), *scalars, *trees),
        "tree_mask": (q, rows, k, v, rows, positions, *trees, *outputs(_NEW), *scalars),
        "merge": (q, lse[0], data(_NEW, config.query_heads), lse[1]),
        "split_rotary": (np.concatenate([q, k, v], axis=1), positions, 0 * q, 0 * k, 0 * v, rotates),
        "copy_single_page": (pages, 2, 1, last_pages[1]),
        "debug_get_kv": (pages, slots, kept, kept, len(kept) - 1),
        "compact_copy": (pages, [0, 1, 2], [[page + 1, 2], [page, 0]], 2),
    }
