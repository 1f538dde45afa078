"""A module, a workspace or a trace as a row of modules, each with its inspection."""

import weakref
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from workbench.builder import Workspace
from workbench.errors import WorkbenchError
from workbench.exploring.following import Following
from workbench.exploring.inspection import Inspection, Name
from workbench.ir import BaseFunc, IRModule, Var, as_module
from workbench.ir.relations import sizes_of
from workbench.planning import Hardware
from workbench.symbolic import Symbol
from workbench.tracing import Trace
from workbench.tracing.deviations import Deviations, deviations
from workbench.tracing.workloads import Request

Subject: TypeAlias = IRModule | BaseFunc | Workspace | Trace


class Exploration:
    """A stage is a position in `trace.modules`. A module or a workspace has only the stage 0."""

    def __init__(self, subject: Subject, inputs: Any = None) -> None:
        self.trace = subject if isinstance(subject, Trace) else None
        self.implied_sizes: dict[str, int] = {}
        """The values that the shapes of the inputs give to symbols."""
        # An open widget is never collected, and must not keep a workspace that the user has let go of.
        self._subject = weakref.ref(subject) if isinstance(subject, Workspace) else lambda: subject
        if isinstance(subject, Workspace):
            modules = [subject.overview().module]
        else:
            modules = subject.modules if isinstance(subject, Trace) else [as_module(subject)]
            request = self.trace.request if self.trace and inputs is None else Request.of(modules[0], inputs)
            inputs = request.script or request.arguments or None
            self.implied_sizes = _sizes_in(modules[0], request)
        self.inputs = inputs
        distinct = {id(module): Inspection(module, inputs) for module in modules}
        self.stages = [distinct[id(module)] for module in modules]
        self.following = Following(self.trace.steps if self.trace else (), lambda at: self.stages[at].listing)
        if self.workspace:
            self._imply_sizes()

    @property
    def subject(self) -> Subject | None:
        return self._subject()

    @property
    def workspace(self) -> Workspace | None:
        return subject if isinstance(subject := self.subject, Workspace) else None

    def catch_up(self) -> dict[str, int]:
        """Take the workspace's module as it is now. Returns the sizes that the inputs give to new symbols."""
        known = set(self.implied_sizes)
        if workspace := self.workspace:
            self.stages = [Inspection(workspace.overview().module, self.inputs)]
            self._imply_sizes()
        return {name: size for name, size in self.implied_sizes.items() if name not in known}

    def _imply_sizes(self) -> None:
        """Only while a symbol has none, since a request copies the inputs."""
        shown = self.stages[0]
        with suppress(WorkbenchError):  # the function that takes the inputs may be yet to be written
            if set(shown.symbols()) - self.implied_sizes.keys():
                self.implied_sizes |= _sizes_in(shown.module, Request.of(shown.module, self.inputs))

    def price_for(self, sizes: Mapping[str, int], hardware: Hardware) -> None:
        for inspection in self.stages:
            inspection.price_for(sizes, hardware)

    def keep_values_of(self, stage: int) -> None:
        """A run holds every intermediate tensor, which is too much to keep for each stage that is visited."""
        for inspection in self.stages:
            if inspection is not self.stages[stage]:
                inspection.forget_values()

    def deviations(self, stage: int) -> Deviations:
        """How far a stage's values are from those of the stage before, or of the last before a divergence."""
        if (trace := self.trace) is None:
            raise WorkbenchError("only the stages of a trace can diverge")
        found = trace.first_divergence if trace.is_checked else None
        sound = trace.steps.index(found.step) if found and found.step else stage
        return deviations(trace, max(min(stage - 1, sound), 0), stage)

    def follow(self, name: Name | None, start: int, stop: int) -> Name | None:
        """What the variable `name` of the stage `start` is at `stop`. None if nothing there stands for it."""
        direction = 1 if start < stop else -1
        for stage in range(start, stop, direction):
            name = name and self.following.across(stage, stage + direction).get(name, name)
        return name


def _sizes_in(module: IRModule, request: Request) -> dict[str, int]:
    sizes = dict(request.sizes)
    for function, given in request.arguments.items():
        params = {param.name: param for param in module[function].params if isinstance(param, Var)}
        named = given.items() if isinstance(given, Mapping) else zip(params, given, strict=False)
        for name, argument in named:
            dims = sizes_of(params[name].struct_info) if name in params else None
            for dim, size in zip(dims or (), getattr(argument, "shape", ()), strict=False):
                if isinstance(dim, Symbol):
                    sizes.setdefault(dim.name, int(size))
    return sizes
