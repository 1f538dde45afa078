"""Random programs through random orders of passes: the same values, well-formed, the input untouched."""

import random

import pytest
from cleanup_programs import repetitive_program
from corpus_cases import assert_same
from function_programs import program_with
from ops.harness import FULL_SWEEP

import workbench as wb
from workbench import transform
from workbench.tracing.fuzzing import random_program

SEEDS = range(60 if FULL_SWEEP else 2)
ANYWHERE = ["CanonicalizeBindings", "EliminateCommonSubexpr", "DeadCodeElimination", "FoldConstant"]
BEFORE_LOWERING = [
    *ANYWHERE,
    *["ConvertToDataflow", "ToNonDataflow", "LambdaLift", "InlinePrivateFunctions", "RealizeVDevice"],
    *["DecomposeOpsForInference", "LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"],
]
FUSION = ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]


def with_control_flow(seed):
    return program_with("local", seed)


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
@pytest.mark.parametrize("draw", [with_control_flow, repetitive_program, random_program])
@pytest.mark.sliced(first=4, second=2)
def test_any_order_keeps_the_values(draw, seed):
    program = draw(seed)
    module, inputs = program.module, program.inputs
    passes, expected = random_order(random.Random(seed)), program.result
    stages = [module]
    for each in passes:
        text = stages[-1].script()
        stages.append(each(stages[-1]))
        assert stages[-2].script() == text, each
        wb.check_well_formed(stages[-1])
        assert_same(wb.interpret(stages[-1])["main"](*inputs), expected, 1e-3, 1e-3)
    assert_same(wb.compile(wb.parse(stages[-1].script()))["main"](*inputs), expected, 1e-3, 1e-3)
    assert wb.trace(stages, inputs=inputs).first_divergence is None
