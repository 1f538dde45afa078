"""Each family of primitives against JAX, on the values where libraries part ways."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special
from jax_programs import check, floats, operators

import workbench as wb

EDGES = [
    0.0,
    -0.0,
    0.5,
    -0.5,
    1.0,
    -1.0,
    1.5,
    2.5,
    -2.5,
    0.49999997,
    1e-7,
    300.0,
    -3e9,
    3e9,
    np.inf,
    -np.inf,
    np.nan,
]
UNARY = [
    "abs",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atanh",
    "cbrt",
    "ceil",
    "cos",
    "cosh",
    "erf",
    "erf_inv",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "floor",
    "is_finite",
    "log",
    "log1p",
    "logistic",
    "neg",
    "round",
    "rsqrt",
    "sign",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "tan",
    "tanh",
]


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float32", 2e-5), ("float64", 1e-12), ("bfloat16", 4e-2), ("float16", 4e-3)]
)
def test_elementary_functions(dtype, rtol):
    with jax.enable_x64(dtype == "float64"), np.errstate(over="ignore"):
        x = np.array([*EDGES, *np.linspace(-0.999, 0.999, 41), *np.linspace(-9, 9, 41)]).astype(
            jnp.dtype(dtype)
        )
        check(
            lambda x: [getattr(lax, name)(x) for name in UNARY],
            x,
            rtol=rtol,
            atol=1e-7 * (dtype == "float16") + 1e-30,
        )


@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 1e-4), ("float64", 1e-9)])
def test_gamma_functions(dtype, rtol):
    def functions(x):
        return (
            special.gammaln(x),
            special.digamma(x),
            special.polygamma(1, abs(x) + 0.1),
            special.polygamma(2, abs(x) + 0.1),
        )

    with jax.enable_x64(dtype == "float64"):
        x = np.array([-3, -1, 1, 2, 1e-3, 1e4, 1e30, *np.linspace(-5.3, 30, 40)], dtype)
        check(functions, x, rtol=rtol, atol=rtol / 10)


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integer_arithmetic(dtype):
    limits = np.iinfo(dtype)
    small = np.array([0, 1, -1, 2, -7, 7, 8, 31, 32, 33, 64]).astype(dtype)
    values = np.concatenate([small, np.array([limits.min, limits.max], dtype)])
    binary = [lax.div, lax.rem, jnp.floor_divide, jnp.mod, lax.max, lax.mul, lax.bitwise_xor, jnp.power]
    binary += [lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic]
    unary = [lax.population_count, lax.clz, lax.neg, lax.sign, jnp.abs, lax.bitwise_not, lambda x: x**3]
    reductions = [jnp.bitwise_and.reduce, jnp.bitwise_or.reduce, jnp.bitwise_xor.reduce, jnp.argmax]

    def functions(x, y):
        return [f(x, y) for f in binary], [f(x) for f in unary], [f(x[1:4]) for f in reductions]

    with jax.enable_x64("64" in dtype):
        check(functions, *np.meshgrid(values, values, indexing="ij"))


def test_conversions_saturate():
    dtypes = ["bool", "int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "bfloat16"]
    with jax.enable_x64():
        x = np.array([*EDGES, 127.9, -128.9, 2.0**31, 2.0**63, 2.0**64, -(2.0**63)], "float32")
        check(
            lambda x: [x.astype(dtype) for dtype in dtypes],
            x,
            executors=(wb.interpret, wb.compile),
            rtol=0,
            atol=0,
        )


def test_the_bits_of_floats():
    def functions(x):
        words, narrow = x.view("uint32"), x.view("uint8")
        rounded = [lax.reduce_precision(x, *widths) for widths in [(5, 10), (8, 7), (4, 3), (8, 23)]]
        return (
            words,
            narrow,
            narrow.view("float32"),
            rounded,
            lax.nextafter(x[2:, None], x[None]),
            jnp.signbit(x),
        )

    check(functions, np.array([*EDGES, 65519, 65520, 6e-5, 1.00390625], "float32"), rtol=0, atol=0)


def test_selection_and_logic():
    def functions(x, which):
        mask = x > 0
        logic = (
            mask & mask[::-1],
            mask ^ True,
            ~mask,
            mask.any(0),
            mask.all(),
            mask < mask[::-1],
            mask.max(),
            mask[:0].all(),
            mask @ mask.T,
        )
        powers = [x**n for n in (-3, 0, 1, 5)], abs(x) ** 0.3, x**which
        return lax.select_n(which, x, -x, x * 2), lax.clamp(0.5, x, -0.5), jnp.clip(x, 0, 1), logic, powers

    module = check(functions, floats(2, 3), np.array([[0, 1, 2], [2, 1, 0]], "int32"))
    wb.assert_structural_equal(wb.parse(module.script(show_meta=True)), module)  # `and` is no name


def test_layouts():
    def functions(x):
        return (
            lax.reshape(x, (4, 6), (2, 0, 1)),
            lax.broadcast_in_dim(x, (2, 5, 3, 4), (0, 2, 3)),
            x[::-1, 1:, ::3],
            jnp.split(x, [1, 1, 3], 2),
            jnp.unstack(x, axis=1),
            jnp.stack([x, x], 1),
            jnp.tile(x, (2, 1, 2)),
            jnp.roll(x, 1, 2),
            jnp.repeat(x, 2, 1),
            jnp.tril(x),
            jnp.pad(x, 2, "reflect"),
            lax.broadcasted_iota("float32", (2, 3), 0),
            x[:0].sum(0),
            jnp.max(x[:0], 0, initial=-jnp.inf),
            jax.image.resize(x, (2, 5, 3), "bilinear"),
        )

    check(functions, floats(2, 3, 4))


def test_running_and_custom_reductions():
    def later_maximum(left, right):
        wins = (right[0] > left[0]) | ((right[0] == left[0]) & (right[1] > left[1]))
        return jnp.where(wins, right[0], left[0]), jnp.where(wins, right[1], left[1])

    def functions(x):
        running = [lax.cumsum, lax.cumprod, lax.cummax, lax.cummin, lax.cumlogsumexp]
        places = lax.broadcasted_iota("int32", x.shape, 1)
        custom = lax.reduce((jnp.round(x), places), (-np.inf, 0), later_maximum, (1,))
        return (
            [f(x, 1, reverse) for f in running for reverse in (False, True)],
            custom,
            x.prod((0, 1)),
            x.var(0),
        )

    check(functions, floats(3, 7))


def test_a_mixture_of_experts_and_its_gradient():
    def loss(x, experts, sizes):
        return jnp.sin(lax.ragged_dot(x, experts, sizes)).sum()

    check(jax.value_and_grad(loss, (0, 1)), floats(7, 3), floats(4, 3, 2), np.array([2, 0, 3, 1], "int32"))


def test_sorting():
    def functions(x, y):
        both = lax.sort((x > 1, jnp.round(y), x), num_keys=2)
        found = [jnp.searchsorted(jnp.sort(x), x, side) for side in ("left", "right")]
        top = lax.top_k(jnp.round(y) + 5, 4), lax.approx_min_k(y, 2)
        return (
            jnp.sort(x),
            jnp.argsort(x),
            jnp.argsort(-x, descending=True),
            both,
            found,
            top,
            x.argmin(),
            jnp.median(y),
        )

    check(functions, np.array(EDGES * 2, "float32"), floats(2 * len(EDGES)))


DRAWS = {
    "keys": lambda key: (
        jax.random.split(key, (2, 3))[1, ::2],
        jax.random.fold_in(key, 7),
        jax.random.key(-3) == key,
    ),
    "bits": lambda key: [jax.random.bits(key, (3, 3), dtype) for dtype in ("uint8", "uint32")],
    "uniform": lambda key: (jax.random.uniform(key, (5,)), jax.random.bernoulli(key, 0.3, (2, 9))),
    "normal": lambda key: (jax.random.normal(key, (99,)), jax.random.truncated_normal(key, -1, 2, (9,))),
    "choices": lambda key: (jax.random.categorical(key, floats(4, 9)), jax.random.permutation(key, 9)),
    "mapped": lambda key: jax.vmap(lambda each: jax.random.randint(each, (2,), -5, 99))(
        jax.random.split(key)
    ),
}


@pytest.mark.sliced(first=2, second=2)
@pytest.mark.parametrize("is_partitionable", [True, False])
@pytest.mark.parametrize("draw", DRAWS)
def test_random_numbers_are_those_of_jax(draw, is_partitionable):
    with jax.threefry_partitionable(is_partitionable):
        check(DRAWS[draw], jax.random.key(5))


def test_raw_keys_and_seeds():
    def draw(key, seed):
        return jax.random.uniform(key, (3,), "bfloat16"), jax.random.bits(jax.random.key(seed), (3,))

    check(draw, jax.random.PRNGKey(1), np.int32(-9), executors=(wb.interpret, wb.compile), rtol=0, atol=0)


def test_layers_become_the_operators_that_sharding_knows():
    def layers(image, kernel, weight):
        features = lax.conv_general_dilated(
            image, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )
        pooled = lax.reduce_window(features, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return jnp.where(pooled > 0, pooled, 0) @ weight

    module = check(layers, floats(2, 6, 6, 3), floats(3, 3, 3, 4), floats(4, 5), atol=1e-5)
    assert [name.removeprefix("relax.") for name in operators(module)] == [
        "nn.conv2d",
        "nn.max_pool2d",
        "greater",
        "where",
        "matmul",
    ]
