"""Where TVM has a gradient rule, its `Gradient` pass gives the numbers that ours does."""

import numpy as np
import pytest
import tvm
from ops.dialects import Ours, Theirs
from ops.gradient_cases import DIFFERENTIATED, float_cases
from ops.gradient_checks import assert_same, drawn_seeds, holds_floats
from ops.harness import Case, Scalar
from tvm import relax

import workbench as wb
from workbench.ir.dtypes import is_float

IN_TVM = [
    name
    for name in DIFFERENTIATED
    if f"relax.{name}" in tvm.ir.Op.list_op_names()
    and tvm.ir.Op.get(f"relax.{name}").get_attr("FPrimalGradient") is not None
]


def weighted_sum_in_tvm(case: Case) -> tuple[tvm.IRModule, list[relax.Var]]:
    """The sum of the results times their seeds, and the float operands."""
    dialect, builder = Theirs(), relax.BlockBuilder()
    call = builder.normalize(dialect.call(case))
    fields = getattr(call.ty, "fields", None)
    seeds = [relax.Var(f"seed{n}", each) for n, each in enumerate(fields or [call.ty])]
    with builder.function("main", [*dialect.params, *seeds]):
        with builder.dataflow():
            result = builder.emit(call)
            terms = [relax.op.sum((result[n] if fields else result) * seed) for n, seed in enumerate(seeds)]
            total = builder.emit_output(sum(terms[1:], terms[0]))
        builder.emit_func_output(total)
    return builder.get(), [
        x for x, array in zip(dialect.params, case.draw(), strict=True) if holds_floats(array)
    ]


def differs_in_tvm(case: Case) -> bool:
    """The calls that TVM refuses or gets wrong, which docs/operator-differences.md lists."""
    call, tensors = Ours().call(case), case.tensors
    attrs, first = call.attrs, call.args[0]
    if any(isinstance(x, Scalar) for x in case.operands) or "bfloat16" in (x.dtype for x in tensors):
        return True
    match case.operator:
        case "astype":
            return not is_float(attrs.dtype)
        case "full" | "triu":
            return True
        case "maximum" | "minimum":
            return any(np.isnan(x).any() for x in case.draw())
        case "where":
            return any(x.shape != call.struct_info.dims for x in tensors[1:])
        case "take":
            return attrs.mode != "fast"
        case "concat":
            return len(tensors) == 1
        case "split":
            return attrs.indices_or_sections == 1
        case "matmul":
            return first.struct_info.dtype != call.struct_info.dtype
        case "nn.nll_loss":
            return len(tensors) == 3
        case "nn.conv2d":
            return {attrs.data_layout, attrs.out_layout or "NCHW"} != {"NCHW"} or max(attrs.dilation) > 1
        case "cumsum":
            return attrs.exclusive
    return False


COMPARED = [case for name in IN_TVM for case in float_cases(name) if not differs_in_tvm(case)]


@pytest.mark.sliced(first=10)
@pytest.mark.parametrize("case", COMPARED, ids=lambda case: case.operator)
def test_both_passes_give_one_gradient(case: Case) -> None:
    module, floats = weighted_sum_in_tvm(case)
    ours = wb.transform.Gradient("main", [x.name for x in floats])(wb.from_tvm(module))
    theirs = wb.from_tvm(relax.transform.Gradient("main", floats)(module))
    inputs = [*case.draw(), *drawn_seeds(case, case.draw())]
    actual, expected = (wb.interpret(each)["main_adjoint"](*inputs)[1] for each in (ours, theirs))
    assert_same(actual, expected, case, "TVM")
