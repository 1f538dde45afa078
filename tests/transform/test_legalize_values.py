"""Every operator case gives the same values once it is legalised."""

from dataclasses import replace

import numpy as np
import pytest
import tvm
from ops.dialects import Ours
from ops.harness import ALL, FULL_SWEEP, NARROW_FLOATS, Scalar, seeded, tables
from ops.results import assert_close
from tvm_oracle import to_tvm

import workbench as wb
from workbench import ir
from workbench.transform import LegalizeOps

NAMES = [name for name in tables().cases if getattr(ir.Op.registry[name], "loop_nest_rule", None)]


def sample(items, count, seed):
    """A few of the items, and four times as many in the full sweep."""
    order = seeded(seed).permutation(len(items))
    return [items[index] for index in order[: count * (4 if FULL_SWEEP else 1)]]


def symbolic_module(case):
    """The call on tensors whose sizes are symbols. A last parameter defines them all."""
    dialect = Ours()
    call = dialect.call(case, "symbolic")
    call = call.op.settle(call)
    sizes = ir.Var("sizes", ir.ShapeStructInfo(list(dialect.symbols.values())))
    result = ir.Var("result", call.struct_info)
    body = ir.SeqExpr((ir.BindingBlock((ir.Binding(result, call),)),), result, result.struct_info)
    main = ir.Function((*dialect.params, sizes), body, body.struct_info).with_attr("global_symbol", "main")
    return ir.IRModule({"main": main}), tuple(dialect.symbols)


def resized(case, old, new):
    def change(x):
        return (
            x if isinstance(x, Scalar) else replace(x, shape=tuple(new if n == old else n for n in x.shape))
        )

    return case.map(change)


def sizes_in(case):
    return sorted({size for x in case.operands if not isinstance(x, Scalar) for size in x.shape})


def with_extremes(arrays, seed):
    """The arrays with NaN, infinities and zeros among their floats."""
    random, changed = np.random.default_rng(seed), []
    for array in map(np.array, arrays):
        if array.dtype.kind in "fV":
            spots = random.random(array.shape) < 0.3
            array[spots] = random.choice([np.nan, np.inf, -np.inf, -np.inf, 0], spots.sum())
        changed.append(array)
    return changed


def outcome(module, args, executor=wb.interpret):
    try:
        return executor(module)["main"](*args)
    except wb.WorkbenchError as error:
        return error


def assert_same_meaning(case, module, args, executor=wb.interpret):
    expected, legal = outcome(module, args), LegalizeOps()(module)
    actual = outcome(legal, args, executor)
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        assert isinstance(expected, Exception), f"{case}: {actual}"
        # A kernel with nothing to compute does not look at its indices.
        assert isinstance(actual, Exception) or 0 in sizes_in(case), f"{case}: {expected}"
    else:
        is_single = isinstance(expected, np.ndarray)
        for ours, theirs in [(actual, expected)] if is_single else zip(actual, expected, strict=True):
            assert_close(ours, theirs, case, "legalised")
    return legal


def accepted(build, case):
    try:
        return build(case)
    except wb.WorkbenchError:
        return None


def has_kernel(module):
    return any(isinstance(function, ir.PrimFunc) for function in module.functions.values())


@pytest.mark.parametrize("name", NAMES)
def test_each_case_keeps_its_values(name):
    cases, legalised = [case.typed() for case in tables().cases[name]], 0
    for case in cases:
        legal = assert_same_meaning(case, Ours.module([case]), case.draw())
        wb.check_well_formed(legal)
        assert all(row.tier != "loop" for row in wb.kernel_tiers(legal)), case
        legalised += has_kernel(legal)
    assert legalised > len(cases) / 2 or (name == "power" and legalised)  # most of its cases are integers


@pytest.mark.parametrize("name", NAMES)
def test_other_dtypes_extreme_values_and_empty_tensors(name):
    cases = tables().cases[name]
    retyped = [
        case.typed(dtype)
        for case in cases
        for dtype in (ALL if case.tensors and all(x.values is None for x in case.tensors) else case.dtypes)
    ]
    empty = [resized(case.typed(), size, 0) for case in cases for size in sizes_in(case)]
    for case in [*sample(retyped, 2, name), *sample(empty, 1, name)]:
        if (module := accepted(lambda case: Ours.module([case]), case)) is not None:
            assert_same_meaning(case, module, case.draw())
    for seed, case in enumerate(sample([case.typed() for case in cases], 1, name)):
        assert_same_meaning(case, Ours.module([case]), with_extremes(case.draw(), seed))


@pytest.mark.parametrize("name", NAMES)
def test_symbolic_sizes_that_may_be_zero_or_one(name):
    for case in sample([case.typed() for case in tables().cases[name]], 1, name):
        if (made := accepted(symbolic_module, case)) is None:
            continue
        module, sizes = made
        legal = assert_same_meaning(case, module, [*case.draw(), sizes])
        wb.assert_structural_equal(wb.parse(legal.script()), legal)
        for old, new in sample([(old, new) for old in sizes for new in (0, 1)], 1, name):
            smaller = resized(case, old, new)
            assert_same_meaning(
                smaller, module, [*smaller.draw(), tuple(new if n == old else n for n in sizes)]
            )


def one_case_each(count, seed):
    """A case with a reference of its own may crash TVM, as by dividing an integer by zero."""
    plain = ([case for case in tables().cases[name] if case.reference is None] for name in NAMES)
    return sample([cases[-1].typed() for cases in plain if cases], count, seed)


def test_compiled_kernels_give_the_same_values():
    for case in one_case_each(8, "compile"):
        assert_same_meaning(case, Ours.module([case]), case.draw(), wb.compile)


def test_tvm_builds_our_kernels_and_agrees():
    for case in one_case_each(8, "tvm"):
        # In TVM, what `T.max` makes of NaN depends on the order of its operands.
        module, arrays = Ours.module([case]), [np.where(x == x, x, x.dtype.type(0)) for x in case.draw()]
        legal = LegalizeOps()(module)
        if not has_kernel(legal) or any(x.dtype in NARROW_FLOATS for x in case.tensors):
            continue
        built = tvm.compile(to_tvm(legal), tvm.target.Target({"kind": "llvm", "opt-level": 0}))
        (result,) = tvm.relax.VirtualMachine(built, tvm.cpu())["main"](*map(tvm.runtime.tensor, arrays))
        theirs = result.numpy() if isinstance(result, tvm.runtime.Tensor) else [x.numpy() for x in result]
        assert_close(theirs, wb.interpret(module)["main"](*arrays)[0], case, "TVM")
