"""Each gradient rule gives what `jax.vjp` gives for the compiled operator."""

from collections.abc import Iterator, Sequence

import jax
import numpy as np
import pytest
from ops.dialects import Ours
from ops.harness import JAX_VERSION, Case, sample, seeded, tables
from ops.results import TOLERANCES, parts

import workbench as wb
from workbench import ir
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.ir.dtypes import is_float
from workbench.ops.gradients import can_have_gradient, fields_of, zeros_of

Arrays = Sequence[np.ndarray]


def holds_floats(array: np.ndarray) -> bool:
    return is_float(array.dtype.name)


def backward_module(case: Case, kind: str) -> ir.IRModule:
    """A function of the operands, and the gradient of each result, to the gradient of each float operand."""
    dialect = Ours()
    call = dialect.call(case, kind)
    call = call.op.settle(call)
    seeds = [ir.Var(f"grad{n}", leaf) for n, leaf in enumerate(ir.leaves(call.struct_info))]
    result_grad = ir.expr.nested_like(call.struct_info, iter(seeds))
    found = {}
    for arg, gradient in zip(call.args, call.op.gradient(call, call, result_grad), strict=True):
        if gradient is not None:
            found.update(zip(fields_of(arg), fields_of(gradient), strict=True))
    floats = list(filter(can_have_gradient, dialect.params))
    gradients = ir.Tuple(tuple(found[x] if x in found else zeros_of(x) for x in floats))
    assert gradients.struct_info == ir.Tuple(tuple(floats)).struct_info, case
    builder = FunctionBuilder(ModuleBuilder(), Header("main"))
    for param in (*dialect.params, *seeds):
        builder.adopt_param(param)
    builder.set_result(gradients)
    return ir.IRModule({"main": builder.finish()})


def drawn_seeds(case: Case, arrays: Arrays) -> list[np.ndarray]:
    results = parts(wb.interpret(Ours.module([case]))["main"](*arrays)[0])
    return [seeded(case.operator).uniform(-1, 1, part.shape).astype(part.dtype) for part in results]


def by_jax(cases: Sequence[Case], arrays: Sequence[Arrays], seeds: Sequence[Arrays]) -> Iterator[Arrays]:
    """The gradients of each case's float operands, from one compilation."""
    main = wb.compile(Ours.module(cases))["main"]

    def weighted_sum(operands: list[list[jax.Array]], seeds: list[list[jax.Array]]) -> jax.Array:
        results = map(jax.tree.leaves, main(*jax.tree.leaves(operands)))
        pairs = (pair for each in zip(results, seeds, strict=True) for pair in zip(*each, strict=False))
        return sum(((result * seed).sum() for result, seed in pairs if holds_floats(seed)), 0.0)

    with jax.enable_x64(True):
        gradients = jax.jit(jax.grad(weighted_sum, allow_int=True))(arrays, seeds)
    for operands, found in zip(arrays, gradients, strict=True):
        yield [np.asarray(gradient) for x, gradient in zip(operands, found, strict=True) if holds_floats(x)]


def by_rule(case: Case, kind: str, arrays: Arrays, seeds: Arrays) -> Arrays:
    return wb.interpret(backward_module(case, kind))["main"](*arrays, *seeds)


def assert_same(actual: Arrays, expected: Arrays, case: Case, kind: str) -> None:
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        tolerance = max(4 * TOLERANCES[ours.dtype.name], case.tolerance)
        wide = np.asarray(theirs, "float64")
        scale = np.max(np.abs(wide), where=np.isfinite(wide), initial=1)
        message = f"{case}, {kind}: float operand {position}"
        np.testing.assert_allclose(
            ours.astype("float64"), wide, tolerance, tolerance * scale, err_msg=message
        )


def has_symbolic_form(case: Case) -> bool:
    """Whether the call can be written with symbolic sizes, and then knows those of its result."""
    try:
        results = Ours().call(case, "symbolic").struct_info
    except wb.WorkbenchError:
        return False
    return all(leaf.dims is not None for leaf in ir.leaves(results))


def check(cases: Sequence[Case]) -> None:
    arrays = [case.draw() for case in cases]
    seeds = list(map(drawn_seeds, cases, arrays))
    for case, *inputs, expected in zip(cases, arrays, seeds, by_jax(cases, arrays, seeds), strict=True):
        for kind in ("static", "symbolic")[: 1 + has_symbolic_form(case)]:
            assert_same(by_rule(case, kind, *inputs), expected, case, kind)


def float_cases(name: str) -> list[Case]:
    cases = (case.typed("float32" if "float32" in case.dtypes else None) for case in tables().cases[name])
    return [case for case in cases if any(is_float(tensor.dtype) for tensor in case.tensors)]


DIFFERENTIATED = [
    name
    for name in tables().cases
    if (op := ir.Op.registry[name]).gradient_rule and not op.has_zero_gradient and float_cases(name)
]


@pytest.mark.sliced(first=6, second=3)
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_a_rule_agrees_with_jax(name: str) -> None:
    check(sample(float_cases(name), 2, f"{name} {JAX_VERSION}"))
