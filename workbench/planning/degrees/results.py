"""The result of `wb.search_training`: ways to train, ranked, with the reason why each lost."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Literal, TypeAlias

from workbench.ir import IRModule
from workbench.planning.degrees.estimates import Figures
from workbench.planning.degrees.space import Degrees
from workbench.planning.plans import Plan
from workbench.planning.text import in_bytes, in_seconds, table

Basis: TypeAlias = Literal["plan", "estimate", "bound"]
_MARKS: dict[Basis, str] = {"plan": "", "estimate": "~", "bound": ">"}
_HEADER = (
    "data",
    "tensor",
    "pipeline",
    "microbatch",
    "interleave",
    "recompute",
    "zero",
    "time",
    "memory",
    "",
)
_VARIED = ("tensor", "pipeline", "recompute", "zero")
_MOST_VALUES = 6
"""Of each choice, in the table."""


@dataclass(frozen=True, eq=False, repr=False)
class TrainingCandidate:
    """One way to train. Its `module` and its `plan` are made when they are first asked for."""

    degrees: Degrees
    figures: Figures
    basis: Basis
    """Where the figures come from: a "plan" of the whole step, an "estimate" from one of two layers, or an
    optimistic "bound", which was enough to rule it out."""
    fits: bool
    verdict: str
    """Why it is not the best, in words."""
    _module: Callable[[], IRModule]
    _plan: Callable[[], Plan]

    @property
    def seconds(self) -> float:
        return self.figures.seconds

    @property
    def peak_bytes(self) -> int:
        return self.figures.peak_bytes

    @property
    def module(self) -> IRModule:
        """The training step, annotated or cut into stages, ready for `wb.compile`."""
        return self._module()

    @property
    def plan(self) -> Plan:
        return self._plan()

    def __repr__(self) -> str:
        seconds, peak = _figures(self)
        return f"<{self.degrees}: {seconds}, {peak} a device; {self.verdict}>"


@dataclass(frozen=True, eq=False, repr=False)
class TrainingSearch:
    """The result of `wb.search_training`."""

    candidates: tuple[TrainingCandidate, ...]
    """The best, then the others that fit from the fastest, then those that do not from the leanest."""
    best: TrainingCandidate | None
    """The fastest that was planned and fits."""
    failures: dict[Degrees, str]
    """The ways for which no step could be built, each with its error."""
    memory_limit: float
    timed_out: bool

    @property
    def summary(self) -> str:
        limit, first = in_bytes(self.memory_limit), self.candidates[0]
        if self.best:
            speed = f"{in_seconds(first.seconds)} a step, {first.plan.utilisation:.1%} utilisation (MFU)"
            return f"Fastest within {limit}: {speed}, with {first.degrees}"
        if self.timed_out:
            return f"The time ran out before a way was found that fits in {limit} a device"
        return f"Nothing fits in {limit} a device; the least is {_figures(first)[1]}"

    @cached_property
    def shown(self) -> list[TrainingCandidate]:
        """The table's rows: all that were planned, the most data-parallel, and the best with each value."""
        chosen = {each for each in self.candidates if each.basis == "plan"}
        chosen.add(max(self.candidates, key=lambda each: each.degrees.data))
        for choice in _VARIED:
            bests: dict[object, TrainingCandidate] = {}
            for each in self.candidates:
                bests.setdefault(getattr(each.degrees, choice), each)
            chosen.update(list(bests.values())[:_MOST_VALUES])
        return [each for each in self.candidates if each in chosen]

    @property
    def _footer(self) -> str:
        planned, estimated, bounded = (sum(x.basis == basis for x in self.candidates) for basis in _MARKS)
        failed = f" No step could be built for {len(self.failures)} more." * bool(self.failures)
        return (
            f"Of {len(self.candidates)} ways, {planned} planned, {estimated} estimated (~) and {bounded} "
            f"bounded (>). Each row is the best with one of its values.{failed}"
        )

    def __repr__(self) -> str:
        return "\n".join([self.summary, "", *table(list(map(_row, self.shown)), *_HEADER), "", self._footer])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str], style: str = "") -> str:
            *numbers, words = map(escape, cells)
            right = "".join(f'<{tag} style="white-space: nowrap">{each}</{tag}>' for each in numbers)
            return f'<tr style="{style}">{right}<{tag} style="text-align: left">{words}</{tag}></tr>'

        rows = (
            line(
                "td",
                _row(each),
                "font-weight: bold" if each is self.best else "opacity: 0.65" * (not each.fits),
            )
            for each in self.shown
        )
        return (
            f'<p>{escape(self.summary)}</p><table style="margin-left: 0; table-layout: auto">'
            f"<thead>{line('th', _HEADER)}</thead><tbody>{''.join(rows)}</tbody></table>"
            f"<p>{escape(self._footer)}</p>"
        )


def _figures(candidate: TrainingCandidate) -> tuple[str, str]:
    mark = _MARKS[candidate.basis]
    return mark + in_seconds(candidate.seconds), mark + in_bytes(candidate.peak_bytes)


def _row(candidate: TrainingCandidate) -> list[str]:
    degrees = ("none" if each is None else str(each) for each in candidate.degrees)
    return [*degrees, *_figures(candidate), candidate.verdict]


def verdict(own: Figures, basis: Basis, best: Figures | None, limit: float) -> str:
    if own.peak_bytes > limit:
        if own.state > limit:
            return f"does not fit: {in_bytes(own.state)} of weights, gradients and optimizer state"
        return f"does not fit: {in_bytes(own.activations)} of activations"
    if best is None:
        return "the time ran out"
    if own is best:
        return "the fastest that fits"
    if (excess := own.seconds / best.seconds - 1) < 0.005:
        return "about as fast" + " at best" * (basis == "bound")
    more = {
        "computing": own.computing - best.computing,
        "communicating": own.communicating - best.communicating,
        "in bubbles": own.bubbles - best.bubbles,
    }
    cause = max(more, key=more.__getitem__)
    return f"{'at least ' * (basis == 'bound')}{excess:.0%} slower: {in_seconds(more[cause])} more {cause}"
