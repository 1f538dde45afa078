"""The explorer's state, and the parts that follow from it. `explorer.js` is the other end."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, get_args

import traitlets

from workbench.builder import Workspace
from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.exploring.following import Following
from workbench.exploring.inspection import Inspection, Name, Trial, sizes_in
from workbench.exploring.pasting import placement_code, user_namespace
from workbench.graphs.colours import ColourBy
from workbench.ir import BaseFunc, IRModule, Placement, Var, as_module
from workbench.ir.foreign import native
from workbench.planning import Hardware
from workbench.planning.datasheets import DATASHEETS
from workbench.planning.hardware import checked_hardware
from workbench.script.printer.excerpts import is_large
from workbench.tracing import Trace
from workbench.tracing.workloads import Request
from workbench_widgets import assets
from workbench_widgets.explorer import sections
from workbench_widgets.explorer.inspector import Inspector
from workbench_widgets.explorer.listing import InspectedScript
from workbench_widgets.explorer.parts import PANES, SECTIONS, Children, Part
from workbench_widgets.explorer.static import static_form, static_passes
from workbench_widgets.figures import note
from workbench_widgets.graph import GraphView
from workbench_widgets.markup import Html
from workbench_widgets.mesh_view import MeshView
from workbench_widgets.module_view import WorkspaceView
from workbench_widgets.module_view.module import ScriptView
from workbench_widgets.plan import PlanView
from workbench_widgets.trace import TraceView
from workbench_widgets.trace.timeline import stage_names
from workbench_widgets.values import ValuesView
from workbench_widgets.view import SavableView, SelectsVariable, View, compact, require_type, rpc

_STATE = ["selection", "stage", "panes", "sections", "placement", "sizes", "hardware", "make_up_inputs"]


class ExplorerView(SelectsVariable, SavableView):
    """The views of a module, a workspace or a trace, linked. `wb.explore` makes one."""

    _esm = assets.script("explorer.js")
    _css = assets.styles("code.css", "search.css", "figures.css", "module.css", "explorer.css")

    stage = traitlets.Int(0, help="The position in `trace.modules` of the module that is shown.").tag(
        sync=True
    )
    panes = traitlets.List(traitlets.Enum(PANES), help="The panes that are open.").tag(sync=True)
    sections = traitlets.List(traitlets.Enum(SECTIONS), help="The inspector's open sections.").tag(sync=True)
    query = traitlets.Unicode(help="What is searched for, in every pane.").tag(sync=True)
    colour_by = traitlets.Enum(get_args(ColourBy), None, allow_none=True, help="The graph's colouring.")
    placement = traitlets.CUnicode(
        None, allow_none=True, help="The placement that is tried for the selection."
    )
    sizes = traitlets.Dict(traitlets.Int(min=0), help="Values for symbols, by name.").tag(sync=True)
    hardware = traitlets.Instance(Hardware, (), help="What costs are predicted for.")
    make_up_inputs = traitlets.Bool(False, help="Whether to run with no inputs given.").tag(sync=True)

    _parts = traitlets.Unicode("{}").tag(sync=True)
    _findings = traitlets.Unicode("null").tag(sync=True)
    _hardware_menu = traitlets.List(help="The names on offer, then the one in use.").tag(sync=True)
    _revision = traitlets.Int(0).tag(sync=True)
    _passes: TraceView | None = None
    _workspace: "weakref.ref[Workspace] | None" = None

    @bulk_work()
    def __init__(
        self,
        subject: IRModule | BaseFunc | Workspace | Trace,
        inputs: Any = None,
        *,
        sizes: Mapping[str, int] | None = None,
        hardware: Hardware | None = None,
        **traits: Any,
    ) -> None:
        subject = native(subject)
        expected = "wb.explore takes a module, a function, a workspace or a trace"
        require_type(subject, IRModule | BaseFunc | Workspace | Trace, expected)
        self._children, self._shown, self._lock = Children(self._adopt), dict[str, Part](), threading.RLock()
        self._is_settling = False
        self._own_hardware: dict[str, Hardware] = {}
        self._take(subject, inputs)
        try:
            self._start(
                {
                    "sizes": self._implied_sizes | dict(sizes or {}),
                    "hardware": checked_hardware(hardware),
                    **traits,
                }
            )
        except BaseException:
            self.close()
            raise
        content = {
            "kind": self._kind,
            "sections": {name: SECTIONS[name] for name in self._offered_sections()},
        }
        super().__init__(self._script().initial, content)

    def _take(self, subject: IRModule | BaseFunc | Workspace | Trace, inputs: Any) -> None:
        self._trace = subject if isinstance(subject, Trace) else None
        self._subject: object = None
        if isinstance(subject, Workspace):
            # ipywidgets keeps every open widget, which must not keep a workspace that the user has let go of.
            self._kind, self._workspace, modules = "workspace", weakref.ref(subject), [subject.overview()[0]]
            subject.observe(self)
        elif isinstance(subject, Trace):
            self._kind, self._subject, modules = "trace", subject, subject.modules
        else:
            self._kind, self._subject, modules = "module", subject, [as_module(subject)]
        self._implied_sizes = {}
        if inputs is None and self._trace:
            request = self._trace.request
            inputs, self._implied_sizes = (
                request.script or request.arguments or None,
                sizes_in(modules[0], request),
            )
        elif inputs is not None and not (self._workspace and not modules[0].functions):
            self._implied_sizes = sizes_in(modules[0], Request.of(modules[0], inputs))
        distinct = {id(module): Inspection(module, inputs) for module in modules}
        self._inspections = [distinct[id(module)] for module in modules]
        if self._trace:
            self._following = Following(self._trace, lambda position: self._inspections[position].listing)

    def _start(self, traits: dict[str, Any]) -> None:
        """The first parts must be in the widget's opening message, because the kernel may be busy after."""
        is_small = not any(is_large(each.module) for each in self._inspections)
        opening: dict[str, Any] = {
            "panes": ["listing", *["graph"] * is_small, "inspector", "kernel"],
            "sections": self._offered_sections() if is_small else ["struct_info", "origin"],
        }
        if self._trace:
            self._passes = TraceView(self._trace)
            traitlets.dlink((self._passes, "_findings"), (self, "_findings"))
            if self._passes.selection and not {"stage", "selection"} & traits.keys():
                opening |= {"stage": self._passes.compared[1], "selection": self._passes.selection}
        for name, value in (opening | traits).items():
            if not self.has_trait(name):
                raise WorkbenchError(f"the explorer has no trait `{name}`")
            self.set_trait(name, value)
        if self.selection and self.selected is None and not self.inspection.kernel(self.selection):
            function, name = self.selection
            raise WorkbenchError(f"this view has no variable {name!r} in a function {function!r}")
        self._anchor = self.stage, self.selection
        if self._passes:
            self._show_step()
            self._adopt(self._passes)
            self._passes.observe(self._step_chosen, "compared")
        self._refresh()
        self.observe(self._changed, [*_STATE, "query", "colour_by"])

    def _offered_sections(self) -> list[str]:
        return [name for name in SECTIONS if name != "history" or self._trace]

    def close(self) -> None:
        if workspace := self._workspace and self._workspace():
            workspace.unobserve(self)
        if self._passes:
            self._passes.close()
        if hasattr(self, "_children"):
            self._children.keep_only(())
        super().close()

    # What is shown, as data

    @property
    def inspection(self) -> Inspection:
        """The answers about the module that is shown."""
        (inspection := self._inspections[self.stage]).price_for(self.sizes, self.hardware)
        return inspection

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
        subject = self._workspace() if self._workspace else self._subject
        if not self.placement:
            return None
        return placement_code(self.selection, self.placement, subject, self.stage, user_namespace())

    @property
    def views(self) -> dict[str, View]:
        """The views that are open inside it, by pane or section."""
        return {name: part.view for name, part in self._shown.items() if part.view}

    @traitlets.validate("stage")
    def _require_a_stage(self, proposal: Any) -> int:
        count = len(self._inspections)
        if not -count <= proposal.value < count:
            raise WorkbenchError(
                f"the stages are numbered from 0 to {count - 1}, so none is {proposal.value}"
            )
        return int(proposal.value % count)

    @traitlets.validate("placement")
    def _require_a_placement_that_fits(self, proposal: Any) -> str | None:
        if proposal.value is None:
            return None
        if not (sharding := self.selection and self.inspection.sharding(self.selection)):
            raise WorkbenchError("select a tensor on a mesh before you try a placement")
        (placement := Placement(proposal.value)).check(sharding.struct_info.mesh, sharding.struct_info.ndim)
        return None if placement == sharding.struct_info.placement else str(placement)

    # Keeping the views in step

    @contextmanager
    def _settling(self) -> Iterator[None]:
        """Within it, a change of a trait is the explorer's own, and not the user's."""
        with self._lock:
            was, self._is_settling = self._is_settling, True
            try:
                yield
            finally:
                self._is_settling = was

    def _changed(self, change: Any) -> None:
        with self._lock:
            if self._is_settling:
                return
            with self._settling():
                if change.name == "stage":
                    self._move(self._inspections[change.old])
                elif change.name == "selection":
                    self._anchor, self.placement = (self.stage, self.selection), None
            self._refresh()

    def _move(self, left: Inspection) -> None:
        """It follows from where the user chose, so going past a fusion and back returns to that binding."""
        if left is not self.inspection:
            left.forget_values()
        start, chosen = self._anchor
        self.placement, self.selection = None, chosen and self._following.follow(chosen, start, self.stage)
        self._show_step()

    def _show_step(self) -> None:
        if self._passes and self._passes.compared[1] != self.stage:
            self._passes.compared = (self.stage - 1, self.stage) if self.stage else (0, -1)

    def _step_chosen(self, change: Any) -> None:
        if not self._is_settling:
            self.stage = change.new[1]

    def _linked(self, view: View) -> Iterator[str]:
        own = ["placement"] if isinstance(view, MeshView) else ["selection"]
        return (name for name in (*own, "query", "colour_by", "sizes", "hardware") if view.has_trait(name))

    def _adopt(self, view: View) -> None:
        self._tell(view)
        view.observe(self._hear, list(self._linked(view)))

    def _tell(self, view: View) -> None:
        with self._settling():
            for name in self._linked(view):
                value = getattr(self, name)
                if (
                    name == "placement"
                    and not value
                    and (found := self.selection and self.inspection.sharding(self.selection))
                ):
                    value = found.struct_info.placement
                if value is not None or name == "selection":
                    view.set_trait(name, value)

    def _hear(self, change: Any) -> None:
        with self._lock:
            if self._is_settling:
                return
            is_in_diff = change.owner is self._passes and change.name == "selection" and change.new
            if is_in_diff and self.inspection.variable(change.new) is None:  # it is of the module before
                self._select_from(change.owner.compared[0], change.new)
            else:
                self.set_trait(change.name, change.new)

    def _select_from(self, stage: int, name: Name) -> None:
        with self._settling():
            self._anchor, self.placement = (stage, name), None
            self.selection = self._following.follow(name, stage, self.stage)
        self._refresh()

    def workspace_changed(self) -> None:
        """The browser asks for the new parts, and only if the explorer is in sight."""
        if workspace := self._workspace and self._workspace():
            with self._settling():
                self._inspections = [Inspection(workspace.overview()[0], self._inspections[0].inputs)]
                self.placement = None
            self._revision += 1

    # The parts

    @rpc
    @bulk_work()
    def _refresh(self) -> None:
        """Each part is sent as soon as it is made, and the cheap ones come first."""
        with self._settling():
            self._offer_hardware()
            makers = dict(self._makers())
            self._shown = {name: part for name, part in self._shown.items() if name in makers}
            waiting = list(makers)
            for name, make in makers.items():
                self._send_parts(waiting)
                self._shown[name] = Part.attempt(partial(self._made, make))
                waiting.remove(name)
            self._send_parts(waiting)
            self._children.keep_only(self.views)

    def _made(self, make: Callable[[], Part]) -> Part:
        if (part := make()).view:
            self._tell(part.view)
        return part

    def _send_parts(self, waiting: list[str]) -> None:
        parts = {
            name: [markup, view and f"anywidget:{view.model_id}", data]
            for name, (markup, view, data) in self._shown.items()
        }
        self._parts = compact({"parts": parts, "waiting": waiting})

    def _makers(self) -> Iterator[tuple[str, Callable[[], Part]]]:
        panes = {
            "listing": self._listing,
            "graph": self._graph,
            "kernel": self._kernel,
            "diff": lambda: Part(view=self._passes),
            "plan": self._plan,
            "values": self._values,
        }
        opened = [(name, make) for name, make in panes.items() if name in self.panes]
        yield from opened[:2]
        if "inspector" in self.panes:
            yield "inspector", self._heading
            if inspector := self._inspector(self.stage, self.selection, self._children):
                for name in filter(self.sections.__contains__, self._offered_sections()):
                    yield name, getattr(inspector, name)
                    if name == "layout" and self.placement:
                        yield "trial", self._trial
        yield from opened[2:]

    def _inspector(self, stage: int, name: Name | None, children: Children) -> Inspector | None:
        (inspection := self._inspections[stage]).price_for(self.sizes, self.hardware)
        if name is None or (variable := inspection.variable(name)) is None:
            return None
        return Inspector(self._inspections, stage, name, variable, children, self._trace, self._may_run)

    @property
    def _may_run(self) -> bool:
        return self.make_up_inputs or self.inspection.inputs is not None

    def _script(self) -> InspectedScript:
        return InspectedScript(self.module, inspection=self.inspection)

    def _listing(self) -> Part:
        if workspace := self._workspace and self._workspace():
            return Part(view=self._children.get("listing", None, lambda: WorkspaceView(workspace)))
        make = partial(ScriptView, "module", "Listing", self._script())
        return Part(view=self._children.get("listing", self.inspection, make))

    def _graph(self) -> Part:
        inspection = self.inspection

        def make() -> GraphView:
            is_drawn = self.selection and self.selection[0] in inspection.module.relax_functions()
            function = self.selection[0] if is_drawn else None
            colouring = {"colour_by": self.colour_by} if self.colour_by else {}
            return GraphView(inspection.graph(function), selection=self.selection, **colouring)

        return Part(view=self._children.get("graph", inspection, make))

    def _kernel(self) -> Part:
        return Part()

    def _plan(self) -> Part:
        plan = self.inspection.plan()
        return Part(view=self._children.get("plan", plan, lambda: PlanView(plan)))

    def _values(self) -> Part:
        if not self._may_run:
            return Part(note("Give wb.explore inputs to see values."), data={"offersRun": True})
        values = self.inspection.values()
        return Part(view=self._children.get("values", values, lambda: ValuesView(values)))

    def _heading(self) -> Part:
        stage, chosen = self._anchor
        if self.selected is not None:
            return Part()
        if self.selection:
            return Part(note(f"There is no variable {self.selection[1]} in {self.selection[0]}."))
        if chosen and self._trace:
            there = stage_names(self._trace)[stage]
            return Part(note(f"Nothing here stands for {chosen[1]}, which you selected at {there}."))
        return Part(note("Click a name in the listing or a node of the graph."))

    def _trial(self) -> Part:
        tried, code = self.trial, self.code
        return Part(sections.trial(tried, code)) if tried and code else Part()

    # Requests

    @rpc
    def _matches(self, query: str) -> list[Name]:
        query = query.lower()
        return [
            (f or "", n)
            for f, vs in self.inspection.listing.variables.items()
            for n in vs
            if query in n.lower()
        ]

    @rpc
    def _try_size(self, name: str, size: int | None) -> None:
        others = {other: value for other, value in self.sizes.items() if other != name}
        self.sizes = others if size is None else {**others, name: size}

    @rpc
    def _use_hardware(self, name: str) -> None:
        self.hardware = self._own_hardware.get(name) or Hardware.named(name)

    def _offer_hardware(self) -> None:
        name = self.hardware.name or ("default" if self.hardware == Hardware() else "yours")
        self._own_hardware[name] = self.hardware
        self._hardware_menu = [list(dict.fromkeys([*DATASHEETS, *self._own_hardware])), name]

    @rpc
    def _check(self) -> None:
        if self._passes:
            self._passes._check()

    @rpc
    def _go_to(self, stage: int, name: list[str] | None) -> None:
        with self._settling():
            self.stage = stage
            self._show_step()
        self._select_from(stage, name and tuple(name))

    def _static_form(self) -> Html:
        self._refresh()
        passes = (
            static_passes(self._trace, self._passes._stages(), self.stage)
            if self._trace and self._passes
            else Html()
        )
        summary = f"after {stage_names(self._trace)[self.stage]}" if self._trace and self.stage else ""
        return static_form(summary, passes, None if self.selected is None else self.selection[1], self._shown)
