"""Declaring an operator of one's own, as the built-in ones are declared.

    @operator("my.scale", infer=like_input, factors=pointwise)
    def scale(xp, data: Tensor, by: Float = 2.0):
        return data * by

`R.my.scale` then builds, prints, parses, runs on NumPy and on JAX, and shards.
"""

import inspect
from collections.abc import Callable
from keyword import iskeyword
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Op, StructInfo
from workbench.ops import Operator, declaration
from workbench.ops.factors import Factors, pointwise, whole_along_axis
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Attribute, DType, Flag, Float, Int, Ints, Operand, Tensor, Tensors, Text
from workbench.ops.rules import broadcast_result, common_dtype, like_input, require_same_size
from workbench.script import relax

__all__ = [
    "DType",
    "Factors",
    "Flag",
    "Float",
    "Int",
    "Ints",
    "Tensor",
    "TensorArg",
    "Tensors",
    "Text",
    "broadcast_result",
    "common_dtype",
    "like_input",
    "operator",
    "pointwise",
    "require_same_size",
    "tensor",
    "whole_along_axis",
]


def operator(
    name: str,
    *,
    infer: Callable[..., StructInfo],
    factors: Callable[..., Factors] | None = None,
    pure: bool = True,
    on_host: bool = False,
) -> Callable[[Callable[..., Any]], Operator]:
    """Declare `R.<name>`, with the decorated function as its implementation.

    The function takes `xp`, which is `numpy` or `jax.numpy`, and then parameters annotated from this module.
    `infer` gives the result's struct info, and `factors` says which dimensions can be split together. Both
    take a `TensorArg` for each tensor, and as keyword-only parameters whichever attributes they need.
    An operator that is impure or `on_host` always runs on NumPy.
    """
    _check_name(name)

    def declare(implementation: Callable[..., Any]) -> Operator:
        _check_parameters(name, implementation)
        declared = declaration.operator(name, infer=infer, factors=factors, pure=pure, on_host=on_host)
        return declared(implementation)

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
    declared = [
        isinstance(getattr(parameter.annotation, "__metadata__", [None])[-1], Operand | Attribute)
        for parameter in parameters
    ]
    if not parameters or declared[0]:
        raise WorkbenchError(f"R.{name}: the first parameter must be `xp`, which is numpy or jax.numpy")
    for parameter, is_declared in zip(parameters[1:], declared[1:], strict=True):
        if not is_declared:
            raise WorkbenchError(
                f"R.{name}: annotate `{parameter.name}` with one of wb.extend's Tensor, Int, Float and so on"
            )
