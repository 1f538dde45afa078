"""What a step does to the precision of floats, and whether it means to."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from workbench.analysis import nested_bindings, subexpressions, typed_values
from workbench.ir import Call, Constant, IRModule, PrimFunc
from workbench.ir.dtypes import BITS, element_dtype, float_info, is_float, numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.ops import Operator
from workbench.ops.casts import astype
from workbench.ops.numerics import is_narrow
from workbench.runtime.values import tensors_in
from workbench.symbolic import Apply, Imm, PrimExpr
from workbench.tir.visitors import post_order
from workbench.tracing.divergence import Divergence
from workbench.tracing.recording import noise_steps
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import NOISE_MARGIN, median_magnitude
from workbench.tracing.verdicts.accumulators import Accumulators, float_dtypes, sums
from workbench.tracing.verdicts.kernel_cache import KernelCache
from workbench.tracing.verdicts.widening import WIDE, Nudge

_LOWERS_PRECISION = re.compile(r"mixed.?precision|autocast|to.?(half|b?f(loat|p)?(16|8))", re.IGNORECASE)
_FOLDING_ULPS, _FOLDED_SUM_ULPS = 2, 16
"""How far a constant that was computed in a narrow float may be from its exact value."""


class _Floats(NamedTuple):
    """How a kernel or a module uses floats."""

    narrow_dtypes: frozenset[str]
    conversions: int
    """The number of casts from one float dtype to another."""
    literals: frozenset[float]
    reads_bits: bool
    """Whether it takes a wide float's bits as an integer, as code that rounds by hand does."""


class PrecisionAnalysis:
    """What is known of the floats in the stages of one trace."""

    def __init__(self, kernels: KernelCache) -> None:
        self.kernels, self.accumulators = kernels, Accumulators(kernels)
        self._in_kernel = cache(_floats_in_kernel)
        self.floats = cache(self._floats)

    def _floats(self, module: IRModule) -> _Floats:
        kernels = [self._in_kernel(kernel) for kernel in self.kernels.kernels(module).values()]
        dtypes = {dtype for dtype in float_dtypes(*typed_values(module)) if BITS[dtype] < 32}
        casts = (x for x in subexpressions(module) if isinstance(x, Call) and x.op is astype)
        conversions = sum(len(set(float_dtypes(cast, *cast.args))) == 2 for cast in casts)
        return _Floats(
            frozenset(dtypes.union(*(each.narrow_dtypes for each in kernels))),
            conversions + sum(each.conversions for each in kernels),
            frozenset().union(*(each.literals for each in kernels)),
            any(each.reads_bits for each in kernels),
        )


def _floats_in_kernel(kernel: PrimFunc) -> _Floats:
    nodes = post_order(kernel)
    floats = [x for x in nodes if isinstance(x, Buffer | PrimExpr) and is_float(x.dtype)]
    narrow = [x for x in floats if BITS[element_dtype(x.dtype)] < 32]
    return _Floats(
        frozenset(element_dtype(x.dtype) for x in narrow),
        sum(isinstance(x, Apply) and x.op == "cast" and is_float(x.args[0].dtype) for x in floats),
        frozenset(float(np.asarray(x.value, WIDE)) for x in narrow if isinstance(x, Imm)),
        any(
            isinstance(x, Apply) and x.op == "reinterpret" and element_dtype(x.args[0].dtype) == WIDE
            for x in nodes
        ),
    )


@dataclass(frozen=True)
class PrecisionChange:
    step: Step
    analysis: PrecisionAnalysis

    @cached_property
    def _sides(self) -> tuple[_Floats, _Floats]:
        return self.analysis.floats(self.step.before), self.analysis.floats(self.step.after)

    @property
    def new_dtypes(self) -> frozenset[str]:
        """The narrow floats that the step brings in."""
        return self._sides[1].narrow_dtypes - self._sides[0].narrow_dtypes

    @property
    def to_widen(self) -> frozenset[str]:
        """A model's own casts to 8 bits quantise, which is part of its meaning."""
        return self.new_dtypes | {x for x in self._sides[0].narrow_dtypes if BITS[x] == 16}

    @property
    def converts(self) -> bool:
        """Whether the step adds a conversion between floats, or a narrow dtype."""
        return bool(self.new_dtypes) or self._sides[1].conversions > self._sides[0].conversions

    @property
    def rounds_by_hand(self) -> bool:
        """Whether the step brings in rounding by integer arithmetic, which widening leaves in place."""
        return self._sides[1].reads_bits and not self._sides[0].reads_bits

    @cached_property
    def is_deliberate(self) -> bool:
        """Whether it lowers precision as its purpose: it converts, and its name or its products say so.

        Products of narrow operands that add up in a wider float are what mixed precision means.
        """
        if not self.converts:
            return False
        before, after = (Counter(_kinds_of_sums(module)) for module in (self.step.before, self.step.after))
        is_mixed = after["mixed"] > before["mixed"] and after["wide"] < before["wide"]
        return is_mixed or bool(_LOWERS_PRECISION.search(self.step.pass_name))

    def narrowed_accumulator(self) -> Divergence | None:
        """A deliberate step may narrow what an operator returns, but not the sums of an existing kernel."""
        step = self.step
        found = self.analysis.accumulators.narrowing(step, spares_operators=self.is_deliberate)
        if found is None:
            return None
        total, binding = found.accumulator, found.binding
        subject = (
            f"the accumulator `{total.name}` of the kernel `{found.kernel}`"
            if found.kernel
            else f"the sum in {total.name}"
        )
        reason = (
            f"{subject} is narrowed from {found.was} to {total.dtype}, so a long sum loses its small terms"
        )
        if binding is None:
            return Divergence(step.pass_name, total.name, reason, found.kernel, total.location, step)
        return Divergence(
            step.pass_name, binding.var.name, reason, found.function, binding.origin.location, step
        )

    @cached_property
    def legalised_dtypes(self) -> list[str]:
        """The narrow dtypes in which operators that the step made into kernels now accumulate."""
        if not self.to_widen or self.new_dtypes:
            return []
        removed, added = self.analysis.accumulators.exchanged(self.step)
        operators = {each.dtype for each in removed if each.is_narrow and isinstance(each.owner, Operator)}
        return sorted(operators & {each.dtype for each in added if isinstance(each.owner, PrimFunc)})

    @cached_property
    def _old_constants(self) -> set[Hashable]:
        return {*self._sides[0].literals, *map(_key, _narrow_constants(self.step.before))}

    def _is_rounded(self, constant: Any, dtype: str) -> bool:
        """Whether the step may have computed a constant, and then rounded it to `dtype`."""
        if _key(constant) in self._old_constants:
            return False
        # A kernel's literal keeps all of its digits, and a whole number may be an exponent or a bound.
        return constant.ndim > 0 or bool(
            constant != np.round(constant) and constant == constant.astype(dtype)
        )

    @cached_property
    def has_rounded_constants(self) -> bool:
        literals = (np.asarray(literal, WIDE) for literal in self._sides[1].literals)
        constants = (*literals, *_narrow_constants(self.step.after))
        return any(self._is_rounded(constant, dtype) for constant in constants for dtype in self.to_widen)

    def nudge(self, seed: int) -> Nudge:
        """Moves the constants that the step has folded, whose rounding no widening can undo."""
        removed, added = self.analysis.accumulators.exchanged(self.step)
        folds_sums = sum(x.is_narrow for x in removed) > sum(x.is_narrow for x in added)
        ulps = (_FOLDED_SUM_ULPS if folds_sums else _FOLDING_ULPS) / NOISE_MARGIN

        def nudged(constant: np.ndarray[Any, Any], dtype: str) -> np.ndarray[Any, Any]:
            if not self._is_rounded(constant, dtype):
                return constant
            info = float_info(numpy_dtype(dtype))
            # An element may be small because larger ones have cancelled.
            size = np.maximum(np.abs(constant), max(median_magnitude(constant), float(info.smallest_normal)))
            change = np.nan_to_num(
                noise_steps(constant, seed) * size * float(info.eps) * ulps, posinf=0, neginf=0
            )
            return np.asarray(constant + change, WIDE)

        return nudged


def _narrow_constants(module: IRModule) -> Iterator[np.ndarray[Any, Any]]:
    constants = (part.data for part in subexpressions(module) if isinstance(part, Constant))
    return (data.astype(WIDE) for data in constants if is_narrow(data))


def _key(constant: np.ndarray[Any, Any]) -> Hashable:
    return hash(constant.tobytes()) if constant.ndim else float(constant)


def _kinds_of_sums(module: IRModule) -> Iterator[str]:
    for binding in filter(sums, nested_bindings(module)):
        assert isinstance(binding.value, Call)
        if (operands := float_dtypes(*binding.value.args)) and (results := float_dtypes(binding.var)):
            has_narrow_operands = max(map(BITS.__getitem__, operands)) < 32
            yield "narrow" if BITS[results[0]] < 32 else "mixed" if has_narrow_operands else "wide"


class RoundingError(NamedTuple):
    """How far results are from the widened ones."""

    overflows: int
    """How many are not finite, although the widened ones are."""
    relative: float
    """The norm of the others' errors over that of their values, in the tensor where it is largest."""

    @classmethod
    def of(cls, result: Any, widened: Any) -> "RoundingError":
        overflows, relative = 0, 0.0
        for rounded, exact in zip(tensors_in(result), tensors_in(widened), strict=False):
            if rounded.shape == exact.shape:
                rounded, exact = rounded.astype(np.float64), exact.astype(np.float64)
                overflows += int(np.count_nonzero(np.isfinite(exact) & ~np.isfinite(rounded)))
                finite = np.isfinite(exact) & np.isfinite(rounded)
                if size := np.linalg.norm(exact[finite]):
                    relative = max(relative, float(np.linalg.norm(rounded[finite] - exact[finite]) / size))
        return cls(overflows, relative)

    def exceeds(self, other: "RoundingError", factor: float) -> bool:
        return self.overflows > other.overflows or self.relative > factor * other.relative

    def __str__(self) -> str:
        return f"{100 * self.relative:.2g}%" + f", with {self.overflows} no longer finite" * bool(
            self.overflows
        )
