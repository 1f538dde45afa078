"""Under the user's `jit`, `grad` and `vmap`, a sharded function is the unsharded one."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ops.harness import FULL_SWEEP
from sharding.sharded_programs import covering, draw

import workbench as wb
from workbench.transform import AnnotateSharding, LegalizeOps, LowerDistIR

pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")

MESH = wb.DeviceMesh((2, 2), range(4))
# The devices hold different numbers of the elements that tie, and one is last, where padding copies it.
TIED = np.array([[3, 3, 3, 0, 1, 0, 3], [0, 0, 2, 2, 0, 1, 0], [1, 2, 0, 2, 2, 2, 2]], "float32")


def annotated(result, placement, dtype="float32"):
    module = wb.parse(f'@R.function\ndef main(x: R.Tensor((3, 7), "{dtype}")):\n    return {result}')
    return AnnotateSharding(MESH, {"x": placement})(module)


def gradient(function, *args):
    def loss(*args):
        # The results may be on different meshes.
        results = jax.device_put(jax.tree.leaves(function(*args)), jax.devices()[0])
        return sum((y * jnp.arange(1, y.size + 1).reshape(y.shape)).sum() for y in results)

    return jax.grad(loss)(*args)


@pytest.mark.parametrize(("placement", "as_kernels"), covering(["S[1], S[1]", "S[0], S[1]"], [False, True]))
def test_ties_share_the_gradient_as_in_jax(placement, as_kernels):
    module = annotated("(R.max(x, 1), R.min(x), R.prod(x, 1), R.mean(x))", placement)
    module = LowerDistIR()(LegalizeOps()(module)) if as_kernels else module
    expected = gradient(lambda x: (x.max(1), x.min(), x.prod(1), x.mean()), TIED)
    np.testing.assert_allclose(gradient(wb.compile(module)["main"], TIED), expected, rtol=1e-6)


def test_padding_does_not_turn_an_infinite_gradient_into_nan():
    main = wb.compile(annotated("R.sum(R.sqrt(x))", "S[0], S[1]"))["main"]
    np.testing.assert_allclose(jax.grad(main)(TIED), jax.grad(lambda x: jnp.sqrt(x).sum())(TIED), rtol=1e-6)


def test_jit_and_vmap_keep_a_nan_and_the_layout():
    main = wb.compile(annotated("R.max(x)", "S[0], S[1]"))["main"]
    batch = np.stack([TIED, np.where(TIED == 1, np.nan, TIED)])
    np.testing.assert_array_equal(jax.jit(jax.vmap(main))(batch), [3, np.nan])
    module = wb.parse('@R.function\ndef main(x: R.Tensor((4,), "float32")):\n    return x, -x')
    main = wb.compile(AnnotateSharding(MESH, {"x": "S[0], R"})(module))["main"]
    assert [y.sharding.shard_shape((4,)) for y in jax.jit(main)(TIED[0, :4])] == [(2,), (2,)]


@pytest.mark.parametrize("seed", range(100) if FULL_SWEEP else [1])
def test_random_programs_have_the_unsharded_gradient(seed):
    drawn = draw(seed)
    with jax.enable_x64(True):  # some take by 64-bit indices
        found, expected = (
            gradient(wb.compile(module)["main"], *drawn.inputs) for module in (drawn.annotated, drawn.plain)
        )
    np.testing.assert_allclose(found, expected, rtol=2e-3, atol=1e-4 * (1 + np.abs(expected).max()))


def test_a_gradient_passes_from_one_mesh_to_another():
    module = wb.parse("""
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), [0, 1]), R.device_mesh((2,), [3, 2])]})

    @R.function
    def main(x: R.DTensor((3, 7), "float32", "mesh[0]", "S[1]")):
        return R.sum(R.dist.redistribute(x * x, "mesh[1]", "S[1]"))
""")
    np.testing.assert_array_equal(jax.grad(wb.compile(module)["main"])(TIED), 2 * TIED)


# Each adds up the rows of `x` on the way back to `w`. The last two have a step between the sum and `w`.
SUMS_OF_ROWS = [
    "R.matmul(x, w)",
    "x * w",
    "R.nn.conv1d(R.reshape(x, (4, 1, 1)), R.reshape(w, (1, 1, 1)))",
    "x * R.max(R.abs(w))",
    'x * R.astype(R.astype(w, "float32"), "{dtype}")',
]
ROWS = {"float16": [40000, 40000, -40000, -30016], "bfloat16": [256, 1, -256, 0]}


@pytest.mark.parametrize(
    ("dtype", "placement", "as_kernels"),
    [("float16", "R, R", False), ("bfloat16", "S[0], R", True)],
)
def test_the_parts_of_a_narrow_gradient_are_wide(dtype, placement, as_kernels):
    names = [f"w{at}" for at in range(len(SUMS_OF_ROWS))]
    params = ", ".join(f'{name}: R.Tensor((1, 1), "{dtype}")' for name in names)
    results = ", ".join(
        each.replace("w", name).format(dtype=dtype) for each, name in zip(SUMS_OF_ROWS, names, strict=True)
    )
    module = wb.parse(
        f'@R.function\ndef main(x: R.Tensor((4, 1), "{dtype}"), {params}):\n    return {results}'
    )
    module = AnnotateSharding(MESH, {"x": "S[0], R", **dict.fromkeys(names, placement)})(module)
    main = wb.compile(LegalizeOps()(module) if as_kernels else module)["main"]
    x, weights = jnp.array(ROWS[dtype], dtype)[:, None], [jnp.full((1, 1), 0.5, dtype)] * len(names)
    found = jax.jit(jax.grad(lambda ws: sum(y.astype("float32").sum() for y in main(x, *ws))))(weights)
    assert [(each.dtype, each.item()) for each in found] == [(x.dtype, sum(ROWS[dtype]))] * len(names)


def test_a_narrow_product_keeps_its_operands_and_has_every_derivative():
    main = wb.compile(annotated("R.matmul(x, R.permute_dims(x))", "S[0], R", "float16"))["main"]
    x = TIED.astype("float16")
    forward = jax.jit(lambda x: jax.value_and_grad(lambda x: main(x).sum())(x)[0]).lower(x).as_text()
    assert all(line.count("xf16>") == 2 for line in forward.splitlines() if "dot_general" in line)
    assert "dot_general" in forward

    def derivatives(f):
        slope = jax.grad(lambda x: f(x).sum())
        return jax.jvp(f, [x], [x])[1], jax.vmap(slope)(x[None]), jax.grad(lambda x: slope(x).sum())(x)

    for found, expected in zip(
        *(jax.jit(derivatives, static_argnums=0)(f) for f in (lambda x: main(x), lambda x: x @ x.T)),
        strict=True,
    ):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("as_kernels", [False, True])
def test_padding_does_not_tie_with_infinities(as_kernels):
    results = "R.max(x), R.min(-x, 1)"
    plain = wb.parse(f'@R.function\ndef main(x: R.Tensor((3, 7), "float32")):\n    return {results}')
    plain = LegalizeOps()(plain) if as_kernels else plain
    batch = np.full((2, 3, 7), -np.inf, "float32")
    batch[1, 0, :2] = 1

    def total(main, x):
        return sum(y.sum() for y in main(x))

    found, expected = (
        jax.jit(jax.vmap(jax.grad(partial(total, wb.compile(module)["main"]))))(batch)
        for module in (AnnotateSharding(MESH, {"x": "S[0], S[1]"})(plain), plain)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-6)
