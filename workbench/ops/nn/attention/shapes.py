"""The types and the sharding factors of attention and of its gradient."""

import math
from collections.abc import Sequence
from typing import Annotated, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, TupleStructInfo
from workbench.ops.factors import Factors, Labels
from workbench.ops.nn.channels import may_or_may_not_broadcast, require_multiple
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Attribute, float_literal, optional
from workbench.ops.rules import like_input, require_same_size
from workbench.symbolic import Dim, Imm, same_size

Scale: TypeAlias = Annotated[Imm | None, Attribute("a number or None", optional(float_literal))]

BATCH, SEQUENCE, HEAD, FEATURE = range(4)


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


def _head_runs(counts: Sequence[Dim]) -> "Dim | None":
    """Into how many like runs the operands' heads fall, if that is known. A lone head serves all."""
    several = [count for count in counts if count != 1]
    if all(same_size(count, counts[0]) for count in several):
        return counts[0]
    fixed = [count for count in several if isinstance(count, int)]
    return math.gcd(*fixed) if len(fixed) == len(several) else None


def attention_factors(
    query: TensorArg, key: TensorArg, value: TensorArg, *bias: TensorArg, causal_mask: str | None
) -> Factors:
    counts = [x.of_rank(4)[HEAD] for x in (query, key, value)]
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
