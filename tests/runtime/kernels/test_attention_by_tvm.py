"""The attention kernels of TVM's paged cache, for the CPU and for the GPU, against NumPy."""

import numpy as np
import pytest
import tvm
from runtime.kernels.running import FULL_SWEEP, arguments, on_jax, poisoned, race_in
from tvm.relax.frontend.nn.llm import kv_cache

import workbench as wb

CUDA = tvm.target.Target("nvidia/nvidia-a100", host="llvm")
HEADS, KV_HEADS, HEAD, PAGE, THETA, SCALE = 4, 2, 16, 16, 1e4, 0.25
PAGES, LENGTHS, OFFSETS = [[3, 1, 4], [0]], [37, 9], [2, 0]
"""For each sequence: its pages, its length, and the position of its first key."""

KERNELS = {
    "decode on the CPU": lambda: kv_cache._attention_decode_cpu(KV_HEADS, HEADS, HEAD, "float16", False, {}),
    "decode on the GPU": lambda: kv_cache._attention_decode(
        KV_HEADS, HEADS, HEAD, "float16", False, {}, CUDA
    ),
    "prefill on the CPU": lambda: kv_cache._attention_prefill_cpu(
        KV_HEADS, HEADS, HEAD, "float16", False, {}
    ),
    "prefill on the GPU": lambda: kv_cache._attention_prefill(
        KV_HEADS, HEADS, HEAD, "float16", False, {}, CUDA
    ),
}


def rotated(x, positions):
    half = HEAD // 2
    angles = np.reshape(positions, (-1, 1, 1)) / THETA ** (np.arange(HEAD) % half / half)
    return np.cos(angles) * x + np.sin(angles) * np.concatenate([-x[..., half:], x[..., :half]], -1)


def attention(queries, positions, pages, sequence):
    """Causal attention of a sequence's last tokens."""
    length = LENGTHS[sequence]
    stored = np.float64(pages[PAGES[sequence]]).transpose(1, 0, 3, 2, 4).reshape(2, -1, KV_HEADS, HEAD)
    keys, values = stored[:, :length].repeat(HEADS // KV_HEADS, 2)
    keys = rotated(keys, OFFSETS[sequence] + np.arange(length))
    scores = np.einsum("qhd,khd->hqk", rotated(np.float64(queries), positions), keys) * SCALE
    weights = np.exp(scores) * np.tri(len(queries), length, length - len(queries))
    return np.einsum("hqk,khd->qhd", weights / weights.sum(-1, keepdims=True), values)


@pytest.mark.sliced(first=2, second=0)
@pytest.mark.parametrize("run", [poisoned, on_jax] if FULL_SWEEP else [poisoned])
@pytest.mark.parametrize("name", KERNELS)
def test_attention_over_pages(name, run):
    function, counts = wb.from_tvm(KERNELS[name]()), [1, 1] if "decode" in name else [3, 2]
    starts, pages = np.cumsum([0, *counts]), np.concatenate(PAGES)
    sizes = {"B": 2, "batch_size": 2, "total_len": sum(counts), "max_num_pages": 5, "nnz_pages": len(pages)}
    given = {
        **dict.fromkeys(("page_table_indptr", "page_indptr"), np.cumsum([0, *map(len, PAGES)])),
        **dict.fromkeys(("page_table_values", "page_values"), pages),
        "q_indptr": starts,
        "length_info": np.mod(LENGTHS, PAGE),
        "k_rope_pos_offset": OFFSETS,
        "causal": 1,
        "rotary_mode": 1,
        "rope_scale": 1.0,
        "rope_theta": THETA,
        "sm_scale": SCALE,
    }
    args = arguments(function, sizes, **given)
    named = dict(zip((param.name.lower() for param in function.params), run(function, args), strict=True))
    for sequence, rows in enumerate(map(slice, starts, starts[1:])):
        expected = attention(named["q"][rows], named["q_rope_position"][rows], named["pages"], sequence)
        np.testing.assert_allclose(named["output"][rows], expected, atol=2e-3)
    assert race_in(function, args) is None
