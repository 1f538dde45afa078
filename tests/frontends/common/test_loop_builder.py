"""The importers' loops and branches, against plain Python and against TVM."""

import jax
import numpy as np
import pytest
import tvm
from corpus_cases import assert_same
from tvm_oracle import to_tvm

import workbench as wb
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.loops import cond, scan, while_loop
from workbench.ir import TensorStructInfo, Tuple
from workbench.script import relax as R


def built(body, **params):
    module = ModuleBuilder()
    builder = FunctionBuilder(module, Header("main"), strict=False)
    args = [builder.add_param(name, TensorStructInfo(dims, "float32")) for name, dims in params.items()]
    emitter = Emitter(builder, NameSupply())
    with emitter.scope():
        results = body(emitter, *args)
    builder.set_result(Tuple(tuple(results)))
    module.add("main", builder.finish())
    return module.finish()


def on_tvm(module, *args):
    machine = tvm.relax.VirtualMachine(tvm.compile(to_tvm(module), "llvm"), tvm.cpu())
    return tuple(each.numpy() for each in machine["main"](*map(tvm.runtime.tensor, args)))


def check(module, args, expected, with_tvm=True):
    wb.check_well_formed(module)
    wb.assert_structural_equal(wb.parse(module.script()), module)
    for executor in wb.interpret, wb.compile:
        assert_same(executor(module)["main"](*args), expected, 1e-5, 1e-6)
    if with_tvm:
        assert_same(on_tvm(module, *args), expected, 1e-5, 1e-6)


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("float32")


def recurrence(steps, reverse=False):
    def main(emitter, h, xs, w):
        def step(index, carried, slices):
            new = R.tanh(carried[0] * w + slices[0])
            return [new], [new + index.astype("float32")]

        finals, stacked = scan(emitter, step, [h], [xs], reverse=reverse)
        return [*finals, *stacked]

    return built(main, h=[3], xs=[steps, 3], w=[3])


def recurred(h, xs, w, reverse=False):
    ys = np.zeros_like(xs)
    for index in range(len(xs))[:: -1 if reverse else 1]:
        h = np.tanh(h * w + xs[index])
        ys[index] = h + index
    return h, ys


@pytest.mark.parametrize(("steps", "length", "reverse"), [(5, 5, False), ("n", 4, True), ("n", 0, False)])
def test_scan(steps, length, reverse):
    args = floats(3), floats(length, 3), floats(3) + 1
    check(recurrence(steps, reverse), args, recurred(*args, reverse), with_tvm=length > 0)


def test_nested_loops_and_a_branch_capture_values_and_sizes():
    def main(emitter, x, limit):
        def halve(_, carried, __):
            (y,) = while_loop(
                emitter, lambda s: R.sum(s[0]) < limit, lambda s: [s[0] + x * x], carried, name="grow"
            )
            return cond(emitter, R.max(y) > R.const(6.0), lambda: [y - x], lambda: [y * R.const(0.5)]), []

        return scan(emitter, halve, [x], length=x.struct_info.dims[0] * 2)[0]

    x, limit = np.float32([1, 2, 0.5]), np.array(9, "float32")
    y = x
    for _ in range(6):
        while y.sum() < limit:
            y = y + x * x
        y = y - x if y.max() > 6 else y * np.float32(0.5)
    check(built(main, x=["n"], limit=[]), (x, limit), (y,))


def test_a_carried_value_may_grow():
    def main(emitter, x):
        return scan(emitter, lambda _, s, __: ([R.concat([s[0], x + x])], []), [x], length=2)[0]

    module, x = built(main, x=[1, 3]), floats(1, 3)
    check(module, (x,), (np.concatenate([x, x + x, x + x]),))


def test_a_carried_value_cannot_change_its_rank():
    with pytest.raises(wb.UnsupportedError, match="keep its dtype and rank"):
        built(lambda e, x: while_loop(e, lambda s: R.const(True), lambda s: [R.sum(s[0])], [x]), x=[3])


def annotate(module):
    return wb.transform.AnnotateSharding(wb.DeviceMesh((3,), range(3)), {"h": "S[0]", "xs": "S[1]"})(module)


def test_a_sharded_scan_has_the_same_gradient():
    def gradient(module):
        main = wb.compile(module)["main"]
        return jax.jit(jax.grad(lambda h: main(h, floats(5, 3), floats(3))[1].sum()))(floats(3))

    np.testing.assert_allclose(gradient(annotate(recurrence(5))), gradient(recurrence(5)), rtol=1e-5)


def test_a_sharded_scan_is_one_program(compilations):
    args = floats(3), floats(5, 3), floats(3)
    assert_same(wb.compile(annotate(recurrence(5)))["main"](*args), recurred(*args))
    assert len(compilations) == 1


def test_a_lowered_scan():
    args = floats(3), floats(5, 3), floats(3)
    assert_same(wb.interpret(wb.transform.vm_pipeline()(recurrence(5)))["main"](*args), recurred(*args))
