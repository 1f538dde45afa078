"""Faults that leave the first call's results alone, and results that can hide a fault."""

import pytest

import workbench as wb

KERNEL = """
@I.ir_module
class M:
    @T.prim_func(s_tir=True{private})
    def bias(A: T.Buffer((8,), "float32"){output}):
        for i in range(8):
            {target}[i] = A[i] {sign} T.float32(1)
    @R.function
    def main(w: R.Tensor((8,), "float32")):
        y = {call}
        return R.exp(y)
"""
OUT = 'R.Tensor((8,), "float32")'
USUAL = {"private": "", "output": ', B: T.Buffer((8,), "float32")', "target": "B", "sign": "+", "call": "w"}


def module(**changes):
    return KERNEL.format(**USUAL | changes)


@pytest.mark.parametrize(("private", "verdict"), [("", "different"), (", private=True", "same")])
def test_a_kernel_that_nothing_calls_is_checked_if_it_is_public(private, verdict):
    assert wb.trace([module(private=private), module(private=private, sign="-")]).verdict == verdict


@pytest.mark.parametrize("lowering", [[], [wb.transform.vm_pipeline()]], ids=["graph", "lowered"])
def test_overwriting_the_callers_argument_is_a_divergence(lowering):
    private = ", private=True"
    fresh = module(private=private, call=f"R.call_tir(M.bias, (w,), {OUT})")
    in_place = wb.parse(
        module(private=private, output="", target="A", call=f"R.call_tir_inplace(M.bias, (w,), [0], {OUT})")
    )
    found = wb.trace([fresh, wb.transform.Sequential(lowering)(in_place)]).first_divergence
    assert found.binding == "w" and "the caller's argument" in found.reason
    assert wb.trace(lowering, in_place).verdict == "same"


def adding_then_subtracting(value):
    text = '@R.function\ndef main(x: R.Tensor((16, 16), "float32")):\n    return R.%s(%s, x)'
    return wb.trace([text % ("add", value), text % ("subtract", value)])


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38])
def test_a_mask_over_most_of_a_result_does_not_widen_the_tolerance(mask):
    found = adding_then_subtracting(f'R.tril(R.full((16, 16), R.const({mask}, "float32")))').first_divergence
    assert found and "elements differ" in found.reason


def test_results_that_are_all_nan_check_nothing():
    assert adding_then_subtracting('R.log(R.const(-1.0, "float32"))').verdict == "unchecked"
