"""The two conveniences that reach upward from the IR, each through one late import."""

import os
from typing import Any


def views() -> Any:
    from workbench_widgets import showing

    return showing


class Displayable:
    """Shows its widget when it ends a notebook cell."""

    __slots__ = ()

    def _ipython_display_(self) -> None:
        views().display(self)

    def _repr_mimebundle_(self, **_: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        bundle: tuple[dict[str, Any], dict[str, Any]] = views().mimebundle(self)
        return bundle


class Savable(Displayable):
    __slots__ = ()

    def save_html(self, path: str | os.PathLike[str]) -> None:
        """Write its view as one interactive page, which needs no kernel and no network."""
        views().save_html(self, path)


class Node(Displayable):
    """A piece of IR, which can be written as TVMScript."""

    __slots__ = ()

    def script(self, *, show_meta: bool = True) -> str:
        """This node as TVM 0.27's TVMScript. Without `show_meta`, the data of constants is left out."""
        from workbench.script.printer import script

        return script(self, show_meta=show_meta)

    def show(self) -> None:
        """Print the script, as TVM's method of this name does."""
        print(repr(self))

    def __repr__(self) -> str:
        return self.script(show_meta=False)

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def _fill(self, **fields: Any) -> None:
        """Set the fields of a frozen node, from its constructor."""
        for name, value in fields.items():
            object.__setattr__(self, name, value)
