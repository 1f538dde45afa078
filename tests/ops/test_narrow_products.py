"""Products of 16-bit floats keep their operands narrow, for the matrix units, and add up in float32."""

import re

import jax
import numpy as np
import pytest
from ops.harness import sample, seeded

import workbench as wb
from workbench.ir.dtypes import numpy_dtype

PRODUCTS = {
    "R.matmul(x, w)": [(3, 16), (16, 5)],
    'R.matmul(x, w, out_dtype="float32")': [(2, 3, 16), (16, 5)],
    "R.linear(x, w)": [(3, 16), (5, 16)],
    'R.einsum((x, w), "bij,bkj->bik")': [(2, 3, 16), (2, 5, 16)],
    "R.nn.conv2d(x, w, padding=1)": [(1, 4, 5, 5), (6, 4, 3, 3)],
    'R.nn.conv1d(x, w, groups=2, out_dtype="float32")': [(1, 4, 7), (6, 2, 3)],
    "R.nn.conv1d_transpose(x, w)": [(1, 4, 5), (4, 6, 3)],
    'R.nn.attention(x, w, w, causal_mask="TopLeft")': [(1, 6, 2, 8), (1, 6, 2, 8)],
}


def forms(call, shapes, dtype):
    """The call as an operator, and as a kernel."""
    params = ", ".join(
        f'{name}: R.Tensor({shape}, "{dtype}")' for name, shape in zip("xw", shapes, strict=True)
    )
    module = wb.parse(f"@R.function\ndef main({params}):\n    return {call}")
    return [wb.compile(each)["main"] for each in (module, wb.transform.LegalizeOps()(module))]


def operands(call, dtype):
    return [
        seeded(f"{call}{at}").uniform(-1, 1, shape).astype(numpy_dtype(dtype))
        for at, shape in enumerate(PRODUCTS[call])
    ]


def product_types(text):
    lines = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    return {tuple(re.findall(r"x(b?f\d+)>", line)) for line in lines}


@pytest.mark.parametrize("call", PRODUCTS)
@pytest.mark.parametrize(
    ("platform", "dtype", "short"), [("tpu", "bfloat16", "bf16"), ("cuda", "float16", "f16")]
)
def test_operands_stay_narrow(call, platform, dtype, short):
    for main in forms(call, PRODUCTS[call], dtype):
        assert product_types(main.stablehlo(*operands(call, dtype), platform=platform)) == {
            (short, short, "f32")
        }


@pytest.mark.parametrize("call", sample(list(PRODUCTS), 3, "values"))
def test_values_and_gradients_are_those_of_float32(call):
    def with_gradients(main, args):
        def run(args):
            result, backward = jax.vjp(main, *args)
            return result, *backward(jax.numpy.ones_like(result))

        return [np.float32(each) for each in jax.jit(run)(args)]

    args = operands(call, "float16")
    expected = with_gradients(forms(call, PRODUCTS[call], "float32")[0], [np.float32(x) for x in args])
    for main in forms(call, PRODUCTS[call], "float16"):
        for got, wanted in zip(with_gradients(main, args), expected, strict=True):
            np.testing.assert_allclose(got, wanted, rtol=2e-3, atol=4e-3)


@pytest.mark.parametrize("call", ["R.matmul(x, w)", "R.nn.conv1d(x, w)"])
def test_a_long_sum_does_not_stall(call):
    shapes = [(1, 4096, 2), (2, 4096, 1)] if "conv" in call else [(2, 4096), (4096, 2)]
    for main in forms(call, shapes, "bfloat16"):
        assert (main(*(np.ones(shape, numpy_dtype("bfloat16")) for shape in shapes)) == 4096).all()


def test_the_gradient_of_a_narrow_product_is_narrow_too():
    call = "R.matmul(x, w)"
    main = forms(call, PRODUCTS[call], "bfloat16")[0]
    gradient = jax.jit(jax.grad(lambda x, w: main(x, w).sum(), (0, 1)))
    text = gradient.trace(*operands(call, "bfloat16")).lower(lowering_platforms=("tpu",)).as_text()
    assert {types[:2] for types in product_types(text)} == {("bf16", "bf16")}
