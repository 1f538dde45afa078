"""What comparing the stages of a trace found."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from workbench.tracing.divergence import Divergence
from workbench.tracing.steps import Step

Verdict: TypeAlias = Literal["same", "different", "unchecked"]


@dataclass(frozen=True, slots=True, eq=False)
class Findings:
    divergence: Divergence | None
    unchecked: dict[Step, str]
    blind_spots: tuple[str, ...]
    rounding: dict[Step, str] = field(default_factory=dict)
    """The steps that keep the meaning and lose precision, each with how much."""

    def verdicts(self, steps: Sequence[Step]) -> dict[Step, Verdict]:
        """The verdict on each step. Those after a divergence were not compared, and so are unchecked."""
        verdicts: dict[Step, Verdict] = dict.fromkeys(steps, "unchecked")
        for step in steps:
            if self.divergence and self.divergence.step is step:
                verdicts[step] = "different"
                break
            if step not in self.unchecked:
                verdicts[step] = "same"
        return verdicts
