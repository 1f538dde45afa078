import itertools
from dataclasses import replace

import numpy as np
import pytest
from corpus_cases import SUPPORTED

import workbench as wb
from workbench.ir import Binding, BindingBlock, Call, DataflowBlock, GlobalVar, Var
from workbench.script import relax as R

TEXT = """
@I.ir_module
class Module:
    I.module_attrs({"version": 1})

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), y: R.Tensor(("m", 4), "float32")):
        with R.dataflow():
            both = R.concat((x, y), axis=0)
            shifted = R.subtract(both, R.const(0.0, "float32"))
            R.output(shifted)
        out = R.nn.softmax(shifted, axis=1)
        return out
"""


def test_names_make_no_difference():
    renamed = TEXT.replace("both", "joined").replace('"n"', '"z"').replace('"m"', '"a"')
    wb.assert_structural_equal(wb.parse(TEXT), wb.parse(renamed))
    assert wb.structural_hash(wb.parse(TEXT)) == wb.structural_hash(wb.parse(renamed))


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        ("axis=1", "axis=0", r"binding `out`:\n.*axis=1(.|\n)*axis=0"),
        ("(x, y)", "(y, x)", r"R\.concat\(\(y, x\)"),
        ("0.0", "-0.0", "data of a constant"),
        ('"m"', '"n"', "`params`"),
        ("R.output(shifted)", "R.output(both, shifted)", "dataflow output `both`"),
        ('"version": 1', '"version": True', "attributes"),
        ("return out", "return shifted", "the result"),
        ("@R.function", "@R.function(pure=False)", "is_pure"),
        ("@R.function", "@R.function(private=True)", "attrs"),
    ],
)
def test_a_failed_assertion_shows_the_first_difference(old, new, shown):
    left, right = wb.parse(TEXT), wb.parse(TEXT.replace(old, new))
    assert not wb.structural_equal(left, right)
    assert wb.structural_hash(left) != wb.structural_hash(right)
    with pytest.raises(AssertionError, match=shown):
        wb.assert_structural_equal(left, right)


def test_the_corpus_programs_all_differ():
    hashes = [wb.structural_hash(wb.parse(case.text())) for case in SUPPORTED]
    assert len(set(hashes)) == len(hashes)


def test_struct_infos():
    kinds = [
        R.Object(),
        R.Tensor(),
        R.Tensor(ndim=1),
        R.Tensor(dtype="int8"),
        R.Tensor((2,)),
        R.Tensor(("n",)),
        R.Tensor(("m",)),
        R.Shape(),
        R.Shape([2]),
        R.Prim("int64"),
        R.Prim(value="n"),
        R.Tuple(),
        R.Tuple(R.Tuple()),
        R.Callable(),
        R.Tensor((2,), vdevice=wb.VDevice("llvm")),
        R.DTensor((2,), None, wb.DeviceMesh((1,), [0]), "R"),
    ]
    for left, right in itertools.product(kinds, repeat=2):
        assert wb.structural_equal(left, right) == (left is right)
    assert wb.structural_equal(R.Tensor(("n * 2",)), R.Tensor(("n + n",)))
    assert wb.structural_equal(R.Tensor(("n",)), R.Tensor(("m",)), map_free_vars=True)


def with_blocks(function, *blocks):
    return replace(function, body=replace(function.body, blocks=blocks))


def test_each_broken_rule_is_named():
    main = wb.parse(TEXT)["main"]
    dataflow, plain = main.body.blocks
    (both, shifted), (out,) = dataflow.bindings, plain.bindings

    def ending_with(value, struct_info=None):
        extra = Binding(Var("extra", struct_info or value.struct_info), value)
        return with_blocks(main, dataflow, BindingBlock((out, extra)))

    broken = {
        "at `shifted`: `both` is used where": with_blocks(
            main, replace(dataflow, bindings=(shifted, both)), plain
        ),
        "at `out`: `shifted` is used where": with_blocks(main, DataflowBlock(dataflow.bindings), plain),
        "`out` is defined twice": with_blocks(main, dataflow, plain, plain),
        "nested Call": ending_with(R.exp(R.exp(out.var))),
        "impure call": ending_with(R.print(out.var)),
        "`k` is used where": ending_with(R.shape(["k"])),
        "`gone` is used where": ending_with(Call(GlobalVar("gone", R.Callable([], R.Object)), ())),
        "its dtype is float64": ending_with(R.const(np.zeros(2)), R.Tensor((2,), "int8")),
        "the result is not what": replace(main, ret_struct_info=R.Shape()),
    }
    assert wb.well_formed(main)
    for complaint, function in broken.items():
        assert not wb.well_formed(function)
        with pytest.raises(wb.WorkbenchError, match=complaint):
            wb.check_well_formed(function)
