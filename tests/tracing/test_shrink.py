import random

import numpy as np
import pytest
from corpus_cases import ROOT

import workbench as wb
from workbench.analysis import nested_bindings, typed_values
from workbench.ops import Operator
from workbench.script import relax as R

TEXTS = sorted(ROOT.glob("*/*/tvm27.txt"))


def operators(module):
    calls = (binding.value for binding in nested_bindings(module) if isinstance(binding.value, wb.Call))
    return [call.op for call in calls if isinstance(call.op, Operator)]


def chain(length, width=64):
    lines = [f"    v{n + 1} = R.add(R.nn.relu(R.matmul(v{n}, w)), v{n})" for n in range(length)]
    lines[length // 3] += f"\n    v{length // 3 + 1} = R.exp(R.subtract(v{length // 3 + 1}, v0))"
    header = f'def main(v0: R.Tensor(("n", {width}), "float32"), w: R.Tensor(({width}, {width}), "float32")):'
    return wb.IRModule(
        {"main": wb.parse("\n".join(["@R.function", header, *lines, f"    return v{length}"]))}
    )


@pytest.mark.sliced(first=20)
@pytest.mark.parametrize("path", TEXTS, ids=lambda path: path.parent.name)
def test_any_operator_of_any_program_is_isolated(path):
    module = wb.load(path)
    wanted = random.Random(path.parent.name).choice(operators(module))

    def still_fails(candidate):
        wb.check_well_formed(candidate)
        return wanted in operators(candidate)

    small = wb.shrink(module, still_fails)
    assert wanted in operators(small) and len(list(nested_bindings(small))) <= 2
    wb.assert_structural_equal(wb.parse(small.script()), small)


def test_a_long_program_takes_few_tries_and_ends_with_small_sizes():
    tries = []

    def still_fails(candidate):
        tries.append(candidate)
        return operators(candidate).count(R.exp) and R.subtract in operators(candidate)

    small = wb.shrink(chain(300), still_fails)
    assert operators(small) == [R.subtract, R.exp] and len(tries) < 100
    assert all(size == 2 for value in typed_values(small) for size in value.struct_info.shape)


def test_sizes_that_a_reshape_ties_together_shrink_together():
    function = wb.parse("""
@R.function
def main(x: R.Tensor((6, 4, 32), "float32"), w: R.Tensor((128, 10), "float32")):
    flat = R.reshape(x, (6, 128))
    return R.matmul(flat, w)
""")

    def still_fails(candidate):
        ranks = [param.struct_info.ndim for param in candidate["main"].params]
        return operators(candidate) == [R.reshape, R.matmul] and ranks == [3, 2]

    shapes = [param.struct_info.shape for param in wb.shrink(function, still_fails)["main"].params]
    assert np.prod(shapes[0]) <= 16


def test_a_test_that_raises_on_a_candidate_rejects_it():
    def still_fails(candidate):
        return candidate["main"].body.bindings[2] and R.exp in operators(candidate)

    assert len(operators(wb.shrink(chain(6), still_fails))) == 3


def test_a_module_that_does_not_fail_is_refused():
    with pytest.raises(wb.WorkbenchError, match="does not fail to begin with"):
        wb.shrink(chain(3), lambda candidate: False)
