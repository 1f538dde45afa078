"""`jax.random` with threefry keys. It is integer arithmetic, so the module draws the bits that JAX draws.

JAX's own functions say how a key is seeded, split and drawn from, and they come down to the one block cipher.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import threefry_prng_impl as threefry

from workbench.errors import UnsupportedError
from workbench.frontends.common.shapes import positions, reshaped
from workbench.frontends.common.values import in_dtype, scalar
from workbench.frontends.jax.avals import packed_keys, unpacked_keys
from workbench.frontends.jax.converters import Equation, Result, converts, elementwise, vectorized
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import product

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
"""The constants of Threefry-2x32, from Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3"."""


@elementwise("threefry2x32")
def threefry_block(key_high: Expr, key_low: Expr, left: Expr, right: Expr) -> list[Expr]:
    """Twenty rounds, with a key added before every four and at the end."""
    keys = [key_high, key_low, R.bitwise_xor(R.bitwise_xor(key_high, key_low), scalar(_PARITY, key_low))]
    left, right = left + keys[0], right + keys[1]
    for group in range(1, 6):
        for distance in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            up, down = scalar(distance, right), scalar(32 - distance, right)
            right = R.bitwise_xor(left, R.bitwise_or(R.left_shift(right, up), R.right_shift(right, down)))
        left, right = left + keys[group % 3], right + (keys[(group + 1) % 3] + scalar(group, right))
    return [left, right]


@converts("iota_2x32_shape", ignores="shape")
def counters(*, out: Result) -> list[Expr]:
    """The high and the low word of each element's position."""
    counted = reshaped(positions(product(out.dims)), out.dims)
    return [in_dtype(word, "uint32") for word in (R.right_shift(counted, scalar(32, counted)), counted)]


converts("random_wrap", ignores="impl")(packed_keys)
converts("random_unwrap")(unpacked_keys)


def _for_each_key(
    function: Callable[..., Any], keys: Expr, others: Sequence[Expr], equation: Equation
) -> Expr:
    """`function` takes the words of one key, and a scalar of each other operand."""
    key_aval, *avals = equation.avals

    def mapped(words: Any, *arrays: Any) -> Any:
        shape = jnp.broadcast_shapes(key_aval.shape, *(x.shape for x in arrays))
        return vectorized(function, len(shape))(
            jnp.broadcast_to(words, (*shape, 2)), *(jnp.broadcast_to(x, shape) for x in arrays)
        )

    words = jax.ShapeDtypeStruct((*key_aval.shape, 2), np.uint32)
    return equation.traced(mapped, [unpacked_keys(keys), *others], [words, *avals])[0]


@converts("random_seed", ignores="impl")
def seed(seeds: Expr, *, out: Result, equation: Equation) -> Expr:
    return packed_keys(equation.traced(vectorized(threefry.seed, len(out.dims)), [seeds])[0])


@converts("random_split", ignores="shape")
def split(keys: Expr, *, equation: Equation) -> Expr:
    shape = equation.eqn.params["shape"]
    return packed_keys(_for_each_key(lambda key: threefry.split(key, shape), keys, [], equation))


@converts("random_fold_in")
def fold_in(keys: Expr, data: Expr, *, equation: Equation) -> Expr:
    return packed_keys(_for_each_key(threefry.fold_in, keys, [data], equation))


@converts("random_bits", ignores="shape")
def bits(keys: Expr, *, bit_width: int, num_streams: int = 1, equation: Equation) -> Expr:
    if num_streams != 1:
        raise UnsupportedError("several streams of bits are not supported")
    shape = equation.eqn.params["shape"]
    return _for_each_key(lambda key: threefry.random_bits(key, bit_width, shape), keys, [], equation)
