"""Linear attention, whose state is a matrix for each head that a loop updates token by token."""

from typing import Any, Literal

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import require_one_or, require_shape
from workbench.frontends.common.loops import scan
from workbench.frontends.common.resampling import real
from workbench.frontends.common.shapes import conformed, expanded, reshaped, transposed
from workbench.frontends.common.values import as_real, dims_of, dtype_of, in_dtype, shape_of
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, product


@converts("LinearAttention")
def linear_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    past: Tensor | None = None,
    decay: Tensor | None = None,
    beta: Tensor | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
    v_num_heads: int = 0,
    context: Any,
) -> list[Expr]:
    """`chunk_size` is a hint, which does not change the result."""
    if ("gated" in update_rule, "delta" in update_rule) != (decay is not None, beta is not None):
        raise WorkbenchError(
            f'a gated rule takes `decay`, and a delta rule `beta`, and the rule is "{update_rule}"'
        )
    heads = v_num_heads or kv_num_heads
    if (
        min(q_num_heads, kv_num_heads, heads) < 1
        or q_num_heads % kv_num_heads
        or heads % kv_num_heads
        or (v_num_heads and q_num_heads != kv_num_heads)
    ):
        raise WorkbenchError(
            f"{q_num_heads} query, {kv_num_heads} key and {heads} value heads do not go together"
        )
    batch, length, _ = dims_of(q)
    rows, columns = dims_of(q)[2] // q_num_heads, dims_of(v)[2] // heads

    def by_token(x: Expr, count: int, *matrix: Dim) -> Expr:
        """As (token, batch, head) of small matrices."""
        require_shape(
            x, [batch, length, count * product(matrix)], "the inputs have the same tokens, in whole heads"
        )
        x = R.permute_dims(reshaped(as_real(x), [batch, length, count, *matrix]), [1, 0, 2, 3, 4])
        return x if count in (1, heads) else R.repeat(x, heads // count, 2)

    readers = q_num_heads // kv_num_heads
    inputs = {
        "query": by_token(q, kv_num_heads, readers, rows),
        "key": by_token(k, kv_num_heads, 1, rows),
        "value": by_token(v, heads, 1, columns),
    }
    if decay is not None:
        inputs["gate"] = R.exp(by_token(decay, heads, dims_of(decay)[-1] // heads, 1))
        require_one_or(dims_of(inputs["gate"])[3], rows, "the decay is for each head or each feature")
    if beta is not None:
        inputs["rate"] = by_token(beta, 1 if dims_of(beta)[-1] == 1 else heads, 1, 1)
    state_dtype = dtype_of(q if past is None else past)

    def step(_: Expr, carried: list[Expr], slices: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        (state,), token = carried, dict(zip(inputs, slices, strict=True))
        state = state * expanded(token["gate"], [rows, 1]) if "gate" in token else state
        update = token["value"]
        if "rate" in token:
            update = token["rate"] * (update - R.matmul(token["key"], state))
        state = state + transposed(token["key"]) * update
        kept = [in_dtype(state, state_dtype)] if context.is_used(2) else []
        return [state], [R.matmul(token["query"], state), *kept]

    dims = [batch, heads, rows, columns]
    start = (
        R.zeros(shape_of(dims), "float32")
        if past is None
        else conformed(as_real(past), dims, "the state fits the heads")
    )
    (state,), stacked = scan(
        context.graph.emitter, step, [start], list(inputs.values()), name="linear_attention"
    )
    result, *states = (R.permute_dims(each, [1, 0, 2, 3, 4]) for each in stacked)
    result = reshaped(
        result * (real(scale) if scale else R.rsqrt(real(rows))), [batch, length, heads * readers * columns]
    )
    return [in_dtype(result, dtype_of(q)), in_dtype(state, state_dtype), *states]
