"""A pipeline with every step kept, and the first one that changed the numbers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from workbench.analysis import nested_bindings
from workbench.errors import Location, UnsupportedError, WorkbenchError
from workbench.ir import Binding, IRModule
from workbench.ir.foreign import bridge
from workbench.ir.node import Savable
from workbench.tracing.checking import check
from workbench.tracing.divergence import Divergence
from workbench.tracing.findings import Findings, Verdict
from workbench.tracing.report import ORIGINAL, report
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.workloads import Request
from workbench.transform import Pass

if TYPE_CHECKING:
    from workbench.frontends.tvm.confirming import Confirmation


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

    `verdict` says whether the passes kept the results, `first_divergence` is the first that did not, and
    `follow` tracks one binding through all.
    """

    def __init__(
        self,
        original: IRModule,
        steps: Sequence[Step],
        request: Request,
        tolerance: Tolerance,
        error: WorkbenchError | None = None,
        failed_pass: Pass | None = None,
        starts_after: str | None = None,
    ) -> None:
        self.original, self.steps, self.request, self.tolerance = original, tuple(steps), request, tolerance
        self.error = error
        """What a pass raised, if one did. `steps` are those before it."""
        self.failed_pass = failed_pass
        """The pass that raised, if it is at hand."""
        self.starts_after = starts_after
        """The pass whose result is `original`, if the dumps lack the module before it."""

    @property
    def modules(self) -> list[IRModule]:
        """The original, then the result of each step."""
        return [self.original, *(step.after for step in self.steps)]

    @property
    def module(self) -> IRModule:
        """The result of the whole pipeline. If a pass raised or its result is unread, this raises."""
        if self.error:
            raise self.error
        if self.steps and (last := self.steps[-1]).unread:
            raise UnsupportedError(f"the trace lacks the result of {last.pass_name}: {last.unread}")
        return self.modules[-1]

    def __getitem__(self, key: int | str) -> Step:
        """A step by its position, or the first by that name. A parent's name gives its steps as one."""
        if not isinstance(key, str):
            return self.steps[key]
        if found := next((step for step in self.steps if step.pass_name == key), None):
            return found
        for is_inside, steps in groupby(self.steps, lambda step: key in step.parents):
            if is_inside:
                return Step.enclosing(key, list(steps))
        raise WorkbenchError(f"no step is named {key!r}; they are {', '.join(self._names[1:]) or 'none'}")

    @cached_property
    def findings(self) -> Findings:
        """What comparing the stages found. They are run when this is first read."""
        return check(self.original, self.steps, self.request, self.tolerance)

    @property
    def verdict(self) -> Verdict:
        """One of "different", "unchecked" and "same". It is "same" only if every step was compared."""
        return "different" if self.first_divergence else "unchecked" if self.unchecked else "same"

    @cached_property
    def first_divergence(self) -> Divergence | None:
        """Where the values first change, or else the pass that raised. None if no compared stage differs."""
        if self.findings.divergence or not self.error:
            return self.findings.divergence
        error = self.error
        reason = error.message.removeprefix(f"{error.pass_name}, at `{error.binding}`: ").removeprefix(
            f"{error.pass_name}: "
        )
        return Divergence(error.pass_name or "", error.binding, reason, location=error.location)

    @property
    def is_checked(self) -> bool:
        """Whether the values have been compared. Reading this runs nothing."""
        return "findings" in vars(self)

    @property
    def unchecked(self) -> Mapping[Step, str]:
        """The steps whose values could not be compared, each with the reason."""
        return self.findings.unchecked

    @property
    def rounding(self) -> Mapping[Step, str]:
        """The steps that keep the meaning and lose precision, each with how much. They are no divergence."""
        return self.findings.rounding

    @property
    def blind_spots(self) -> Sequence[str]:
        """Where the inputs cannot show a fault: functions and branches that never ran, and NaN results."""
        unseen = [f"the dumps begin after {self.starts_after}, so give the original to check that too"]
        return [*self.findings.blind_spots, *unseen * bool(self.starts_after)]

    def confirm(self) -> "Confirmation":
        """Run both sides of the first divergence on TVM's VM, in a child process."""
        confirmation: Confirmation = bridge("confirming").confirm(self)
        return confirmation

    def reproducer(self) -> str:
        """A standalone script that shows the first divergence with TVM alone."""
        return str(bridge("reproducer").reproducer(self))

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
        return ORIGINAL, *(step.pass_name for step in self.steps)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"failed_pass": None}  # as for a step's pass

    def __repr__(self) -> str:
        return report(self)


def _bindings(module: IRModule, function: str | None = None) -> Iterator[Binding]:
    names = sorted(module, key=lambda name: name != "main") if function is None else [function]
    return (binding for name in names if name in module for binding in nested_bindings(module[name]))


def _find(module: IRModule, wanted: str | Binding, function: str | None) -> Binding | None:
    return next((b for b in _bindings(module, function) if wanted is b or wanted == b.var.name), None)
