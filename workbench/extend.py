"""Declaring an operator of one's own, with the same rules as the built-in ones.

    @operator("my.scale", infer=like_input, factors=pointwise, flops=elementwise)
    def scale(xp, data: Tensor, by: Float = 2.0):
        return data * by

`R.my.scale` then builds, prints, parses, runs on NumPy and on JAX, shards, and counts in a plan. The
operator's methods `as_loop_nest`, `on_jax`, `as_builtin`, `decomposed_by`, `partitioned_by` and
`differentiated_by` add more.
"""

import inspect
from collections.abc import Callable
from keyword import iskeyword
from typing import Any

from workbench.builder.site import location_of, user_frame
from workbench.errors import WorkbenchError
from workbench.ir import Op, StructInfo
from workbench.ops import Operator, declaration
from workbench.ops.factors import Factors, pointwise, ruled_along_axis, whole_along_axis
from workbench.ops.flops import elementwise, free, per_input_element
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Attribute, DType, Flag, Float, Int, Ints, Operand, Tensor, Tensors, Text
from workbench.ops.partitioning import Partition
from workbench.ops.rules import broadcast_result, common_dtype, like_input, require_same_size
from workbench.script import relax
from workbench.symbolic import Dim

__all__ = [
    "DType",
    "Factors",
    "Flag",
    "Float",
    "Int",
    "Ints",
    "Operator",
    "Partition",
    "Tensor",
    "TensorArg",
    "Tensors",
    "Text",
    "broadcast_result",
    "common_dtype",
    "elementwise",
    "free",
    "like_input",
    "operator",
    "per_input_element",
    "pointwise",
    "require_same_size",
    "ruled_along_axis",
    "tensor",
    "whole_along_axis",
]

_FUSION_KINDS = ("elementwise", "injective", "gather", "reduction", "product", "opaque")


def operator(
    name: str,
    *,
    infer: Callable[..., StructInfo],
    factors: Callable[..., Factors] | None = None,
    flops: Callable[..., "Dim | None"] | None = None,
    fusion: str | None = None,
    pure: bool = True,
    on_host: bool = False,
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare `R.<name>`, with the decorated function as its implementation.

    The function takes `xp`, which is `numpy` or `jax.numpy`, and then parameters annotated from this module.
    `infer` gives the result's struct info, `factors` says which dimensions can be split together, and `flops`
    counts the arithmetic. Each takes a `TensorArg` for each tensor, and as keyword-only parameters whichever
    attributes it needs. Without `flops`, a plan notes that it cannot count the operator's work.
    `fusion` tells a plan how it fuses: "elementwise", "injective", "gather", "reduction", "product" or
    "opaque". Pointwise factors imply the first, and `flops=free` the second.
    An operator that is impure or `on_host` always runs on NumPy.
    """
    location, rules = location_of(user_frame()), {"infer": infer, "factors": factors, "flops": flops}

    def declare(implementation: Callable[..., Any]) -> Operator:
        try:
            _check_name(name)
            _check_parameters(name, implementation)
            for keyword, rule in rules.items():
                if not callable(rule) and (rule is not None or keyword == "infer"):
                    raise WorkbenchError(f"R.{name}: `{keyword}` must be a function, not {rule!r}")
            if fusion not in (None, *_FUSION_KINDS):
                raise WorkbenchError(
                    f"R.{name}: `fusion` is one of {', '.join(_FUSION_KINDS)}; not {fusion!r}"
                )
            properties = {"fusion": fusion, "pure": pure, "on_host": on_host}
            return declaration.operator(name, **rules, **properties)(implementation)
        except WorkbenchError as error:
            raise error.at(location) from None

    return declare


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not all(
        part.isidentifier() and not iskeyword(part) and not part.startswith("_") for part in name.split(".")
    ):
        raise WorkbenchError(f'an operator needs a name such as "my.scale", not {name!r}')
    for taken in (*relax.__all__, *declaration.composites, *(Op.registry.keys() - {name})):
        if f"{name}.".startswith(f"{taken}.") or taken.startswith(f"{name}."):
            raise WorkbenchError(f"R.{name} would clash with R.{taken}")


def _check_parameters(name: str, implementation: Callable[..., Any]) -> None:
    parameters = list(inspect.signature(implementation, eval_str=True).parameters.values())
    kinds = [getattr(parameter.annotation, "__metadata__", [None])[-1] for parameter in parameters]
    if not parameters or isinstance(kinds[0], Operand | Attribute):
        raise WorkbenchError(f"R.{name}: the first parameter must be `xp`, which is numpy or jax.numpy")
    for parameter, kind in zip(parameters[1:], kinds[1:], strict=True):
        if parameter.name in ("out", "tensors") and isinstance(kind, Attribute):
            raise WorkbenchError(f"R.{name}: rename `{parameter.name}`, because rules get that by keyword")
        if not isinstance(kind, Operand | Attribute):
            raise WorkbenchError(
                f"R.{name}: annotate `{parameter.name}` with one of wb.extend's Tensor, Int, Float and so on"
            )
