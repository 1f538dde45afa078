"""The two conveniences that reach upward from the IR, each through one late import."""

from typing import Any


class Displayable:
    """Shows its widget when it ends a notebook cell."""

    __slots__ = ()

    def _ipython_display_(self) -> None:
        from workbench_widgets import display

        display(self)


class Node(Displayable):
    """A piece of IR, which can be written as TVMScript."""

    __slots__ = ()

    def script(self, *, show_meta: bool = True) -> str:
        """This node as TVM 0.27 spells it. Without `show_meta`, the data of tensor constants is left out."""
        from workbench.script.printer import script

        return script(self, show_meta=show_meta)

    def __repr__(self) -> str:
        return self.script(show_meta=False)

    def __deepcopy__(self, memo: Any) -> Any:
        return self
