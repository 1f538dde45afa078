"""Printed IR as lines that remember what they show. Text, diffs and views are all made from these."""

from dataclasses import dataclass, field

from workbench.ir import Binding, Var


@dataclass(frozen=True, slots=True)
class Line:
    depth: int
    text: str
    function: str | None = None
    """The module's function that the line is in."""
    binding: Binding | None = None
    annotation: tuple[int, int] | None = None
    """Where in `text` the binding's `: struct info` is, for views that leave it out."""

    def __str__(self) -> str:
        return "    " * self.depth + self.text if self.text else ""


@dataclass(frozen=True, slots=True)
class Variable:
    var: Var
    struct_info: str
    """As the listing spells it."""
    binding: Binding | None


@dataclass(slots=True)
class Listing:
    lines: list[Line] = field(default_factory=list)
    variables: dict[str | None, dict[str, Variable]] = field(default_factory=dict)
    """For each function, what each printed name stands for."""
