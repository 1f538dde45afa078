"""Sampling, sorting and the small builtins, called from Python here and in TVM."""

import re
from pathlib import Path

import numpy as np
import pytest
import tvm
import tvm_ffi
from runtime.builtins.twins import Twins, call_both, for_tvm, for_us

import workbench as wb
from workbench import Shape
from workbench.runtime.builtins import BUILTINS

X = np.arange(6, dtype="float32").reshape(2, 3)


def test_each_of_tvms_builtins_runs_or_is_listed_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs" / "vm.md").read_text().partition("## What does not run")[2]
    listed = [re.compile(name.replace("*", ".*")) for name in re.findall(r"`([\w.*]+)`", manual)]
    theirs = [name for name in tvm_ffi.registry.list_global_func_names() if name.startswith("vm.builtin.")]
    assert len(theirs) > 80
    for name in theirs:
        is_listed = any(each.fullmatch(name.removeprefix("vm.builtin.")) for each in listed)
        assert is_listed != (name in BUILTINS), name


@pytest.mark.parametrize("top_p", [0.0, 0.3, 0.9, 1.0])
def test_top_p_sampling_draws_tvms_tokens(top_p):
    random = np.random.default_rng(0)
    for uniform in random.random(40).tolist():
        logits = random.normal(size=(1, 1, 12)).astype("float32")
        call_both("sample_top_p_from_logits", logits, float(random.choice([0, 0.5, 2])), top_p, uniform)
        call_both("sample_top_p_from_prob", np.exp(logits) / np.exp(logits).sum(), top_p, uniform)


def test_multinomial_sampling_and_penalties_agree_with_tvm():
    random = np.random.default_rng(0)
    logits, tokens = random.normal(size=(2, 9)).astype("float32"), np.array([1, 4, 4, 7, 0], "int32")
    prob = random.dirichlet(np.ones(9), 50).astype("float32")
    call_both("multinomial_from_uniform", prob, random.random((50, 1), "float32"))
    call_both("apply_repetition_penalty", logits, tokens, 1.3)
    call_both("apply_presence_and_frequency_penalty", logits, tokens, tokens + 1, 0.5, 0.25)
    call_both("apply_softmax_with_temperature", logits, 0.7)


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("is_ascend", [0, 1])
def test_the_library_sorts_agree_with_tvm_on_ties(axis, is_ascend):
    data = np.random.default_rng(0).integers(4, size=(3, 5, 4)).astype("float32")
    indices = np.zeros(data.shape, "int32")
    call_both("tvm.contrib.sort.sort", data, data, axis, is_ascend)
    call_both("tvm.contrib.sort.argsort", data, indices.astype("int64"), axis, is_ascend)
    call_both(
        "tvm.contrib.sort.argsort_nms", data, data.take(0, axis).astype("int32"), indices, axis, is_ascend
    )
    values, indices = data.take([0, 1], axis), indices.take([0, 1], axis)
    for wanted, outputs in {"both": (values, indices), "values": (values,), "indices": (indices,)}.items():
        call_both("tvm.contrib.sort.topk", data, *outputs, 2, axis, wanted, is_ascend)


@pytest.mark.parametrize(
    "name, args",
    [
        ("copy", (X,)),
        ("reshape", (X, Shape([3, 2]))),
        ("shape_of", (X,)),
        ("null_value", ()),
        ("make_tuple", (X, 2)),
        ("tuple_getitem", ((1, X), 1)),
        ("read_if_cond", (np.array(2, "int32"),)),
        ("read_if_cond", (False,)),
        ("tensor_to_shape", (np.array([2, 3]),)),
        ("make_shape", (None, 2, 0, 5, 0, 6)),
        ("match_shape", (X, None, 2, 0, 2, 2, 0, "here")),
        ("check_tensor_info", (X, -1, "here")),
    ],
)
def test_a_small_builtin_agrees_with_tvm(name, args):
    call_both(name, *args)


@pytest.mark.parametrize(
    "name, args",
    [
        ("check_tensor_info", (Shape([1]), 2)),
        ("check_tensor_info", (X, 3)),
        ("check_tensor_info", (X, 2, Twins("int8", tvm.DataType("int8")))),
        ("check_shape_info", (X, 1)),
        ("check_shape_info", (Shape([1]), 2)),
        ("check_tuple_info", (Shape([1]), 1)),
        ("check_tuple_info", ((1, 2), 3)),
        ("check_func_info", (X,)),
        ("check_string_info", (1,)),
        ("match_shape", (X, None, 1, 0, 2)),
        ("match_shape", (X, None, 2, 0, 2, 0, 4)),
        ("match_prim_value", (3, Twins(None, tvm.runtime.tensor(np.zeros(1, "int64"))), 0, 4)),
    ],
)
def test_a_failed_check_has_tvms_message(name, args):
    name, args = f"vm.builtin.{name}", (*args, "CONTEXT")
    with pytest.raises((TypeError, ValueError, RuntimeError)) as theirs:
        tvm.get_global_func(name)(*for_tvm(args))
    with pytest.raises(wb.WorkbenchError) as ours:
        wb.get_global_func(name)(*for_us(args))
    assert re.search("CONTEXT.*", str(theirs.value)).group() in str(ours.value)


@pytest.mark.parametrize(
    "name, args, message",
    [
        ("sample_top_p_from_logits", (X, 1.0, 0.5, 0.5), "leading dimensions"),
        ("sample_top_p_from_prob", (X[0] * np.nan, 0.5, 0.5), "all NaNs"),
        ("apply_repetition_penalty", (X.copy(), np.array([6]), 2.0), "token id is not in"),
        (
            "apply_softmax_with_temperature",
            (np.broadcast_to(X, (2, 3)), 1.0),
            "must be a writable NumPy array",
        ),
        ("make_shape", (None, 1, 1, 0), "no slot 0"),
        ("reshape", (X, Shape([-2, -3])), "cannot become"),
        ("shape_of", (3,), "`tensor` must be an array, not int"),
    ],
)
def test_bad_arguments_name_the_builtin_and_the_cause(name, args, message):
    with pytest.raises(wb.WorkbenchError, match=f"vm.builtin.{name}: .*{message}"):
        wb.get_global_func(f"vm.builtin.{name}")(*args)


def test_a_name_that_nothing_has():
    assert wb.get_global_func("library.nothing", allow_missing=True) is None
    with pytest.raises(wb.UnsupportedError, match=r"library\.nothing"):
        wb.get_global_func("library.nothing")
