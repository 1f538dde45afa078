"""Donation: which parameters a call may overwrite, because the caller gives up their arrays."""

from collections.abc import Collection, Mapping
from typing import TypeAlias

from workbench.analysis.name_patterns import NamePattern
from workbench.errors import WorkbenchError
from workbench.ir import Function, Var, leaves, tensor_of

DONATE = "donate"
"""The function attribute that lists what is donated, unless the caller says otherwise."""

Donate: TypeAlias = str | Collection[str] | None
"""Names of parameters, or patterns of names."""

_LISTED_NAMES = 8


def donated_parameters(functions: Mapping[str, Function], donate: Donate) -> dict[str, tuple[Var, ...]]:
    """By function. Each pattern must match a parameter of one of them that holds a tensor."""
    if donate is not None:
        return _matching(functions, donate, "`donate`")
    return {
        name: _matching({name: function}, function.attrs.get(DONATE, ()), f'the attribute "{DONATE}"')[name]
        for name, function in functions.items()
    }


def _matching(functions: Mapping[str, Function], donate: object, source: str) -> dict[str, tuple[Var, ...]]:
    texts = [donate] if isinstance(donate, str) else donate
    if not isinstance(texts, Collection) or not all(isinstance(text, str) for text in texts):
        raise WorkbenchError(f'{source} lists parameters by name, as in ["k0", "v*"]; not {donate!r}')
    params = {
        name: [param for param in function.params if any(map(tensor_of, leaves(param.struct_info)))]
        for name, function in functions.items()
    }
    names = dict.fromkeys(param.name for each in params.values() for param in each)
    chosen = set[str]()
    for text in texts:
        if not (found := [text] if text in names else list(filter(NamePattern(text).matches, names))):
            listed = ", ".join(list(names)[:_LISTED_NAMES]) + ", ..." * (len(names) > _LISTED_NAMES)
            raise WorkbenchError(
                f"{source} has {text!r}, which matches no tensor parameter of "
                f"{' or '.join(f'`{name}`' for name in functions)}. There are: {listed or 'none'}"
            )
        chosen.update(found)
    return {name: tuple(param for param in each if param.name in chosen) for name, each in params.items()}
