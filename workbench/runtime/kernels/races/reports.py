"""What the user is told of a race."""

from dataclasses import dataclass
from typing import NamedTuple

from workbench.errors import Location
from workbench.ir.kernel import For


@dataclass(frozen=True, slots=True)
class Race:
    message: str
    location: Location | None
    """The line of the later of the two accesses."""
    lacks_barrier: bool
    """Whether a barrier between the two would have ordered them."""

    def __str__(self) -> str:
        return f"{self.message}\n{self.location.excerpt()}" if self.location else self.message


class Party(NamedTuple):
    """One of the two accesses."""

    iteration: int
    verb: str
    location: Location | None


def race_between(earlier: Party, later: Party, element: str, loop: For, lacks_barrier: bool) -> Race:
    both = ", and ".join(_told(party, loop) for party in (earlier, later))
    remark = ", with no barrier between them" if lacks_barrier else ""
    return Race(f"a data race on `{element}`: {both}{remark}", later.location, lacks_barrier)


def _told(party: Party, loop: For) -> str:
    who = f"iteration {party.iteration} of loop `{loop.var}` ({loop.thread or loop.kind})"
    if loop.kind == "launch_thread":
        who = f"{loop.thread} = {party.iteration}"
    return f"{who} {party.verb} it" + (f" at line {party.location.line}" if party.location else "")
