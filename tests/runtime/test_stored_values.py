"""What XLA's CPU compiler stores for common layers, and that the forms which spare it keep their values."""

import jax
import numpy as np
import pytest

import workbench as wb
from workbench.ir.arrays import aligned_copy
from workbench.ir.dtypes import numpy_dtype
from workbench.script import relax as R

SCORES_BYTES = 2 * 4 * 512 * 512 * 4


def module_of(result, **shapes):
    params = ", ".join(f'{name}: R.Tensor({shape}, "float32")' for name, shape in shapes.items())
    return wb.parse(f"@R.function\ndef main({params}):\n    return {result}")


def stored_bytes(module, *shapes):
    args = (jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)
    return jax.jit(wb.compile(module)["main"]).lower(*args).compile().memory_analysis().temp_size_in_bytes


def test_layers_of_attention_store_neither_their_scale_nor_their_mask():
    shapes = {"x": (2, 512, 4, 32), "k": (2, 512, 4, 32), "mask": (2, 1, 1, 512)}
    module = module_of("R.nn.attention(R.nn.gelu(R.nn.attention(x, k, k, mask)), k, k, mask)", **shapes)
    assert stored_bytes(module, *shapes.values()) < SCORES_BYTES


def test_a_large_softmax_keeps_its_edge_values():
    x = np.random.default_rng(0).standard_normal((512, 128), "float32")
    x[0, 0] = x[1, -1] = np.nan
    x[2, 5], x[3], x[4, 1:], x[5], x[6, :2] = np.inf, -np.inf, -np.inf, -3e38, (3e38, -3e38)
    module = module_of("R.nn.softmax(x)", x=x.shape)
    np.testing.assert_allclose(wb.compile(module)["main"](x), wb.interpret(module)["main"](x), rtol=1e-5)


@pytest.mark.parametrize(
    ("data", "weight", "options"),
    [
        ((2, 8, 5, 4), (16, 8, 1, 1), "strides=2"),
        ((3, 8, 5, 4), (64, 8, 3, 2), "strides=(2, 1), padding=(1, 0, 2, 1), dilation=(1, 2)"),
        ((1, 2, 3, 3), (1, 2, 1, 1), "padding=0"),
    ],
)
def test_a_small_convolution_is_a_matrix_product_on_the_cpu_alone(data, weight, options):
    random = np.random.default_rng(0)
    x, w = (random.integers(1, 4, shape).astype("float32") for shape in (data, weight))
    x[0], w[1:2, 0, 0, 0] = -0.0, np.inf
    module = module_of(f"R.nn.conv2d(x, w, {options})", x=data, w=weight)
    main, expected = wb.compile(module)["main"], wb.interpret(module)["main"](x, w)
    np.testing.assert_array_equal(result := main(x, w), expected)
    assert not np.signbit(result[expected == 0]).any()
    assert "convolution" not in main.stablehlo(x, w) and "convolution" in main.stablehlo(
        x, w, platform="cuda"
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_large_results_are_the_callers_own(dtype):
    x = aligned_copy(np.ones(2**18), numpy_dtype(dtype))
    with (ws := wb.Workspace()).function("main"):
        given = R.arg("x", R.Tensor(x.shape, dtype))
        same = given * given
        R.func_ret_value((given, R.reshape(given, (2, -1)), same, same, R.const(x)))
    main, kept = wb.compile(ws.module)["main"], []
    for _ in range(3):
        for result in main(x):
            assert result.dtype == x.dtype and (result == 1).all()
            result[...] = len(kept) + 2
            kept.append(result)
    assert [float(each.max()) for each in kept] == list(range(2, 17))
    assert (x == 1).all()
