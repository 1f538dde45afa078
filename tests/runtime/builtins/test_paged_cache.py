"""The paged cache against TVM's own, which runs its compiled kernels on real pages."""

import copy
from functools import cache

import numpy as np
import pytest
import tvm
from runtime.builtins.twins import Twins, call_both, for_tvm, for_us
from tvm.relax.frontend.nn.llm import kv_cache as kernels

import workbench as wb
from workbench import Shape
from workbench.runtime.kernels import Kernel

HEADS, KV_HEADS, HEAD, PAGE, THETA, LAYERS, LAYER_WINDOW = 4, 2, 8, 16, 10_000, 2, 20
NO_ROPE, NORMAL, INLINE = range(3)
MHA, MLA, SLIDING = 0, 1, 3
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
ROPES = {"plain": ({}, HEAD), "llama3": (LLAMA3, HEAD), "partial": ({}, HEAD // 2)}


def built(function):
    return tvm.tirx.build(function.with_attr("global_symbol", "main"), "llvm").main


@cache
def split_rotary(rope):
    scaling, rotary_dim = ROPES[rope]
    kernel = kernels.llama_rope_with_position_map(
        THETA, 1, HEAD, HEADS, KV_HEADS, "float32", scaling, rotary_dim
    )
    ours = wb.interpret(wb.from_tvm(tvm.IRModule({"rope": kernel})))["rope"]
    return Twins(ours, built(kernel))


@cache
def tvm_kernels():
    sizes = KV_HEADS, HEADS, HEAD, "float32"
    return {
        "append": kernels._kv_cache_transpose_append(KV_HEADS, HEAD, "float32"),
        "ragged": kernels._attention_prefill_ragged_cpu(KV_HEADS, HEADS, HEAD, HEAD, "float32", {}),
        "prefill": kernels._attention_prefill_cpu(*sizes, False, {}),
        "decode": kernels._attention_decode_cpu(*sizes, False, {}),
        "prefill_sliding": kernels._attention_prefill_cpu(*sizes, True, {}, sliding_window_size=LAYER_WINDOW),
        "decode_sliding": kernels._attention_decode_cpu(*sizes, True, {}),
        "merge": kernels._merge_state_inplace_cpu("float32"),
        "copy": kernels._copy_single_page_cpu(KV_HEADS, PAGE, HEAD, "float32"),
        "get": kernels._kv_cache_debug_get_kv(LAYERS, KV_HEADS, HEAD, "float32"),
    }


@cache
def only_for_tvm(name):
    return Twins(print, built(tvm_kernels()[name]))


def creation(mode=NORMAL, slides=0, kinds=(MHA, MHA), rope="plain", tokens=1024, f=only_for_tvm):
    attentions = [
        ("tirx", f(name)) for name in ("ragged", "prefill", "decode", "prefill_sliding", "decode_sliding")
    ]
    return (
        *(
            Shape([8, tokens, 128, PAGE, slides, LAYER_WINDOW]),
            Shape([0, LAYERS]),
            HEADS,
            KV_HEADS,
            HEAD,
            HEAD,
        ),
        *(Shape(kinds), False, mode, 1, THETA, None, np.zeros((), "float32")),
        *(f("append"), None, *attentions, (), (), (), (f("merge"), f("merge"))),
        *(split_rotary(rope), f("copy"), f("get"), only_for_tvm("copy")),
    )


class Pair:
    """Our cache and TVM's, which are told the same and must answer the same."""

    def __init__(self, seed=0, **options):
        self.random = np.random.default_rng(seed)
        self.caches = call_both("paged_attention_kv_cache_create", *creation(**options))

    def __call__(self, name, *args):
        prefix = "" if name.startswith("kv_state") else "attention_kv_cache_"
        return call_both(prefix + name, self.caches, *args, tolerance=1e-4).ours

    def data(self, tokens, heads):
        return self.random.normal(size=(tokens, heads, HEAD)).astype("float32")

    def begin(self, batch):
        self("kv_state_begin_forward", Shape(batch), Shape(batch.values()))
        self("get_query_positions")
        return sum(batch.values())

    def attend(self, layer, tokens):
        qkv, out = self.data(tokens, HEADS + 2 * KV_HEADS), self.data(tokens, HEADS)
        self("attention_with_fused_qkv", layer, 0.3, qkv, out)

    def forward(self, batch):
        tokens = self.begin(batch)
        for layer in range(LAYERS):
            self.attend(layer, tokens)
        self("kv_state_end_forward")

    def start(self, *lengths):
        for seq_id, length in enumerate(lengths):
            self("kv_state_add_sequence", seq_id)
            self.forward({seq_id: length})
        return self

    def compare_contents(self, seq_id):
        if length := self("get_sequence_length", seq_id):
            empty = np.zeros((LAYERS, length, KV_HEADS, HEAD), "float32")
            self("debug_get_kv", seq_id, 0, length, empty, empty)


def ours(name, *args):
    return wb.get_global_func(f"vm.builtin.{name}")(*for_us(args))


@pytest.mark.sliced(first=6)
@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("mode, slides", [(NO_ROPE, 0), (NORMAL, 0), (INLINE, 0), (NO_ROPE, 1), (NORMAL, 1)])
def test_random_operations_agree_with_tvm(mode, slides, seed):
    pair = Pair(seed, mode=mode, slides=slides, tokens=2048).start(37)
    random, alive, windowed = pair.random, [0], set()
    for new in range(1, 41):
        seq_id = int(random.choice(alive))
        length = pair("get_sequence_length", seq_id)
        # Many points are at the end of a page, where sharing changes.
        point = int(random.integers(length + 1)) // (step := int(random.choice([1, PAGE]))) * step
        action = random.choice(
            ["prefill", "decode", "decode", "add", "fork", "fork", "pop", "remove", "window"]
        )
        if action in ("prefill", "decode"):
            chosen = random.permutation(alive)[:3].tolist()
            pair.forward({each: 1 if action == "decode" else int(random.integers(1, 40)) for each in chosen})
        elif action == "add" and len(alive) < 6:
            pair("kv_state_add_sequence", new)
            alive.append(new)
        elif action == "remove" and len(alive) > 1:
            pair("kv_state_remove_sequence", seq_id)
            alive.remove(seq_id)
        elif seq_id in windowed:  # TVM frees the wrong pages when it pops a sequence that has slid
            pair.forward({seq_id: 25})
        elif action == "fork" and len(alive) < 6:
            pair("kv_state_fork_sequence", seq_id, new, int(random.choice([point, -1])))
            alive.append(new)
        elif action == "pop":
            pair("kv_state_popn", seq_id, length - point)
        elif action == "window" and slides:
            window = length + int(random.integers(1, 20))
            pair("enable_sliding_window_for_seq", seq_id, window, int(random.integers(window)))
            windowed.add(seq_id)
        for query in ("get_num_available_pages", "get_total_sequence_length", "empty"):
            pair(query)
    for seq_id in alive:
        pair.compare_contents(seq_id)
    pair("kv_state_clear")
    assert pair("empty")


@pytest.mark.parametrize("rope", ["llama3", "partial"])
def test_the_modules_kernel_decides_the_rotation(rope):
    pair = Pair(rope=rope).start(30)
    pair.forward({0: 1})
    pair.compare_contents(0)
    with pytest.raises(wb.UnsupportedError, match="inline RoPE"):
        Pair(mode=INLINE, rope=rope).start(3)


def test_a_sliding_layer_sees_only_its_window():
    pair = Pair(kinds=(SLIDING, MHA)).start(5, 33)
    for batch in ({0: 1, 1: 1}, {0: 13}, {1: 1, 0: 1}, {0: 1}):
        pair.forward(batch)
    pair("kv_state_fork_sequence", 1, 2, -1)
    with pytest.raises(wb.UnsupportedError, match="forked sequence"):
        pair.forward({2: 1})


def test_a_sliding_layer_prefills_as_it_decodes():
    """TVM's CPU kernel for this reads a variable that it has not set, and gives NaN."""
    pair = Pair(kinds=(SLIDING, MHA)).start(33)
    qkv = pair.data(4, HEADS + 2 * KV_HEADS)

    def outputs(step):
        cache, out = copy.deepcopy(pair.caches.ours), pair.data(4, HEADS)
        for rows in (slice(start, start + step) for start in range(0, 4, step)):
            ours("kv_state_begin_forward", cache, [0], [step])
            attend = wb.get_global_func("vm.builtin.attention_kv_cache_attention_with_fused_qkv")
            attend(cache, 0, 0.3, qkv[rows], out[rows])
        return out

    np.testing.assert_allclose(outputs(4), outputs(1), atol=1e-5)


@pytest.mark.parametrize("mode", [NORMAL, INLINE])
@pytest.mark.parametrize("batch", [{1: 4, 0: 2, 2: 3}, {0: 1, 1: 1}], ids=["prefill", "decode"])
def test_self_cross_and_shared_attention_agree_with_tvm(mode, batch):
    pair = Pair(mode=mode).start(19, 3)
    pair("kv_state_add_sequence", 2)
    tokens = pair.begin(batch)
    qkv, out = pair.data(tokens, HEADS + 2 * KV_HEADS), pair.data(tokens, HEADS)
    pair("attention_with_fused_qkv", 0, 0.3, qkv, out)
    stored = dict(zip(range(3), zip(*[iter(pair.caches.ours.contents())] * 2, strict=True), strict=True))
    k, v = (np.concatenate([stored[each][part][0, -new:] for each, new in batch.items()]) for part in (0, 1))
    q, lse = pair.data(tokens, HEADS), pair.data(tokens, HEADS)[..., 0].copy()
    pair("attention_with_shared_kv", 0, 0.3, q, k, v, out)
    pair("self_attention", 0, 0.3, q, k, v, out, lse)
    pair("cross_attention", 0, 0.3, q, out, lse)
    pair("merge_attn_output_inplace", out, lse, q, lse[::-1].copy())


def test_rows_of_padding_are_left_alone():
    pair = Pair().start(2)
    pair.attend(0, pair.begin({0: 3}) + 2)


def test_a_copy_changes_independently():
    cache = Pair().start(20).caches.ours
    before, other = cache.contents(), Twins(copy.deepcopy(cache), None)
    ours("kv_state_popn", other, 0, 5)
    assert [x.shape for x in other.ours.contents()] == [(LAYERS, 15, KV_HEADS, HEAD)] * 2
    np.testing.assert_array_equal(other.ours.contents()[1], before[1][:, :15])
    np.testing.assert_array_equal(cache.contents(), before)


@pytest.mark.parametrize(
    "name, args, message",
    [
        ("kv_state_add_sequence", (0,), "already in the KV cache"),
        ("kv_state_remove_sequence", (7,), "cannot be found in KV cache"),
        ("kv_state_fork_sequence", (0, 1, 21), "cannot be forked at 21"),
        ("kv_state_popn", (0, 21), "only has length 20"),
        ("kv_state_begin_forward", (Shape([0]), Shape([0])), "length 0 is not allowed"),
        ("kv_state_begin_forward", (Shape([0]), Shape([40])), "The KV cache is full"),
        ("kv_state_begin_forward", (Shape([0]), Shape([1, 1])), "cannot take 2 lengths"),
        ("kv_state_popn", (0,), r"takes \(state, seq_id, count\), but 2"),
        ("kv_state_popn", (0, "1"), "`count` must be an integer, not str"),
        ("attention_kv_cache_enable_sliding_window_for_seq", (0, 8, 0), "does not support sliding window"),
        ("attention_kv_cache_view", (), "must be of type KVCache, not PagedKVCache"),
    ],
)
def test_what_tvm_refuses_is_refused_and_changes_nothing(name, args, message):
    pair = Pair(tokens=32).start(20)
    before = pair.caches.ours.contents()
    with pytest.raises(wb.WorkbenchError, match=message) as raised:
        ours(name, pair.caches, *args)
    assert not isinstance(raised.value, wb.UnsupportedError)
    np.testing.assert_array_equal(pair.caches.ours.contents(), before)
    with pytest.raises(Exception):  # noqa: B017
        tvm.get_global_func(f"vm.builtin.{name}")(*for_tvm((pair.caches, *args)))


def test_attention_needs_a_forward_pass_that_it_fits():
    pair = Pair().start(3)
    qkv, out = pair.data(2, HEADS + 2 * KV_HEADS), pair.data(2, HEADS)
    with pytest.raises(
        wb.WorkbenchError, match=r"`qkv` has the shape \(2, 8, 8\), but must have \(3, 8, 8\)"
    ):
        ours("attention_kv_cache_attention_with_fused_qkv", pair.caches, 0, 1.0, qkv, out)
    pair("kv_state_popn", 0, 1)
    with pytest.raises(wb.WorkbenchError, match="no forward pass has begun"):
        ours("attention_kv_cache_attention_with_fused_qkv", pair.caches, 0, 1.0, qkv, out)


def test_what_is_not_implemented_says_so():
    with pytest.raises(wb.UnsupportedError, match="MLA attention"):
        ours("paged_attention_kv_cache_create", *creation(kinds=(MLA, MLA)))
    with pytest.raises(wb.UnsupportedError, match="tree of tokens"):
        ours("kv_state_begin_forward", Pair().start(1).caches, Shape([0]), Shape([2]), Shape([-1, -1]))


def test_a_cache_names_the_kernels_that_it_does_not_run_and_can_call_each_alone():
    module = wb.from_tvm(tvm.IRModule(tvm_kernels()))
    cache = ours("paged_attention_kv_cache_create", *creation(f=lambda name: Kernel(name, module[name])))
    assert set(cache.kernels_not_run) == set(module)
    assert cache.sample_arguments("another") is None
    for name in cache.kernels_not_run:
        before = cache.sample_arguments(name)
        after = for_tvm(before)
        only_for_tvm(name).theirs(*after)
        for output in Kernel(name, module[name]).outputs:
            assert np.isfinite(after[output].numpy()).all()
            assert not np.array_equal(after[output].numpy(), before[output])


TENSOR_PARALLEL = """
@R.function
def main(qkv: R.Tensor((2, "n", 8, 8), "float32"), cache: R.Object):
    n = T.int64()
    own = R.squeeze(R.ccl.scatter_from_worker0(qkv, 2), [0])
    mixed = R.call_dps_packed(
        "vm.builtin.attention_kv_cache_attention_with_fused_qkv",
        (cache, R.prim_value(0), R.prim_value(T.float32(0.25)), own),
        R.Tensor((n, 4, 8), "float32"),
    )
    return R.ccl.allgather(R.expand_dims(mixed, 0), 2)
"""


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_each_worker_keeps_its_own_heads(executor):
    main, random = executor(wb.parse(TENSOR_PARALLEL))["main"], np.random.default_rng(0)
    caches = spread, *alone = [
        ours("paged_attention_kv_cache_create", *creation(f=lambda name: Twins(print, print)))
        for _ in range(3)
    ]
    for each in caches:
        ours("kv_state_add_sequence", each, 0)
    for tokens in (3, 1):
        qkv = random.normal(size=(2, tokens, HEADS + 2 * KV_HEADS, HEAD)).astype("float32")
        expected = np.zeros((2, tokens, HEADS, HEAD), "float32")
        for each in caches:
            ours("kv_state_begin_forward", each, Shape([0]), Shape([tokens]))
        for each, *tensors in zip(alone, qkv, expected, strict=True):
            wb.get_global_func("vm.builtin.attention_kv_cache_attention_with_fused_qkv")(
                each, 0, 0.25, *tensors
            )
        np.testing.assert_allclose(main(qkv, spread), expected, 1e-5, 1e-6)
        for each in caches:
            ours("kv_state_end_forward", each)
