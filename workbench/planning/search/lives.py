"""Choices, and values whose forms over time depend on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from workbench.planning.search.options import Option
from workbench.planning.search.prices import Sized
from workbench.sharding.routes import Splits


@dataclass(eq=False, slots=True)
class Choice:
    """One decision. Repeated layers share theirs."""

    options: Sequence[Option]

    def port(self, index: int) -> "Port":
        """Tensors that lie alike under every option, as those of a sum do, get the same port."""
        alike = (at for at in range(index) if all(x.layouts[at] == x.layouts[index] for x in self.options))
        return Port(self, next(alike, index))

    def taken(self, picks: "Picks") -> Option:
        return self.options[picks[self]]


class Port(NamedTuple):
    """The layout that a choice gives one of its tensors."""

    choice: Choice
    slot: int

    @property
    def layouts(self) -> list[Splits]:
        return [option.layouts[self.slot] for option in self.choice.options]

    def layout(self, picks: "Picks") -> Splits:
        return self.choice.taken(picks).layouts[self.slot]


Picks: TypeAlias = Mapping[Choice, int]
"""The number of the option that is taken."""


class Need(NamedTuple):
    """A value must lie as `port` says: it is either moved there at this moment, or must still be there."""

    moment: int
    port: Port
    moves: bool = False


@dataclass(eq=False, slots=True)
class Value:
    """A tensor's contents, which a device may hold in several layouts at once: its forms."""

    sized: Sized
    home: Port
    """The layout of its first form."""
    born: int
    is_resident: bool = False
    """Whether its first form is held to the end, as a parameter's is."""
    viewed: "tuple[Value, Port] | None" = None
    """The form of another value that is its memory."""
    needs: list[Need] = field(default_factory=list)

    @property
    def last(self) -> int:
        return max((need.moment for need in self.needs), default=self.born - 1)

    def view(self, other: "Value", port: Port) -> None:
        self.viewed, self.is_resident = (other, port), other.is_resident

    def essential_needs(self) -> list[Need]:
        """In order. A form is made once and then held, so only its first move and last use matter."""
        ordered = sorted(self.needs, key=lambda need: need.moment)
        first_moves = {need.port: need for need in reversed(ordered) if need.moves}
        last_uses = {need.port: need for need in ordered if not need.moves}
        return sorted([*first_moves.values(), *last_uses.values()], key=lambda need: need.moment)
