"""Views that Python draws, as markup that the widget and the static form share. See `figures.js`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar, Generic, TypeVar

import traitlets

from workbench.errors import WorkbenchError
from workbench_widgets.markup import MUTED, Html, panel, tag
from workbench_widgets.view import View, answers, compact

Shown = TypeVar("Shown")


class FigureView(View, Generic[Shown]):
    """Draws something that may have symbols, and draws it again for each choice of their sizes.

    Sizes for other symbols are accepted and left unused, because a linked view may have them.
    """

    _drawn_from: ClassVar[tuple[str, ...]] = ("sizes",)
    """The traits that the figures depend on."""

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
        self.observe(self._redraw, list(self._drawn_from))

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

    @answers
    def _try_size(self, name: str, size: int | None) -> None:
        """The script asks, and does not set the trait, so that it hears why a size is refused."""
        others = {other: value for other, value in self.sizes.items() if other != name}
        self.sizes = others if size is None else {**others, name: size}

    def _static_form(self) -> Html:
        tried = "".join(f", {name} = {self.sizes[name]}" for name in self._symbols if name in self.sizes)
        return panel(
            self._title, self._summary + tried, tag("div", self._figures, style="padding:0 10px 8px")
        )


def figure(caption: str, *body: Html, remark: str = "") -> Html:
    heading = tag(
        "div",
        tag("b", caption, style="margin-right:4px"),
        " ",
        tag("span", remark, style=f"display:inline-block;{MUTED}"),
        style="margin-bottom:4px",
    )
    return tag("div", heading, *body, style="margin-top:8px;min-width:0")


def note(text: str) -> Html:
    return tag("div", text, style=f"overflow-wrap:anywhere;{MUTED}")
