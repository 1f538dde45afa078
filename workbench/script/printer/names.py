"""Python identifiers for variables, symbols and functions, whatever they were called."""

import keyword
import unicodedata
from collections.abc import Hashable, Iterator
from contextlib import contextmanager

from workbench.builder.names import NameSupply

_RESERVED = ("I", "R", "T", "Module", "TypeVar", "cls", "float", "metadata", "range", "tvm")


class Identifiers:
    def __init__(self, reserved: tuple[str, ...] = _RESERVED) -> None:
        self.assigned: dict[Hashable, str] = {}
        self._supply = NameSupply()
        for name in reserved:
            self._supply.take(name)

    def of(self, thing: Hashable, hint: str) -> str:
        if (name := self.assigned.get(thing)) is None:
            name = self.assigned[thing] = self._supply.take(_identifier(hint))
        return name

    @contextmanager
    def local(self) -> Iterator[None]:
        """The names that are given out inside are free again after."""
        assigned, taken = len(self.assigned), len(self._supply)
        yield
        self._supply.rewind(taken)
        while len(self.assigned) > assigned:
            self.assigned.popitem()


def _identifier(hint: str) -> str:
    name = unicodedata.normalize("NFKC", hint)  # Python does, so two names could otherwise become one
    if not name.isidentifier():
        name = "".join(character if f"_{character}".isidentifier() else "_" for character in name)
    if not name.isidentifier() or name.startswith("__"):  # a class body would mangle the latter
        name = f"v{name}"
    return f"{name}_" if keyword.iskeyword(name) else name
