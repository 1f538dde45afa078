"""A plan's operations agree with XLA's count, and its memory with counts made by hand."""

import jax
import pytest

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench.transform import FuseOps, FuseTIR, LegalizeOps, vm_pipeline


def function_of(body, *shapes):
    ws = wb.Workspace()
    with ws.function("main"):
        params = [R.arg(f"x{n}", R.Tensor(shape, "float32")) for n, shape in enumerate(shapes)]
        R.func_ret_value(body(*params))
    return ws.module


def planned(text, **options):
    return wb.plan(wb.parse(f"@I.ir_module\nclass Module:{text}"), **options)


CONTRACTIONS = {
    "matmul": (R.matmul, (3, 1, 8, 16), (5, 16, 4)),
    "einsum": (lambda *x: R.einsum(x, "bij,bkj->bik"), (3, 8, 16), (3, 4, 16)),
    "chain": (lambda *x: R.einsum(x, "ij,jk,kl->il"), (32, 16), (16, 24), (24, 2)),
    "outer": (lambda *x: R.einsum(x, "i,j->ij"), (8,), (6,)),
    "conv1d": (lambda x, w: R.nn.conv1d(x, w, dilation=2), (2, 3, 16), (5, 3, 3)),
    "grouped": (lambda x, w: R.nn.conv2d(x, w, strides=2, groups=2), (2, 4, 9, 9), (6, 2, 3, 3)),
    "nhwc": (
        lambda x, w: R.nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO"),
        (2, 9, 9, 4),
        (3, 2, 4, 6),
    ),
}


@pytest.mark.parametrize("name", CONTRACTIONS)
def test_contractions_count_as_in_xla(name):
    plan = wb.plan(function_of(*CONTRACTIONS[name]))
    assert plan.operations == plan.compiled().operations


@pytest.mark.parametrize("name", ["matmul", "conv1d", "grouped", "nhwc"])
def test_a_kernel_counts_as_its_operator_does(name):
    module = function_of(*CONTRACTIONS[name])
    for lowering in (LegalizeOps(), vm_pipeline()):
        assert wb.plan(lowering(module)).operations == wb.plan(module).operations


def test_attention_counts_about_as_in_xla():
    # Written by hand, because XLA also counts the selects that keep its algebra off our floats.
    def attention(queries, keys, values):
        keys, values = keys.repeat(2, axis=2), values.repeat(2, axis=2)
        weights = jax.nn.softmax(jax.numpy.einsum("bqhd,bkhd->bhqk", queries, keys) / 32**0.5)
        return jax.numpy.einsum("bhqk,bkhd->bqhd", weights, values)

    shapes = (2, 16, 4, 32), (2, 24, 2, 32), (2, 24, 2, 16)
    by_hand = (
        jax.jit(attention).lower(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)).compile()
    )
    plan = wb.plan(function_of(R.nn.attention, *shapes))
    assert plan.operations == pytest.approx(by_hand.cost_analysis()["flops"], rel=0.02)


def test_pooling_and_a_transposed_convolution_count_each_tap():
    """XLA is no guide here: it also counts the work that keeps NaN in its place."""
    assert wb.plan(function_of(lambda x: R.nn.max_pool2d(x, 3, 2), (2, 3, 9, 9))).operations == 96 * 9
    transposed = function_of(lambda x, w: R.nn.conv2d_transpose(x, w, strides=2), (2, 4, 5, 5), (4, 6, 3, 3))
    assert wb.plan(transposed).operations == 2 * (2 * 4 * 5 * 5) * (6 * 3 * 3)


def test_a_lookup_makes_no_operations_and_reads_only_what_it_takes():
    (step,) = wb.plan(function_of(lambda x: R.take(x, R.const([1, 2]), 0), (1000, 8))).steps
    assert (step.operations, step.touched_bytes) == (0, 2 * 2 * 8 * 4 + 2 * 4)  # and the two indices


def test_symbolic_and_fused_kernels_are_counted():
    module = function_of(lambda x, w: R.nn.relu(x @ w), ("n", 8), (8, 4))
    fused = FuseTIR()(FuseOps()(wb.transform.AnnotateTIROpPattern()(LegalizeOps()(module))))
    assert str(wb.plan(fused).operations) == str(wb.plan(module).operations) == "n * 68"


def test_a_sort_is_counted_once_its_length_is_given():
    module = function_of(R.sort, (3, "n"))
    assert wb.plan(module).unplanned
    assert wb.plan(module, sizes={"n": 1024}).operations == 3 * 1024 * 10


@pytest.mark.parametrize("size", [10, 100_000])
def test_a_triangular_kernel_counts_half_a_square(size):
    text = """
    @T.prim_func
    def running(a: T.handle, b: T.handle):
        n = T.int64()
        A = T.match_buffer(a, (n,), "float32")
        B = T.match_buffer(b, (n,), "float32")
        for i in range(n):
            for j in range(i + 1):
                B[i] = B[i] + A[i - j]
    @R.function
    def main(x: R.Tensor(("n",), "float32")):
        n = T.int64()
        y = R.call_tir(Module.running, (x,), R.Tensor((n,), "float32"))
        return y
"""
    assert planned(text, sizes={"n": size}).operations == size * (size + 1) // 2


def test_views_and_tuples_are_counted_once_and_values_end_at_their_last_use():
    plan = planned("""
    @R.function
    def main(x: R.Tensor((10, 10), "float32")):
        a = R.cumsum(x, 0)
        view = R.reshape(a, (100,))
        pair = (view, view)
        b = R.concat(pair)
        c = R.cumprod(b, 0)
        d = R.sum(c)
        return d
""")
    (group,) = plan.devices
    assert [step.binding for step in plan.steps] == ["a", "b", "c", "d"]
    assert group.live_bytes == (400 + 400, 400 + 400 + 800, 400 + 800 + 800, 400 + 800 + 4)
    assert (plan.peak_bytes, group.peak_step) == (2000, 2)
    assert [tensor.name for tensor in group.live_at_peak] == ["b", "c", "x"]


def test_a_device_in_two_meshes_holds_the_tensors_of_both():
    first, second = wb.DeviceMesh((2,), [0, 1]), wb.DeviceMesh((2,), [1, 2])
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": [first, second]})
    with ws.function("main"):
        x = R.arg("x", R.DTensor((9,), "float32", first, "S[0]"))
        R.func_ret_value(R.exp(R.dist.redistribute(x, second, "S[0]")))
    plan = wb.plan(ws.module)
    found = [(group.ids, group.peak_bytes, group.operations) for group in plan.devices]
    assert found == [((0,), 20, 0), ((1,), 60, 5), ((2,), 40, 5)]
    assert plan.peak_bytes == 60


def test_storages_show_their_lifetimes_and_reuse():
    plan = wb.plan(vm_pipeline()(function_of(lambda x: R.sin(R.cos(R.tanh(R.exp(x)))), (10, 10))))
    lifetimes = [[(tensor.first, tensor.last) for tensor in storage.tensors] for storage in plan.storages]
    assert lifetimes == [[(0, 1), (2, 3)], [(1, 2)], [(3, 3)]]
    assert [storage.bytes for storage in plan.storages] == [400] * 3
    assert plan.devices[0].live_bytes == (800, 1200, 1200, 1200)


def test_both_branches_and_one_level_of_a_recursion_are_counted_and_said_to_be():
    plan = planned("""
    @R.function
    def main(go: R.Tensor((), "bool"), x: R.Tensor((8,), "float32")) -> R.Tensor((8,), "float32"):
        if go:
            smaller = R.exp(x)
            y = Module.main(go, smaller)
        else:
            y = R.sin(x)
        return y
""")
    assert plan.operations == 16
    assert ["both" in plan.unplanned[0].reason, "recursion" in plan.unplanned[1].reason] == [True, True]


def test_sizes_that_depend_on_data_are_listed_until_they_are_given():
    text = """
    @R.function
    def main(x: R.Tensor((8,), "float32")):
        m = T.int64()
        found = R.unique(x)
        CAST
        y = R.exp(named)
        return y
"""
    unknown = planned(text.replace("CAST", "named = found"))
    assert {gap.binding for gap in unknown.unplanned} == {"found", "y"} and "not planned" in repr(unknown)
    cast = text.replace("CAST", 'named = R.match_cast(found, R.Tensor((m,), "float32"))')
    assert planned(cast).symbols == ["m"]
    assert planned(cast, sizes={"m": 5}).peak_bytes == 32 + 20 + 20
    assert planned(cast, sizes={"m": 5}).compiled().programs[-1].result_bytes == 20


def test_a_plan_says_what_jax_must_hold_whole():
    mod = wb.parse('@R.function\ndef main(x: R.Tensor((5, 256), "float32")):\n    return R.sum(x, axis=[0])')
    plan = wb.plan(wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})(mod))
    [gap] = plan.unplanned
    assert gap.binding == "x" and "takes 2 KiB more" in gap.reason


def test_checking_a_shape_reads_no_data():
    mod = wb.parse("""
@R.function(pure=False)
def main(x: R.Tensor((1024,), "float32")):
    R.call_packed("vm.builtin.check_tensor_info", x, 1, R.dtype("float32"), R.str("x"), ty_args=R.Tuple())
    return R.exp(x)
""")
    assert sum(step.touched_bytes for step in wb.plan(mod).steps) == 2 * 4096
