"""Two struct infos are compared position by position, even where an `R.Object` faces a tuple."""

import numpy as np
from cleanup_programs import program

import workbench as wb
from workbench.ir import OBJECT, DeviceMesh, TupleStructInfo
from workbench.ir.relations import implies
from workbench.script import relax as R

SECOND = """
@R.function(private=True)
def second(pair: R.Tuple(R.Object, R.Tensor(("n",), "float32"))) -> R.Tensor(("n",), "float32"):
    return pair[1]
"""


def test_a_call_takes_a_size_from_the_field_at_the_same_position():
    params = 'x: VEC, y: R.Tensor((3,), "float32")'
    module = program("return Module.second(((x, x), y))", params=params, others=SECOND)
    assert module["main"].ret_struct_info.dims == (3,)
    x, y = np.ones(4, "float32"), np.arange(3, dtype="float32")
    np.testing.assert_array_equal(wb.interpret(module)["main"](x, y), y)


def test_a_placement_is_compared_with_the_one_at_the_same_position():
    split, replicated = (R.DTensor((4,), "float32", DeviceMesh((2,), (0, 1)), each) for each in ("S[0]", "R"))
    specific = TupleStructInfo([TupleStructInfo([split, split]), replicated])
    assert implies(specific, TupleStructInfo([OBJECT, replicated]))
    assert not implies(specific, TupleStructInfo([OBJECT, split]))
