"""What comparing the stages of a trace found."""

from dataclasses import dataclass, field

from workbench.tracing.divergence import Divergence
from workbench.tracing.steps import Step


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    divergence: Divergence | None
    unchecked: dict[Step, str]
    blind_spots: tuple[str, ...]
    rounding: dict[Step, str] = field(default_factory=dict)
    """The steps that keep the meaning and lose precision, each with how much."""
