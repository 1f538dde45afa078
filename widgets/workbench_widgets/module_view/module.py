"""A module, a function or a workspace as highlighted script."""

from bisect import bisect_left
from collections.abc import Iterable
from typing import Any

import traitlets

from workbench.builder import Workspace
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, IRModule, Var
from workbench.ir.foreign import native
from workbench_widgets import assets
from workbench_widgets.markup import Html
from workbench_widgets.module_view.history import HistoryEntry, history
from workbench_widgets.module_view.snapshot import ScriptRow, ScriptSnapshot
from workbench_widgets.module_view.static import static_form
from workbench_widgets.paging import PAGE_ROWS
from workbench_widgets.searching import Searchable
from workbench_widgets.view import Request, SelectsVariable, View, require_type, rpc


class ScriptView(View, SelectsVariable, Searchable):
    """What the views of a module and of a workspace share. `module.js` is the other end.

    Requests for rows state the revision, so that an answer which was sent ahead is not taken for a later
    snapshot's.
    """

    _esm = assets.script("module.js")
    _css = assets.styles("code.css", "search.css", "module.css")
    _revision = traitlets.Int(0).tag(sync=True)

    show_struct_info = traitlets.Bool(False, help="Whether bindings show their annotations.").tag(sync=True)

    @bulk_work()
    def __init__(self, kind: str, title: str, snapshot: ScriptSnapshot, **traits: Any) -> None:
        self._title, self._snapshot = title, snapshot
        super().__init__(snapshot.initial, {"kind": kind, "title": title}, **traits)
        # Later selections may come through a link, which must not break. This one was typed.
        if self.selection is not None and self.selected is None:
            self.close()
            function, name = self.selection
            raise WorkbenchError(f"this view has no variable {name!r} in a function {function!r}")

    @property
    def selected(self) -> Var | None:
        """The variable that `selection` names, if this view has it."""
        variable = self.selection and self._snapshot.variable(*self.selection)
        return variable.var if variable else None

    def _initial_requests(self) -> Iterable[Request]:
        if self._snapshot.initial.is_excerpt:
            return [("preview", self._revision)]
        return [("overview", self._revision, []), ("page", self._revision, [], 0)]

    @rpc
    def _preview(self, revision: int) -> tuple[dict[str, Any], list[ScriptRow]]:
        """An overview and a page to look at while a large script is printed."""
        excerpt = self._snapshot.initial
        return excerpt.overview(frozenset()), excerpt.rows(frozenset(), 0, PAGE_ROWS)

    @rpc
    def _overview(self, revision: int, toggled: list[str]) -> dict[str, Any]:
        return self._snapshot.overview(frozenset(toggled))

    @rpc
    def _page(self, revision: int, toggled: list[str], number: int) -> list[ScriptRow]:
        return self._snapshot.rows(frozenset(toggled), number * PAGE_ROWS, (number + 1) * PAGE_ROWS)

    @rpc
    def _locate(self, row: int, toggled: list[str], unfold: bool) -> tuple[list[str], int]:
        """The folds to toggle so that `row` is in sight, and its position among the rows that then are."""
        outline = self._snapshot.outline
        opened = outline.opened_to(row, frozenset(toggled)) if unfold else frozenset(toggled)
        return sorted(opened), bisect_left(outline.visible(opened), row)

    @rpc
    def _matches(self, query: str, annotated: bool) -> list[int]:
        return self._snapshot.outline.matches(query, annotated=annotated)

    @rpc
    def _signature(self, identifier: str) -> int | None:
        return self._snapshot.outline.signature_of(identifier)

    @rpc
    def _details(self, function: str, name: str) -> dict[str, Any] | None:
        snapshot = self._snapshot
        variable, row = snapshot.variable(function, name), snapshot.outline.definition_of(function, name)
        if variable is None or row is None:
            return None
        owner = snapshot.owners[row]
        as_parameter = [HistoryEntry("A parameter", f"declared by {owner}" if owner else "")]
        steps = history(variable.binding.origin) if variable.binding else as_parameter
        return {"row": row, "structInfo": variable.struct_info, "steps": steps}

    def _static_form(self) -> Html:
        return static_form(self._title, self._snapshot.initial, annotated=self.show_struct_info)


class ModuleView(ScriptView):
    """The script of `subject`, as it is now. A click on a variable shows where it came from."""

    def __init__(self, subject: IRModule | BaseFunc | Workspace, **traits: Any) -> None:
        expected = "a ModuleView shows a module, a function or a workspace"
        subject = native(subject)
        require_type(subject, IRModule | BaseFunc | Workspace, expected)
        shown = subject.overview()[:2] if isinstance(subject, Workspace) else (subject, [])
        title = "Module" if isinstance(subject, IRModule) else type(subject).__name__
        super().__init__("module", title, ScriptSnapshot(*shown), **traits)
