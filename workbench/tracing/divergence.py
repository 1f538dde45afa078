"""The first pass of a trace that changes the results."""

from dataclasses import dataclass, field
from typing import Any

from workbench.errors import Location
from workbench.tracing.steps import Step


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first pass that changes the results, and the first binding whose value it changes."""

    pass_name: str
    binding: str | None
    """The binding's name, or in a kernel the buffer's. It is None if the failure is outside any binding."""
    reason: str
    function: str | None = None
    location: Location | None = None
    """The user's line that the binding came from."""
    step: Step | None = field(default=None, repr=False)
    expected: Any = field(default=None, repr=False)
    actual: Any = field(default=None, repr=False)
    """The binding's values before and after the pass."""
    suspects: tuple[Step, ...] = field(default=(), repr=False)
    """The unchecked steps just before `step`. The fault may be in any of them, so `pass_name` names all."""

    def __str__(self) -> str:
        where = f", at `{self.binding}`" if self.binding else ""
        where += f" in `{self.function}`" if self.function else ""
        return f"{self.pass_name}{where}: {self.reason}" + (
            f"\n{self.location.excerpt()}" if self.location else ""
        )
