"""The attention of ONNX Runtime's own domain, as its exports of BERT, GPT-2 and Whisper have it."""

from functools import reduce
from typing import Any, Literal

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import require_equal
from workbench.frontends.common.shapes import conformed, positions, reshaped, swapped
from workbench.frontends.common.slicing import parts_of
from workbench.frontends.common.values import dims_of, in_dtype, scalar, size_tensor
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.families.heads import by_head, laid_out_like, score_term
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, same_size


@converts("com.microsoft.Attention")
def projected_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    score_bias: Tensor | None = None,
    *,
    do_rotary: Literal[0] = 0,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    past_present_share_buffer: Literal[0] = 0,
    qkv_hidden_sizes: list[int] | None = None,
    scale: float = 0.0,
    unidirectional: int = 0,
    context: Any,
) -> list[Expr | None]:
    """One weight makes the queries, keys and values, and one tensor holds the past keys and values."""
    q, k, v = parts_of(R.matmul(x, weight), qkv_hidden_sizes or [dims_of(weight)[1] // 3] * 3, 2)
    if past is not None:
        require_equal(dims_of(past)[0], 2, "the past has keys and values")
    past_key, past_value = (None if past is None else R.take(past, size_tensor(at), 0) for at in (0, 1))
    result, key, value = _attended(
        q,
        k,
        v,
        bias,
        mask,
        score_bias,
        past_key,
        past_value,
        heads=num_heads,
        masked=mask_filter_value,
        scale=scale,
        is_causal=bool(unidirectional),
    )
    return [result, R.stack([swapped(key), swapped(value)]) if context.is_used(1) else None]


@converts("com.microsoft.MultiHeadAttention")
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    score_bias: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    mask_filter_value: float = -10000.0,
    num_heads: int,
    scale: float = 0.0,
    unidirectional: int = 0,
    context: Any,
) -> list[Expr | None]:
    if k is None:
        q, k, v = _unstacked(q, 3)
    elif v is None:
        k, v = _unstacked(k, 2)
    result, *presents = _attended(
        q,
        k,
        v,
        bias,
        mask,
        score_bias,
        past_key,
        past_value,
        heads=num_heads,
        masked=mask_filter_value,
        scale=scale,
        is_causal=bool(unidirectional),
    )
    return [result, *(swapped(x) if context.is_used(at) else None for at, x in enumerate(presents, 1))]


def _unstacked(x: Expr, count: int) -> list[Expr]:
    batch, length, heads, found, features = dims_of(x)
    require_equal(found, count, "the packed input has all its parts")
    return [reshaped(R.take(x, size_tensor(at), 3), [batch, length, heads * features]) for at in range(count)]


def _attended(
    q: Expr,
    k: Expr,
    v: Expr,
    bias: Expr | None,
    mask: Expr | None,
    score_bias: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    *,
    heads: int,
    masked: float,
    scale: float,
    is_causal: bool,
) -> tuple[Expr, Expr, Expr]:
    """The result, and all the keys and values."""
    if bias is not None:
        widths = [dims_of(x)[2] if len(dims_of(x)) == 3 else heads * dims_of(x)[3] for x in (q, k, v)]
        # Keys and values that are split into heads come from a cache, and have their bias already.
        q, k, v = (
            x + shift if len(dims_of(x)) == 3 else x
            for x, shift in zip((q, k, v), parts_of(bias, widths, 0), strict=True)
        )
    query, key, value = (by_head(x, heads) for x in (q, k, v))
    batch, rows, *_ = dims_of(query)
    if is_causal:
        require_equal(dims_of(key)[1], rows, "causal attention has a new key for each query")
    if (past_key is None) != (past_value is None):
        raise WorkbenchError("`past_key` and `past_value` go together")
    if past_key is not None and past_value is not None:
        key, value = R.concat([swapped(past_key), key], 1), R.concat([swapped(past_value), value], 1)
    columns = dims_of(key)[1]
    terms = [] if score_bias is None else [score_bias]
    if mask is not None:
        terms.append(R.where(_is_attended(mask, batch, columns), scalar(0, q), scalar(masked, q)))
    terms = [score_term(each, query, key) for each in terms]
    total = reduce(R.add, terms) if terms else None
    result = R.nn.attention(query, key, value, total, scale or None, "BottomRight" if is_causal else None)
    return laid_out_like(result, q), key, value


def _is_attended(mask: Expr, batch: Dim, columns: Dim) -> Expr:
    """A mask has a flag for each key, or it is a vector of where the sequences end and perhaps start."""
    match dims_of(mask):
        case [_, _]:
            return R.expand_dims(mask > scalar(0, mask), [1, 2])
        case [_, _, _]:
            return R.expand_dims(mask > scalar(0, mask), 1)
        case [count]:
            bounds, at = R.expand_dims(in_dtype(mask, "int64"), [1, 2, 3]), positions(columns)
            if same_size(count, 2 * batch):
                ends, starts = parts_of(bounds, [batch, batch], 0)
                return R.logical_and(at >= starts, at < ends)
            return at < conformed(bounds, [batch, 1, 1, 1], "each sequence has a length")
    raise UnsupportedError("a mask of rank 4 is not supported")
