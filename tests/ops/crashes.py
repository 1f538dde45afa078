"""Keeping from TVM the operands on which its inference dies with a segmentation fault."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import tvm
from ops.harness import Case
from tvm import relax

CRASHES = "TVM crashes"


def shape_variable(tensor: relax.TensorType) -> bool:
    return isinstance(tensor.shape, relax.Var)


def rank_without_sizes(tensor: relax.TensorType) -> bool:
    return tensor.ndim >= 0 and not isinstance(tensor.shape, relax.ShapeExpr)


def sizes_not_static(tensor: relax.TensorType) -> bool:
    if not isinstance(tensor.shape, relax.ShapeExpr):
        return shape_variable(tensor)
    return not all(isinstance(size, tvm.tirx.IntImm) for size in tensor.shape.values)


@dataclass(frozen=True)
class _Guarded(Case):
    fatal: Callable[[relax.TensorType], bool] = shape_variable

    def map(self, change: Callable[[Any], Any]) -> Self:
        def checked(spec: Any) -> Any:
            operand = change(spec)
            if isinstance(operand, relax.Var) and self.fatal(operand.ty):
                raise RuntimeError(f"TVM would crash on {operand.ty}")
            return operand

        return super().map(checked)


def guarded(cases: list[Case], **fatal: Callable[[relax.TensorType], bool]) -> list[Case]:
    """`cases`, where TVM counts as refusing the tensors that are fatal to each named operator."""
    tests = {f"{family}.{name}": test for family in ("nn", "vision") for name, test in fatal.items()}
    return [
        _Guarded(**vars(case), fatal=tests[case.operator]) if case.operator in tests else case
        for case in cases
    ]
