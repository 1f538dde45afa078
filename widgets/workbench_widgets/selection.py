"""The one trait by which any two views of a program can be linked."""

import traitlets


class SelectsVariable(traitlets.HasTraits):
    """For a view in which a variable can be selected. `selection.js` is the other end.

    Any pair of names is accepted, because a linked view may hold a variable that this one does not.
    """

    selection = traitlets.Tuple(
        traitlets.Unicode(),
        traitlets.Unicode(),
        default_value=None,
        allow_none=True,
        help="The selected variable, as its function and its printed name.",
    ).tag(sync=True)
