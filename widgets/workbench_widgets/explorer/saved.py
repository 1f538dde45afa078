"""What a saved page needs in place of a kernel. `explorer_saved.js` is the other end.

A page cannot plan, run or lay out, so those answers are worked out when it is saved. The listings and the
search are complete. The rest has limits, and the module that is shown has the first claim on them.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import Any

from workbench.exploring.inspection import Inspection, Name
from workbench.progress import tracked
from workbench_widgets.explorer.inspector import Inspector, through_the_passes
from workbench_widgets.explorer.panes import InspectedScript, Panes
from workbench_widgets.explorer.parts import SECTIONS, Children, Part
from workbench_widgets.explorer.static import flattened
from workbench_widgets.figures import note
from workbench_widgets.graph import GraphView
from workbench_widgets.module_view.module import ScriptView
from workbench_widgets.module_view.outline import parameter_name
from workbench_widgets.module_view.snapshot import ScriptSnapshot
from workbench_widgets.view import SavableView, View, compact, unconnected

MOST_INSPECTED = 2_000
"""Variables, over all stages."""
MOST_FOLLOWED = 200
MOST_GRAPHS = 40
_LEFT_OUT = Part(note("This is not in the saved page. It needs the notebook that the page was saved from."))


class SavedExplorer:
    def __init__(self, shown: Panes) -> None:
        self._exploration, self._stage, self._selection = shown.exploration, shown.stage, shown.selection
        self._children = Children(lambda view: None)
        self._shown = replace(shown, children=self._children, selection=None)
        self._parts: dict[str, int] = {}
        self._views: list[dict[str, Any]] = []
        self._scripts: dict[str, int] = {}
        self.styles: dict[str, None] = {}
        """Of the views inside."""
        self._spare_variables, self._spare_graphs = MOST_INSPECTED, MOST_GRAPHS

    @unconnected()
    def data(self, passes: SavableView | None, tried: Part | None) -> dict[str, Any]:
        stages, across = self._exploration.stages, self._exploration.following.across
        distinct = list(dict.fromkeys([stages[self._stage], *stages]))
        modules = [self._module(each) for each in tracked("Saving the explorer", distinct, lambda _: "")]
        if tried and self._selection:
            modules[0]["sections"][_key(self._selection)]["trial"] = self._number(tried)
        moves = [
            [{_key(old): new for old, new in across(*ends).items()} for ends in ((at, at + 1), (at + 1, at))]
            for at in range(len(stages) - 1)
        ]
        diff = passes and self._number(self._live(passes, passes._page_traits()))
        histories = {
            _key(name): self._attempt(partial(through_the_passes, self._exploration, self._stage, name))
            for name in self._variables(distinct[0])[: MOST_FOLLOWED if passes else 0]
        }
        left_out = self._number(_LEFT_OUT)
        return {
            "stage": self._stage,
            "stages": list(map(distinct.index, stages)),
            "modules": modules,
            "moves": moves,
            "histories": histories,
            "diff": diff,
            "leftOut": left_out,
            "parts": list(self._parts),
            "views": self._views,
            "scripts": list(self._scripts),
        }

    def _module(self, inspection: Inspection) -> dict[str, Any]:
        stage = self._exploration.stages.index(inspection)
        is_shown = inspection is self._exploration.stages[self._stage]
        self._exploration.keep_values_of(stage)
        names = self._variables(inspection)[: self._spare_variables]
        self._spare_variables -= len(names)
        panes = replace(self._shown, stage=stage)
        kernel = cache(lambda name: self._attempt(replace(panes, selection=(name, "")).kernel))
        sections = {}
        for name in names:
            sections[_key(name)] = found = dict(self._sections(inspection, name))
            if callee := inspection.kernel(name):
                found["kernel"] = kernel(callee)
        wide = ("plan", "values") if is_shown else ()
        return {
            "panes": {
                "listing": self._attempt(partial(self._listing, inspection)),
                "graph": self._attempt(partial(self._graph, panes, is_shown)),
                **{name: self._attempt(getattr(panes, name)) for name in (*wide, "kernel")},
            },
            "sections": sections,
            "index": inspection.index.entries(),
        }

    def _variables(self, inspection: Inspection) -> list[Name]:
        """The selection first, then those of Relax functions, with the public ones first."""
        functions = inspection.module.relax_functions()
        ordered = sorted(functions, key=lambda name: functions[name].is_private)
        names = [(function, name) for function in ordered for name in inspection.listing.variables[function]]
        return sorted(names, key=lambda name: name != self._selection)

    def _sections(self, inspection: Inspection, name: Name) -> Iterator[tuple[str, int]]:
        if variable := inspection.variable(name):
            inspector = Inspector(inspection, name, variable, self._children, self._shown.may_run)
            yield from (
                (each, self._attempt(getattr(inspector, each))) for each in SECTIONS if each != "history"
            )

    def _attempt(self, make: Callable[[], Part]) -> int:
        """A view that has not been made to work in the page gives way to its static form."""
        part = Part.attempt(make)
        data = part.data if part.data and {"steps", "view"} & part.data.keys() else None
        number = self._number(Part(flattened(part), data=data))
        self._children.close()
        return number

    def _number(self, part: Part) -> int:
        """Equal parts, as those of an unchanged binding are, are saved once."""
        view = (part.data or {}).get("view")
        return self._parts.setdefault(
            compact([part.markup, view, None if view else part.data]), len(self._parts)
        )

    def _live(self, view: View, traits: dict[str, Any], **answers: Any) -> Part:
        self.styles[str(view._css)] = None
        script = self._scripts.setdefault(str(view._esm), len(self._scripts))
        self._views.append({"script": script, "traits": traits, **answers})
        return Part(data={"view": str(len(self._views) - 1)})

    def _listing(self, inspection: Inspection) -> Part:
        workspace = self._exploration.workspace
        script = ScriptSnapshot(*workspace.overview()) if workspace else InspectedScript.of(inspection)
        with closing(ScriptView("module", "Workspace" if workspace else "Listing", script)) as view:
            return self._live(view, view._page_traits() | {"_ready_answers": ""}, listing=_all_rows(script))

    def _graph(self, panes: Panes, is_shown: bool) -> Part:
        """Each function as it opens, and with as many folds open as there is room for."""
        if self._spare_graphs <= 0 or not isinstance(view := panes.graph().view, GraphView):
            return _LEFT_OUT
        traits, pictures = view._page_traits(), defaultdict(list)
        for function in view.graph.functions[: MOST_GRAPHS // 4] if is_shown else [view.function]:
            self._spare_graphs -= 1
            view.function = function
            pictures[function].append(json.loads(view._picture))
            if set(unfolded := view.graph.open_folds(reversed(view.graph.folds))) != set(view.unfolded):
                view._visit(function, list(unfolded))
                pictures[function].append(json.loads(view._picture))
        return self._live(view, traits, pictures=pictures)


def _all_rows(script: ScriptSnapshot) -> dict[str, Any]:
    """Every row with every fold open, and each fold with the row that stands for it when it is closed."""
    outline = script.outline
    opened = frozenset(fold.key for fold in outline.folds.values() if fold.starts_closed)
    closed = frozenset(fold.key for fold in outline.folds.values()) - opened
    named = {
        id(each.binding): name for names in script.listing.variables.values() for name, each in names.items()
    }
    definitions = {
        _key((line.function or "", name)): row
        for row, line in enumerate(outline.rows)
        for name in (
            [named.get(id(line.binding), "")] if line.binding else map(parameter_name, line.parameters)
        )
    }
    return {
        "overview": script.overview(opened) | {"toRun": []},
        "rows": script.rows(opened, 0, len(outline.rows)),
        "folds": [
            [
                fold.key,
                fold.start,
                header,
                fold.stop,
                fold.starts_closed,
                script.row(header, closed, header - 1),
            ]
            for header, fold in sorted(outline.folds.items())
        ],
        "definitions": definitions,
        "signatures": {
            outline.rows[row].text[len("def ") :].partition("(")[0]: row
            for row in outline.folds
            if outline.rows[row].text.startswith("def ") and not outline.rows[row].binding
        },
    }


def _key(name: Name) -> str:
    """As `keyOf` in names.js."""
    return ".".join(name)
