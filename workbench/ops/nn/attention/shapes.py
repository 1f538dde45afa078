"""The types and the sharding factors of attention and of its gradient."""

from collections.abc import Hashable, Sequence, Set
from dataclasses import replace
from typing import Annotated, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, TupleStructInfo
from workbench.ops.factors import Factors, Labels
from workbench.ops.nn.channels import may_or_may_not_broadcast, require_multiple
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Attribute, float_literal, optional
from workbench.ops.rules import like_input, require_same_size
from workbench.symbolic import Dim, Imm, at_most, same_size

Scale: TypeAlias = Annotated[Imm | None, Attribute("a number or None", optional(float_literal))]

BATCH, SEQUENCE, HEAD, FEATURE = range(4)
KV_HEADS = ("key_heads", "value_heads")
"""The labels of heads that each serve a run of query heads."""
_KEEP_QUERIES: dict[Hashable, int] = {"rows": 2, "heads": 2, "keys": 1}
"""Any split is kept, although gathering everything can send fewer bytes, as each device would then compute
all the scores. Split queries go before split keys, because their work can be balanced."""
_KEEP_EITHER = dict.fromkeys(_KEEP_QUERIES, 1)
"""Whether the queries or a longer cache should travel depends on their sizes."""


def attention_result(
    query: TensorArg, key: TensorArg, value: TensorArg, bias: TensorArg | None = None
) -> StructInfo:
    for x in (query, key, value, bias):
        if x is not None and x.dims is None:
            raise WorkbenchError(f"{x.name} must be known to have rank 4")
    batch, length, heads, _ = query.of_rank(4)
    for x in (key, value):
        require_multiple(query, "heads", heads, x.of_rank(4)[HEAD], f"the number in {x.name}")
        require_same_size(query, BATCH, x, BATCH)
    require_same_size(query, FEATURE, key, FEATURE)
    require_same_size(key, SEQUENCE, value, SEQUENCE)
    if bias is not None:
        for position, axis in enumerate((BATCH, HEAD, SEQUENCE)):
            if bias.of_rank(4)[position] != 1:
                require_same_size(query, axis, bias, position)
        require_same_size(key, SEQUENCE, bias, 3)
    return tensor([batch, length, heads, value.of_rank(4)[FEATURE]], query.dtype)


def gradients_result(
    output_grad: TensorArg, output: TensorArg, *operands: TensorArg, by_bias: bool = False
) -> StructInfo:
    attention_result(*operands)
    query, _, value, *bias = operands
    for x in (output_grad, output):
        x.of_rank(4)
        for axis in range(4):
            require_same_size(value if axis == FEATURE else query, axis, x, axis)
    if by_bias and not bias:
        raise WorkbenchError("`by_bias` needs a bias")
    return like_input(bias[0]) if by_bias else TupleStructInfo(map(like_input, operands[:3]))


def attention_factors(
    query: TensorArg, key: TensorArg, value: TensorArg, *bias: TensorArg, causal_mask: str | None
) -> Factors:
    """Split keys give partial results. Under a mask, a device must be told which rows are its own."""
    batch, queries, heads, _ = query.of_rank(4)
    operands: list[Labels] = [
        ["batch", "rows", "heads", None],
        ["batch", "keys", "heads", None],
        ["batch", "keys", "heads", "features"],
    ]
    sizes: dict[Hashable, Dim] = {"heads": heads}
    unsplit = set()
    for position, (label, x) in enumerate(zip(KV_HEADS, (key, value), strict=True), 1):
        if not same_size(count := x.of_rank(4)[HEAD], heads):
            operands[position] = [label if each == "heads" else each for each in operands[position]]
            sizes[label] = count
            if count != 1 and not (isinstance(heads, int) and isinstance(count, int) and heads):
                unsplit.add("heads")
    for x in bias:
        given = list(zip(("batch", "heads", "rows"), x.of_rank(4), (batch, heads, queries), strict=False))
        unsplit.update(factor for factor, size, full in given if may_or_may_not_broadcast(size, full))
        operands.append([*(None if size == 1 else factor for factor, size, _ in given), "keys"])
    factors = Factors(
        operands,
        [["batch", "rows", "heads", "features"]],
        sizes,
        reduction="sum",
        needs_rule=["keys"] if causal_mask is None else ["rows", "keys"],
        major_of={label: "heads" for label in KV_HEADS if label in sizes},
        keeps=_KEEP_QUERIES if at_most(key.of_rank(4)[SEQUENCE], queries) else _KEEP_EITHER,
    )
    return without_factors(factors, unsplit)


def gradients_factors(
    output_grad: TensorArg, output: TensorArg, *operands: TensorArg, by_bias: bool = False
) -> Factors:
    """A gradient is split as its operand is, and summed over the factors that the operand lacks."""
    forward = without_factors(attention_factors(*operands, causal_mask=None), {"features"})
    results = forward.operands[3:] if by_bias else forward.operands[:3]
    # The rule sums a bias's gradient in float32 without widening the operands. It masks only positions.
    summed = [factor for factor in ("batch", "heads") if by_bias and factor not in results[0]]
    sizes: dict[Hashable, Dim] = {"batch": output.of_rank(4)[BATCH]} if "batch" in summed else {}
    return replace(
        forward,
        operands=[*forward.results, *forward.results, *forward.operands],
        results=results,
        sizes={**forward.sizes, **sizes},
        needs_rule=["rows", "keys", *summed],
        keeps=_KEEP_QUERIES,
    )


def without_factors(factors: Factors, unsplit: Set[str]) -> Factors:
    """`factors`, of which these can no longer be split."""
    gone = {*unsplit, *(major for major, factor in factors.major_of.items() if factor in unsplit)}

    def relabelled(side: Sequence[Labels]) -> list[Labels]:
        return [[None if label in gone else label for label in labels] for labels in side]

    return replace(
        factors,
        operands=relabelled(factors.operands),
        results=relabelled(factors.results),
        sizes={label: size for label, size in factors.sizes.items() if label not in gone},
        major_of={major: factor for major, factor in factors.major_of.items() if major not in gone},
    )
