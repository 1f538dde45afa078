"""Views that Python draws, as markup that the widget and the static form share. See `figures.js`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Generic, TypeVar

import traitlets

from workbench.errors import WorkbenchError
from workbench.ir import Handle, Var
from workbench_widgets.markup import MUTED, Html, bold, div, panel, span
from workbench_widgets.view import View, compact, rpc

Shown = TypeVar("Shown")


class FigureView(View, Generic[Shown]):
    """Draws something that may have symbols, and draws it again for each choice of their sizes.

    Sizes for other symbols are accepted and left unused, because a linked view may have them.
    """

    _depends_on: ClassVar[tuple[str, ...]] = ("sizes",)

    sizes = traitlets.Dict(traitlets.Int(), help="Values to try for symbols, by name.").tag(sync=True)
    _drawing = traitlets.Unicode().tag(sync=True)

    def __init__(
        self,
        subject: object,
        title: str,
        symbols: Sequence[str],
        resized: Callable[[dict[str, int]], Shown],
        content: Mapping[str, Any],
        **traits: Any,
    ) -> None:
        self._title, self._symbols = title, symbols
        self._resized = lru_cache(maxsize=2)(lambda pairs: resized(dict(pairs)))
        super().__init__(subject, {"title": title, "symbols": symbols, **content}, **traits)
        self.observe(self._redraw, list(self._depends_on))

    def open(self) -> None:
        self._redraw()
        super().open()

    def _draw(self) -> tuple[str, Html]:
        """A summary for the bar, and the figures."""
        raise NotImplementedError

    def _redraw(self, _: object = None) -> None:
        self._summary, self._figures = self._draw()
        self._drawing = compact([self._summary, self._figures])

    def _at(self, sizes: Mapping[str, int]) -> Shown:
        return self._resized(tuple((name, sizes[name]) for name in self._symbols if name in sizes))

    @traitlets.validate("sizes")
    def _require_sizes_that_work(self, proposal: Any) -> Any:
        for name, size in proposal.value.items():
            if size < 0:
                raise WorkbenchError(f"the size `{name}` must be an integer from 0, not {size}")
        self._at(proposal.value)
        return proposal.value

    @rpc
    def _try_size(self, name: str, size: int | None) -> None:
        """The script calls this instead of setting the trait, so that it gets the error for a bad size."""
        others = {other: value for other, value in self.sizes.items() if other != name}
        self.sizes = others if size is None else {**others, name: size}

    def _static_form(self) -> Html:
        tried = "".join(f", {name} = {self.sizes[name]}" for name in self._symbols if name in self.sizes)
        return panel(self._title, self._summary + tried, div(self._figures, style="padding:0 10px 8px"))


def figure(caption: str, *body: Html, remark: str = "") -> Html:
    heading = div(
        bold(caption, style="margin-right:4px"),
        " ",
        span(remark, style=f"display:inline-block;{MUTED}"),
        style="margin-bottom:4px",
    )
    return div(heading, *body, style="margin-top:8px;min-width:0")


def column_heading(text: str) -> Html:
    return div(text, style=f"padding:1px 8px;font-size:11px;{MUTED}")


def note(text: str) -> Html:
    return div(text, style=f"overflow-wrap:anywhere;{MUTED}")


def struct_info_or_itself(obj: object) -> object:
    # A workspace value's own `struct_info` counts as a read, which could later make the cell stale.
    obj = obj.current() if isinstance(obj, Handle) else obj
    return obj.struct_info if isinstance(obj, Var) else obj


def name_of(obj: object) -> str | None:
    obj = obj.current() if isinstance(obj, Handle) else obj
    return obj.name if isinstance(obj, Var) else None
