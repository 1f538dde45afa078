"""How one class is taken apart into the fields of an entry, and put together again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_type_hints

from workbench.files.typechecks import Check, check_for
from workbench.redaction import without_folders


@dataclass(frozen=True)
class Kind:
    name: str
    cls: type
    fields: str
    build: Callable[..., Any] | None = None
    """Takes the fields by name, and says their types. By default the class does both."""
    parts: Callable[[Any], Sequence[Any]] | None = None
    """The fields of a value. By default they are its attributes."""
    added: str = ""
    """Fields after `fields` that older files lack. They then take their defaults."""
    prose: str = ""
    """The fields that are messages and no part of a program, so that paths in them can lose their folders."""

    @property
    def field_names(self) -> list[str]:
        return [*self.fields.split(), *self.added.split()]

    def take_apart(self, value: Any) -> Sequence[Any]:
        parts = self.parts(value) if self.parts else [getattr(value, name) for name in self._checks]
        if not self.prose:
            return parts
        named = zip(self._checks, parts, strict=True)
        return [_without_folders(part) if name in self.prose.split() else part for name, part in named]

    def put_together(self, parts: Sequence[Any]) -> Any:
        if not len(self.fields.split()) <= len(parts) <= len(self._checks):
            raise ValueError(f"a {self.name} has {len(self._checks)} fields, not {len(parts)}")
        fields = dict(zip(self._checks, parts, strict=False))
        for name, part in fields.items():
            if not self._checks[name](part):
                raise ValueError(f"the `{name}` of a {self.name} cannot be this {type(part).__name__}")
        return (self.build or self.cls)(**fields)

    @cached_property
    def _checks(self) -> dict[str, Check]:
        hints = get_type_hints(self.build or self.cls)
        return {name: check_for(hints[name]) for name in self.field_names}


def _without_folders(messages: Any) -> Any:
    if isinstance(messages, dict):
        return {key: _without_folders(message) for key, message in messages.items()}
    if isinstance(messages, tuple):
        return tuple(map(_without_folders, messages))
    return without_folders(messages) if isinstance(messages, str) else messages
