"""The explorer's state, and the parts that follow from it. `explorer.js` is the other end."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any, get_args

import traitlets

from workbench.builder import Workspace
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.exploring.exploration import Exploration, Subject
from workbench.exploring.inspection import Inspection, Name, Trial
from workbench.exploring.pasting import placement_code, user_namespace
from workbench.filesystem import save_text
from workbench.graphs.colours import ColourBy
from workbench.ir import DTensorStructInfo, IRModule, Placement, Var
from workbench.ir.foreign import native
from workbench.planning import Hardware
from workbench.planning.datasheets import DATASHEETS
from workbench.planning.hardware import checked_hardware
from workbench.script.printer.excerpts import is_large
from workbench.tracing import Trace
from workbench_widgets import assets, standalone
from workbench_widgets.explorer import sections
from workbench_widgets.explorer.inspector import Inspector, through_the_passes
from workbench_widgets.explorer.panes import InspectedScript, Panes
from workbench_widgets.explorer.parts import PANES, SECTIONS, Children, Part
from workbench_widgets.explorer.saved import SavedExplorer
from workbench_widgets.explorer.static import static_form, static_passes
from workbench_widgets.figures import note
from workbench_widgets.graph import GraphView
from workbench_widgets.markup import Html
from workbench_widgets.mesh_view import MeshView
from workbench_widgets.searching import Searchable
from workbench_widgets.trace import TraceView
from workbench_widgets.trace.timeline import stage_names
from workbench_widgets.view import SelectsVariable, View, compact, require_type, rpc

_SHARED = ("query", "colour_by", "sizes", "hardware")
"""The traits that any view inside has in common with the explorer, if it has them."""
_OWN = ("selection", "stage", "panes", "sections", "placement", "make_up_inputs")
_EXPECTED = {
    "selection": 'a function and a variable, such as ("main", "y")',
    "stage": "a position in `trace.modules`",
    "panes": f"a list of some of {', '.join(PANES)}",
    "sections": f"a list of some of {', '.join(SECTIONS)}",
    "placement": 'text such as "S[0], R"',
    "make_up_inputs": "True or False",
    "query": "text",
    "colour_by": f"one of {', '.join(get_args(ColourBy))}",
    "sizes": 'a dictionary such as {"n": 8}',
    "hardware": "a `wb.Hardware`",
}


class ExplorerView(SelectsVariable, Searchable, View):
    """The views of a module, a workspace or a trace, linked. `wb.explore` makes one."""

    _esm = assets.script("explorer.js")
    _css = assets.styles("code.css", "search.css", "figures.css", "module.css", "explorer.css")
    _depends_on = ("stage", "selection")

    stage = traitlets.Int(0, help="The shown module's position in `trace.modules`.").tag(sync=True)
    panes = traitlets.List(traitlets.Enum(PANES), help="The panes that are open.").tag(sync=True)
    sections = traitlets.List(traitlets.Enum([*SECTIONS]), help="The inspector's open sections.").tag(
        sync=True
    )
    colour_by = traitlets.Enum(get_args(ColourBy), None, allow_none=True, help="The graph's colouring.")
    placement = traitlets.CUnicode(None, allow_none=True, help="The one that is tried for the selection.")
    sizes = traitlets.Dict(traitlets.Int(min=0), help="Values for symbols, by name.").tag(sync=True)
    hardware = traitlets.Instance(Hardware, (), help="What costs are predicted for.")
    make_up_inputs = traitlets.Bool(False, help="Whether to run with no inputs given.").tag(sync=True)

    _parts = traitlets.Unicode("{}").tag(sync=True)
    _findings = traitlets.Unicode("null").tag(sync=True)
    _hardware_menu = traitlets.Tuple(help="The names on offer, then the one in use.").tag(sync=True)
    _revision = traitlets.Int(0).tag(sync=True)
    _passes: TraceView | None = None
    """It has the strip's verdicts, and is the pane with the diff."""

    @bulk_work()
    def __init__(
        self,
        subject: Subject,
        inputs: Any = None,
        *,
        sizes: Mapping[str, int] | None = None,
        hardware: Hardware | None = None,
        **traits: Any,
    ) -> None:
        subject = native(subject)
        require_type(subject, Subject, "wb.explore takes a module, a function, a workspace or a trace")
        self._exploration, self._children = Exploration(subject, inputs), Children(self._adopt)
        self._shown: dict[str, Part] = {}
        self._own_hardware: dict[str, Hardware] = {}
        self._history = lru_cache(1)(partial(through_the_passes, self._exploration))
        # JupyterLab may send requests on another thread while a cell is changing the workspace.
        self._lock, self._is_settling = threading.RLock(), False
        self._offered = [name for name in SECTIONS if name != "history" or isinstance(subject, Trace)]
        try:
            require_type(sizes, Mapping | None, f"`sizes` is {_EXPECTED['sizes']}")
            sizes = {**self._exploration.implied_sizes, **(sizes or {})}
            self._start({"sizes": sizes, "hardware": checked_hardware(hardware), **traits})
        except BaseException:
            self.close()
            raise
        content = {
            "isTrace": bool(self._passes),
            "sections": {name: SECTIONS[name] for name in self._offered},
        }
        super().__init__(InspectedScript.of(self.inspection).initial, content)
        if isinstance(subject, Workspace):
            subject.observe(self)

    def _start(self, traits: dict[str, Any]) -> None:
        """The first parts must be in the widget's opening message, because the kernel may be busy after."""
        is_small = not any(is_large(each.module) for each in self._exploration.stages)
        has_relax = bool(self.module.relax_functions()) or self._exploration.workspace is not None
        opening: dict[str, Any] = {
            "panes": ["listing", *["graph"] * (is_small and has_relax), *["inspector"] * has_relax, "kernel"],
            "sections": self._offered if is_small else ["struct_info", "origin"],
        }
        if trace := self._exploration.trace:
            self._passes = TraceView(trace)
            traitlets.dlink((self._passes, "_findings"), (self, "_findings"))
            if self._passes.selection and not {"stage", "selection"} & traits.keys():
                opening |= {"stage": self._passes.compared[1], "selection": self._passes.selection}
        # A placement is checked against the selection, so it comes last.
        for name, value in sorted((opening | traits).items(), key=lambda item: item[0] == "placement"):
            if name not in _EXPECTED:
                raise WorkbenchError(f"the explorer has no trait `{name}`; it has {', '.join(_EXPECTED)}")
            try:
                self.set_trait(name, value)
            except traitlets.TraitError:
                raise WorkbenchError(f"`{name}` is {_EXPECTED[name]}, not {value!r}") from None
        if "selection" in traits and self.selection and self.selected is None:
            function, name = self.selection
            raise WorkbenchError(f"this view has no variable {name!r} in a function {function!r}")
        self._anchor: tuple[int, Name | None] = self.stage, self.selection
        """Where the user chose. Following starts there, so past a fusion and back is the same binding."""
        if self._passes:
            self._show_step()
            self._adopt(self._passes)
            self._passes.observe(self._pair_chosen, "compared")
        self._refresh()
        self.observe(self._changed, [*_OWN, *_SHARED])

    def close(self) -> None:
        if hasattr(self, "_children"):
            self._children.close()
            if workspace := self._exploration.workspace:
                workspace.unobserve(self)
        if self._passes:
            self._passes.close()
        super().close()

    # What is shown, as data

    @property
    def inspection(self) -> Inspection:
        """The answers about the module that is shown."""
        return self._exploration.stages[self.stage]

    @property
    def module(self) -> IRModule:
        return self.inspection.module

    @property
    def selected(self) -> Var | None:
        """The variable that `selection` names, if the module has it."""
        variable = self.selection and self.inspection.variable(self.selection)
        return variable.var if variable else None

    @property
    def trial(self) -> Trial | None:
        """The whole plan now, and with the `placement` that is tried."""
        return self.inspection.trial(self.selection, self.placement) if self.placement else None

    @property
    def code(self) -> str | None:
        """What to paste in order to keep the `placement` that is tried."""
        if not self.placement:
            return None
        subject = self._exploration.subject
        return placement_code(self.selection, self.placement, subject, self.stage, user_namespace())

    @property
    def views(self) -> dict[str, View]:
        """The views that are open inside it, by pane or section."""
        return {name: part.view for name, part in self._shown.items() if part.view}

    @property
    def _placed(self) -> DTensorStructInfo | None:
        sharding = self.inspection.sharding(self.selection) if self.selection else None
        return sharding.struct_info if sharding else None

    @traitlets.validate("stage")
    def _require_a_stage(self, proposal: Any) -> int:
        count = len(self._exploration.stages)
        if not -count <= proposal.value < count:
            raise WorkbenchError(f"the stages go from 0 to {count - 1}, so none is at {proposal.value}")
        return int(proposal.value % count)

    @traitlets.validate("placement")
    def _require_a_placement_that_fits(self, proposal: Any) -> str | None:
        if proposal.value is None:
            return None
        if (placed := self._placed) is None:
            raise WorkbenchError("select a tensor on a mesh before you try a placement")
        (placement := Placement(proposal.value)).check(placed.mesh, placed.ndim)
        return None if placement == placed.placement else str(placement)

    # Keeping the views in step

    @contextmanager
    def _settling(self) -> Iterator[bool]:
        """Within it, a change of a trait is the explorer's own. It says whether that was so already."""
        with self._lock:
            was, self._is_settling = self._is_settling, True
            try:
                yield was
            finally:
                self._is_settling = was

    def _changed(self, change: Any) -> None:
        with self._settling() as is_own:
            if is_own:
                return
            if change.name == "selection":
                self._select_from(self.stage, self.selection)
            elif change.name == "stage":
                self._show_step()
                self._select_from(*self._anchor)
            else:
                self._refresh()
                if change.name in ("sizes", "hardware") and isinstance(
                    graph := self.views.get("graph"), GraphView
                ):
                    graph.recolour()

    def _select_from(self, stage: int, name: Name | None) -> None:
        with self._settling():
            self._anchor, self.placement = (stage, name), None
            self.set_trait("selection", self._exploration.follow(name, stage, self.stage))
            self._exploration.keep_values_of(self.stage)
            self._refresh()

    def _show_step(self) -> None:
        """The original has no pass, so it stands for the whole pipeline."""
        if self._passes:
            self._passes.compared = (self.stage - 1, self.stage) if self.stage else (0, -1)

    def _pair_chosen(self, change: Any) -> None:
        with self._settling() as is_own:
            if not is_own:
                self.stage = change.new[1]
                self._select_from(*self._anchor)

    def _linked(self, view: View) -> list[str]:
        own = "placement" if isinstance(view, MeshView) else "selection"
        return list(filter(view.has_trait, (own, *_SHARED)))

    def _adopt(self, view: View) -> None:
        view.observe(self._hear, self._linked(view))
        view.observe(lambda change: self._static_form_changed())

    def _tell(self, view: View) -> None:
        for name in self._linked(view):
            value = getattr(self, name)
            if name == "placement" and (placed := self._placed):
                value = value or placed.placement
            if value is not None or name == "selection":
                view.set_trait(name, value)

    def _hear(self, change: Any) -> None:
        with self._lock:
            if self._is_settling:
                return
            is_in_diff = change.owner is self._passes and change.name == "selection" and change.new
            if is_in_diff and self.inspection.variable(change.new) is None:  # it is of the diff's other side
                before, after = change.owner.compared
                self._select_from(after if before == self.stage else before, change.new)
            else:
                self.set_trait(change.name, change.new)

    def workspace_changed(self) -> None:
        """The browser asks for the new parts, and only if the explorer is in sight."""
        with self._settling():
            self.sizes = self._exploration.catch_up() | self.sizes
            self._exploration.price_for(self.sizes, self.hardware)
            self.placement, self._is_behind = None, True
        self._revision += 1

    # The parts

    @rpc
    @bulk_work()
    def _refresh(self) -> None:
        """Each part is sent as soon as it is made, and the cheap ones come first."""
        with self._settling():
            self._is_behind = False
            self._exploration.price_for(self.sizes, self.hardware)
            self._offer_hardware()
            makers = dict(self._makers())
            self._shown = {name: part for name, part in self._shown.items() if name in makers}
            for done, (name, make) in enumerate(makers.items()):
                self._send_parts(waiting=list(makers)[done:])
                self._shown[name] = Part.attempt(partial(self._in_step, make))
            self._send_parts(waiting=[])
            self._children.keep_only(self.views)

    def _in_step(self, make: Callable[[], Part]) -> Part:
        if (part := make()).view:
            self._tell(part.view)
        return part

    def _send_parts(self, waiting: list[str]) -> None:
        parts = {
            name: [markup, view and f"anywidget:{view.model_id}", data]
            for name, (markup, view, data) in self._shown.items()
        }
        self._parts = compact({"parts": parts, "waiting": waiting})

    @property
    def _panes(self) -> Panes:
        return Panes(
            self._exploration, self.stage, self.selection, self._children, self._may_run, self.colour_by
        )

    def _makers(self) -> Iterator[tuple[str, Callable[[], Part]]]:
        for name in filter(self.panes.__contains__, PANES):
            if name == "inspector":
                yield from self._section_makers()
            else:
                yield name, partial(Part, view=self._passes) if name == "diff" else getattr(self._panes, name)

    def _section_makers(self) -> Iterator[tuple[str, Callable[[], Part]]]:
        variable = self.selection and self.inspection.variable(self.selection)
        if not variable:
            yield "inspector", lambda: Part(note(self._why_nothing_is_inspected()))
            return
        inspector = Inspector(self.inspection, self.selection, variable, self._children, self._may_run)
        for name in filter(self.sections.__contains__, self._offered):
            yield (
                name,
                partial(self._history, *self._anchor) if name == "history" else getattr(inspector, name),
            )
            if name == "layout" and self.placement:
                yield "trial", self._tried

    @property
    def _may_run(self) -> bool:
        return self.make_up_inputs or self.inspection.inputs is not None

    def _why_nothing_is_inspected(self) -> str:
        (stage, chosen), trace = self._anchor, self._exploration.trace
        if self.selection:
            return f"There is no variable {self.selection[1]} in {self.selection[0]}."
        if chosen and trace:
            return f"Nothing here stands for {chosen[1]}, which you selected at {stage_names(trace)[stage]}."
        return "Click a name in the listing or a node of the graph."

    def _tried(self) -> Part:
        tried, code = self.trial, self.code
        return Part(sections.trial(tried, code)) if tried and code else Part()

    def _offer_hardware(self) -> None:
        name = self.hardware.name or ("default" if self.hardware == Hardware() else "yours")
        self._own_hardware[name] = self.hardware
        self._hardware_menu = list(dict.fromkeys([*DATASHEETS, *self._own_hardware])), name

    # Requests

    @rpc
    def _matches(self, query: str) -> list[Name]:
        return self.inspection.index.matches(query)

    @rpc
    def _try_size(self, name: str, size: int | None) -> None:
        others = {other: value for other, value in self.sizes.items() if other != name}
        self.sizes = others if size is None else {**others, name: size}

    @rpc
    def _use_hardware(self, name: str) -> None:
        self.hardware = self._own_hardware.get(name) or Hardware.named(name)

    @rpc
    def _check(self) -> None:
        if self._passes:
            self._passes._check()

    @rpc
    def _go_to(self, stage: int, name: list[str] | None) -> None:
        with self._settling():
            self.stage = stage
            self._show_step()
            self._select_from(stage, (name[0], name[1]) if name else None)

    # Without a kernel

    def _as_text(self) -> str:
        return listing._as_text() if (listing := self.views.get("listing")) else self._plain_text

    def _static_form(self) -> Html:
        if self._is_behind:
            self._refresh()
        summary, passes = "", Html()
        if (trace := self._exploration.trace) and self._passes:
            summary = f"after {stage_names(trace)[self.stage]}" * bool(self.stage)
            passes = static_passes(trace, self._passes._stages(), self.stage)
        return static_form(summary, passes, None if self.selected is None else self.selection[1], self._shown)

    @bulk_work()
    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write the explorer as one interactive page, which needs no kernel and no network."""
        static = self._static_form()
        if self._passes:
            self._passes._count()
        saved = SavedExplorer(self._panes)
        data = saved.data(self._passes, self._shown.get("trial"))
        traits = self._page_traits() | {"_saved": data, "_parts": "", "_drawn_from": []}
        styles = "\n".join([*saved.styles, str(self._css)])
        save_text(path, standalone.page("Explorer", str(self._esm), styles, traits, static))
