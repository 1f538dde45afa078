"""The general primitives, with seeded random parameters, against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax_programs import check
from ops.harness import FULL_SWEEP, seeded
from tvm_oracle import to_tvm

import workbench as wb

MODES = ["clip", "fill", "promise_in_bounds"]


def whole_numbers(rng, shape, dtype="float32"):
    """Their sums and products are exact in any order, and they tie often."""
    return rng.integers(-3, 4, shape).astype(jnp.dtype(dtype))


def ints(rng, low, high, count):
    return rng.integers(low, high, count).tolist()


def dot_general(rng):
    batch, inner, rows, columns = (ints(rng, 1, 4, rng.integers(3)) for _ in range(4))
    sides = [[*batch, *inner, *rows], [*batch, *inner, *columns]]
    orders = [rng.permutation(len(side)).tolist() for side in sides]
    places = [[order.index(at) for at in range(len(batch) + len(inner))] for order in orders]
    numbers = tuple(each[len(batch) :] for each in places), tuple(each[: len(batch)] for each in places)
    dtype, wide = [("float32", None), ("bfloat16", "float32"), ("int8", "int32"), ("int32", None)][
        rng.integers(4)
    ]
    args = [
        whole_numbers(rng, [side[at] for at in order], dtype)
        for side, order in zip(sides, orders, strict=True)
    ]
    return lambda x, y: lax.dot_general(x, y, numbers, preferred_element_type=wide), args


def convolution(rng):
    rank, (groups, batch_groups) = rng.integers(1, 4), [(1, 1), (2, 1), (1, 2)][rng.integers(3)]
    data = [2 * batch_groups, 2 * groups, *ints(rng, 5, 8, rank)]
    kernel = [3 * groups * batch_groups, 2, *ints(rng, 1, 3, rank)]
    numbers = lax.ConvDimensionNumbers(*(tuple(rng.permutation(rank + 2).tolist()) for _ in range(3)))
    strides, dilation, spread = (
        ints(rng, 1, 3, rank),
        ints(rng, 1, 3, rank),
        ints(rng, 1, rng.integers(2, 4), rank),
    )
    padding = [tuple(ints(rng, -1, 4, 2)) for _ in range(rank)]
    args = [
        whole_numbers(rng, dims).transpose(np.argsort(axes))
        for dims, axes in zip((data, kernel), numbers, strict=False)
    ]
    return lambda x, w: lax.conv_general_dilated(
        x, w, strides, padding, spread, dilation, numbers, groups, batch_groups
    ), args


def windows_of(rng):
    """An operand's shape, a window's, indices that may be out of range, and the dimension numbers."""
    shape = ints(rng, 1, 5, rng.integers(1, 5))
    roles = rng.choice(["batch", "collapsed", "window", "window", "whole"], len(shape))
    sizes = [
        {"window": int(rng.integers(1, size + 1)), "whole": size}.get(role, 1)
        for role, size in zip(roles, shape, strict=True)
    ]
    batch, collapsed = (tuple(np.flatnonzero(roles == role).tolist()) for role in ("batch", "collapsed"))
    mapped = tuple(
        int(axis) for axis in rng.permutation(len(shape)) if axis not in batch and rng.random() < 0.7
    )
    # XLA scatters only one of several windows whose indices are empty.
    counts = [*(shape[axis] for axis in batch), *ints(rng, 1, 3, rng.integers(3) * bool(mapped))]
    order = rng.permutation(len(counts)).tolist()
    indices = rng.integers(-1, 4, [*(counts[at] for at in order), len(mapped)]).astype(
        rng.choice(["int32", "int8", "uint32"])
    )
    spanned = len(shape) - len(batch) - len(collapsed)
    offsets = tuple(sorted(rng.permutation(spanned + len(counts))[:spanned].tolist()))
    return (
        shape,
        sizes,
        indices,
        (offsets, collapsed, mapped, batch, tuple(map(order.index, range(len(batch))))),
    )


def gather(rng):
    shape, sizes, indices, numbers = windows_of(rng)
    mode, is_constant = str(rng.choice(MODES)), rng.random() < 0.3

    def function(x, given):
        return lax.gather(
            x, indices if is_constant else given, lax.GatherDimensionNumbers(*numbers), sizes, mode=mode
        )

    return function, [rng.normal(size=shape).astype("float32"), indices]


def scatter(rng):
    shape, sizes, indices, numbers = windows_of(rng)
    kinds = [lax.scatter, lax.scatter_add, lax.scatter_sub, lax.scatter_mul, lax.scatter_min, lax.scatter_max]
    kind, mode = kinds[rng.integers(len(kinds))], str(rng.choice(MODES))
    x = whole_numbers(rng, shape, rng.choice(["float32", "int32"]))

    def function(x, indices, source):
        # Which of two plain updates of an element wins is not defined, so those that meet are equal.
        updates = lax.gather(source, indices, lax.GatherDimensionNumbers(*numbers), sizes, mode="clip")
        return kind(x, indices, updates, lax.ScatterDimensionNumbers(*numbers), mode=mode)

    return function, [x, indices, whole_numbers(rng, shape, x.dtype)]


def dynamic_slices(rng):
    shape = ints(rng, 1, 5, rng.integers(1, 4))
    sizes, starts = [int(rng.integers(1, size + 1)) for size in shape], ints(rng, -6, 7, len(shape))
    is_constant = rng.random(len(shape)) < 0.4

    def function(x, update, given):
        at = [starts[axis] if is_constant[axis] else given[axis] for axis in range(len(shape))]
        return lax.dynamic_slice(x, at, sizes), lax.dynamic_update_slice(x, update, at)

    return function, [
        *(rng.normal(size=dims).astype("float32") for dims in (shape, sizes)),
        np.array(starts, "int32"),
    ]


def pad(rng):
    shape = ints(rng, 0, 4, rng.integers(1, 4))
    config = [
        (low := int(rng.integers(-3, 4)), int(rng.integers(-low - size, 4)), int(rng.integers(3)))
        for size in shape
    ]
    is_constant = rng.random() < 0.5
    return lambda x, fill: lax.pad(x, 9.0 if is_constant else fill, config), [
        whole_numbers(rng, shape),
        np.float32(7),
    ]


def geometry(rng, rank):
    moves = rng.random(rank) < 0.6
    sizes, strides = (np.where(moves, rng.integers(1, 4, rank), 1).tolist() for _ in range(2))
    return sizes, strides, [tuple(ints(rng, 0, 3, 2)) if each else (0, 0) for each in moves]


def reduce_window(rng):
    x = whole_numbers(rng, ints(rng, 5, 7, rank := rng.integers(1, 5)), rng.choice(["float32", "int32"]))
    lowest, highest = (-np.inf, np.inf) if x.dtype == "float32" else (-(2**31), 2**31 - 1)
    start, combine = [
        (0, lax.add),
        (lowest, lax.max),
        (lowest, lax.max),
        (highest, lax.min),
        (1, lambda a, b: a * b),
    ][rng.integers(5)]
    options = *geometry(rng, rank), *(ints(rng, 1, rng.integers(2, 4), rank) for _ in range(2))
    return lambda x: lax.reduce_window(
        jnp.sign(x) if start == 1 else x, x.dtype.type(start), combine, *options
    ), [x]


def pooling_derivatives(rng):
    x = whole_numbers(rng, ints(rng, 3, 6, rank := rng.integers(1, 4)))
    start, combine = [(-np.inf, lax.max), (np.inf, lax.min), (0.0, lax.add)][rng.integers(3)]
    options = geometry(rng, rank)

    def function(x, distinct):
        def pool(x):
            return lax.reduce_window(x, start, combine, *options)

        y, backward = jax.vjp(pool, x)
        return backward(jnp.arange(y.size, dtype=y.dtype).reshape(y.shape)), jax.jvp(pool, (distinct,), (x,))

    return function, [x, rng.permutation(x.size).reshape(x.shape).astype("float32")]


KINDS = [dot_general, convolution, gather, scatter, dynamic_slices, pad, reduce_window, pooling_derivatives]


@pytest.mark.sliced(first=4, second=4)
@pytest.mark.parametrize("draw", KINDS)
def test_a_general_primitive_matches_jax(draw):
    for number in range(80 if FULL_SWEEP else 3):
        function, args = draw(seeded(f"{draw.__name__} {number} {jax.__version__}"))
        try:
            executors = (wb.interpret,) if number % 20 != 19 else (wb.interpret, wb.compile)
            to_tvm(check(function, *args, executors=executors, rtol=0, atol=0))
        except Exception as error:
            error.add_note(f"example {number}: {jax.make_jaxpr(function)(*args)}")
            raise
