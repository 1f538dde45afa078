"""Scaled dot-product attention over (batch, sequence, head, feature) tensors.

Keys and values may have fewer heads than the queries. Each then serves a run of neighbouring query heads.
"""

import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Call, Expr, StructInfo, tensor_of
from workbench.ir.dtypes import BITS, is_float, is_integer
from workbench.ir.scalars import kernel_scalar
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import Domain
from workbench.ops.factors import Factors, Labels
from workbench.ops.flops import SOFTMAX_FLOPS
from workbench.ops.nn.activations import below_peak, below_peak_nest, softmax, softmax_nest
from workbench.ops.nn.channels import may_or_may_not_broadcast, require_multiple
from workbench.ops.numerics import as_indices, as_real, require_floats, widened
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Attribute, MaybeCount, Tensor, float_literal, one_of, optional
from workbench.ops.rules import require_dtype, require_same_size
from workbench.ops.te.nests import (
    broadcast_index,
    broadcasts_to,
    fill,
    folded,
    provably_equal,
    rounded,
    wide,
    widening,
)
from workbench.symbolic import (
    Dim,
    Imm,
    PrimExpr,
    exact_quotient,
    literal,
    maximum,
    product,
    same_size,
    select,
)

Scale: TypeAlias = Annotated[Imm | None, Attribute("a number or None", optional(float_literal))]
CausalMask: TypeAlias = Annotated[str | None, one_of(None, "TopLeft", "BottomRight")]

_BATCH, _SEQUENCE, _HEAD, _FEATURE = range(4)


def _result(query: TensorArg, key: TensorArg, value: TensorArg, bias: TensorArg | None = None) -> StructInfo:
    for x in (query, key, value, bias):
        if x is not None and x.dims is None:
            raise WorkbenchError(f"{x.name} must be known to have rank 4")
    batch, length, heads, _ = query.of_rank(4)
    for x in (key, value):
        require_multiple(query, "heads", heads, x.of_rank(4)[_HEAD], f"the number in {x.name}")
        require_same_size(query, _BATCH, x, _BATCH)
    require_same_size(query, _FEATURE, key, _FEATURE)
    require_same_size(key, _SEQUENCE, value, _SEQUENCE)
    if bias is not None:
        for position, axis in enumerate((_BATCH, _HEAD, _SEQUENCE)):
            if bias.of_rank(4)[position] != 1:
                require_same_size(query, axis, bias, position)
        require_same_size(key, _SEQUENCE, bias, 3)
    return tensor([batch, length, heads, value.of_rank(4)[_FEATURE]], query.dtype)


def _head_runs(counts: Sequence[Dim]) -> "Dim | None":
    """Into how many like runs the operands' heads fall, if that is known. A lone head serves all."""
    several = [count for count in counts if count != 1]
    if all(same_size(count, counts[0]) for count in several):
        return counts[0]
    fixed = [count for count in several if isinstance(count, int)]
    return math.gcd(*fixed) if len(fixed) == len(several) else None


def _factors(
    query: TensorArg, key: TensorArg, value: TensorArg, *bias: TensorArg, causal_mask: str | None
) -> Factors:
    counts = [x.of_rank(4)[_HEAD] for x in (query, key, value)]
    runs = _head_runs(counts)
    unsplit = {"heads"} if runs is None else set()
    if causal_mask is not None:
        unsplit.add("rows")  # a device would not know which rows of the mask are its own
    key_heads, value_heads = (None if count == 1 else "heads" for count in counts[1:])
    operands: list[Labels] = [
        ["batch", "rows", "heads", None],
        ["batch", None, key_heads, None],
        ["batch", None, value_heads, "features"],
    ]
    for x in bias:
        sizes = dict(zip(("batch", "heads", "rows"), x.of_rank(4), strict=False))
        full = dict(zip(("batch", "rows", "heads"), query.of_rank(4), strict=False))
        unsplit.update(
            factor for factor, size in sizes.items() if may_or_may_not_broadcast(size, full[factor])
        )
        operands.append([*(None if size == 1 else factor for factor, size in sizes.items()), None])

    def splittable(labels: Labels) -> Labels:
        return [None if label in unsplit else label for label in labels]

    result = splittable(["batch", "rows", "heads", "features"])
    return Factors(list(map(splittable, operands)), [result], {} if runs is None else {"heads": runs})


def _flops(query: TensorArg, key: TensorArg, value: TensorArg, *_: TensorArg) -> Dim:
    """Two products, a scaling and a softmax. Masked scores count too."""
    *rows, features = query.of_rank(4)
    scores = product([*rows, key.of_rank(4)[_SEQUENCE]])
    return scores * (2 * features + 1 + SOFTMAX_FLOPS + 2 * value.of_rank(4)[_FEATURE])


def _visible(lag: Array, surplus: Array, causal_mask: str | None, window_size: int | None) -> Array:
    """Whether a query sees the key `lag` positions before it, given `surplus` more keys than queries."""
    if causal_mask is None:
        if window_size is not None:
            raise UnsupportedError("a `window_size` has no meaning without a `causal_mask`")
        return None
    if causal_mask == "BottomRight":
        lag = lag + abs(surplus)  # TVM shifts the diagonal to the right even when keys are the fewer
    return lag >= 0 if window_size is None else (lag >= 0) & (lag < window_size)


def _attend(xp: Backend, operands: Sequence[Array], bias: Array, scale: Imm | None, visible: Array) -> Array:
    require_floats(*operands)
    is_16_bit = all(x.dtype == operands[0].dtype and x.dtype.itemsize == 2 for x in operands)
    query, key, value = ((x if is_16_bit else as_real(x)).swapaxes(_SEQUENCE, _HEAD) for x in operands)
    heads, features = query.shape[1], query.shape[-1]
    key, value = (
        x if x.shape[1] == heads else xp.repeat(x, heads // x.shape[1], axis=1) for x in (key, value)
    )
    scores = xp.contract(
        xp.matmul, (query, key.swapaxes(-1, -2)), np.result_type(*(widened(x).dtype for x in (query, key)))
    )
    scores = scores / math.sqrt(features or 1) if scale is None else scores * float(scale)
    if bias is not None:
        scores = scores + as_real(bias)
    if visible is not None:
        scores = xp.where(visible, scores, -math.inf)
    if is_16_bit:
        # Matrix units take two narrow operands. Scaled to a sum of one first, small weights would underflow.
        weights = xp.exp(below_peak(xp, scores, -1)).astype(value.dtype)
        total = xp.sum(widened(weights), axis=-1, keepdims=True)
        mixed = xp.contract(xp.matmul, (weights, value), scores.dtype)
        mixed = mixed / total if weights.size else mixed
    else:
        mixed = xp.matmul(softmax.implementation(xp, scores), value)
    return mixed.swapaxes(_SEQUENCE, _HEAD).astype(operands[0].dtype)


def _named_for_its_bias(call: Call) -> Call:
    """Either name takes a bias or none, and TVM keeps the name that fits."""
    fitting = attention_bias if len(call.args) == 4 else attention
    return call if call.op is fitting else Call(fitting, call.args, call.attrs)


def _attention(
    xp: Backend,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    bias: Tensor = None,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
) -> Array:
    """`softmax(query @ key.T * scale + bias) @ value` for each head. No scale means `features ** -0.5`."""
    queries, keys = query.shape[_SEQUENCE], key.shape[_SEQUENCE]
    visible = _visible(
        xp.arange(queries)[:, None] - xp.arange(keys), keys - queries, causal_mask, window_size
    )
    return _attend(xp, (query, key, value), bias, scale, visible)


attention, attention_bias = (
    operator(name, infer=_result, factors=_factors, flops=_flops, settle=_named_for_its_bias)(_attention)
    for name in ("nn.attention", "nn.attention_bias")
)


def _for_each_query_head(x: te.Tensor, heads: Dim) -> te.Tensor | None:
    """Keys or values, with each head repeated for the run of query heads that it serves."""
    run = exact_quotient(heads, x.shape[2])
    if run is None or run == 0:
        return None
    shape = [*x.shape[:2], heads, x.shape[3]]
    return x if run == 1 else te.compute(shape, lambda b, j, h, d: x[b, j, h // run, d], f"{x.name}_repeated")


@attention.as_loop_nest
@attention_bias.as_loop_nest
def _attention_nest(
    query: te.Tensor,
    key: te.Tensor,
    value: te.Tensor,
    bias: te.Tensor | None = None,
    *,
    scale: Imm | None,
    causal_mask: str | None,
    window_size: int | None,
    out: te.Tensor,
) -> te.Tensor | None:
    (batch, queries, heads, features), keys = query.shape, key.shape[1]
    grid = [batch, heads, queries, keys]
    full_key, full_value = (_for_each_query_head(x, heads) for x in (key, value))
    if (
        full_key is None
        or full_value is None
        or not (is_float(query.dtype) and query.dtype == key.dtype == value.dtype)
        or (bias is not None and bias.dtype != query.dtype)
        or (window_size is not None and causal_mask is None)
        or not provably_equal([key.shape[0], key.shape[3], *value.shape[:2]], [batch, features, batch, keys])
        or (bias is not None and not broadcasts_to(bias.shape, grid))
    ):
        return None

    feature = te.reduce_axis((0, features), "d")
    products = te.compute(
        grid,
        lambda b, h, i, j: te.sum(wide(query[b, i, h, feature]) * wide(full_key[b, j, h, feature]), feature),
        "attention_products",
    )

    def score(b: PrimExpr, h: PrimExpr, i: PrimExpr, j: PrimExpr) -> PrimExpr:
        if scale is None:
            root = te.intrinsic("sqrt", kernel_scalar(maximum(features, 1), products.dtype))
            scaled = products[b, h, i, j] / root
        else:
            scaled = products[b, h, i, j] * float(scale)
        if bias is not None:
            scaled += wide(bias[broadcast_index(bias.shape, [b, h, i, j])])
        if causal_mask is None:
            return scaled
        lag = i - j + (maximum(keys - queries, queries - keys) if causal_mask == "BottomRight" else 0)
        is_visible = lag >= 0 if window_size is None else te.all(lag >= 0, lag < window_size)
        return select(is_visible, scaled, literal(-math.inf, scaled.dtype))

    scores, k = te.compute(grid, score, "attention_scores"), te.reduce_axis((0, keys), "k")
    is_16_bit = BITS[query.dtype] == 16
    if is_16_bit:  # as in the operator, the weights are rounded first and scaled last
        shifted = below_peak_nest(scores, 3)
        weights = te.compute(
            grid, lambda *at: te.intrinsic("exp", shifted(at)).astype(query.dtype), "attention_weights"
        )
    else:
        weights = softmax_nest(scores, axis=-1)
    mixed = te.compute(
        out.shape,
        lambda b, i, h, d: te.sum(wide(weights[b, h, i, k]) * wide(full_value[b, k, h, d]), k),
        "attention",
    )
    if not is_16_bit:
        return rounded(mixed, out)
    total = folded(te.sum, "attention_total", grid, [3], widening(weights))
    return fill(
        out, "T_divide", lambda at: mixed[at] / te.if_then_else(keys > 0, total[at[0], at[2], at[1]], 1.0)
    )


def _is_vector(operand: Expr) -> bool:
    return getattr(tensor_of(operand.struct_info), "ndim", None) == 1


def _with_key_bounds(call: Call) -> Call:
    """`call` with all four bounds, in the order of the parameters. The keys' default to the queries'."""
    starts, longest, *rest = call.args[3:]
    if len(rest) == 2:
        # TVM prints both lists of starts before both lengths, which is not the order that it takes them in.
        if not _is_vector(longest) or _is_vector(rest[0]):
            return call
        bounds = (starts, rest[0], longest, rest[1])
    elif rest and _is_vector(rest[0]):
        bounds = (starts, longest, rest[0], longest)
    else:
        bounds = (starts, longest, starts, rest[0] if rest else longest)
    return Call(call.op, (*call.args[:3], *bounds), call.attrs)


def _ragged_result(queries: TensorArg, keys: TensorArg, values: TensorArg, *bounds: TensorArg) -> StructInfo:
    for x in bounds:
        require_dtype(x, is_integer, "an integer tensor")
    for starts in bounds[::2]:
        starts.of_rank(1)
    require_same_size(bounds[0], 0, bounds[2], 0)
    return _result(queries, keys, values)


def _ragged_factors(queries: TensorArg, keys: TensorArg, values: TensorArg, *bounds: TensorArg) -> Factors:
    masked = _factors(queries, keys, values, causal_mask="TopLeft")
    return Factors([*masked.operands, *([None] * x.ndim for x in bounds)], masked.results, masked.sizes)


def _locate(xp: Backend, total: int, starts: Array, longest: Array) -> tuple[Array, Array, Array]:
    """The sequence of each of `total` packed tokens and its offset in that, then each sequence's length."""
    starts = as_indices(xp, starts)
    if starts.size == 0:
        raise WorkbenchError("the starts of the sequences must begin with 0, so they cannot be empty")
    lengths = xp.diff(starts)
    xp.require(
        (starts[0] == 0) & (starts[-1] == total) & xp.all(lengths >= 0),
        f"the starts of the sequences must rise from 0 to the number of tokens, {total}",
    )
    xp.require(lengths <= xp.max(longest), "a sequence is longer than its stated maximum")
    sequence = xp.searchsorted(starts, xp.arange(total), side="right") - 1
    return sequence, xp.arange(total) - starts[sequence], lengths


@operator(
    "nn.attention_var_len",
    infer=_ragged_result,
    factors=_ragged_factors,
    flops=_flops,
    settle=_with_key_bounds,
)
def attention_var_len(
    xp: Backend,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    seqstart_q: Tensor,
    max_seqlen_q: Tensor,
    seqstart_k: Tensor = None,
    max_seqlen_k: Tensor = None,
    scale: Scale = None,
    causal_mask: CausalMask = None,
    window_size: MaybeCount = None,
) -> Array:
    """Attention within each of several sequences that are packed end to end."""
    rows, row_offsets, row_counts = _locate(xp, queries.shape[_SEQUENCE], seqstart_q, max_seqlen_q)
    columns, column_offsets, column_counts = _locate(xp, keys.shape[_SEQUENCE], seqstart_k, max_seqlen_k)
    visible = rows[:, None] == columns
    surplus = (column_counts - row_counts)[rows, None]
    if (
        causal := _visible(row_offsets[:, None] - column_offsets, surplus, causal_mask, window_size)
    ) is not None:
        visible = visible & causal
    return _attend(xp, (queries, keys, values), None, scale, visible)


@attention_var_len.takes_values_in
def _ragged_domains(queries: TensorArg, keys: TensorArg, *_: TensorArg) -> dict[str, Domain]:
    domains: dict[str, Domain] = {}
    for side, operand in ("q", queries), ("k", keys):
        length = operand.of_rank(4)[_SEQUENCE]
        domains |= {f"seqstart_{side}": Domain.offsets(length), f"max_seqlen_{side}": Domain(length, length)}
    return domains
