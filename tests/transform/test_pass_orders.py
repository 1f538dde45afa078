"""Random programs through random orders of passes: the same values, well-formed, the input untouched."""

import random

import numpy as np
import pytest
from cleanup_programs import random_program
from corpus_cases import assert_same
from function_programs import matrices
from ops.harness import FULL_SWEEP
from test_generated_programs import generate
from tir.programs import Program
from tvm_oracle import from_tvm

import workbench as wb
from workbench import transform

SEEDS = range(60 if FULL_SWEEP else 2)
ANYWHERE = ["CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination", "FoldConstant"]
BEFORE_LOWERING = [
    *ANYWHERE,
    *["ConvertToDataflow", "ToNonDataflow", "LambdaLift", "InlinePrivateFunctions", "RealizeVDevice"],
    *["DecomposeOpsForInference", "LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"],
]
FUSION = ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]

wb.register_func("orders.halve", lambda x: x / 2)


def with_control_flow(seed):
    return wb.parse(generate(seed)), matrices(seed)


def with_aliases_and_effects(seed):
    module = wb.parse(random_program(seed).script().replace("cleanup.count", "orders.halve"))
    return module, (*matrices(seed), np.array(seed % 3 == 0))


def with_many_operators(seed):
    program = Program(seed)
    return from_tvm(program.builder.get()), (program.input,)


def random_order(rng):
    """Any passes, with fusion's in order among them, then a prefix of the lowering with clean-ups between."""
    names = rng.choices(BEFORE_LOWERING, k=rng.randint(2, 6))
    if rng.random() < 0.6:
        positions = sorted(rng.choices(range(len(names) + 1), k=len(FUSION)))
        for position, name in reversed(list(zip(positions, FUSION, strict=True))):
            names.insert(position, name)
    for each in transform.vm_pipeline()[: rng.choice([0, 7, 8, 10, None, None])]:
        names += [each.name, *rng.sample(ANYWHERE, rng.random() < 0.3)]
    return [getattr(transform, name)() for name in names]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("draw", [with_control_flow, with_aliases_and_effects, with_many_operators])
@pytest.mark.sliced(first=4, second=2)
def test_any_order_keeps_the_values(draw, seed):
    module, inputs = draw(seed)
    passes, expected = random_order(random.Random(seed)), wb.interpret(module)["main"](*inputs)
    stages = [module]
    for each in passes:
        text = stages[-1].script()
        stages.append(each(stages[-1]))
        assert stages[-2].script() == text, each
        wb.check_well_formed(stages[-1])
        assert_same(wb.interpret(stages[-1])["main"](*inputs), expected, 1e-3, 1e-3)
    assert_same(wb.compile(wb.parse(stages[-1].script()))["main"](*inputs), expected, 1e-3, 1e-3)
    assert wb.trace(stages, inputs=inputs).first_divergence is None
