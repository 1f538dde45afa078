"""Applying a case's gradient rule, and the references that it is compared with."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import jax
import numpy as np
from ops.dialects import Ours
from ops.harness import Case, seeded
from ops.results import TOLERANCES, parts

import workbench as wb
from workbench import ir
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.ir.dtypes import is_float
from workbench.ops.gradients import can_have_gradient, fields_of, zeros_of

Arrays = Sequence[np.ndarray]


def holds_floats(array: np.ndarray) -> bool:
    return is_float(array.dtype.name)


def module_of(params: Sequence[ir.Var], result: ir.Expr) -> ir.IRModule:
    builder = FunctionBuilder(ModuleBuilder(), Header("main"))
    for param in params:
        builder.adopt_param(param)
    builder.set_result(result)
    return ir.IRModule({"main": builder.finish()})


def backward_module(case: Case, kind: str = "static") -> ir.IRModule:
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
    floats = tuple(filter(can_have_gradient, dialect.params))
    gradients = ir.Tuple(tuple(found[x] if x in found else zeros_of(x) for x in floats))
    assert gradients.struct_info == ir.Tuple(floats).struct_info, case
    return module_of([*dialect.params, *seeds], gradients)


def by_rule(case: Case, kind: str, arrays: Arrays, seeds: Arrays) -> Arrays:
    return wb.interpret(backward_module(case, kind))["main"](*arrays, *seeds)


def drawn_seeds(case: Case, arrays: Arrays) -> list[np.ndarray]:
    """A gradient for each result."""
    results, random = parts(wb.interpret(Ours.module([case]))["main"](*arrays)[0]), seeded(case.operator)
    return [random.uniform(-1, 1, part.shape).astype(part.dtype) for part in results]


def kinds_of(case: Case) -> list[str]:
    """Sizes are symbolic too, if the call can be written so and then knows those of its result."""
    try:
        results = ir.leaves(Ours().call(case, "symbolic").struct_info)
    except wb.WorkbenchError:
        return ["static"]
    return ["static", "symbolic"] if all(leaf.dims is not None for leaf in results) else ["static"]


def retyped(case: Case, dtype: str) -> Case:
    return case.map(lambda x: replace(x, dtype=dtype) if is_float(getattr(x, "dtype", "int64")) else x)


def assert_same(actual: Arrays, expected: Arrays, case: Case, source: str) -> None:
    for position, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        narrowest = max(TOLERANCES.get(x.dtype.name, 0.03) for x in (ours, theirs))
        tolerance, wide = max(4 * narrowest, case.tolerance), np.asarray(theirs, "float64")
        margin = tolerance * np.max(np.abs(wide), where=np.isfinite(wide), initial=1)
        message = f"{case}, {source}: float operand {position}"
        np.testing.assert_allclose(ours.astype("float64"), wide, tolerance, margin, err_msg=message)


def is_beyond_jax(case: Case) -> bool:
    """JAX has no derivative on the host, of a loop whose length is data, or of some scatters and pools."""
    call = Ours().call(case)
    name, attrs = call.op.name, call.attrs
    loops = name == "vision.roi_pool" or attrs.get("sample_ratio", 1) <= 0
    dilates = name.startswith("nn.max_pool") and max(attrs.dilation) > 1
    return call.op.on_host or loops or dilates or attrs.get("reduction") == "mul"


def by_jax(cases: Sequence[Case], arrays: Sequence[Arrays], seeds: Sequence[Arrays]) -> Iterator[Arrays]:
    """The gradients of each case's float operands, from one compilation."""
    main = wb.compile(Ours.module(cases))["main"]

    def weighted_sum(operands: list[list[jax.Array]], seeds: list[list[jax.Array]]) -> jax.Array:
        results = map(jax.tree.leaves, main(*jax.tree.leaves(operands)))
        pairs = (pair for each in zip(results, seeds, strict=True) for pair in zip(*each, strict=True))
        terms = (result.astype(float) * seed.astype(float) for result, seed in pairs if holds_floats(seed))
        return sum((term.sum() for term in terms), 0.0)

    with jax.enable_x64(True):
        gradients = jax.jit(jax.grad(weighted_sum, allow_int=True))(arrays, seeds)
    for operands, found in zip(arrays, gradients, strict=True):
        yield [np.asarray(gradient) for x, gradient in zip(operands, found, strict=True) if holds_floats(x)]


def check_against_jax(cases: Sequence[Case]) -> None:
    arrays = [case.draw() for case in cases]
    seeds = list(map(drawn_seeds, cases, arrays))
    for case, *inputs, expected in zip(cases, arrays, seeds, by_jax(cases, arrays, seeds), strict=True):
        for kind in kinds_of(case):
            assert_same(by_rule(case, kind, *inputs), expected, case, kind)


def check_against_differences(case: Case) -> None:
    """Central differences in float64, along a random direction for each operand."""
    case, step = retyped(case, "float64"), 1e-7
    main, arrays = wb.interpret(Ours.module([case]))["main"], case.draw()
    seeds = drawn_seeds(case, arrays)

    def moved(x: np.ndarray, move: np.ndarray) -> Arrays:
        return parts(main(*(each + move if each is x else each for each in arrays))[0])

    for kind in kinds_of(case):
        for x, gradient in zip(filter(holds_floats, arrays), by_rule(case, kind, arrays, seeds), strict=True):
            move = seeded(str(case)).uniform(-step, step, x.shape)
            ends = zip(moved(x, move), moved(x, -move), seeds, strict=True)
            slope = sum(np.sum((after - before) * seed) for after, before, seed in ends) / (2 * step)
            np.testing.assert_allclose(np.sum(gradient * move) / step, slope, 1e-5, 1e-5, err_msg=str(case))


def check(cases: Sequence[Case]) -> None:
    for case in filter(is_beyond_jax, cases):
        check_against_differences(case)
    if others := [case for case in cases if not is_beyond_jax(case)]:
        check_against_jax(others)
