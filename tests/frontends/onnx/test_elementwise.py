"""Elementwise operators in older opsets and at the edges of their domains."""

import numpy as np
import pytest
from frontends.onnx.onnx_models import assert_as_runtime, model_of

import workbench as wb

VALUES = np.array([-90, -7, -2.5, -1, -1e-6, 0, 1e-6, 0.5, 1, 3, 25, 90], "float32")


def constant(name, value, kind="float"):
    return f"{name} = Constant<value = {kind} {{{value}}}>() "


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (9, "y = Clip<min=-1.0>(x)"),
        (9, "y = Clip<min=-1.0, max=2.0>(x)"),
        (11, constant("high", 2) + "y = Clip(x, , high)"),
        (13, constant("low", 2) + constant("high", 1) + "y = Clip(x, low, high)"),
        (9, "y = Dropout<ratio=0.3>(x)"),
        (10, "d, mask = Dropout(x) y = Identity(d)"),
        (9, "y = Elu<alpha=0.5>(x)"),
        (9, "y = Selu(x)"),
        (12, "y = Celu<alpha=2.0>(x)"),
        (9, "y = Softplus(x)"),
        (18, "y = Mish(x)"),
        (14, "y = HardSwish(x)"),
        (20, 'y = Gelu<approximate="tanh">(x)'),
        (9, "y = Shrink<lambd=1.0, bias=0.5>(x)"),
        (9, "y = Mean(x, x, x)"),
        (12, constant("e", 3, "int64") + "y = Pow(x, e)"),
        (10, constant("b", -2) + "y = Mod<fmod=1>(x, b)"),
        (10, constant("b", -4, "int32") + "i = Cast<to=6>(x) r = Mod(i, b) y = Cast<to=1>(r)"),
        (9, constant("b", -4, "int32") + "i = Cast<to=6>(x) r = Div(i, b) y = Cast<to=1>(r)"),
        (9, "b = Cast<to=9>(x) c = Not(b) y = Cast<to=1>(c)"),
    ],
)
def test_as_onnx_runtime(opset, body):
    assert_as_runtime(model_of(f"g (float[n] x) => (float[n] y) {{ {body} }}", opset), [VALUES])


@pytest.mark.parametrize(("name", "function"), [("Expm1", np.expm1), ("Log1p", np.log1p)])
def test_small_values_keep_their_digits(name, function):
    module = wb.from_onnx(model_of(f"g (float[n] x) => (float[n] y) {{ y = {name}(x) }}", 29))
    x = np.array([-0.9, -1e-4, -1e-12, 0, 1e-12, 1e-4, 0.4, 30], "float32")
    np.testing.assert_allclose(wb.interpret(module)["main"](x), function(x), rtol=1e-6)
