"""What the case tables cannot say about the neural-network, image and quantization operators."""

import itertools

import numpy as np
import pytest
import tvm
from ops.dialects import Ours, Theirs
from ops.harness import Case, case, data, given
from ops.results import run

import workbench as wb
from workbench.script import relax as R

EXECUTORS = pytest.mark.parametrize("executor", [wb.interpret, wb.compile], ids=["numpy", "jax"])
TOKENS = (data(1, 4, 2, 3),) * 3
STARTS, LONGEST = given([0, 1, 4], "int32"), given(3, "int32")


def test_relu6_is_a_clip() -> None:
    x = wb.ir.Var("x", R.Tensor((4,), "float32"))
    wb.assert_structural_equal(R.nn.relu6(x), R.clip(x, 0, 6))


def test_ceil_mode_gives_tvms_size_for_every_small_window() -> None:
    for size, taps, stride, before, after in itertools.product(*map(range, (3, 1, 1, 0, 0), (7, 4, 4, 2, 5))):
        pool = case("nn.max_pool1d", data(1, 1, size), taps, stride, (before, after), ceil_mode=True).typed()
        assert Ours().inferred(pool) == Theirs().inferred(pool), pool


def test_tvms_conditional_size_for_ceil_mode_is_read_and_run() -> None:
    dialect, builder = Theirs(), tvm.relax.BlockBuilder()
    call = dialect.call(case("nn.max_pool1d", data(1, 1, 5), 1, 2, ceil_mode=True).typed(), "symbolic")
    with builder.function("main", dialect.params):
        builder.emit_func_output(builder.emit(call))
    text = builder.get().script()
    assert "if_then_else" in text
    main = wb.interpret(wb.parse(text))["main"]
    for size in (4, 5):
        x = np.arange(size, dtype="float32").reshape(1, 1, size)
        np.testing.assert_array_equal(main(x), x[..., ::2])


@pytest.mark.parametrize(
    ("keywords", "stored"),
    [({}, "dede"), ({"seqstart_k": STARTS}, "defe"), ({"max_seqlen_k": LONGEST}, "dedf")],
)
def test_the_bounds_of_packed_keys_default_to_the_queries(keywords: dict, stored: str) -> None:
    module = Ours.module([case("nn.attention_var_len", *TOKENS, STARTS, LONGEST, **keywords).typed()])
    [binding] = module["main"].body.bindings
    assert "".join(operand.name for operand in binding.value.args[3:]) == stored


@EXECUTORS
@pytest.mark.parametrize(
    ("dtype", "lowest"), [("float16", -65504), ("bfloat16", -255 * 2.0**120), ("int8", -128)]
)
def test_a_window_of_padding_gives_the_lowest_finite_value(executor, dtype: str, lowest: float) -> None:
    pool = case("nn.max_pool1d", given([[[5]]]), padding=(1, 0)).typed(dtype)
    assert run(executor, [pool], pool.draw())[0].astype(float).tolist() == [[[lowest, 5]]]


@EXECUTORS
@pytest.mark.parametrize(
    ("call", "says"),
    [
        (case("nn.nll_loss", data(2, 3), given([0, 3], "int64")), "not one of the 3 classes"),
        (case("nn.nll_loss", data(2, 3), given([0, -1], "int64")), "not one of the 3 classes"),
        (case("nn.attention_var_len", *TOKENS, given([0, 2, 5], "int32"), LONGEST), "rise from 0"),
        (case("nn.attention_var_len", *TOKENS, given([0, 3, 2, 4], "int32"), LONGEST), "rise from 0"),
        (case("nn.attention_var_len", *TOKENS, STARTS, given(2, "int32")), "longer than its stated maximum"),
        (case("nn.attention", *TOKENS, window_size=2), "without a `causal_mask`"),
        (case("nn.attention", *TOKENS, dtypes=["int32"]), "needs floats, not int32"),
    ],
)
def test_a_call_without_a_meaning_fails_when_it_runs(executor, call: Case, says: str) -> None:
    with pytest.raises(wb.WorkbenchError, match=says):
        run(executor, [call.typed()], call.typed().draw())


def test_a_layout_that_splits_an_axis_twice_is_unsupported() -> None:
    with pytest.raises(wb.UnsupportedError, match="splits one axis twice"):
        Ours.module([case("nn.max_pool2d", data(1, 1, 2, 2, 2, 2), layout="NCHW2c2c").typed()])


def test_a_block_must_have_the_size_that_the_layout_states() -> None:
    with pytest.raises(wb.WorkbenchError, match="dimension 4 of `a` is 3, but its layout has blocks of 4"):
        Ours.module([case("nn.max_pool2d", data(1, 1, 2, 2, 3), layout="NCHW4c").typed()])
