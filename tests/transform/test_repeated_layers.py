"""Passes work out a repeated layer once, and must not take a layer that differs for one that repeats."""

import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb
from workbench.ops.te.operands import KernelOperands
from workbench.sharding import local_calls
from workbench.transform.fusion import fuse_tir

T = wb.transform
FUSING = T.Sequential([T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()])
X = np.linspace(-2, 2, 16, dtype="float32").reshape(4, 4)


def module_of(*lines, params='x: R.Tensor((4, 4), "float32")'):
    body = "".join(f"        {line}\n" for line in lines)
    return wb.parse(f"@I.ir_module\nclass Module:\n    @R.function\n    def main({params}):\n{body}")


def layers(count):
    layer = "x = R.reshape(R.concat([R.exp(R.matmul(x, x))], axis=0), (4, 4))"
    return module_of(*[layer] * count, "return x")


def calls_made(monkeypatch, owner, name, work):
    calls, original = [], getattr(owner, name)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
        work()
    return len(calls)


@pytest.mark.parametrize(("owner", "name"), [(KernelOperands, "kernel_call"), (fuse_tir, "compose")])
def test_more_layers_make_no_more_kernels(monkeypatch, owner, name):
    few, many = (calls_made(monkeypatch, owner, name, lambda n=n: FUSING(layers(n))) for n in (3, 12))
    assert 0 < few == many


def test_more_layers_shrink_no_more_kernels(monkeypatch):
    annotate = T.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"x": "S[0]"})
    lower = T.Sequential([annotate, T.PropagateSharding(), T.LegalizeOps(), T.LowerDistIR()])
    modules = (module_of("y = R.exp(x)", *["y = R.exp(y)"] * n, "return y") for n in (2, 9))
    counts = [calls_made(monkeypatch, local_calls, "local_kernel", lambda m=m: lower(m)) for m in modules]
    assert counts == [1, 1]


@pytest.mark.parametrize(
    "pair",
    [
        ("R.reshape(x, (2, 8))", "R.reshape(x, (8, 2))"),
        ("R.concat([x, R.exp(x)])", "R.concat([R.exp(x), x])"),
        ("R.concat([x, x])", "R.concat([x, R.exp(x)])"),
        ("R.strided_slice(x, [0], [0], [2])", "R.strided_slice(x, [0], [1], [3])"),
        ("R.clip(x, 0.0, 1.0)", "R.clip(x, 0.0, 0.5)"),
        ("R.exp(x + R.const(1.0, 'float32'))", "R.exp(x + R.const(2.0, 'float32'))"),
        ("R.exp(x) - x", "x - R.exp(x)"),
    ],
)
def test_layers_that_are_nearly_alike_keep_their_own_values(pair):
    module = module_of(f"a = {pair[0]}", f"b = {pair[1]}", "return (a, b)")
    assert_same(wb.interpret(FUSING(module))["main"](X), wb.interpret(module)["main"](X))


def test_groups_that_differ_only_in_their_symbols_share_a_kernel():
    params = 'x: R.Tensor(("n", 4), "float32"), y: R.Tensor(("m", 4), "float32")'
    fused = FUSING(module_of("a = R.exp(R.sin(x))", "b = R.exp(R.sin(y))", "return (a, b)", params=params))
    assert len(fused.functions) == 2
    assert_same(wb.interpret(fused)["main"](X, X[:3]), (np.exp(np.sin(X)), np.exp(np.sin(X[:3]))))
