"""Patterns and groups are TVM's, and fused kernels compute what the operators did."""

import random
from collections import Counter

import numpy as np
import pytest
import tvm
from corpus_cases import SUPPORTED, assert_same
from runtime.kernels.running import FULL_SWEEP
from tir.programs import Program, run_on_tvm
from tvm_oracle import after_tvm, from_tvm, to_tvm

import workbench as wb
from workbench.analysis import subexpressions
from workbench.ir import GlobalVar, PrimFunc
from workbench.transform import AnnotateTIROpPattern, FuseOps, FuseTIR, LegalizeOps, PassContext, Sequential

FUSE = Sequential([AnnotateTIROpPattern(), FuseOps(), FuseTIR()])


def patterns(module):
    return {
        name: int(f.attrs["op_pattern"]) for name, f in module.functions.items() if isinstance(f, PrimFunc)
    }


def groups(module, name="main"):
    """The kernels behind each call."""
    if isinstance(module[name], PrimFunc):
        return (name,)
    callees = [part.name for part in subexpressions(module[name]) if isinstance(part, GlobalVar)]
    return tuple(sorted((groups(module, callee) for callee in callees), key=str))


def tangle(seed):
    """A graph with many diamonds, over every pattern."""
    generator, values, lines = random.Random(seed), ["x"], []
    forms = [
        *["R.add({}, {})", "R.tanh({})", "R.maximum({}, {})"] * 3,
        *("R.matmul({}, {})", "R.permute_dims({})", "R.nn.softmax({})", "R.flip({}, 0)"),
        *("R.add({}, R.sum({}, [0]))", "R.broadcast_to(R.max({}, [1]), (4, 4))"),
        "R.concat((R.split({}, 2)[1], R.strided_slice({}, [0], [0], [2])))",
    ]
    for index in range(generator.randint(6, 14)):
        lines.append(
            f"v{index} = {generator.choice(forms).format(values[-1], generator.choice(values[-4:]))}"
        )
        values.append(f"v{index}")
    results = ", ".join(dict.fromkeys([generator.choice(values[1:]), values[-1]]))
    body = "".join(f"        {line}\n" for line in [*lines, f"R.output({results})"])
    header = '@R.function\ndef main(x: R.Tensor((4, 4), "float32")):\n    with R.dataflow():\n'
    return wb.IRModule({"main": wb.parse(f"{header}{body}    return ({results},)")})


@pytest.mark.parametrize("seed", [*range(25 if FULL_SWEEP else 1), 41, 54])
@pytest.mark.sliced(first=2, second=1)
def test_generated_programs(seed, apply_pass):
    program = Program(seed)
    theirs = tvm.relax.transform.LegalizeOps()(program.builder.get())
    module = from_tvm(theirs)
    theirs = tvm.relax.transform.AnnotateTIROpPattern()(theirs)
    annotated = AnnotateTIROpPattern()(module)
    assert patterns(annotated) == patterns(from_tvm(theirs))
    grouped = apply_pass(FuseOps(), annotated)
    assert groups(grouped) == groups(from_tvm(tvm.relax.transform.FuseOps()(theirs)))
    fused, expected = apply_pass(FuseTIR(), grouped), wb.interpret(module)["main"](program.input)
    for stage, executor in ((grouped, wb.interpret), (fused, wb.interpret), (fused, wb.compile)):
        assert_same(executor(stage)["main"](program.input), expected, rtol=2e-4, atol=2e-4)
    assert [row for row in wb.kernel_tiers(fused) if row.tier == "loop"] == []
    if program.dtype != "float64" and seed % 3 == 0:  # TVM cannot read the least float64
        assert_same(run_on_tvm(to_tvm(fused), program.input), expected, rtol=2e-4, atol=2e-4)


@pytest.mark.parametrize("seed", range(20 if FULL_SWEEP else 4))
def test_groups_of_tangled_graphs(seed):
    module = tangle(seed)
    annotated = after_tvm(module, "LegalizeOps", "AnnotateTIROpPattern")
    theirs = after_tvm(annotated, "FuseOps")
    assert Counter(flat(FuseOps()(annotated))) == Counter(flat(theirs))
    x = np.random.default_rng(seed).normal(size=(4, 4)).astype("float32")
    for fused in (FUSE(annotated), FuseTIR()(theirs)):
        assert list(fused.relax_functions()) == ["main"]
        assert_same(wb.interpret(fused)["main"](x), wb.interpret(module)["main"](x), rtol=1e-3, atol=1e-3)


def flat(module):
    """As `groups`, but a function of one kernel counts as that kernel."""
    return [
        group[0] if len(group) == 1 and isinstance(group[0], tuple) else group for group in groups(module)
    ]


@pytest.mark.parametrize("depth", [1, 2, 3])
@pytest.mark.sliced(first=1)
def test_max_depth_cuts_a_chain_where_tvm_does(depth):
    chain = "y = R.exp(R.abs(R.sin(R.cos(R.tanh(R.negative(R.square(x)))))))"
    text = f'@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    with R.dataflow():\n        {chain}\n'
    module = wb.IRModule({"main": wb.parse(f"{text}        R.output(y)\n    return y")})
    annotated, config = (
        after_tvm(module, "LegalizeOps", "AnnotateTIROpPattern"),
        {"relax.FuseOps.max_depth": depth},
    )
    with PassContext(config=config), tvm.transform.PassContext(config=config):
        assert groups(FuseOps()(annotated)) == groups(after_tvm(annotated, "FuseOps"))


@pytest.mark.parametrize("case", SUPPORTED if FULL_SWEEP else SUPPORTED[::4], ids=str)
def test_the_corpus_keeps_its_answers(case):
    fused = FUSE(LegalizeOps()(wb.parse(case.text())))
    wb.check_well_formed(fused)
    case.check(wb.interpret(fused))


@pytest.mark.parametrize("seed", range(15 if FULL_SWEEP else 3))
def test_our_own_kernels_fuse(seed, apply_pass):
    program = Program(seed)
    module = from_tvm(program.builder.get())
    fused = apply_pass(FuseTIR(), FuseOps()(AnnotateTIROpPattern()(LegalizeOps()(module))))
    expected = wb.interpret(module)["main"](program.input)
    assert_same(wb.compile(fused)["main"](program.input), expected, rtol=2e-4, atol=2e-4)
    assert [row for row in wb.kernel_tiers(fused) if row.tier == "loop"] == []
