"""The plain KV cache and the RNN state against TVM's, and our passes on programs that have state."""

import copy

import numpy as np
import pytest
import tvm
from runtime.builtins.twins import Twins, call_both

import workbench as wb
from workbench import Shape
from workbench.ops.vm import has_state
from workbench.runtime.builtins import BUILTINS, State


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("sinks", [None, 0, 2])
def test_a_plain_cache_agrees_with_tvms(sinks, seed):
    random = np.random.default_rng(seed)

    def rows(count):
        return random.normal(size=(count, 2)).astype("float32")

    # TVM's window writes past its memory unless all of it is reserved.
    reserved = Shape([2 if sinks is None else 7, 2])
    cache = call_both(
        "attention_kv_cache_create", rows(2), reserved, [-1, 0, 1][seed] if sinks is None else 2
    )
    for _ in range(30):
        filled, action = len(call_both("attention_kv_cache_view", cache).ours), random.integers(8)
        if action == 0:
            call_both("attention_kv_cache_array_clear", (cache,))
        elif action == 1 and filled:
            call_both("attention_kv_cache_update", cache, rows(filled))
        elif sinks is not None:
            call_both(
                "attention_kv_cache_window_override_with_sinks", cache, rows(random.integers(1, 6)), 7, sinks
            )
        elif action == 2:
            call_both("attention_kv_cache_array_popn", (cache,), int(random.integers(filled + 1)))
        else:
            call_both("attention_kv_cache_append", cache, rows(random.integers(1, 6)))


def test_a_plain_cache_copies_checks_and_widens():
    create, append, view = (
        wb.get_global_func(f"vm.builtin.attention_kv_cache_{x}") for x in ("create", "append", "view")
    )
    ones = np.ones((1, 2), "float32")
    cache = create(ones, [4, 2], 1)
    wider = append(copy.deepcopy(cache), np.full((1, 2), 1 + 1e-12))
    assert view(wider).tolist() == [[1, 1], [1 + 1e-12] * 2]
    for value, message in [(ones.astype("float16"), "dtype mismatch"), (ones[:, :1], r"must have \(1, 2\)")]:
        with pytest.raises(wb.WorkbenchError, match=message):
            append(cache, value)
    with pytest.raises(wb.WorkbenchError, match="do not match the filled count"):
        view(cache, [2, 2])
    np.testing.assert_array_equal(cache.contents(), [ones], strict=True)


RNN_KERNELS = """
@I.ir_module
class Module:
    @T.prim_func(s_tir=True)
    def get(state: T.Buffer((3, 4, 2), "float32"), p: T.handle, q: T.handle, r: T.handle):
        n = T.int32()
        rows = T.match_buffer(p, (n,), "int32")
        steps = T.match_buffer(q, (n,), "int32")
        out = T.match_buffer(r, (n, 2), "float32")
        for i, j in T.grid(n, 2):
            out[i, j] = state[rows[i], steps[i], j]

    @T.prim_func(s_tir=True)
    def put(state: T.Buffer((3, 4, 2), "float32"), p: T.handle, q: T.handle, r: T.handle):
        n = T.int32()
        rows = T.match_buffer(p, (n,), "int32")
        steps = T.match_buffer(q, (n,), "int32")
        data = T.match_buffer(r, (n, 2), "float32")
        for i, j in T.grid(n, 2):
            state[rows[i], (steps[i] + 1) % 4, j] = data[i, j]

    @R.function
    def create(initial: R.Tensor((2,), "float32")):
        cls = Module
        return R.call_pure_packed(
            "vm.builtin.rnn_state_create", 2, 3, 4, (cls.get,), (cls.put,), (initial,), ty_args=R.Object
        )
"""


def test_an_rnn_state_agrees_with_tvms():
    module, initial = wb.parse(RNN_KERNELS), np.array([1, 2], "float32")
    machine = tvm.relax.VirtualMachine(tvm.compile(wb.to_tvm(module), "llvm"), tvm.cpu())
    state = Twins(wb.interpret(module)["create"](initial), machine["create"](tvm.runtime.tensor(initial)))
    random = np.random.default_rng(0)

    def step(*seq_ids, length=1):
        call_both("kv_state_begin_forward", state, Shape(seq_ids), Shape([length] * len(seq_ids)))
        for layer in range(2):
            data = random.normal(size=(len(seq_ids), 2)).astype("float32")
            call_both("rnn_state_get", state, layer, 0, data)
            call_both("rnn_state_set", state, layer, 0, data)
        call_both("kv_state_end_forward", state)

    call_both("kv_state_add_sequence", state, 5)
    step(5, length=3)
    with pytest.raises(wb.WorkbenchError, match="only has 0 available history"):
        state.ours.popn(5, 1)
    step(5)
    call_both("kv_state_fork_sequence", state, 5, 6, -1)
    call_both("kv_state_add_sequence", state, 7)
    for _ in range(4):
        step(7, 6, 5)
    call_both("kv_state_popn", state, 6, 3)
    call_both("kv_state_remove_sequence", state, 5)
    call_both("kv_state_add_sequence", state, 8)
    step(8, 6)
    expected = [
        call_both("rnn_state_debug_get", state, layer, 0, each).ours for each in (6, 7, 8) for layer in (0, 1)
    ]
    np.testing.assert_array_equal(copy.deepcopy(state.ours).contents(), expected)


TWO_CACHES = """
@I.ir_module
class Module:
    @R.function(private=True)
    def new(x: R.Tensor((1, 2), "float32")):
        return R.call_pure_packed(
            "vm.builtin.attention_kv_cache_create", x, R.shape([4, 2]), 0, ty_args=R.Object
        )

    @R.function(private=True)
    def push(cache: R.Object, x: R.Tensor((1, 2), "float32")):
        return R.call_inplace_packed(
            "vm.builtin.attention_kv_cache_append", cache, x, inplace_indices=[0], ty_args=R.Object
        )

    @R.function
    def main(x: R.Tensor((1, 2), "float32")):
        with R.dataflow():
            keys = Module.new(x)
            values = Module.new(x)
            unused = Module.push(keys, x)
            once = R.call_pure_packed("vm.builtin.attention_kv_cache_view", keys, ty_args=R.Tensor(ndim=2))
            repeated = Module.push(keys, x)
            twice = R.call_pure_packed("vm.builtin.attention_kv_cache_view", keys, ty_args=R.Tensor(ndim=2))
            none = R.call_pure_packed("vm.builtin.attention_kv_cache_view", values, ty_args=R.Tensor(ndim=2))
            result = (once, twice, none)
            R.output(result)
        return result
"""


@pytest.mark.parametrize("is_inlined", [False, True])
@pytest.mark.parametrize(
    "name",
    [
        "EliminateCommonSubexpr",
        "DeadCodeElimination",
        "CanonicalizeBindings",
        "FoldConstant",
        "FuseOps",
        "vm_pipeline",
    ],
)
def test_passes_neither_merge_nor_drop_calls_of_a_cache(name, is_inlined):
    module = wb.parse(TWO_CACHES)
    module = getattr(wb.transform, name)()(
        wb.transform.InlinePrivateFunctions()(module) if is_inlined else module
    )
    assert [len(view) for view in wb.interpret(module)["main"](np.ones((1, 2), "float32"))] == [1, 2, 0]


def test_the_analyses_know_every_builtin_that_takes_a_state():
    methods = [name for name, each in BUILTINS.items() if "." in each.implementation.__qualname__]
    assert len(methods) > 20
    assert all(map(has_state, methods))
    assert isinstance(wb.interpret(wb.parse(TWO_CACHES))["new"](np.ones((1, 2), "float32")), State)
