"""The view of a kernel. `kernel_view.js` is the other end."""

from typing import Any

import traitlets

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.exploring.kernels import Footprint, LoopNest
from workbench.exploring.kernels.nest import Iteration, Unit
from workbench.ir import IRModule, PrimFunc
from workbench.ir.foreign import native
from workbench_widgets import assets
from workbench_widgets.figures import FigureView, note
from workbench_widgets.kernel_view.buffers import buffer_figures, legend
from workbench_widgets.kernel_view.loops import loop_rows, rows_outside
from workbench_widgets.markup import Html, counted, div, joined, panel
from workbench_widgets.view import compact, require_type, rpc


class KernelView(FigureView[LoopNest]):
    """A kernel's loops and buffers, and the elements that a chosen iteration reads and writes.

    `subject` is a kernel, or a module with the `name` of one. A module that has only one needs no name.
    """

    _esm = assets.script("kernel_view.js")
    _css = assets.styles("figures.css", "kernel_view.css")
    _depends_on = ("sizes", "iteration")

    iteration = traitlets.Dict(
        traitlets.Int(), help="A value for each of some nested loops, by name. The others run in full."
    ).tag(sync=True)
    _nest = traitlets.Unicode().tag(sync=True)
    _state = traitlets.Unicode().tag(sync=True)

    def __init__(self, subject: PrimFunc | IRModule, name: str | None = None, **traits: Any) -> None:
        kernel, name = _kernel_of(native(subject), name)
        nest = LoopNest(kernel)
        units = nest.units()
        traits.setdefault("iteration", units.get("block") or units.get("element") or {})
        title = f"Kernel {name}" if name else "Kernel"
        super().__init__(nest, title, list(nest.sizes), lambda sizes: LoopNest(kernel, sizes), {}, **traits)

    @property
    def nest(self) -> LoopNest:
        """The loops and the buffers, at `sizes`."""
        return self._at(self.sizes)

    @property
    def footprints(self) -> dict[str, Footprint]:
        """What `iteration` reads and writes, by buffer."""
        return self.nest.footprints(self.iteration)

    @traitlets.validate("iteration")
    def _require_an_iteration(self, proposal: Any) -> Any:
        self.nest.fixed(proposal.value)
        self.nest.scope(proposal.value)
        return proposal.value

    @traitlets.observe("sizes")
    def _keep_within_the_loops(self, _: object) -> None:
        loops = self.nest.loops
        self.iteration = {
            name: min(value, values[-1]) if (values := loops[name].values) else value
            for name, value in self.iteration.items()
            if loops[name].values != range(0)
        }

    @rpc
    def _choose(self, name: str, value: int | None) -> None:
        self.iteration = self.nest.choose(self.iteration, name, value)

    @rpc
    def _free(self, name: str) -> None:
        loops = self.nest.loops
        self.iteration = {
            other: value
            for other, value in self.iteration.items()
            if other != name and not loops[other].shares_thread_with(loops[name])
        }

    @rpc
    def _choose_unit(self, unit: Unit) -> None:
        self.iteration = self.nest.units(self.iteration)[unit]

    def _draw(self) -> tuple[str, Html]:
        nest, iteration = self.nest, self.iteration
        units = nest.units(iteration)
        ranges = {name: x.values for name, x in nest.loops.items() if x.values is not None}
        with self.hold_sync():
            self._nest = loop_rows(nest, None)
            self._state = compact(
                {
                    "fixed": nest.fixed(iteration),
                    "ranges": {name: (each.start, each.stop, each.step) for name, each in ranges.items()},
                    "outside": rows_outside(nest, iteration),
                    "units": {unit: each == iteration for unit, each in units.items()},
                }
            )
        return self._headline(), self._buffers()

    def _headline(self) -> str:
        nest = self.nest
        assumed = [f"{name} taken as {size}" for name, size in nest.sizes.items() if name not in self.sizes]
        return ", ".join([counted(len(nest.loops), "loop"), counted(len(nest.buffers), "buffer"), *assumed])

    def _buffers(self) -> Html:
        nest = self.nest
        try:
            footprints = self.footprints
        except UnsupportedError as error:
            return div(note(f"Not drawn: {error.message}."), style="margin-top:8px")
        has_threads = any(loop.thread for loop in nest.loops.values())
        return joined(
            div(note(_described(self.iteration)), legend(), style="margin-top:6px"),
            buffer_figures(nest.buffers, footprints, has_threads=has_threads),
        )

    def _static_form(self) -> Html:
        tried = "".join(f", {name} = {self.sizes[name]}" for name in self._symbols if name in self.sizes)
        halves = (
            div(half, style="flex:1 1 26em;min-width:0;padding:4px 10px")
            for half in (loop_rows(self.nest, self.iteration), self._figures)
        )
        return panel(self._title, self._summary + tried, div(*halves, style="display:flex;flex-wrap:wrap"))


def _kernel_of(subject: Any, name: str | None) -> tuple[PrimFunc, str | None]:
    require_type(subject, PrimFunc | IRModule, "a KernelView shows a kernel, or one of a module's")
    if isinstance(subject, PrimFunc):
        return subject, name or subject.attrs.get("global_symbol")
    kernels = {key: each for key, each in subject.functions.items() if isinstance(each, PrimFunc)}
    name = next(iter(kernels)) if name is None and len(kernels) == 1 else name
    if name not in kernels:
        wanted = "give the `name` of a kernel" if name is None else f"there is no kernel `{name}`"
        raise WorkbenchError(f"{wanted}; the module has {', '.join(kernels) or 'none'}")
    return kernels[name], name


def _described(iteration: Iteration) -> str:
    chosen = ", ".join(f"{name}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{at}" for name, at in iteration.items())
    return f"Where {chosen}:" if chosen else "In the whole kernel:"
