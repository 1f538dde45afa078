"""The explorer: the other views, linked by one selection, with an inspector for it.

`view` holds the state, and keeps the `parts` up to date with it: those of `panes`, and those of the
`inspector`, which `sections` draws. `static` is the form for a notebook with no kernel, and `saved` gathers
what a saved page needs.
"""

from workbench_widgets.explorer.view import ExplorerView

__all__ = ["ExplorerView"]
