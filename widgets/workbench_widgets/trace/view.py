"""The view of a trace."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from typing import Any

import traitlets

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import Binding
from workbench.redaction import redacted, without_folders
from workbench.script.printer import Listing, listing
from workbench.script.printer.excerpts import is_large
from workbench.tracing import Diff, Trace
from workbench.tracing.shrinking.traces import ShrunkTrace, shrunk
from workbench.tracing.steps import Step
from workbench_widgets import assets
from workbench_widgets.diff.comparing import STYLES, ComparingView, ModulePair
from workbench_widgets.diff.comparison import Comparison
from workbench_widgets.diff.preview import Preview
from workbench_widgets.markup import RULE, Html, bold, counted, div, joined, muted, panel
from workbench_widgets.trace.lineage import Form, forms, static_lineage
from workbench_widgets.trace.timeline import (
    Stage,
    Uncounted,
    shares_everything,
    stage_names,
    stages,
    static_timeline,
)
from workbench_widgets.trace.verdict import TraceVerdict, bug_report, verdict
from workbench_widgets.view import Request, compact, plain_text, require_type, rpc

_COMPARISONS_KEPT = 4


class TraceView(ComparingView):
    """A timeline of passes, above the diff of any two of the modules. Showing it never runs the program."""

    _esm = assets.script("trace.js")
    _css = assets.styles(*STYLES, "trace.css")

    compared = traitlets.Tuple(
        traitlets.Int(), traitlets.Int(), help="The two positions in `trace.modules` whose diff is shown."
    ).tag(sync=True)
    pinned = traitlets.Tuple(
        traitlets.Unicode(),
        traitlets.Unicode(),
        traitlets.Int(),
        default_value=None,
        allow_none=True,
        help="The binding that is followed: its function, its printed name, and its module's position.",
    ).tag(sync=True)

    _findings = traitlets.Unicode().tag(sync=True)
    _lineage = traitlets.Unicode("null").tag(sync=True)

    @bulk_work()
    def __init__(self, trace: Trace, **traits: Any) -> None:
        require_type(trace, Trace, "a TraceView shows the result of wb.trace")
        self._trace, self._modules = trace, trace.modules
        self._names = stage_names(trace)
        self._recent_comparison = lru_cache(_COMPARISONS_KEPT)(lambda *ends: Comparison(self._diff(*ends)))
        self._listings: dict[int, Listing] = {}
        self._forms: list[Form] = []
        self._follow_ups = {"shrink": bug_report(trace.report)} if isinstance(trace, ShrunkTrace) else {}
        """What confirming and shrinking the divergence have found, by the name of the request."""
        self._recent_preview = lru_cache(1)(self._preview_between)
        self._is_counted = not any(map(is_large, self._modules))
        """Whether the timeline has what each pass did. That takes a diff of every step."""
        first = next((position for position, step in enumerate(trace.steps) if self._has_effect(step)), None)
        opening = {"compared": (0, len(trace.steps)) if first is None else (first, first + 1)}
        if "compared" not in traits:
            opening |= self._divergence_traits() or {}
        subject = trace if self._is_counted else Uncounted(trace)
        super().__init__(subject, {"names": self._names}, _findings=self._found(), **(opening | traits))

    @property
    def diff(self) -> Diff:
        """The diff of the two modules that are `compared`."""
        return self._comparison(self.compared).diff

    def pin(self, name: str, function: str | None = None) -> None:
        """Follow the binding of this printed name, from the first module that has one."""
        self._pin(range(len(self._modules)), function, name)

    # Comparing two modules

    @traitlets.validate("compared")
    def _require_two_modules(self, proposal: Any) -> tuple[int, ...]:
        return tuple(map(self._position, proposal.value))

    def _position(self, index: int) -> int:
        if not -len(self._modules) <= index < len(self._modules):
            raise WorkbenchError(
                f"the trace has {counted(len(self._modules), 'module')}, and none at {index}"
            )
        return index % len(self._modules)

    @property
    def _shown(self) -> ModulePair:
        return self.compared

    def _comparison(self, between: ModulePair) -> Comparison:
        return self._recent_comparison(*between)

    def _diff(self, first: int, second: int) -> Diff:
        if second == first + 1:
            return self._trace.steps[first].diff
        return Diff(self._modules[first], self._modules[second])

    def _shown_preview(self) -> Preview | None:
        return self._recent_preview(*self.compared)

    def _preview_between(self, first: int, second: int) -> Preview | None:
        return Preview.of(Step("", self._modules[first], self._modules[second]))

    def _listing(self, position: int) -> Listing:
        module = self._modules[position]
        if id(module) not in self._listings:
            self._listings[id(module)] = listing(module)
        return self._listings[id(module)]

    # The timeline

    def _has_effect(self, step: Step) -> bool:
        return step.changed if self._is_counted else not shares_everything(step)

    def _stages(self) -> list[Stage]:
        return stages(self._trace, is_counted=self._is_counted)

    @property
    def _summary(self) -> str:
        steps = self._trace.steps
        effects = f", {sum(step.changed for step in steps):,} with an effect" if self._is_counted else ""
        return counted(len(steps), "step") + effects

    @rpc
    def _count(self) -> None:
        if not self._is_counted:
            self._is_counted = True
            self._findings = self._found()
            target = self._divergence_traits()
            if target and target["compared"] == self.compared and self.selection is None:
                self.selection = target["selection"]

    # Comparing values

    @rpc
    def _check(self) -> None:
        with self._finding("the comparison"):
            _ = self._trace.first_divergence

    @rpc
    def _confirm(self) -> None:
        with self._finding("the confirmation"):
            found = self._trace.confirm()
            outcome = bold(f"{found.outcome.capitalize()}: ")
            self._follow_ups["confirm"] = div(outcome, without_folders(found.reason), style="margin-top:6px")

    @rpc
    def _shrink(self) -> None:
        with self._finding("shrinking"):
            self._follow_ups["shrink"] = bug_report(shrunk(self._trace).report)

    @contextmanager
    def _finding(self, work: str) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            raise WorkbenchError(f"{work} was interrupted") from None
        self._findings = self._found()

    def _verdict(self) -> TraceVerdict:
        found = verdict(self._trace)
        return found._replace(
            evidence=joined(found.evidence, *(x for _, x in sorted(self._follow_ups.items())))
        )

    def _offers(self) -> list[str]:
        """The requests that the verdict has buttons for."""
        if not self._trace.is_checked:
            return ["check"]
        possible = ["confirm"] * (find_spec("tvm") is not None) + ["shrink"]
        return [each for each in possible if self._trace.first_divergence and each not in self._follow_ups]

    def _found(self) -> str:
        timeline = {"summary": self._summary, "stages": self._stages(), "isCounted": self._is_counted}
        found = {"verdict": self._verdict(), "offers": self._offers(), "place": self._divergence_traits()}
        return compact(timeline | found)

    def _divergence_traits(self) -> dict[str, Any] | None:
        """The values of the traits that bring the first divergence into sight."""
        found = self._trace.first_divergence if self._trace.is_checked else None
        if found is None or found.step is None:
            return None
        after = self._trace.steps.index(found.step) + 1
        if not self._is_counted:  # the binding's printed name takes both listings
            return {"compared": (after - 1, after), "selection": None}
        candidates = (
            (variable.binding.origin.location != found.location, (function, name))
            for position in (after, after - 1)
            for function, variables in self._listing(position).variables.items()
            for name, variable in variables.items()
            if variable.binding and variable.var.name == found.binding and found.function in (None, function)
        )
        _, selection = min(candidates, key=lambda each: each[0], default=(False, None))
        return {"compared": (after - 1, after), "selection": selection}

    # Following a binding

    @rpc
    def _pin(self, positions: Sequence[int], function: str | None, name: str) -> None:
        for position in positions:
            functions = sorted(self._modules[position], key=lambda each: each != "main")
            for each in functions if function is None else [function]:
                if self._binding(each, name, position):
                    self.pinned = each, name, position
                    return
        raise WorkbenchError(f"there is no binding `{name}` to follow; a parameter is not one")

    def _binding(self, function: str, name: str, position: int) -> Binding | None:
        variable = self._listing(self._position(position)).variables.get(function, {}).get(name)
        return variable.binding if variable else None

    @traitlets.validate("pinned")
    def _require_a_binding(self, proposal: Any) -> Any:
        if proposal.value is not None and self._binding(*proposal.value) is None:
            function, name, position = proposal.value
            raise WorkbenchError(f"the module at {position} has no binding `{name}` in `{function}`")
        return proposal.value

    @traitlets.observe("pinned")
    def _follow(self, _: object) -> None:
        if self.pinned is None or (binding := self._binding(*self.pinned)) is None:
            self._forms, self._lineage = [], compact(None)
            return
        function, name, position = self.pinned
        lineage = self._trace.follow(binding, at=position, function=function)
        self._forms = forms(lineage, name, self._listing)
        location = lineage.location and redacted(lineage.location)
        source, code = (f"from {location}", location.text) if location else ("", "")
        self._lineage = compact({"name": name, "source": source, "code": code, "forms": self._forms})

    # Without a kernel

    def save_html(self, path: str | os.PathLike[str]) -> None:
        self._count()
        super().save_html(path)

    def _all_requests(self) -> Iterator[Request]:
        """Each step, the whole pipeline, and the two modules that are compared now."""
        last, target = len(self._modules) - 1, self._divergence_traits()
        steps = [(position, position + 1) for position in range(last)]
        for between in dict.fromkeys([*steps, (0, last), self.compared]):
            yield from self._requests_for(between)
            anchors = [v for position in between if self._forms for v in self._forms[position].variables[:1]]
            anchors += [target["selection"]] if target and target["selection"] else []
            yield from (("row_of", between, *variable) for variable in anchors)

    def _as_text(self) -> str:
        return plain_text(self._trace) if self._is_counted else super()._as_text()

    def _static_form(self) -> Html:
        found, box = self._verdict(), f"padding:4px 10px;border-bottom:{RULE}"
        parts = [div(bold(found.headline), found.evidence, style=box)]
        parts.append(static_timeline(self._stages()))
        if self.pinned:
            parts.append(static_lineage(self.pinned[1], self._names, self._forms))
        ends = " → ".join(self._names[position] for position in self.compared)
        summary = muted(self._first_rows().summary)
        heading = div(bold(ends), " ", summary, style=box)
        return panel("Trace", self._summary, *parts, heading, self._static_rows())
