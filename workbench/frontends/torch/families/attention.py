"""Scaled dot-product attention, as one `R.nn.attention`."""

import math
from collections.abc import Sequence
from functools import partial

from workbench.errors import UnsupportedError
from workbench.frontends.common.bands import CausalMask, causal_mask_of
from workbench.frontends.common.shapes import positions, swapped
from workbench.frontends.common.values import dims_of, dtype_of, scalar
from workbench.frontends.torch.converters import Context, Result, converts
from workbench.frontends.torch.families.operands import Operand, as_operand, broadcast_to, with_dims
from workbench.ir import Call, Constant, Expr, Var
from workbench.ops.te.nests import provably_equal
from workbench.script import relax as R
from workbench.symbolic import Dim, at_most, product

_LARGE_MASK = 2**24
"""TVM cannot legalise a window, so that stays a mask unless the mask would have this many elements."""


def _of_rank_4(x: Expr, batch: Sequence[Dim], *, may_broadcast: bool = False) -> Expr:
    """With one axis for all of the batch, which a mask may leave at size one."""
    dims: list[Dim] = [*[1] * (len(batch) + 3 - len(dims_of(x))), *dims_of(x)]
    *own, heads, rows, columns = dims
    if not (may_broadcast and all(size == 1 for size in own)) and batch:
        x, own = broadcast_to(x, [*batch, heads, rows, columns]), list(batch)
    return with_dims(x, [product(own), heads, rows, columns])


def _bias(mask: Expr, dtype: str) -> tuple[Expr, Expr]:
    """What a mask adds to the scores, and which queries see a key.

    The rows of the other queries are left open, or the NaN of their softmax would reach the gradient.
    """
    if dtype_of(mask) == "bool":
        sees_a_key = R.max(mask, -1, True)
        hidden = R.where(sees_a_key, as_operand(-math.inf, dtype), as_operand(0, dtype))
        return R.where(mask, as_operand(0, dtype), hidden), sees_a_key
    sees_a_key = R.not_equal(R.max(mask, -1, True), scalar(-math.inf, mask))
    return R.where(sees_a_key, mask, scalar(0, mask)), sees_a_key


def _value_of(context: Context, x: Expr) -> Expr | None:
    binding = context.emitter.builder.visible.get(x) if isinstance(x, Var) else None
    return binding.value if binding else None


def _before_repeating(x: Expr, context: Context) -> Expr | None:
    """The heads of which `x` has several copies each, as `repeat_kv` of `transformers` writes that."""
    steps = [x]
    for op in (R.reshape, R.broadcast_to, R.expand_dims):
        if not isinstance(call := _value_of(context, steps[-1]), Call) or call.op is not op:
            return None
        steps.append(call.args[0])
    merged, repeated, widened, own = map(list, map(dims_of, steps))
    if len(own) != 4 or len(repeated) != 5:
        return None
    (batch, heads, *rest), copies = own, repeated[2]
    wanted = [batch, heads * copies, *rest], [batch, heads, copies, *rest], [batch, heads, 1, *rest]
    return steps[-1] if all(map(provably_equal, (merged, repeated, widened), wanted)) else None


def _as_causal(mask: Expr, rows: Dim, columns: Dim, context: Context) -> CausalMask | None:
    """An export makes `transformers` spell out every mask, even where it would pass `is_causal`."""
    value_of = partial(_value_of, context)
    found = causal_mask_of(mask, rows, columns, value_of) if dtype_of(mask) == "bool" else None
    is_large = at_most(_LARGE_MASK, rows * columns)
    return found if found and (found.window_size is None or is_large) else None


@converts("scaled_dot_product_attention")
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    dropout: float,
    is_causal: bool,
    *,
    scale: Operand | None,
    enable_gqa: bool,
    out: Result,
    context: Context,
) -> Expr:
    """A query that sees no key gives zeros."""
    if dropout:
        raise UnsupportedError("attention with dropout is random. Call `model.eval()` first")
    if scale is not None and not isinstance(scale, int | float):
        query, scale = query * as_operand(scale, out.dtype), 1.0
    batch, (heads, rows, _) = out.dims[:-3], [1, *out.dims][-3:]
    query = broadcast_to(_of_rank_4(query, batch), [product(batch), heads, rows, dims_of(query)[-1]])
    key, value, columns = _of_rank_4(key, batch), _of_rank_4(value, batch), dims_of(key)[-2]
    # Attention shares heads by itself. Repeating them would copy a cache several times for each token.
    keys, values = (_before_repeating(x, context) for x in (key, value))
    if keys is not None and values is not None and dims_of(keys)[1] == dims_of(values)[1]:
        key, value = keys, values
    operands = swapped(query), swapped(key), swapped(value)
    if mask is None:
        result = R.nn.attention(*operands, None, scale, "TopLeft" if is_causal else None)
        return with_dims(swapped(result), out.dims)

    if not is_causal and (causal := _as_causal(mask, rows, columns, context)):
        return with_dims(swapped(R.nn.attention(*operands, None, scale, *causal)), out.dims)

    mask = _of_rank_4(mask, batch, may_broadcast=True)
    mask = broadcast_to(mask, [*dims_of(mask)[:3], columns])
    if is_causal:
        hidden = scalar(False if dtype_of(mask) == "bool" else -math.inf, mask)
        mask = R.where(positions(rows, 0, 2) >= positions(columns), mask, hidden)
    bias, sees_a_key = _bias(mask, out.dtype)
    result = swapped(R.nn.attention(*operands, bias, scale))
    if not (isinstance(sees_a_key, Constant) and sees_a_key.data.all()):
        result = R.where(sees_a_key, result, scalar(0, result))
    return with_dims(result, out.dims)
