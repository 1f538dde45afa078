"""Under every strategy that needs it, a partition rule gives the unsharded numbers and gradients."""

from collections.abc import Iterator
from itertools import permutations

import jax
import numpy as np
import pytest
from ops.dialects import Ours
from ops.harness import FULL_SWEEP, JAX_VERSION, Case, sample, tables
from ops.results import assert_close, parts

import workbench as wb
from workbench.ir import Op, Tuple
from workbench.ir.dtypes import is_float
from workbench.sharding import call_partitioner
from workbench.sharding.partition_rules import PartitionRule
from workbench.sharding.resharding import placement_of
from workbench.sharding.strategy import Strategy, sharded_types
from workbench.transform import AnnotateSharding, LowerDistIR

pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")

RULED = [name for name in tables().cases if Op.registry[name].partition_rule and "attention" not in name]
LINES = [wb.DeviceMesh((count,), range(count)) for count in (2, 3, 4)]
GRID = wb.DeviceMesh((2, 3), [4, 0, 2, 5, 1, 3])


def ruled_strategies(case: Case) -> Iterator[Strategy]:
    """One factor on a line of devices, and one or two on a grid. The cases' sizes make many uneven."""
    call = Ours.module([case])["main"].body.bindings[0].value
    factors, rule = call.op.factors(call, call.struct_info), PartitionRule.of(call, call.op.partition_rule)
    types = sharded_types(Tuple((*call.args, call)).struct_info)
    labels = list({x: None for each in (*factors.operands, *factors.results) for x in each if x is not None})
    strategies = [
        *(Strategy(mesh, factors, {x: (0,)}) for x in labels for mesh in LINES),
        *(Strategy(GRID, factors, {x: (0, 1)}) for x in labels),
        *(Strategy(GRID, factors, {x: (0,), y: (1,)}) for x, y in permutations(labels, 2)),
    ]
    return (each for each in strategies if each.needs_rule and each.is_valid(types) and rule.program(each))


def lowered_under(strategy: Strategy, case: Case, monkeypatch) -> wb.IRModule:
    """The strategy is forced, because gathering would be cheaper for many of these small tensors."""
    module, mesh = Ours.module([case]), strategy.mesh
    labelled = zip(module["main"].params, strategy.factors.operands, strict=True)
    placements = {x.name: placement_of(mesh, strategy.sharding(labels)) for x, labels in labelled}
    monkeypatch.setattr(call_partitioner, "best_strategy", lambda *_: strategy)
    return LowerDistIR()(AnnotateSharding(mesh, placements)(module))


def trials(name: str, count: int, dtypes: slice = slice(None)) -> list[tuple[Case, Strategy]]:
    cases = [case.typed(dtype) for case in tables().cases[name] for dtype in case.dtypes[dtypes]]
    chosen = [(case, each) for case in sample(cases, 2, name) for each in ruled_strategies(case)]
    assert chosen or not FULL_SWEEP, "no case needs the rule"
    return sample(chosen, count, name + JAX_VERSION)


@pytest.mark.sliced(first=8, second=1)
@pytest.mark.parametrize("name", RULED)
def test_a_rule_gives_the_unsharded_numbers(name, monkeypatch):
    for case, strategy in trials(name, 3, slice(0, None, 3)):
        arrays, lowered = case.draw(), lowered_under(strategy, case, monkeypatch)
        expected = wb.interpret(Ours.module([case]))["main"](*arrays)
        assert_close(wb.interpret(lowered)["main"](*arrays), expected, case, str(strategy.factor_axes))


def gradients(main, arrays):
    varied = [at for at, x in enumerate(arrays) if is_float(x.dtype.name)]

    def loss(*args):
        floats = [y for y in jax.tree.leaves(main(*args)) if is_float(y.dtype.name)]
        return sum(((y * np.cos(np.arange(y.size)).reshape(y.shape)).sum() for y in floats), 0.0)

    with jax.enable_x64(True):  # the cases have int64 indices
        return jax.jit(jax.grad(loss, varied))(*arrays) if varied else ()


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize("name", RULED)
def test_a_rule_compiles_and_has_the_unsharded_gradient(name, monkeypatch):
    chosen = trials(name, 1, slice(1))
    for case, strategy in chosen[:: max(len(chosen) // 3, 1)]:
        arrays, source = case.draw(), str(strategy.factor_axes)
        modules = lowered_under(strategy, case, monkeypatch), Ours.module([case])
        assert wb.parse(modules[0].script()).script() == modules[0].script()
        sharded, plain = (wb.compile(module)["main"] for module in modules)
        assert_close(sharded(*arrays), plain(*arrays), case, source)
        if case.kwargs.get("reduction") != "mul" and "mul" not in case.args:  # JAX has no such derivative
            assert_close(*(parts(gradients(main, arrays)) for main in (sharded, plain)), case, source)
