"""One workload on one stage, in each mode that is asked for."""

import copy
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, Self

from workbench.analysis import nested_bindings
from workbench.analysis.aliasing import overwritable, overwritten_operands
from workbench.analysis.caching import once_per_module
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Expr, IRModule
from workbench.ops.kernel_calls import call_tir_inplace
from workbench.tracing.recording import NoisyRecorder
from workbench.tracing.runners import PLAIN, POISONED, Mode, Runner
from workbench.tracing.tolerance import EXACT, is_finite
from workbench.tracing.verdicts.kernel_cache import KernelCache
from workbench.tracing.verdicts.poison import OTHER_FILLS, blanked, undefined_in
from workbench.tracing.verdicts.widening import Nudge
from workbench.tracing.workloads import Workload

_NOISY_RUNS = 4


@once_per_module
def _in_place_calls(stage: IRModule) -> tuple[Expr, ...]:
    return tuple(each.value for each in nested_bindings(stage) if overwritten_operands(each.value))


class NoisyRun(NamedTuple):
    recorder: NoisyRecorder
    result: Any


class Runs:
    """It starts with the poisoned run, and raises what that raises."""

    def __init__(
        self, stage: IRModule, workload: Workload, kernels: KernelCache, undefined: Any = None
    ) -> None:
        self.stage, self.workload, self.kernels = stage, workload, kernels
        self.undefined = undefined
        """A mask of the results that the original leaves to unwritten memory, if there are any."""
        self.runner = Runner(stage, POISONED, kernels)
        self._results = {POISONED: workload.run(self.runner)}
        self._noisy: dict[Mode, list[NoisyRun]] = {}

    @classmethod
    def first(cls, stage: IRModule, workload: Workload, kernels: KernelCache) -> Self:
        """The runs of the stage that is taken to be right."""
        try:
            runs = cls(stage, workload, kernels)
            fills = [runs.unmasked(mode) for mode in runs.other_fills]
        except UnsupportedError:
            raise
        except Exception as error:
            workload.run(Runner(stage, PLAIN, kernels))
            raise UnsupportedError(f"`{workload.function}` fails unless new memory holds zeros") from error
        result = runs.unmasked(POISONED)
        if any(EXACT.difference(result, other) for other in fills):
            runs.undefined = undefined_in(result, [*fills, runs.unmasked(PLAIN)])
        return runs

    def on(self, stage: IRModule) -> "Runs":
        """The runs of the same workload on a later stage."""
        return Runs(stage, self.workload, self.kernels, self.undefined)

    def moved_to(self, stage: IRModule) -> Self:
        """These runs, for a stage that differs only in names."""
        moved = copy.copy(self)
        moved.stage, moved._noisy = stage, {}
        return moved

    def unmasked(self, mode: Mode) -> Any:
        if mode not in self._results:
            self._results[mode] = self.workload.run(Runner(self.stage, mode, self.kernels))
        return self._results[mode]

    def result(self, mode: Mode = POISONED) -> Any:
        return blanked(self.unmasked(mode), self.undefined)

    @cached_property
    def other_fills(self) -> list[Mode]:
        """The further runs that it takes to know that the results do not depend on unwritten memory."""
        if not self.runner.may_depend_on_fill:
            return []
        kernels = (run.kernel.function for run in self.runner.kernel_runs.values())
        if any(map(self.kernels.can_hide_poison, kernels)):
            return [Mode(fill) for fill in OTHER_FILLS]
        return [] if is_finite(self.unmasked(POISONED)) else [PLAIN]

    @cached_property
    def overwritten(self) -> set[tuple[str, str]]:
        """The parameters, each with its function, whose arguments TVM would leave changed."""
        calls = _in_place_calls(self.stage)
        # A run that tracks writes has seen those of packed functions, but it gave kernels copies.
        unseen = (
            x for x in calls if not self.runner.tracks_writes or getattr(x, "op", None) is call_tir_inplace
        )
        if not any(unseen) or self.runner.given_tensors.isdisjoint(overwritable(self.runner.stage)):
            return self.runner.overwritten
        runner = Runner(self.stage, POISONED._replace(overwrites=True), self.kernels)
        with suppress(WorkbenchError):  # a hazardous call is reported as such
            self.workload.run(runner)
        return runner.overwritten

    def noisy(self, mode: Mode) -> list[NoisyRun]:
        if mode not in self._noisy:
            self._noisy[mode] = self.nudged(mode, lambda seed: None)
        return self._noisy[mode]

    def nudged(self, mode: Mode, nudge: Callable[[int], Nudge | None]) -> list[NoisyRun]:
        """With a nudge for each seed. Noise that takes a program out of its domain tells nothing."""
        runs = []
        for seed in range(_NOISY_RUNS):
            recorder = NoisyRecorder(self.stage, mode, self.kernels, nudge(seed), seed)
            try:
                runs.append(NoisyRun(recorder, blanked(self.workload.run(recorder), self.undefined)))
            except Exception:
                continue
        return runs
