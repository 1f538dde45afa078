"""A pipeline with every step kept, and the first one that changed the numbers."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from workbench.analysis import nested_bindings
from workbench.errors import Location, WorkbenchError
from workbench.ir import Binding, IRModule, as_module
from workbench.ir.node import Savable
from workbench.progress import tracked
from workbench.tracing.checking import ValueChecker
from workbench.tracing.divergence import Divergence
from workbench.tracing.dumps import named_stages
from workbench.tracing.inputs import default_function, entry, in_order
from workbench.tracing.steps import Counts, Step
from workbench.tracing.tolerance import Tolerance
from workbench.transform import Pass, PassContext, Sequential

_ORIGINAL = "(original)"


@dataclass(frozen=True, slots=True, repr=False)
class Lineage:
    """What a binding was, and what it became, in each of a trace's modules."""

    names: tuple[str, ...]
    stages: tuple[tuple[Binding, ...], ...]
    """The original module first, then one entry a step. It is empty where there is no such binding."""

    @property
    def location(self) -> Location | None:
        """The user's line that it all started from."""
        return next((binding.origin.location for stage in self.stages for binding in stage), None)

    def __repr__(self) -> str:
        lines, shown = [f"from {self.location}"] if self.location else [], None
        for name, stage in zip(self.names, self.stages, strict=True):
            texts = [f"  {binding.var.name} = {binding.value!r}" for binding in stage] or ["  nothing"]
            lines += [] if texts == shown else [name, *texts]
            shown = texts
        return "\n".join(lines)


class Trace(Savable):
    """The module after each pass of a pipeline. `trace["FuseOps"]` or `trace[0]` gives a `Step`.

    `first_divergence` is the first pass that changed the results, and `follow` tracks one binding through
    all.
    """

    def __init__(
        self, original: IRModule, steps: Sequence[Step], error: WorkbenchError | None, checker: ValueChecker
    ) -> None:
        self.original, self.steps = original, tuple(steps)
        self.error = error
        """What a pass raised, if one did. `steps` are those before it."""
        self._checker = checker

    @property
    def modules(self) -> list[IRModule]:
        """The original, then the result of each step."""
        return [self.original, *(step.after for step in self.steps)]

    @property
    def module(self) -> IRModule:
        """The result of the whole pipeline. If a pass raised, so does this."""
        if self.error:
            raise self.error
        return self.modules[-1]

    def __getitem__(self, key: int | str) -> Step:
        """A step by its position, or the first by that name."""
        if not isinstance(key, str):
            return self.steps[key]
        if found := next((step for step in self.steps if step.pass_name == key), None):
            return found
        raise WorkbenchError(f"no step is named {key!r}; they are {', '.join(self._names[1:]) or 'none'}")

    @cached_property
    def first_divergence(self) -> Divergence | None:
        """Where the values first change, or else the pass that raised. None if all is well."""
        found = self._checker.first_divergence(self.original, self.steps)
        if found or not self.error:
            return found
        error = self.error
        reason = error.message.removeprefix(f"{error.pass_name}, at `{error.binding}`: ").removeprefix(
            f"{error.pass_name}: "
        )
        return Divergence(error.pass_name or "", error.binding, reason, location=error.location)

    @property
    def is_checked(self) -> bool:
        """Whether the values have been compared. Reading this runs nothing."""
        return "first_divergence" in vars(self)

    @property
    def unchecked(self) -> Mapping[Step, str]:
        """The steps whose values could not be compared, each with the reason."""
        _ = self.first_divergence
        return self._checker.unchecked

    @property
    def blind_spots(self) -> Sequence[str]:
        """Where the inputs cannot show a fault: functions and branches that never ran, and NaN results."""
        _ = self.first_divergence
        return self._checker.blind_spots

    def follow(self, binding: str | Binding, at: int | None = None, function: str | None = None) -> Lineage:
        """Follow a binding back to its cell and forward to the end.

        `at` is its position in `modules`; by default, the first module that has it.
        """
        positions = range(len(self.modules))
        if at is not None and not -len(positions) <= at < len(positions):
            raise WorkbenchError(f"the trace has {len(positions)} modules, so none is at {at}")
        for start in positions if at is None else [positions[at]]:
            if found := _find(self.modules[start], binding, function):
                break
        else:
            name = binding if isinstance(binding, str) else binding.var.name
            raise WorkbenchError(
                f"{'no' if at is None else 'no such'} stage of the trace has a binding `{name}`"
            )
        stages: list[tuple[Binding, ...]] = [(found,)]
        for step in reversed(self.steps[:start]):
            stages.insert(0, tuple(dict.fromkeys(old for new in stages[0] for old in step.diff.sources(new))))
        for step in self.steps[start:]:
            known = set(stages[-1])
            stages.append(tuple(b for b in _bindings(step.after) if known.intersection(step.diff.sources(b))))
        return Lineage(self._names, tuple(stages))

    @property
    def _names(self) -> tuple[str, ...]:
        return _ORIGINAL, *(step.pass_name for step in self.steps)

    def __repr__(self) -> str:
        rows = [
            ["pass", "time", *Counts._fields, ""],
            [_ORIGINAL, "", *map(str, Counts.of(self.original)), ""],
        ]
        for step in self.steps:
            took = "" if step.seconds is None else f"{step.seconds * 1000:.1f} ms"
            rows.append([step.pass_name, took, *map(str, step.counts), self._remark(step)])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), remark]).rstrip()
            for name, *numbers, remark in rows
        ]
        return "\n".join([*lines, "", self._conclusion()])

    def _conclusion(self) -> str:
        if problem := (self.is_checked and self.first_divergence) or self.error:
            return str(problem)
        if not self.is_checked:
            return "The values are not compared yet: read .first_divergence, or pass inputs."
        return "\n".join(["No stage that was compared differs.", *(f"But {x}." for x in self.blind_spots)])

    def _remark(self, step: Step) -> str:
        if self.is_checked and self.first_divergence and self.first_divergence.step is step:
            return "<- diverges"
        if self.is_checked and step in self.unchecked:
            return f"not compared: {self.unchecked[step]}"
        return "" if step.changed else "no change"


def _bindings(module: IRModule, function: str | None = None) -> Iterator[Binding]:
    names = sorted(module, key=lambda name: name != "main") if function is None else [function]
    return (binding for name in names if name in module for binding in nested_bindings(module[name]))


def _find(module: IRModule, wanted: str | Binding, function: str | None) -> Binding | None:
    return next((b for b in _bindings(module, function) if wanted is b or wanted == b.var.name), None)


def trace(
    passes: Any,
    mod: IRModule | None = None,
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    *,
    function: str | None = None,
    sizes: Mapping[str, int] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
) -> Trace:
    """Run passes on a module, keeping every step, and compare what each stage computes.

    Instead of passes it takes modules that are already made: a list, a dictionary by pass name, or a
    folder of dumps. `inputs` are the arguments of `function`, which is `main` by default. Without them,
    arguments are made up from the signature and `sizes`, when `.first_divergence` is first read.
    """
    passes = (
        [passes] if isinstance(passes, Pass) else list(passes) if isinstance(passes, Iterator) else passes
    )
    if not isinstance(passes, list | tuple | Mapping | str) and not hasattr(passes, "__fspath__"):
        raise WorkbenchError(f"wb.trace takes passes, modules or a folder first; not {type(passes).__name__}")
    error = None
    if isinstance(passes, list | tuple) and (not passes or any(map(_is_meant_as_pass, passes))):
        original = as_module(mod)
        listed = (needed for each in Sequential(passes) for needed in (*each.prerequisites(), each))
        steps, error = _run(listed, original)
    else:
        stages = ([] if mod is None else [(_ORIGINAL, as_module(mod))]) + named_stages(passes)
        if not stages:
            raise WorkbenchError("wb.trace is given no module")
        original = stages[0][1]
        steps = [Step(name, before, after) for (_, before), (name, after) in pairwise(stages)]
    checks_all, function = function is None, function or default_function(original)
    args = None if inputs is None else in_order(entry(original, function), inputs)
    checker = ValueChecker(function, args, copy(sizes or {}), Tolerance(rtol, atol), checks_all=checks_all)
    traced = Trace(original, steps, error, checker)
    if args is not None:
        _ = traced.first_divergence
    return traced


def _is_meant_as_pass(item: Any) -> bool:
    return callable(item) and not hasattr(item, "script")


def _run(passes: Iterable[Pass], module: IRModule) -> tuple[list[Step], WorkbenchError | None]:
    steps: list[Step] = []
    for each in tracked("Running passes", list(_flattened(passes)), lambda each: each.name):
        start = time.perf_counter()
        try:
            after = each(module)
        except WorkbenchError as error:
            return steps, error
        steps.append(Step(each.name, module, after, time.perf_counter() - start))
        module = after
    return steps, None


def _flattened(passes: Iterable[Pass]) -> Iterator[Pass]:
    context = PassContext.current()
    for each in passes:
        yield from _flattened(each.schedule(context)) if isinstance(each, Sequential) else [each]
