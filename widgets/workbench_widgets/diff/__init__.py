"""Two versions of a module, compared."""

from workbench_widgets.diff.view import DiffView

__all__ = ["DiffView"]
