"""Inference caches its results, and never gives one to another call."""

import numpy as np
import pytest

import workbench as wb
from workbench import extend
from workbench.ir import Op
from workbench.ops import inference_cache
from workbench.script import relax as R
from workbench.symbolic import Symbol


def tensor(shape, dtype="float32", name="x", **more):
    return wb.Var(name, R.Tensor(shape, dtype, **more))


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch):
    monkeypatch.setattr(inference_cache, "_cache", {})


def test_a_call_is_inferred_once_whatever_the_operands_are_called():
    first = R.sum(tensor(("n", 3)), axis=[1]).struct_info
    assert R.sum(tensor(("n", 3), name="y"), axis=[1]).struct_info is first


def test_calls_that_differ_in_one_respect_have_their_own_results():
    x, n, other_n = tensor((2, 3)), Symbol("n"), Symbol("n")
    for call, expected in [
        (R.sum(x, axis=[0]), R.Tensor((3,), "float32")),
        (R.sum(x, axis=[1]), R.Tensor((2,), "float32")),
        (R.sum(tensor((2, 3), "int32"), axis=[1]), R.Tensor((2,), "int32")),
        (R.sum(tensor((n, 3)), axis=[1]), R.Tensor((n,), "float32")),
        (R.sum(tensor((other_n, 3)), axis=[1]), R.Tensor((other_n,), "float32")),
        (R.sum(R.const(np.ones((5, 3), "float32")), axis=[1]), R.Tensor((5,), "float32")),
        (R.reshape(x, (3, 2)), R.Tensor((3, 2), "float32")),
        (R.reshape(x, (6, 1)), R.Tensor((6, 1), "float32")),
        (R.concat([x, x]), R.Tensor((4, 3), "float32")),
        (R.concat([x, x, x]), R.Tensor((6, 3), "float32")),
        (R.arange(3), R.Tensor((3,), "int64")),
        (R.arange(3.0), R.Tensor((3,), "float32")),
    ]:
        assert call.struct_info == expected


def test_a_complaint_names_the_operands_of_its_own_call():
    for name in "ab":
        with pytest.raises(wb.WorkbenchError, match=f"`{name}` has rank 1"):
            _ = R.sum(tensor((2,), name=name), axis=[1]).struct_info


def test_no_variable_is_kept():
    shape = wb.Var("s", R.Shape(ndim=2))
    assert R.exp(tensor(shape)).struct_info.shape is shape
    assert R.zeros(shape, "float32").struct_info.shape is shape
    assert not inference_cache._cache


def test_the_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(inference_cache, "CAPACITY", 5)
    for size in range(20):
        assert R.exp(tensor((size,))).struct_info.shape == (size,)
        assert 0 < len(inference_cache._cache) <= 5


def test_a_users_rule_is_asked_every_time(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))
    dtypes = ["int8", "int32"]

    @extend.operator("my.narrow", infer=lambda x: extend.tensor(x.dims, dtypes.pop()))
    def narrow(xp, data: extend.Tensor):
        return data

    assert [narrow(tensor((2,))).struct_info.dtype for _ in range(2)] == ["int32", "int8"]


def test_a_way_of_calling_is_refused_every_time_and_accepted_every_time():
    x = tensor((2, 3))
    for _ in range(2):
        assert R.sum(x, [1], keepdims=True).struct_info.shape == (2, 1)
        with pytest.raises(wb.WorkbenchError, match="multiple values"):
            R.sum(x, [1], axis=[0])
