"""Chains of operators keep NaN, infinities, zeros and signs under XLA, which would rewrite the algebra.

The reference is the interpreter, which gives NumPy one operator at a time and so can rewrite nothing.
"""

import ast
import itertools
import re
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
import pytest
from ops.harness import FULL_SWEEP, sample, seeded

import workbench as wb
from workbench.ir.dtypes import float_info, numpy_dtype

UNARY = (
    *("exp", "log", "sqrt", "rsqrt", "square", "abs", "negative", "sign", "sigmoid", "erf", "tanh", "sinh"),
    *("cosh", "atan", "asin", "acos", "asinh", "acosh", "atanh", "floor", "ceil", "round", "trunc"),
    *("logical_not", "nn.relu", "nn.relu6", "nn.leakyrelu", "nn.selu", "nn.softplus", "nn.silu"),
)
BINARY = ("add", "subtract", "multiply", "divide", "power", "maximum", "minimum", "atan2", "log_add_exp")
KNOWN = (
    *("R.zeros_like(x)", "R.ones_like(x)", "R.negative(R.zeros_like(x))", "R.zeros((N,), D)"),
    *("R.astype(R.less(x, y), D)", "R.astype(R.not_equal(R.isnan(x), R.isnan(x)), D)", "R.logical_and(x, y)"),
    *("R.nn.dropout(x)[1]", "R.strided_slice(R.nn.pad(x, [N, 0]), [0], [0], [N])", "R.arange(0, 1, 1, D)"),
    *("R.prim_value(T.D(0))", "R.prim_value(T.D(0.5))", "R.prim_value(T.D(-1))", "R.prim_value(T.D(BIG))"),
    *(
        "R.const(0, D)",
        "R.const(-0.0, D)",
        "R.const(2, D)",
        "R.const(3, D)",
        "R.const(0.5, D)",
        "R.max(y * y * y)",
    ),
)
"""Operands whose values XLA can work out, or that it can see are masks or broadcasts."""

REWRITTEN = (
    *("R.log(R.exp(x))", "R.exp(R.log(x))", "R.exp(x) * R.exp(y)", "R.exp(x) / R.exp(y)", "x / R.exp(y)"),
    *("R.sqrt(x * x)", "R.rsqrt(R.square(x))", "R.sqrt(R.power(x, R.const(2, D)))", "R.log(R.sqrt(x))"),
    *("R.log(R.power(x, y))", "R.power(R.exp(x), y)", "R.power(R.power(x, y), z)", "x / R.power(y, z)"),
    *("x / R.sqrt(y)", "x / R.rsqrt(y)", "R.rsqrt(R.abs(x)) * R.rsqrt(R.abs(x))", "x / y / z", "x / (y / z)"),
    *("x * (R.ones_like(x) / y)", "R.rsqrt(R.ones_like(x) / x)", "x - x", "x / x", "x + R.negative(x)"),
    *("R.zeros_like(x) - x", "R.abs(R.maximum(x, R.abs(y)))", "R.astype(R.abs(x) >= R.zeros_like(x), D)"),
    *(f"x {sign} {known}" for sign in "+*" for known in KNOWN[:11]),
    *("x - R.negative(R.zeros_like(x))", "x / R.prim_value(T.D(BIG))", "x / R.const(BIG, D)"),
    "x * R.prim_value(T.D(BIG)) * R.prim_value(T.D(0.001))",
    "x + R.prim_value(T.D(BIG)) - R.prim_value(T.D(BIG))",
    *(f"R.power(x, R.prim_value(T.D({exponent})))" for exponent in (0, 0.5, -0.5, -1, 2, 3)),
    *(f"R.atan2({known}, {known})" for known in KNOWN[:6]),
    *("R.maximum(x, y)", "R.minimum(x, y)", "R.clip(x, 0, 1)", "R.clip(x, -1, -0.0)", "R.nn.relu(x)"),
    *(
        "R.sign(x)",
        "R.floor_mod(x, y)",
        "R.mod(x, y)",
        "R.floor_divide(x, y)",
        "R.ewise_fma(x, R.sign(y), R.zeros_like(x))",
    ),
    *('R.astype(R.astype(x, "float16"), D)', 'R.astype(R.astype(x, "bfloat16"), D)'),
    *(
        'R.astype(R.astype(x, "int32"), D)',
        'R.astype(R.astype(x, "bool"), D)',
        'R.astype(x, "bfloat16") * R.const(4, "bfloat16")',
    ),
    *(
        f"R.{name}(R.stack((x, y)), axis=0)"
        for name in ("max", "min", "sum", "prod", "mean", "cumsum", "sort")
    ),
    *(f"R.{name}(R.expand_dims(x, 0), axis=0)" for name in ("sum", "mean", "cumsum", "std")),
    "R.sum(R.broadcast_to(x, (3, N)), axis=0)",
    "R.matmul(R.reshape(x, (N, 1, 1)), R.reshape(R.sign(y), (N, 1, 1)))",
    'R.einsum((x, y), "i,i->i")',
    "R.nn.max_pool1d(R.reshape(R.stack((x, y), 1), (N, 1, 2)), 2)",
    "R.nn.avg_pool1d(R.reshape(R.stack((x, y), 1), (N, 1, 2)), 2)",
    "R.nn.conv1d(R.reshape(x, (1, N, 1)), R.reshape(R.sign(y), (N, 1, 1)), groups=N)",
    "R.exp(x) - y",
    "x + R.tril(R.expand_dims(y, 0), -1)",
    # XLA hands a large reduction, with the operators before it, to a library that has its own arithmetic.
    *(f"R.sum(R.{name}(R.stack((x, x))), axis=0)" for name in ("nn.relu", "nn.relu6", "nn.gelu")),
    *(f'R.scatter_elements(x, R.arange(0, N, 1, "int32"), y, reduction="{name}")' for name in ("min", "max")),
)


def edge_values(dtype: str) -> np.ndarray:
    big = float(float_info(numpy_dtype(dtype)).max)
    sizes = [0, 0.5, 1, 3, 2000, big**-0.6, big**0.6, big / 16, np.inf]
    return np.array([np.nan, *sizes, *np.negative(sizes)]).astype(numpy_dtype(dtype))


def module_of(chains: Sequence[str], dtype: str, size: int) -> wb.IRModule:
    """Each chain has parameters of its own, because XLA leaves alone some values that are used twice."""
    words = {"N": size, "D": f'"{dtype}"', "T.D": f"T.{dtype}", "BIG": float(edge_values(dtype)[8])}

    def spelled(number: int, chain: str) -> str:
        own = re.sub(r"\b[xyz]\b", rf"\g<0>{number}", chain)
        return re.sub(r"T\.D|\b(N|D|BIG)\b", lambda word: str(words[word[0]]), own)

    params = (f'{name}{n}: R.Tensor(({size},), "{dtype}")' for n in range(len(chains)) for name in "xyz")
    results = ", ".join(itertools.starmap(spelled, enumerate(chains)))
    return wb.parse(f"@R.function\ndef main({', '.join(params)}):\n    return ({results},)")


def steps_of(chain: str) -> list[str]:
    nodes = ast.walk(ast.parse(chain))
    return [
        text
        for text in map(ast.unparse, (n for n in nodes if isinstance(n, ast.Call | ast.BinOp)))
        if re.search(r"\b[xyz]\b", text)
    ]


def meets_subnormal(chain: str, dtype: str, operands: Sequence[np.ndarray]) -> np.ndarray:
    """Where a step of the chain is subnormal. JAX 0.10 takes that for zero, as any does under `jax.jit`."""
    steps, size = [*steps_of(chain), "x"], operands[0].size
    values = wb.interpret(module_of(steps, dtype, size))["main"](*operands * len(steps))
    sizes = [np.abs(np.float64(x)).reshape(-1, size) for x in values if getattr(x, "size", 1) % size == 0]
    smallest = float(float_info(numpy_dtype("float32" if dtype == "float16" else dtype)).smallest_normal)
    return np.any([((each > 0) & (each < smallest)).any(0) for each in sizes], axis=0)


def differences(chains: Sequence[str], dtype: str, runs: Mapping[str, Callable]) -> list[str]:
    operands = [grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * 3)]
    module, args = module_of(chains, dtype, operands[0].size), operands * len(chains)
    expected, found = wb.interpret(module)["main"](*args), []
    for name, run in runs.items():
        for chain, *pair in zip(chains, run(module)(*args), expected, strict=True):
            got, wanted = (np.asarray(each, np.float64).reshape(-1, operands[0].size) for each in pair)
            with np.errstate(all="ignore"):
                agrees = np.isclose(got, wanted, rtol=0.25, atol=0) & (np.signbit(got) == np.signbit(wanted))
            differs = ~(agrees | (np.isnan(got) & np.isnan(wanted)))
            if differs.any() and (differs := differs & ~meets_subnormal(chain, dtype, operands)).any():
                row, at = np.argwhere(differs)[0]
                inputs = [float(each[at]) for each in operands]
                found.append(f"{name}: {chain} at {inputs} is {got[row, at]}, not {wanted[row, at]}")
    return found


def legalized(module: wb.IRModule) -> wb.IRModule:
    return wb.transform.LegalizeOps()(module)


RUNS = {
    "operators": lambda module: wb.compile(module)["main"],
    "kernels": lambda module: wb.compile(legalized(module))["main"],
    "kernels on NumPy": lambda module: wb.interpret(legalized(module))["main"],
}


def random_chain(random: np.random.Generator, depth: int) -> str:
    if depth == 0:
        return str(random.choice(["x", "y", "z"]))
    inner = random_chain(random, depth - 1)
    if random.random() < 0.45:
        return f"R.{random.choice(UNARY)}({inner})"
    other = random.choice(KNOWN) if random.random() < 0.5 else random_chain(random, random.integers(depth))
    return f"R.{random.choice(BINARY)}({', '.join(random.permutation([inner, other]))})"


def may_fuse(chain: str) -> bool:
    """Whether a product may meet a sum. XLA does not round between the two, so that is not compared."""
    return bool(re.search("multiply|square|power|silu", chain) and re.search("add|subtract", chain))


def test_the_rewrites_that_xla_is_known_to_make():
    always = [
        "R.log(R.exp(x))",
        "x * R.astype(R.less(x, y), D)",
        "x + R.zeros_like(x)",
        "R.max(R.stack((x, y)), 0)",
    ]
    assert not differences([*always, *sample(REWRITTEN, 12, "float32")], "float32", RUNS)


@pytest.mark.parametrize("dtype", sample(["float16", "bfloat16", "float64"], 1, "dtypes"))
def test_the_same_in_other_dtypes(dtype):
    assert not differences(sample(REWRITTEN, 6, dtype), dtype, RUNS)


@pytest.mark.parametrize("dtype", sample(["float32", "float16", "bfloat16"], 1, "jit"))
def test_the_same_inside_the_users_jit(dtype):
    chains = ["x + R.const(0, D)", *sample(REWRITTEN, 6, "jit")]
    runs = {name: lambda module, name=name: jax.jit(RUNS[name](module)) for name in ("operators", "kernels")}
    assert not differences(chains, dtype, runs)


@pytest.mark.parametrize("seed", range(20 if FULL_SWEEP else 1))
def test_random_chains(seed):
    random = seeded(f"chains {seed}")
    chains = [random_chain(random, 2) for _ in range(50 if FULL_SWEEP else 8)]
    assert not differences([chain for chain in chains if not may_fuse(chain)], "float32", RUNS)


def test_the_users_own_constants_are_hidden_too():
    main = RUNS["operators"](module_of(["x + y"], "float32", 1))
    (total,) = jax.jit(lambda x: main(x, jax.numpy.zeros(1), x))(np.float32([-0.0]))
    assert not np.signbit(total).any()


def run_all(call: str, **arrays: np.ndarray) -> list[np.ndarray]:
    """The result on both executors, as an operator and as a kernel."""
    params = ", ".join(f'{name}: R.Tensor({x.shape}, "{x.dtype}")' for name, x in arrays.items())
    module = wb.parse(f"@R.function\ndef main({params}):\n    return {call}")
    return [wb.interpret(module)["main"](**arrays), *(run(module)(**arrays) for run in RUNS.values())]


def test_zeros_are_ordered_as_ieee_754_says():
    x, y = np.float32([0, 0, -0.0, -0.0]), np.float32([0, -0.0, 0, -0.0])
    for greater, lesser in run_all("(R.maximum(x, y), R.minimum(x, y))", x=x, y=y):
        assert np.signbit(greater).tolist() == [False, False, False, True]
        assert np.signbit(lesser).tolist() == [False, True, True, True]


def test_floor_mod_has_the_sign_of_the_divisor_and_goes_with_floor_divide():
    x = np.float32([1, 1000, 6, -1, 7.5, -7.5, 6, 2e10, 5, -5])
    y = np.float32([0.1, 0.1, 0.2, -0.1, -2, 2, -3, 3, np.inf, np.inf])
    expected = np.concatenate([np.float32([0, 0, 0, -0.0]), np.mod(x[4:], y[4:])])
    for rest, whole in run_all("(R.floor_mod(x, y), R.floor_divide(x, y))", x=x, y=y):
        assert rest.tobytes() == expected.tobytes()
        np.testing.assert_allclose(whole[:8] * y[:8] + rest[:8], x[:8], rtol=1e-6)


@pytest.mark.parametrize(
    ("call", "dtype", "weight"),
    [
        ("R.nn.conv1d(x, w, padding=1, groups=2)", "float64", (2, 1, 3)),
        ("R.nn.conv1d(x, w, padding=1)", "float64", (2, 2, 3)),
        ("R.nn.conv1d(x, w, padding=4)", "float32", (2, 2, 7)),
        ("R.nn.conv1d_transpose(x, w, strides=2)", "float32", (2, 2, 3)),
    ],
)
def test_an_infinite_weight_reaches_the_same_elements_of_a_convolution(call, dtype, weight):
    x, w = np.ones((1, 2, 4), dtype), np.ones(weight, dtype)
    x[0, 0, 3] = w[0, 0, 0] = np.inf
    expected, *results = run_all(call, x=x, w=w)
    assert np.isnan(expected).any() and np.isfinite(expected).any()
    for result in results:
        np.testing.assert_array_equal(result, expected)


def test_an_infinite_weight_of_a_single_tap_reaches_the_padding():
    x, w = np.ones((1, 1, 2, 2), "float32"), np.full((1, 2, 1, 1), np.inf, "float32")
    for result in run_all('R.nn.conv2d(x, w, padding=(0, 1), data_layout="NHWC")', x=x, w=w):
        np.testing.assert_array_equal(result.ravel(), [np.nan, np.inf, np.inf, np.nan])


@pytest.mark.parametrize(("queries", "keys"), [(3, 1), (1, 4)])
def test_attention_sums_from_zero(queries, keys):
    q, v = np.ones((1, queries, 2, 2), "float32"), np.full((1, keys, 2, 2), -0.0, "float32")
    for result in run_all("R.nn.attention(q, v, v)", q=q, v=v):
        assert result.tobytes() == np.zeros_like(q).tobytes()


@pytest.mark.parametrize("as_kernels", [False, True])
def test_gradients_pass_through_what_is_hidden_from_xla(as_kernels):
    chain = (
        "R.log(R.exp(x) + R.zeros_like(x)) / y + R.floor_mod(x, y) + R.max(x) + R.cumsum(x) + R.atan2(x, z)"
    )
    main = RUNS["kernels" if as_kernels else "operators"](module_of([chain], "float32", 4))

    def plain(x, y, z):
        return x / y + x % y + x.max() + x.cumsum() + jax.numpy.atan2(x, z)

    args = np.float32([[0, 3, 3, -1.5], [2, 2, -4, 4], [1, 2, 3, 4]])
    expected = jax.jit(jax.grad(lambda args: plain(*args).sum()))(args)
    np.testing.assert_allclose(
        jax.jit(jax.grad(lambda args: main(*args)[0].sum()))(args), expected, rtol=1e-5
    )
