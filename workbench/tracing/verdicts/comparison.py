"""Whether one workload gives the same results on both sides of a step.

Most passes change no bit, which settles it. Otherwise the stages are compared with their floats widened,
which shows faults of logic, and as they are written, which shows what rounding costs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from workbench.analysis.liveness import operands_to_copy
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Var
from workbench.runtime.memory import writes_in_place
from workbench.runtime.values import tensors_in
from workbench.tracing.alignment import enclosing_functions
from workbench.tracing.divergence import Divergence
from workbench.tracing.runners import PLAIN, POISONED, Mode
from workbench.tracing.tolerance import EXACT, GrossTolerance, Tolerance, is_finite
from workbench.tracing.verdicts.locating import Locator, reading_unwritten_memory
from workbench.tracing.verdicts.precision import PrecisionChange, RoundingError
from workbench.tracing.verdicts.runs import NoisyRun, Runs

_NOTABLE_GROWTH = 2
"""Another order of operations moves the rounding error a little. Growth by this factor is worth a remark."""
_GROSS, _EXTREME_SCALE = 0.01, 1000
"""The least tolerance for extreme arguments, and about how much larger they are than the usual ones."""


@dataclass(frozen=True)
class Comparison:
    change: PrecisionChange
    original: Runs
    before: Runs
    after: Runs
    tolerance: Tolerance

    def divergence(self) -> Divergence | None:
        """None if the results are the same. It raises `UnsupportedError` if it cannot tell."""
        compare = self._automatic if self.tolerance.is_automatic else self._stated
        found = (
            self._unwritten_memory()
            or compare()
            or self._overwritten_operand()
            or self._overwritten_argument()
        )
        if found or self.before.undefined is None:
            return found
        if self.tolerance.difference(self.before.unmasked(PLAIN), self.after.unmasked(PLAIN)):
            raise UnsupportedError("it changes results that the original leaves to uninitialised memory")
        return None

    def gross_divergence(self) -> Divergence | None:
        """For extreme arguments, on which a correct step may round much worse, or overflow a narrow float."""
        if self._is_identical or self.change.rounds_by_hand:
            return None
        try:
            for side in self.before, self.after:
                side.result(self._wide)
        except Exception:  # the usual arguments report that the floats cannot be widened
            return None
        rtol, atol = self.tolerance.rtol or 0, (self.tolerance.atol or 0) * _EXTREME_SCALE
        gross = GrossTolerance(max(rtol, _GROSS), max(atol, _GROSS))
        return replace(self, tolerance=gross)._beyond_rounding(self._wide)

    def rounding(self) -> str | None:
        """What a step that keeps the meaning costs in precision, if that is worth a remark."""
        change, mode, growth = self.change, POISONED, 1
        if dtypes := change.legalised_dtypes:
            mode, cause = POISONED._replace(as_written=True), f"sums now accumulate in {' and '.join(dtypes)}"
        elif not change.to_widen or self._is_identical:
            return None
        elif change.is_deliberate:
            cause = f"it computes in {' and '.join(sorted(change.new_dtypes or change.to_widen))} on purpose"
        else:
            cause, growth = "it rounds differently", _NOTABLE_GROWTH
        try:
            old, new = self._errors(mode)
        except Exception:  # the verdict stands without the figure
            return None if growth > 1 else cause
        if not new.exceeds(old, growth):
            return None
        return f"{cause}, so the rounding error of `{self.after.workload.function}` grows from {old} to {new}"

    def _unwritten_memory(self) -> Divergence | None:
        for mode in self.after.other_fills:
            try:
                if not EXACT.difference(self.after.result(), self.after.result(mode)):
                    continue
            except UnsupportedError:
                raise
            except WorkbenchError as error:
                return reading_unwritten_memory(self._locator(mode).failure(error))
            is_shown = self.tolerance.difference(self.before.result(), self.after.result())
            shown = POISONED if is_shown else mode
            locator = self._locator(shown, self.tolerance if is_shown else EXACT)
            return reading_unwritten_memory(
                locator.difference(self.before.result(), self.after.result(shown))
            )
        return None

    def _overwritten_operand(self) -> Divergence | None:
        """Our interpreter protects a live operand of an in-place call, and TVM does not."""
        step = self.change.step
        if not (live := operands_to_copy(step.after)) or not _needs_copies(self.after):
            return None
        if operands_to_copy(step.before) and _needs_copies(self.before):
            return None
        owners = enclosing_functions(step.after)
        binding, operand = next(pair for each in owners for pair in live if pair[0] is each)
        name = f"`{operand.name}`" if isinstance(operand, Var) else "a constant"
        reason = f"it overwrites {name} in place, while that is still in use"
        return Divergence(
            step.pass_name, binding.var.name, reason, owners[binding], binding.origin.location, step
        )

    def _overwritten_argument(self) -> Divergence | None:
        """One call gives the right results, and the next would find its weights changed."""
        step = self.change.step
        for function, name in sorted(self.after.overwritten):
            had_it = function in step.before and any(p.name == name for p in step.before[function].params)
            if had_it and (function, name) not in self.before.overwritten:
                reason = (
                    f"it overwrites the caller's argument `{name}`, which the function used to leave alone"
                )
                return Divergence(step.pass_name, name, reason, function, step=step)
        return None

    def _stated(self) -> Divergence | None:
        """The user's tolerance bounds how far any stage may be from the original, as it is written."""
        expected, actual = self.original.result(), self.after.result()
        if self.tolerance.difference(expected, actual):
            return self._locator(POISONED).difference(expected, actual)
        return None

    def _automatic(self) -> Divergence | None:
        # Results that have overflowed agree whatever the logic is.
        if self._is_identical and (is_finite(self.after.result()) or not self.change.to_widen):
            return None
        if not self.change.to_widen:
            return self._beyond_rounding(POISONED)
        try:
            for side in self.before, self.after:
                side.result(self._wide)
        except Exception as error:
            return self._unwidened(error.message if isinstance(error, WorkbenchError) else repr(error))
        found = self._beyond_rounding(self._wide)
        if found and self.change.rounds_by_hand:
            return self._unwidened("it rounds them by integer arithmetic")
        return found or self._lost_precision()

    def _unwidened(self, obstacle: str) -> Divergence | None:
        """As written, only a gross difference tells anything."""
        if self._is_identical:
            return None
        if found := self._beyond_rounding(POISONED):
            return found
        raise UnsupportedError(f"rounding may hide a fault, as its floats cannot be widened: {obstacle}")

    def _lost_precision(self) -> Divergence | None:
        """The logic is right. The step is still at fault if it spoils the results and has no call to."""
        change = self.change
        if change.is_deliberate:
            return None
        types = [[x.dtype for x in tensors_in(side.result())] for side in (self.before, self.after)]
        if types[0] != types[1] or self._only_moves_memory():
            return self._beyond_rounding(POISONED)
        old, new = self._errors(POISONED)
        if change.legalised_dtypes or not new.exceeds(old, _NOTABLE_GROWTH):
            return None
        if not (change.converts or new.overflows > old.overflows):
            return None
        found = self._beyond_rounding(POISONED)
        dtypes = " and ".join(sorted(change.new_dtypes or change.to_widen))
        loss = "overflows" if new.overflows > old.overflows else "loses precision"
        return found and replace(found, reason=f"it {loss} in {dtypes}: {found.reason}")

    def _only_moves_memory(self) -> bool:
        """Widening spreads tensors apart in their storage, which could hide that they overlap."""
        step, kernels = self.change.step, self.after.kernels
        return writes_in_place(step.after) and kernels.kernels(step.before) == kernels.kernels(step.after)

    def _beyond_rounding(self, mode: Mode) -> Divergence | None:
        expected, actual = self.before.result(mode), self.after.result(mode)
        if not self.tolerance.difference(expected, actual):
            return None
        if not self.tolerance.difference(expected, actual, _results(self.before.noisy(mode))):
            return None
        nudged: list[NoisyRun] = []
        if mode.widened and self.change.has_rounded_constants:
            nudged = self.after.nudged(mode, self.change.nudge)
            if not self.tolerance.difference(actual, expected, _results(nudged)):
                return None
        return replace(self._locator(mode), nudged=nudged).difference(expected, actual)

    def _errors(self, mode: Mode) -> tuple[RoundingError, RoundingError]:
        old, new = (
            RoundingError.of(x.result(mode), self.before.result(self._wide))
            for x in (self.before, self.after)
        )
        return old, new

    def _locator(self, mode: Mode, tolerance: Tolerance | None = None) -> Locator:
        return Locator(self.change.step, self.before, mode, tolerance or self.tolerance)

    @cached_property
    def _is_identical(self) -> bool:
        return not EXACT.difference(self.before.result(), self.after.result())

    @property
    def _wide(self) -> Mode:
        return POISONED._replace(widened=self.change.to_widen)


def _needs_copies(runs: Runs) -> bool:
    try:
        return bool(Tolerance().difference(runs.result(), runs.result(POISONED._replace(overwrites=True))))
    except UnsupportedError:
        raise
    except WorkbenchError:  # as when a kernel reads what it has just overwritten
        return True


def _results(runs: Sequence[NoisyRun]) -> list[Any]:
    return [run.result for run in runs]
