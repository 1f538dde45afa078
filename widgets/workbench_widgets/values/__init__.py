"""The view of the values in one run."""

from workbench_widgets.values.view import ValuesView

__all__ = ["ValuesView"]
