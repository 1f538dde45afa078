"""The shardings that a search found, by their time and their memory."""

from workbench_widgets.search.view import SearchView

__all__ = ["SearchView"]
