"""Attention."""

from functools import partial

from ops.crashes import CRASHES, guarded, rank_without_sizes
from ops.formulas import attention, attention_gradients, packed_attention
from ops.harness import case, data, given, refusal


def small(*shape: int):
    return data(*shape, low=-1, high=1)


QUERY, KEY, VALUE = small(2, 6, 4, 3), small(2, 8, 4, 3), small(2, 8, 4, 10)
PACKED = small(1, 6, 4, 3), small(1, 8, 2, 3), small(1, 8, 2, 10)
QUERY_STARTS, KEY_STARTS, LONGEST = (
    given([0, 2, 2, 6], "int32"),
    given([0, 3, 3, 8], "int32"),
    given(5, "int32"),
)
RESULTS = [small(2, 6, 4, 10)] * 2

CASES = [
    *(case("nn.attention", QUERY, KEY, VALUE, causal_mask=mask) for mask in (None, "TopLeft", "BottomRight")),
    case("nn.attention", KEY, QUERY, QUERY, scale=0.25, causal_mask="BottomRight"),
    *(
        case("nn.attention", QUERY, small(2, 8, heads, 3), small(2, 8, heads, 5), reference=attention)
        for heads in (1, 2)
    ),
    case(
        "nn.attention",
        QUERY,
        KEY,
        VALUE,
        causal_mask="TopLeft",
        window_size=2,
        reference=partial(attention, sees=lambda row, column: column in (row - 1, row)),
    ),
    case(
        "nn.attention",
        QUERY,
        KEY,
        VALUE,
        causal_mask="BottomRight",
        window_size=2,
        reference=partial(attention, sees=lambda row, column: column in (row + 1, row + 2)),
    ),
    case("nn.attention", QUERY, KEY, VALUE, small(2, 4, 6, 8)),
    case("nn.attention_bias", QUERY, KEY, VALUE, small(2, 4, 6, 8), scale=0.5, causal_mask="TopLeft"),
    case("nn.attention_bias", QUERY, KEY, VALUE, small(1, 4, 1, 8)),
    case("nn.attention_bias", QUERY, KEY, VALUE),
    case(
        "nn.attention_var_len",
        PACKED[0],
        PACKED[0],
        PACKED[0],
        *(QUERY_STARTS, LONGEST) * 2,
        scale=0.5,
        reference=lambda *x: packed_attention(*x[:4], x[3], scale=0.5),
    ),
    case(
        "nn.attention_var_len",
        *PACKED,
        QUERY_STARTS,
        LONGEST,
        KEY_STARTS,
        LONGEST,
        causal_mask="BottomRight",
        reference=lambda *x: packed_attention(*x[:4], x[5], sees=lambda row, column: column <= row + 1),
    ),
]
NAMES = ("attention", "attention_bias", "attention_var_len")
CASES = guarded(CASES, **dict.fromkeys(NAMES, rank_without_sizes))
CASES += [
    case(
        "grad.attention_backward",
        *RESULTS,
        QUERY,
        KEY,
        VALUE,
        reference=lambda *x: attention_gradients(*x)[:3],
    ),
    case(
        "grad.attention_backward",
        *RESULTS,
        QUERY,
        small(2, 8, 2, 3),
        small(2, 8, 1, 10),
        small(2, 4, 6, 8),
        causal_mask="BottomRight",
        reference=lambda *x: attention_gradients(*x, sees=lambda row, column: column <= row + 2)[:3],
    ),
    *(
        case(
            "grad.attention_backward",
            *RESULTS,
            QUERY,
            KEY,
            VALUE,
            bias,
            by_bias=True,
            reference=lambda *x: attention_gradients(*x)[3],
        )
        for bias in (small(2, 4, 6, 8), small(1, 4, 1, 8))
    ),
    case(
        "grad.attention_var_len_backward",
        *[small(1, 6, 4, 10)] * 2,
        *PACKED,
        QUERY_STARTS,
        LONGEST,
        KEY_STARTS,
        LONGEST,
        reference=lambda *x: attention_gradients(*x[:5], sees=lambda row, column: (row < 2) == (column < 3))[
            :3
        ],
    ),
]
DIFFERENCES = {f"nn.{name}": dict.fromkeys(["shape variable", "rank only"], CRASHES) for name in NAMES}

REFUSALS = [
    refusal("nn.attention", small(6, 4, 3), KEY, VALUE, says="`a` must have rank 4"),
    refusal(
        "nn.attention",
        small(1, 6, 4, 3),
        KEY,
        VALUE,
        says="dimension 0 of `a` is 1, but dimension 0 of `b` is 2",
    ),
    refusal("nn.attention", small(2, 6, 6, 3), KEY, VALUE, says="6 heads, which is not a multiple of 4"),
    refusal("nn.attention", small(2, 6, 4, 5), KEY, VALUE, says="dimension 3 of `a` is 5"),
    refusal("nn.attention", QUERY, KEY, QUERY, says="dimension 1 of `b` is 8, but dimension 1 of `c` is 6"),
    refusal("nn.attention", QUERY, KEY, VALUE, causal_mask="Top", says="'TopLeft'", tvm_accepts=True),
    refusal("nn.attention_bias", QUERY, KEY, VALUE, small(6, 8), says="`d` must have rank 4"),
    refusal("nn.attention_bias", QUERY, KEY, VALUE, small(1, 1, 6, 1), says="dimension 3 of `d` is 1"),
    refusal("nn.attention_bias", QUERY, KEY, VALUE, small(1, 2, 6, 8), says="dimension 1 of `d` is 2"),
]
