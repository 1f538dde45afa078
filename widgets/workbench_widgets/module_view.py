"""A module, a function or a workspace as highlighted script."""

from typing import Any

import traitlets

from workbench.builder import Workspace
from workbench.errors import WorkbenchError
from workbench.ir import BaseFunc, IRModule, Var
from workbench.script.printer import listing
from workbench_widgets import assets
from workbench_widgets.code import CodeLine, Highlighter, is_long_signature, one_parameter_a_line
from workbench_widgets.markup import MONOSPACE, Html, counted, panel, tag
from workbench_widgets.static_code import MAX_LINES, overflow_note, static_line
from workbench_widgets.view import View

_STALE_STYLE = "padding:6px 10px;border-left:4px solid #e08a00;background-color:rgba(255,160,0,0.14)"


class ModuleView(View):
    """The script of `subject`. Hovering over a variable shows its struct info, its origin and its uses."""

    _esm = assets.script("module.js")
    _css = assets.styles("code.css", "module.css")

    show_struct_info = traitlets.Bool(False, help="Whether bindings show their annotations.").tag(sync=True)
    selection = traitlets.Tuple(
        traitlets.Unicode(),
        traitlets.Unicode(),
        default_value=None,
        allow_none=True,
        help="The selected variable, as its function and its printed name.",
    ).tag(sync=True)

    def __init__(self, subject: IRModule | BaseFunc | Workspace, **traits: Any) -> None:
        if not isinstance(subject, IRModule | BaseFunc | Workspace):
            raise WorkbenchError(
                f"a ModuleView shows a module, a function or a workspace, not {type(subject).__name__}"
            )
        node = subject.module if isinstance(subject, Workspace) else subject
        self._listing = listing(node)
        highlighter = Highlighter(self._listing)
        self._lines: list[CodeLine] = []
        for line in map(highlighter.line, self._listing.lines):
            self._lines += one_parameter_a_line(line) if is_long_signature(line) else [line]
        self._stale = [
            (cell.name, str(WorkbenchError(cell.reason, cell.location)))
            for cell in (subject.stale if isinstance(subject, Workspace) else ())
        ]
        self._title = "Module" if isinstance(subject, IRModule) else type(subject).__name__
        counts = [counted(len(node.functions), "function")] if isinstance(node, IRModule) else []
        counts.append(counted(sum(line.binding is not None for line in self._listing.lines), "binding"))
        self._summary = ", ".join(counts + [f"{len(self._stale)} stale"] * bool(self._stale))
        content = {
            "title": self._title,
            "summary": self._summary,
            "stale": self._stale,
            "lines": self._lines,
        }
        super().__init__(subject, content, **traits)

    @property
    def selected(self) -> Var | None:
        """The variable that `selection` names."""
        if self.selection is None:
            return None
        function, name = self.selection
        return self._listing.variables[function][name].var

    @traitlets.validate("selection")
    def _require_a_listed_name(self, proposal: Any) -> Any:
        if proposal.value is not None:
            function, name = proposal.value
            if name not in self._listing.variables.get(function, ()):
                raise WorkbenchError(f"this view has no variable {name!r} in a function {function!r}")
        return proposal.value

    def _static_form(self) -> Html:
        stale = (
            tag(
                "div",
                tag("b", f"Stale: {cell}"),
                " is left out of the module until it is run again.",
                tag("div", problem, style=f"white-space:pre-wrap;{MONOSPACE}"),
                style=_STALE_STYLE,
            )
            for cell, problem in self._stale
        )
        lines = (static_line(line, annotated=self.show_struct_info) for line in self._lines[:MAX_LINES])
        code = tag("div", *lines, style=f"padding:6px 10px;line-height:1.5;{MONOSPACE}")
        return panel(self._title, self._summary, *stale, code, overflow_note(len(self._lines)))
