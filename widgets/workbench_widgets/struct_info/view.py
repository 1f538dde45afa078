"""The view of a struct info."""

from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir import Handle, StructInfo, Var
from workbench.planning.trials import at_sizes, size_names
from workbench_widgets import assets
from workbench_widgets.figures import FigureView, name_of, struct_info_or_itself
from workbench_widgets.markup import Html
from workbench_widgets.struct_info.tree import headline, kind_of, tree


class StructInfoView(FigureView[StructInfo]):
    """What is known of a value before the program runs: its dimensions, dtype, bytes and device."""

    _esm = assets.script("struct_info.js")
    _css = assets.styles("figures.css")

    def __init__(self, subject: StructInfo | Var | Handle, **traits: Any) -> None:
        stated = struct_info_or_itself(subject)
        if not isinstance(stated, StructInfo):
            raise WorkbenchError(
                f"a StructInfoView shows a struct info or a variable, not {type(stated).__name__}"
            )
        self._stated = stated
        title = name_of(subject) or kind_of(stated)
        super().__init__(subject, title, size_names(stated), lambda s: at_sizes(stated, s), {}, **traits)

    @property
    def struct_info(self) -> StructInfo:
        """The struct info that is drawn, with `sizes` substituted for their symbols."""
        return self._at(self.sizes)

    def _draw(self) -> tuple[str, Html]:
        return headline(self.struct_info), tree(self._stated, self.struct_info)
