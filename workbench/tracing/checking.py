"""Differential testing of a trace: running each stage, to find the first whose results differ.

Each workload is compared with its own last run that succeeded. So a function that cannot run leaves the
others checked, and a difference that shows after such stages is laid on all of them.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from workbench.collector import bulk_work
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import IRModule
from workbench.progress import Progress, tracked
from workbench.tracing.divergence import Divergence
from workbench.tracing.findings import Findings
from workbench.tracing.runners import POISONED, Runner
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.verdicts.comparison import Comparison
from workbench.tracing.verdicts.coverage import (
    blank_functions,
    blind_spots,
    rewires_paged_cache,
    touches,
    trusted_bindings,
    unconfirmed_change,
    unreached_changes,
)
from workbench.tracing.verdicts.kernel_cache import KernelCache
from workbench.tracing.verdicts.locating import Locator, reading_unwritten_memory
from workbench.tracing.verdicts.precision import PrecisionAnalysis, PrecisionChange
from workbench.tracing.verdicts.races import Races
from workbench.tracing.verdicts.runs import Runs
from workbench.tracing.workloads import NewSignature, Request, Workload, kernel_workloads, workloads


@bulk_work()
def check(
    original: IRModule,
    steps: Sequence[Step],
    request: Request | None = None,
    tolerance: Tolerance | None = None,
) -> Findings:
    """Compare the stages in order, up to the first that differs. It raises if given inputs do not fit."""
    return _Checker(original, steps, request or Request(), tolerance or Tolerance()).findings()


@dataclass(eq=False)
class _Track:
    """One workload on its way through the stages."""

    workload: Workload
    is_made_up: bool
    first: Runs | None = None
    """On the first stage that could run it, which is taken to be right."""
    last: Runs | None = None
    suspects: list[Step] = field(default_factory=list)
    """The steps since `last`, none of which could be checked."""
    obstacle: str | None = None
    """Why the latest stage that could be read cannot run it."""


class _Checker:
    def __init__(
        self, original: IRModule, steps: Sequence[Step], request: Request, tolerance: Tolerance
    ) -> None:
        self._original, self._steps, self._request, self._tolerance = original, steps, request, tolerance
        self._kernels = KernelCache()
        self._precision, self._races = PrecisionAnalysis(self._kernels), Races(self._kernels)
        self._tracks: list[_Track] = []
        self._unread: list[Step] = []
        """The steps since the last stage that could be read."""
        self._blank: list[str] = []
        self._unchecked: dict[Step, str] = {}
        self._rounding: dict[Step, str] = {}

    def findings(self) -> Findings:
        with Progress("Running the original"):
            self._tracks = self._new_tracks(0, self._request)
            references = [track.first for track in self._tracks if track.first]
            self._blank = blank_functions(references)
            unseen = dict.fromkeys(blind_spots(self._original, references) if references else ())
            unseen |= dict.fromkeys(() if self._request.is_given else trusted_bindings(self._steps))
            for runs in references:
                with suppress(UnsupportedError):
                    for name, race in self._races.among(runs, {}):
                        unseen[f"`{name}` races in the original already: {race.message}"] = None
        for step in tracked("Comparing values", self._steps, lambda step: f"after {step.pass_name}"):
            if divergence := self._check(step):
                self._unchecked.pop(step, None)
                self._rounding.pop(step, None)
                return Findings(divergence, self._unchecked, tuple(unseen), self._rounding)
        return Findings(None, self._unchecked, tuple(unseen), self._rounding)

    def _new_tracks(self, start: int, request: Request) -> list[_Track]:
        """Workloads for the stage at this position, where the original is at 0, with their runs on it."""
        stages = [self._original, *(step.after for step in self._steps)][start:]
        names = [step.pass_name for step in self._steps[start:]]
        tracks = [
            _Track(each, not request.is_given) for each in workloads(stages, request, self._runner, names)
        ]
        for track in tracks:
            try:
                track.first = track.last = Runs.first(stages[0], track.workload, self._kernels)
            except UnsupportedError as error:
                track.obstacle = error.message if start else f"in the original, {error.message}"
        return tracks

    def _runner(self, module: IRModule) -> Runner:
        return Runner(module, kernels=self._kernels)

    def _check(self, step: Step) -> Divergence | None:
        if step.unread is not None:
            self._unread.append(step)
            for track in self._tracks:
                track.suspects.append(step)
            self._unchecked[step] = step.unread
            return None
        unread, self._unread = self._unread, []
        if not step.changed:
            for track in self._tracks:
                self._carry_over(track, step)
            return None
        change = PrecisionChange(_spanning(unread, step, step.before), self._precision)
        if found := change.narrowed_accumulator():
            return _laid_on(found, unread, step)
        if not self._tracks:
            self._unchecked[step] = "there is no function to run"
        self._kernels.next_stage()
        if found := self._advance_all(step):
            return found
        if found := self._check_unreached_kernels(step):
            return _laid_on(found, unread, step)
        for name in (name for name in self._blank if touches(step, [name])):
            self._unchecked.setdefault(step, f"no result of `{name}` has a finite element to compare")
        self._adopt_new_functions(step)
        return None

    def _advance_all(self, step: Step) -> Divergence | None:
        """Arguments that cannot follow a new signature give way to made-up ones, if need be after it."""
        position, tracks, self._tracks = self._steps.index(step), self._tracks, []
        found, lost = self._advance_each(tracks, step)
        if lost and not found:
            found, lost = self._advance_each(self._made_up(position, lost), step)
        if lost and not found:
            self._unchecked.setdefault(step, next(iter(lost.values())))
            self._tracks += self._made_up(position + 1, lost)
        return found

    def _advance_each(self, tracks: Sequence[_Track], step: Step) -> tuple[Divergence | None, dict[str, str]]:
        """The first divergence, and the functions whose new signatures could not be followed, with why."""
        lost: dict[str, str] = {}
        self._tracks += tracks
        for track in tracks:
            try:
                if found := self._advance(track, step):
                    return found, lost
            except NewSignature as error:
                self._tracks.remove(track)
                lost |= dict.fromkeys(track.workload.functions, error.message)
        return None, lost

    def _made_up(self, start: int, functions: Collection[str]) -> list[_Track]:
        stage = self._steps[start - 1].after if start else self._original
        request = self._request.made_up()
        if request.function is not None and request.function not in stage:
            return []
        tracks = self._new_tracks(start, request)
        return [track for track in tracks if any(name in functions for name in track.workload.functions)]

    def _adopt_new_functions(self, step: Step) -> None:
        """A public function that a pass adds, such as a gradient, is checked in the stages after it."""
        if self._request.is_given or self._request.function is not None:
            return
        added = [
            name
            for name, f in step.after.relax_functions().items()
            if not f.is_private and name not in step.before
        ]
        if added:
            self._tracks += [
                track for track in self._made_up(self._steps.index(step) + 1, added) if track.first
            ]

    def _carry_over(self, track: _Track, step: Step) -> None:
        """A step that changes nothing is as checked as the stage before it."""
        if track.last and track.obstacle is None:
            track.last, track.suspects = track.last.moved_to(step.after), []
        else:
            self._leave_unchecked(track, step, track.obstacle or "")

    def _leave_unchecked(self, track: _Track, step: Step, reason: str) -> None:
        """A function that has never run does not taint the steps that leave it alone, if others do run."""
        is_aside = track.first is None and any(other.first for other in self._tracks)
        if not is_aside or touches(step, track.workload.functions):
            track.suspects.append(step)
            self._unchecked.setdefault(step, reason)

    def _advance(self, track: _Track, step: Step) -> Divergence | None:
        if track.first is None or track.last is None:
            self._start_late(track, step)
            return None
        span = _spanning(track.suspects, step, track.last.stage)
        try:
            found = self._compare(track, span, step)
        except NewSignature:
            raise
        except WorkbenchError as error:  # the stage's own failure is a divergence, and is not raised
            track.obstacle = error.message
            self._leave_unchecked(track, step, error.message)
            return None
        if found:
            return _laid_on(found, track.suspects, step)
        track.suspects, track.obstacle = [], None
        return None

    def _start_late(self, track: _Track, step: Step) -> None:
        """No earlier stage could run. If this one does, the later ones are compared with it."""
        self._leave_unchecked(track, step, track.obstacle or "")
        with suppress(WorkbenchError):
            track.first = track.last = Runs.first(step.after, track.workload, self._kernels)
            track.suspects, track.obstacle = [], None

    def _compare(self, track: _Track, span: Step, step: Step) -> Divergence | None:
        """Compares the ends of `span`, which is `step` and the unchecked steps before it, and moves on."""
        assert track.first and track.last
        before = track.last
        try:
            after = before.on(span.after)
        except UnsupportedError:
            raise
        except Exception as error:
            failure = Locator(span, before, POISONED, self._tolerance).failure(error)
            return (
                reading_unwritten_memory(failure)
                if self._runs_on_zeros(track.workload, span.after)
                else failure
            )
        comparison = Comparison(
            PrecisionChange(span, self._precision), track.first, before, after, self._tolerance
        )
        if doubt := unconfirmed_change(step, after, is_made_up=track.is_made_up):
            self._unchecked.setdefault(step, doubt)
        if track.workload.is_extreme:
            track.last = after
            return comparison.gross_divergence()
        if found := comparison.divergence() or self._races.introduced(span, before, after):
            return found
        if step not in self._rounding and (loss := comparison.rounding()):
            self._rounding[step] = loss
        track.last = after
        return None

    def _runs_on_zeros(self, workload: Workload, stage: IRModule) -> bool:
        try:
            workload.run(self._runner(stage))
        except Exception:
            return False
        return True

    def _check_unreached_kernels(self, step: Step) -> Divergence | None:
        """A changed kernel that no run has called, such as one of the paged cache's, is run by itself."""
        if rewires_paged_cache(step, self._kernels):
            self._unchecked.setdefault(step, "it gives the paged KV cache other kernels, which are not run")
        runs = [track.last for track in self._tracks if track.last]
        for name in unreached_changes(step, self._kernels, runs, public=self._request.function is None):
            try:
                for workload in kernel_workloads([step.before, step.after], name, self._runner):
                    first = Runs.first(step.before, workload, self._kernels)
                    if found := self._compare(_Track(workload, True, first, first), step, step):
                        return found
            except WorkbenchError as error:
                reason = f"it changes the kernel `{name}`, which no run reached and which cannot run alone"
                self._unchecked.setdefault(step, f"{reason}: {error.message}")
        return None


def _spanning(suspects: Sequence[Step], step: Step, before: IRModule) -> Step:
    """One step that stands for `step` and the unchecked ones before it."""
    if not suspects:
        return step
    return Step(" or ".join(each.pass_name for each in (*suspects, step)), before, step.after)


def _laid_on(found: Divergence, suspects: Sequence[Step], step: Step) -> Divergence:
    name = _spanning(suspects, step, step.before).pass_name
    return replace(found, pass_name=name, step=step, suspects=tuple(suspects))
