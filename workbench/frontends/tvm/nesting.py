"""Following TVM's passes as they run, also inside each other.

TVM tells an instrument of every pass, including those that a pass runs on a module of its own, as
`FoldConstant` does when it builds a kernel. Only the passes that the model goes through are its stages.
"""

import sys
import time
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple

import tvm
from tvm import relax

from workbench.frontends.tvm.catalogue import is_published
from workbench.frontends.tvm.settings import Settings
from workbench.frontends.tvm.snapshots import Snapshot

_SPLITS_THE_BUILD = "tirx.Filter"
"""It is run twice on one module, to pick the host's kernels and then the device's."""
_FINISHES_A_BUILDER = "NormalizeGlobalVar"
"""Every `BlockBuilder` runs it, without being asked."""


@dataclass(slots=True, eq=False)
class Run:
    """One call of a pass on the model."""

    name: str
    before: Snapshot
    settings: Settings
    theirs: Any = None
    """The pass, where it could be found."""
    after: Snapshot | None = None
    """None if the pass has not returned."""
    seconds: float | None = None
    inner: list["Run"] = field(default_factory=list)

    def leaves(self) -> Iterator[tuple[tuple[str, ...], "Run"]]:
        """The runs that are steps, each after the names of those that enclose it."""
        parts = self._parts()
        if not parts:
            yield (), self
            return
        for part in with_gaps(parts, self.name, self.before, self.after):
            # What the pass did between its parts bears its name, so that is not also its parent.
            own = (self.name,) if part in parts else ()
            yield from (((*own, *parents), leaf) for parents, leaf in part.leaves())

    def _parts(self) -> list["Run"]:
        """The inner runs that led to the result, if this is a pipeline and not a pass that only uses some."""
        path: list[Run] = []
        rest = [run for run in without_caught_errors(self.inner) if run.after or self.after is None]
        wanted = self.after
        while rest:
            makers = [at for at, run in enumerate(rest) if wanted and run.after and run.after.is_like(wanted)]
            if not makers and wanted and wanted.is_like(self.before):
                break  # the results of the others were thrown away
            del rest[makers[-1] + 1 if makers else len(rest) :]
            path.insert(0, rest.pop())
            wanted = path[0].before
        is_pipeline = path and (path[0].before.is_like(self.before) or any(run.inner for run in path))
        return path if is_pipeline else []


def without_caught_errors(runs: list[Run]) -> list[Run]:
    """A run that raised counts only if it was the last."""
    return [run for run in runs if run.after or run is runs[-1]]


def with_gaps(runs: list[Run], name: str, start: Snapshot, end: Snapshot | None) -> Iterator[Run]:
    """The runs, and one called `name` wherever the module changed outside them."""
    latest: Snapshot | None = start
    for run in runs:
        if latest and not latest.is_like(run.before):
            yield Run(name, latest, run.settings, after=run.before)
        yield run
        latest = run.after
    if latest and end and not latest.is_like(end):
        yield Run(name, latest, runs[-1].settings, after=end)


class _Started(NamedTuple):
    info: Any
    run: Run | None
    """None unless it is a pass on the model, and not inside one that stays whole."""
    caller: FrameType | None
    time: float


class Watcher:
    """Keeps the model before and after each pass. `runs` are the outermost."""

    def __init__(self, start: Snapshot | None = None) -> None:
        self.runs: list[Run] = []
        self.failure: BaseException | None = None
        """The error that ended the `PassContext`, if one did."""
        self._latest = start
        self._open: list[_Started] = []

    def exit_pass_ctx(self) -> None:
        # TVM tells an instrument nothing of an error, but the one that ends a `with` is being handled.
        self.failure = sys.exception() if self._open else self.failure
        self._open.clear()

    def run_before_pass(self, mod: Any, info: Any) -> None:
        callers = list(_calls_of_passes())
        # If Python's call of a pass is over and the pass never finished, then its error was caught.
        self._open = [each for each in self._open if each.caller is None or each.caller in callers]
        parent, run, caller = self._open[-1].run if self._open else None, None, next(iter(callers), None)
        is_visible = not self._open or (parent is not None and not is_published(parent.name))
        theirs = _pass_with(info, caller.f_locals["self"]) if is_visible and caller else None
        is_plumbing = info.name == _SPLITS_THE_BUILD or (info.name == _FINISHES_A_BUILDER and theirs is None)
        if is_visible and not is_plumbing and self._is_model(mod):
            run = Run(str(info.name), self._snapshot(mod), Settings.of_tvm(), theirs)
            (parent.inner if parent else self.runs).append(run)
        self._open.append(_Started(info, run, caller, time.perf_counter()))

    def run_after_pass(self, mod: Any, info: Any) -> None:
        end = time.perf_counter()
        while self._open:  # a pass whose error C++ caught is still listed
            started, run, _, start = self._open.pop()
            if started.same_as(info):
                if run:
                    # A pass may write to the functions that it was given, so its result is always printed.
                    self._latest = run.after = Snapshot(mod)
                    run.seconds = end - start
                return

    def _snapshot(self, mod: Any) -> Snapshot:
        if self._latest is None or not self._latest.is_of(mod):
            self._latest = Snapshot(mod)
        return self._latest

    def _is_model(self, mod: Any) -> bool:
        if self._latest is None:
            return bool(mod.functions)
        known, given = _relax_names(self._latest.module), _relax_names(mod)
        if known or given:
            if not known and not self._open:  # the kernels so far were only being prepared for this model
                self.runs.clear()
                return True
            return bool(known & given)
        return _names(self._latest.module) <= _names(mod)


class Instrument(tvm.ir.instrument.PassInstrument):  # type: ignore[misc]
    """TVM holds the watcher's methods and not its own, since a cycle through C++ is never collected."""

    __slots__ = ("_watcher",)

    def __init__(self, watcher: Watcher) -> None:
        hooks = None, watcher.exit_pass_ctx, None, watcher.run_before_pass, watcher.run_after_pass
        constructor = tvm.get_global_func("instrument.PassInstrument")
        self.__init_handle_by_constructor__(constructor, type(self).__name__, *hooks)
        self._watcher = watcher


def _names(mod: Any) -> set[str]:
    return {name.name_hint for name in mod.functions}


def _relax_names(mod: Any) -> set[str]:
    return {name.name_hint for name, each in mod.functions.items() if isinstance(each, relax.Function)}


def _calls_of_passes() -> Iterator[FrameType]:
    """Python's calls of TVM's passes that are under way, innermost first."""
    code = tvm.transform.Pass.__call__.__code__
    return (frame for frame, _ in traceback.walk_stack(sys._getframe()) if frame.f_code is code)


def _pass_with(info: Any, called: Any) -> Any:
    """An instrument is not given the pass, but it is the one that Python called, or in that `Sequential`."""
    candidates = [called]
    while candidates:
        if (each := candidates.pop()).info.same_as(info):
            return each
        if isinstance(each, tvm.transform.Sequential):
            candidates.extend(each.passes)
    return None
