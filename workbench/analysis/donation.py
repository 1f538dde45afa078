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
    """By function. Each pattern of the caller's must match a parameter that holds a tensor.

    Those of an attribute need not, because a pass may have bound the parameter.
    """
    params = {name: list(filter(_holds_tensor, function.params)) for name, function in functions.items()}
    names = dict.fromkeys(param.name for each in params.values() for param in each)
    for text in [] if donate is None else _patterns(donate, "`donate`"):
        if not _matching(text, names):
            listed = ", ".join(list(names)[:_LISTED_NAMES]) + ", ..." * (len(names) > _LISTED_NAMES)
            raise WorkbenchError(
                f"`donate` has {text!r}, which matches no tensor parameter of "
                f"{' or '.join(f'`{name}`' for name in functions)}. There are: {listed or 'none'}"
            )

    def of(name: str) -> tuple[Var, ...]:
        given = functions[name].attrs.get(DONATE, ()) if donate is None else donate
        texts = _patterns(given, f'the attribute "{DONATE}" of `{name}`')
        chosen = {found for text in texts for found in _matching(text, names)}
        return tuple(param for param in params[name] if param.name in chosen)

    return {name: of(name) for name in functions}


def _holds_tensor(param: Var) -> bool:
    return any(map(tensor_of, leaves(param.struct_info)))


def _patterns(given: object, source: str) -> Collection[str]:
    texts = [given] if isinstance(given, str) else given
    if not isinstance(texts, Collection) or not all(isinstance(text, str) for text in texts):
        raise WorkbenchError(f'{source} lists parameters by name, as in ["k0", "v*"]; not {given!r}')
    return texts


def _matching(text: str, names: Collection[str]) -> list[str]:
    return [text] if text in names else list(filter(NamePattern(text).matches, names))
