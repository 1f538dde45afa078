"""Generated programs: their gradients against `jax.grad` and TVM's pass, and in microbatches."""

import itertools
import re
from random import Random

import jax
import numpy as np
import pytest
import tvm
from tvm_oracle import after_tvm

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.builder import Rewriter
from workbench.ir import Op, leaves
from workbench.ops.gradients import can_have_gradient, fields_of
from workbench.script import relax as R
from workbench.tracing.fuzzing import FEATURES, random_program
from workbench.tracing.fuzzing.calls import drawable_operators

OPERATORS = [op for op in drawable_operators() if op.gradient_rule and not op.on_host]
WITH_TVM_RULES = [
    Op.registry[name]
    for name in (
        *("add", "subtract", "multiply", "matmul", "exp", "tanh", "sigmoid", "sin", "cos", "negative"),
        *("sum", "mean", "reshape", "permute_dims", "concat", "nn.softmax", "nn.log_softmax", "nn.silu"),
    )
]


class WithLoss(Rewriter):
    """`main` returns one scalar of all its float results. Some values get a checkpoint mark."""

    def __init__(self, module, seed, marks):
        super().__init__(module)
        self.random, self.marks = Random(seed), marks

    def follow_binding(self, binding, var):
        if isinstance(var.struct_info, wb.TensorStructInfo) and self.random.random() < self.marks:
            mark = self.random.choice([R.grad.start_checkpoint, R.grad.end_checkpoint])
            self.builder.replacements[binding.var] = self.builder.emit(mark(var))

    def rewrite_result(self, result):
        if result is not self.original["main"].body.body:
            return result
        self.builder.begin_dataflow()
        loss = R.const(0.0)
        for each in filter(can_have_gradient, fields_of(result)):
            wide = each.astype("float32")
            loss = loss + R.sum(wide * wide + wide)
        loss = self.builder.emit(loss)
        self.builder.end_dataflow()
        return loss


def program_with_loss(seed, marks=0.0, **options):
    program = random_program(seed, 8, dtype="float32", **options)
    module = WithLoss(program.module, seed, marks).rewrite_module()
    types = (param.struct_info for param in module["main"].params)
    floats = [at for at, each in enumerate(types) if getattr(each, "dtype", None) == "float32"]
    return module, program.inputs, floats


def is_narrow(module):
    types = (leaf for each in nested_bindings(module) for leaf in leaves(each.var.struct_info))
    return any(getattr(leaf, "dtype", None) in ("float16", "bfloat16") for leaf in types)


def suits_tvm(module):
    """TVM's rules fail on products and transposes of fewer than two dimensions, and on `out_dtype`."""
    values = (binding.value for binding in nested_bindings(module))
    calls = [x for x in values if getattr(x, "op", None) in (R.matmul, R.permute_dims)]
    return all(not x.attrs.get("out_dtype") and min(y.struct_info.ndim for y in x.args) > 1 for x in calls)


def assert_close(actual, expected, tolerance=2e-4):
    for ours, theirs in zip(actual, expected, strict=True):
        finite = np.isfinite(theirs)  # JAX multiplies an infinite slope by a gradient of zero
        scale = np.abs(np.asarray(theirs)[finite]).max(initial=1)
        np.testing.assert_allclose(ours[finite], np.asarray(theirs)[finite], atol=tolerance * scale)


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize("seed", range(200))
def test_gradients_equal_those_of_jax(seed):
    random = Random(seed)
    features = {each for each in FEATURES if each != "effects" and random.random() < 0.5}
    operators = [op for op in OPERATORS if "nn.max_pool" not in op.name]  # JAX has no gradient with dilation
    module, inputs, floats = program_with_loss(seed, seed % 2 * 0.3, operators=operators, features=features)
    names = [module["main"].params[at].name for at in floats]
    differentiated = wb.transform.Gradient("main", names)(module)
    wb.check_well_formed(differentiated)
    wb.assert_structural_equal(wb.parse(differentiated.script()), differentiated)
    loss, gradients = wb.interpret(differentiated)["main_adjoint"](*inputs)

    main = wb.compile(module)["main"]

    def of_floats(values):
        return main(*({**dict(enumerate(inputs)), **dict(zip(floats, values, strict=True))}).values())

    with jax.enable_x64(True):
        expected_loss, expected = jax.jit(jax.value_and_grad(of_floats))([inputs[at] for at in floats])
    assert_close([loss, *gradients], [expected_loss, *expected], 2e-2 if is_narrow(module) else 2e-4)


@pytest.mark.sliced(first=3, second=0)
@pytest.mark.parametrize("seed", range(60))
def test_gradients_equal_those_of_tvm(seed):
    options = {"operators": WITH_TVM_RULES, "features": {"dataflow", "tuples", "aliases"}, "sizes": [2, 3]}
    programs = (program_with_loss(each, **options) for each in itertools.count(seed, 1000))
    module, inputs, _ = next(each for each in programs if suits_tvm(each[0]))
    theirs = after_tvm(module, tvm.relax.transform.Gradient("main"))
    ours = wb.transform.Gradient("main")(module)
    assert ours["main_adjoint"].struct_info == theirs["main_adjoint"].struct_info
    (loss, gradients), (expected_loss, expected) = (
        wb.interpret(each)["main_adjoint"](*inputs) for each in (ours, theirs)
    )
    assert_close([loss, *gradients], [expected_loss, *expected])


def step_results(module, inputs, **options):
    """All but the first tensor are trained."""
    tensors = [x for x in module["main"].params if getattr(x.struct_info, "dtype", None) == "float32"]
    options |= {"trainable": tensors[1:], "batch": tensors[:1], "optimizer": "sgd", "learning_rate": 1}
    step = wb.training_step(module, loss_scale=None, **options)
    wb.check_well_formed(step)
    return wb.interpret(step)["main"](*inputs)


@pytest.mark.sliced(first=5, second=0)
@pytest.mark.parametrize("seed", range(600))
def test_microbatches_are_refused_or_change_no_number(seed):
    random = Random(seed)
    features = {each for each in FEATURES if each != "effects" and random.random() < 0.3}
    operators = OPERATORS if seed % 2 else WITH_TVM_RULES
    options = {"operators": operators, "features": features, "sizes": [2, 4], "constants": 0.2}
    module, inputs, _ = program_with_loss(seed, **options)
    refusals = (
        "needs the whole batch|do not divide|names no parameter|no gradient reaches|cannot be the batch"
    )
    try:
        actual = step_results(module, inputs, microbatches=2, recompute=random.choice([None, "full"]))
    except wb.WorkbenchError as error:
        assert re.search(refusals, str(error))
    else:
        assert_close(actual, step_results(module, inputs), 2e-2 if is_narrow(module) else 2e-4)
