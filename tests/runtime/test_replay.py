"""A repeated call of a function of several programs runs them with no interpreter, and gives the same."""

import warnings
import weakref

import jax
import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb
from workbench.runtime import driver, partition

ROW = 'R.Tensor((4,), "float32")'
STAGES = f"""
@I.ir_module
class Module:
    @R.function(private=True)
    def inner(a: {ROW}, b: {ROW}):
        return R.subtract(R.subtract(a, b), b), b

    @R.function
    def main(x: {ROW}, pair: R.Tuple({ROW}, {ROW}), at: R.Tensor((1,), "int32"), k: T.int64):
        fixed = R.const([1, 2, 3, 4], "float32")
        first = Module.inner(x, fixed)
        second = Module.inner(pair[0], pair[1])
        picked = R.take(first[0], at)
        return picked, second[0], second[1], first[1], R.shape([k])
"""
RNG = np.random.default_rng(0)


def rows(count):
    return [RNG.integers(99, size=4).astype("float32") for _ in range(count)]


@pytest.fixture
def in_pieces(monkeypatch):
    monkeypatch.setattr(partition, "MAX_SEGMENT_BINDINGS", 1)


@pytest.mark.parametrize("results", ["numpy", "jax"])
@pytest.mark.parametrize("put", [np.array, jax.device_put])
def test_each_array_reaches_its_program_even_if_the_first_call_had_one_for_all(put, results, in_pieces):
    module = wb.parse(STAGES)
    main, expected = wb.compile(module, results=results)["main"], wb.interpret(module)["main"]
    same = put(*rows(1))
    main(same, (same, same), np.int32([0]), 7)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver.Driver, "scope", None)
        for at in range(3):
            x, *pair = map(put, rows(3))
            args = x, tuple(pair), np.int32([at]), 7
            *tensors, shape = main(*args)
            assert_same((*map(np.asarray, tensors), shape), expected(*args), 0, 0)
        with pytest.raises(wb.WorkbenchError, match="out of range") as failure:
            main(x, tuple(pair), np.int32([4]), 7)
        assert failure.value.binding == "picked"
    assert main(x, tuple(pair), np.int32([0]), 8)[-1] == (8,)


def test_no_argument_is_kept_alive(in_pieces):
    main, x = wb.compile(wb.parse(STAGES))["main"], jax.device_put(*rows(1))
    for _ in range(2):
        main(x, (x, x), np.int32([0]), 7)
    watched = weakref.ref(x)
    del x
    assert watched() is None


def test_a_branch_is_taken_anew_at_each_call():
    main = wb.compile(
        wb.parse(f"""
@R.function
def main(is_first: R.Tensor((), "bool"), x: {ROW}, y: {ROW}):
    if is_first:
        chosen = x
    else:
        chosen = y
    return chosen""")
    )["main"]
    x, y = rows(2)
    for is_first in True, True, False, True:
        assert_same(main(np.array(is_first), x, y), x if is_first else y)


def test_a_size_that_keeps_growing_gets_one_hint_at_the_callers_line():
    text = '@R.function\ndef main(cache: R.Tensor((3, "n"), "int8")):\n    return R.flip(cache, 1)'
    main = wb.compile(wb.parse(text))["main"]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for length in 2, *range(11, 17):
            main(np.zeros((3, length), "int8"))
    (hint,) = caught
    assert "dimension 1 of `cache` keeps growing: 11, 12, 13, 14, 15" in str(hint.message)
    assert hint.filename == __file__
