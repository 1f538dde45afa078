"""Convolution, pooling and padding run without gathers, and agree with the scalar reference."""

import random

import jax
import numpy as np
import pytest
from ops.harness import JAX_VERSION, sample
from runtime.kernels.running import FULL_SWEEP, assert_agrees, both_backends, kernel, on_jax, on_numpy, traced
from tvm_oracle import after_tvm

import workbench as wb
from workbench.runtime.kernels import planner

BATCH = 20


def whole_numbers(function, seed=0):
    """So that every order of a sum gives exactly the same result."""
    rng = np.random.default_rng(seed)
    return [rng.integers(-2, 3, tuple(map(int, p.shape))).astype(p.dtype) for p in function.params]


def windowed_nest(seed):
    """A convolution or a pooling in any loop order and layout, or something that is nearly one."""
    rng = random.Random(seed)
    loops = {"n": rng.randint(1, 2), "o": rng.choice([1, 2, 4]), "c": rng.randint(1, 2)}
    data = {"n": 2, rng.choice(["c", "c", "o", "o // 2 * 2 + c", "0"]): 4}
    weight, target, inside = {"o": 4, "c": 2}, {"n": 2, "o": 4}, []
    for stop, tap in [("y", "r"), ("x", "s")][: rng.randint(1, 2)]:
        stops, taps, stride, dilation = (rng.randint(1, most) for most in (4, 3, 3, 2))
        loops |= {stop: stops, tap: taps}
        position, size = f"{stop} * {stride} + {tap} * {dilation}", (stops - 1) * stride + taps * dilation
        if rng.random() < 0.3:
            inside.append(f"1 <= {position}" if rng.random() < 0.9 else f"1 <= {stop}")
            position += " - 1"
        data[position] = size - (rng.random() < 0.05)
        weight[rng.choice([tap] * 6 + [f"{taps - 1} - {tap}", stop, "0 * " + tap])] = 4
        target[rng.choice([stop] * 8 + [f"{stop} // 2", f"{stop} - {stop}"])] = 4

    dtype, signature = rng.choice(["float32", "int32"]), []

    def load(name, sizes, dtype=dtype):
        indices = rng.sample(list(sizes), len(sizes))
        signature.append(f'{name}: T.Buffer({tuple(sizes[index] for index in indices)}, "{dtype}")')
        return f"{name}[{', '.join(indices)}]"

    x, w, out = f'T.Cast("{dtype}", {load("X", data, "int8")})', load("W", weight), load("Out", target)
    x = f"T.if_then_else({' and '.join(inside)}, {x}, {rng.randint(0, 1)})" if inside else x
    sums = [f"{x} * {w}", f"{w} * ({x} - 1)", f"{x} * {w}", x, f"{x} * {x}", f"({x} + r) * {w}"]
    update = rng.choice([*(f"{out} + {term}" for term in sums), f"T.max({out}, {x})", f"T.min({out}, {x})"])
    guard = rng.choice(["True"] * 6 + ["c < 1", "n + c != 1", "y != 1", "r != 1", "o != 1"])
    order = rng.sample(list(loops), len(loops))
    grid = ", ".join(str(loops[var]) for var in order)
    body = f"for {', '.join(order)} in T.grid({grid}):\n if {guard}:\n  {out} = {update}"
    return kernel(", ".join(signature), body)


@pytest.mark.parametrize(
    ("run", "batch"),
    [
        *((on_numpy, batch) for batch in range(120 if FULL_SWEEP else 4)),
        *((on_jax, batch) for batch in range(1000, 1010 if FULL_SWEEP else 1002)),
    ],
)
def test_random_windows_agree_with_the_reference(run, batch, monkeypatch):
    if batch % 2:  # so that the lanes of a window are split
        monkeypatch.setattr(planner, "_max_elements", lambda kernel: 12)
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    for seed in sample(seeds, 6, JAX_VERSION) if run is on_jax else seeds:
        function = windowed_nest(seed)
        try:
            assert_agrees(run, function, whole_numbers(function, seed))
        except BaseException as error:
            error.add_note(f"seed {seed}:\n{function.script()}")
            raise


def test_the_random_nests_hold_convolutions_and_poolings():
    rows = [row for seed in range(100) for row in wb.kernel_tiers(windowed_nest(seed))]
    sliding = [row.tier for row in rows if "slides" in row.reason]
    assert min(sliding.count("dot"), sliding.count("reduce")) >= 8


@both_backends
def test_an_index_that_the_stride_steps_over_is_not_checked(run):
    function = kernel(
        'Rows: T.Buffer((5,), "int32"), X: T.Buffer((4,), "int32"), Out: T.Buffer((2,), "int32")',
        "for y, r in T.grid(2, 2):\n Out[y] += X[Rows[y * 3 + r]]",
    )
    args = [np.int32([0, 1, 99, 2, 3]), np.int32([1, 2, 4, 8]), np.int32([0, 0])]
    np.testing.assert_array_equal(run(function, args)[2], [3, 12])


@both_backends
@pytest.mark.parametrize("elements", [4, 100])
@pytest.mark.parametrize(
    ("fill", "also"), [(0, "pass"), (1, "pass"), (0, "Padded[0] = 5"), (0, "Padded[8] = X[0]")]
)
def test_only_zeros_are_left_to_the_convolutions_own_padding(fill, also, elements, run, monkeypatch):
    monkeypatch.setattr(planner, "_max_elements", lambda kernel: elements)
    function = kernel(
        'X: T.Buffer((6,), "float32"), W: T.Buffer((3,), "float32"), Out: T.Buffer((7,), "float32")',
        f"""
        Padded = T.alloc_buffer((9,))
        for i in range(9):
            Padded[i] = T.if_then_else(2 <= i and i < 8, X[i - 2], T.float32({fill}))
        {also}
        for y, r in T.grid(7, 3):
            Out[y] += Padded[y + r] * W[r]
        """,
    )
    args = [np.arange(1, 1 + size, dtype="float32") for size in (6, 3, 7)]
    assert_agrees(run, function, args)
    if (fill, also, elements) == (0, "pass", 100):
        jitted, arrays, _ = traced(function, args)
        assert "padding=((2, 1),)" in str(jitted.trace(arrays).jaxpr)


@pytest.mark.parametrize("legalize", [wb.transform.LegalizeOps(), lambda mod: after_tvm(mod, "LegalizeOps")])
@pytest.mark.parametrize(
    ("call", "weight", "convolves"),
    [
        ("R.nn.conv2d(x, w, padding=1)", (8, 8, 3, 3), True),
        ("R.nn.conv2d(x, w, strides=(2, 1), dilation=(1, 2), padding=(2, 0, 1, 1))", (4, 8, 3, 2), True),
        ("R.nn.conv2d(x, w, padding=1, groups=4)", (12, 2, 3, 3), True),
        ("R.nn.conv2d(x, w, groups=8)", (8, 1, 3, 3), True),
        ("R.nn.conv2d(x, w, data_layout='NHWC', kernel_layout='HWIO')", (3, 3, 9, 4), True),
        ("R.nn.max_pool2d(x, pool_size=3, strides=2, padding=1)", (), False),
        ("R.nn.avg_pool2d(x, pool_size=3, padding=1)", (), False),
        ("R.concat([x, w, x], axis=1)", (2, 3, 9, 9), False),
    ],
)
def test_legalized_operators_need_no_gather(call, weight, convolves, legalize):
    signature = f'x: R.Tensor((2, 8, 9, 9), "float32"), w: R.Tensor({weight}, "float32")'
    module = wb.IRModule({"main": wb.parse(f"@R.function\ndef main({signature}):\n    return {call}")})
    args = [np.random.default_rng(0).standard_normal(shape, "float32") for shape in ((2, 8, 9, 9), weight)]
    lowered = wb.compile(legalize(module))["main"]
    text = lowered.stablehlo(*args)
    assert "gather" not in text and ("stablehlo.convolution" in text) == convolves
    np.testing.assert_allclose(lowered(*args), wb.interpret(module)["main"](*args), atol=1e-4)


def test_a_product_with_a_vector_takes_the_matrix_as_it_is_stored():
    function = kernel(
        'X: T.Buffer((4,), "float32"), W: T.Buffer((4, 6), "float32"), Out: T.Buffer((6,), "float32")',
        "for j, k in T.grid(6, 4):\n Out[j] += X[k] * W[k, j]",
    )
    jitted, arrays, _ = traced(function, whole_numbers(function))
    (product,) = (line for line in jitted.lower(arrays).as_text().splitlines() if "dot_general" in line)
    assert "tensor<4x6xf32>" in product


def test_a_shallow_nest_has_no_axes_for_a_deeper_one():
    function = kernel(
        'A: T.Buffer((4, 6), "float32"), B: T.Buffer((4, 4), "float32")',
        """
        for i, j, k in T.grid(4, 4, 6):
            B[i, j] += A[i, k] * A[j, k]
        for i, j in T.grid(4, 4):
            B[i, j] = T.exp(B[i, j])
        """,
    )
    jitted, arrays, _ = traced(function, whole_numbers(function))
    with jax.enable_x64(True):
        assert "f32[4,4] = exp" in str(jitted.trace(arrays).jaxpr)
