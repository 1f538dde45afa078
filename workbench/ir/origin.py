"""Where a binding came from."""

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.errors import Location
from workbench.frozen import quick_init


@quick_init
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Origin:
    """A line of the user's code, or a pass and the origins of the bindings that it started from.

    A binding that a pass leaves alone keeps its origin, so origins identify bindings across versions
    of a module. They hold no IR, and take no part in structural equality.
    """

    location: Location | None = None
    """The user's line. What a pass makes inherits it."""
    pass_name: str | None = None
    parents: tuple["Origin", ...] = ()
    continues: tuple["Origin", ...] = ()
    """The parents whose value this binding should hold. It leaves out what was fused into it."""
    reason: str | None = None
    """Why the pass made it, if the pass says."""

    @classmethod
    def derived(cls, pass_name: str, *parents: "Origin") -> "Origin":
        """The origin of a binding that holds the value of its first parent."""
        return cls(parents[0].location if parents else None, pass_name, parents, parents[:1])

    @classmethod
    def helping(cls, pass_name: str, parent: "Origin") -> "Origin":
        """The origin of a binding that a pass made on the way to its parent's value."""
        return cls(parent.location, pass_name, (parent,))

    @classmethod
    def merged(cls, pass_name: str, *parents: "Origin") -> "Origin":
        """The origin of a binding that stands for all of its parents, because they had one value."""
        return cls(parents[0].location, pass_name, parents, parents, parents[0].reason)

    def lineage(self) -> Iterator["Origin"]:
        """This origin and those it derives from, nearest first."""
        found, seen = [self], {self}
        for origin in found:
            yield origin
            found += [parent for parent in origin.parents if parent not in seen]
            seen.update(origin.parents)

    def same_value(self) -> Iterator["Origin"]:
        """This origin, and those of the earlier bindings that had the same value."""
        pending, seen = [self], {self}
        while pending:
            yield (origin := pending.pop())
            pending += [earlier for earlier in origin.continues if earlier not in seen]
            seen.update(origin.continues)

    def __deepcopy__(self, memo: object) -> "Origin":
        return self

    def __repr__(self) -> str:
        passes = [origin.pass_name for origin in self.lineage() if origin.pass_name]
        return ", then ".join([str(self.location or "unknown"), *dict.fromkeys(reversed(passes))])
