"""The search for programs that a pass changes, and among them for one that it breaks.

Drawing a program and applying the pass are cheap, so values are compared only where the pass changed
something.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any, NamedTuple

from workbench import transform
from workbench.analysis import structural_equal, subexpressions
from workbench.errors import WorkbenchError
from workbench.ir import Call, IRModule
from workbench.ops import Operator
from workbench.progress import Progress
from workbench.tracing.fuzzing.corpus import Case, Corpus, Effect
from workbench.tracing.fuzzing.generator import GraphGenerator
from workbench.tracing.fuzzing.graphs import Graph
from workbench.tracing.fuzzing.programs import PLAIN, draw_features, written
from workbench.tracing.isolation import Hang
from workbench.tracing.pipelines import trace
from workbench.tracing.steps import Step
from workbench.transform import Pass, Sequential
from workbench.transform.stages import ConversionError

_MISSES_PER_EXAMPLE = 2
_LARGE = 40
"""The calls in a program while the pass is hard to trigger. A large one holds more patterns for its cost."""
_BEFORE_LOWERING = 8
"""How many programs of operators a pass must leave alone before it is offered lowered ones."""
_PROBES = 3
_MOST_HANGS = 5


def lowering_stages() -> list[Pass]:
    """What brings a program of operators to each form that passes expect, beginning with no change."""
    kernels = [transform.LambdaLift(), transform.LegalizeOps(), transform.AnnotateTIROpPattern()]
    imperative = [*kernels, transform.ToNonDataflow(), transform.RemovePurityChecking()]
    allocated = [*imperative, transform.CallTIRRewrite()]
    planned = [*allocated, transform.StaticPlanBlockMemory(), transform.LowerAllocTensor()]
    fused = [*kernels, transform.FuseOps()]
    return [Sequential(passes) for passes in ((), kernels, fused, imperative, allocated, planned)]


class Example(NamedTuple):
    """What the pass is given, and arguments for it. A trace makes up its own if the signature has changed."""

    module: IRModule
    inputs: list[Any] | None


class Search:
    """`stages` make the pass's input of a generated program. Later ones are for passes that need them."""

    def __init__(
        self, a_pass: Pass, stages: Sequence[Pass], operators: Sequence[Operator], seed: int
    ) -> None:
        self._pass, self._stages, self._random = a_pass, stages, Random(seed)
        self._generator = GraphGenerator(self._random, operators)
        self.tried = 0
        self.checked: Counter[int] = Counter()
        """For each stage, the number of changed programs whose values were compared."""
        self.unchecked: list[str] = []
        """For each program that could not be compared, the reason."""
        self.refused: dict[int, tuple[IRModule, WorkbenchError]] = {}
        """For each stage, the first program on which the pass raised, and the error."""
        self._hangs = 0
        self._drawn: Counter[int] = Counter()
        # A pass may tidy every alias that it meets and seldom find its pattern. Kept together, the
        # programs that it merely tidied would crowd out the others.
        self._plain, self._intricate = (
            Corpus(self._random, self._generator, self._effect_on) for _ in range(2)
        )

    @property
    def has_hits(self) -> bool:
        return bool(self._plain.hits or self._intricate.hits)

    def miscompiled(self, examples: int) -> Iterator[Example]:
        """The programs whose results the pass changes, among `examples` programs that it changes."""
        with Progress(f"Checking {self._pass.name}", examples) as progress:
            while self._goes_on(examples):
                corpus = self._plain if self._random.random() < 0.65 else self._intricate
                variation = corpus.variation()
                self.tried += 1
                if program := self._try(variation or self._fresh(corpus), corpus, is_new=not variation):
                    yield program
                progress.done, progress.step = self.checked.total(), f"{self.tried} programs tried"

    def _goes_on(self, examples: int) -> bool:
        checked = self.checked.total()
        most_misses = _MISSES_PER_EXAMPLE * examples + _BEFORE_LOWERING + _PROBES * len(self._stages)
        return checked < examples and self.tried - checked < most_misses and self._hangs < _MOST_HANGS

    def refusal(self) -> tuple[IRModule, WorkbenchError] | None:
        """A program on which the pass raised, unless it only asked for a later stage."""
        if 0 not in self.checked and any(stage not in self.refused for stage in self.checked):
            return None
        return next(iter(self.refused.values()), None)

    def _try(self, case: Case, corpus: Corpus, *, is_new: bool) -> Example | None:
        if (program := self._program(case)) is None:
            return None
        try:
            step = self._step(program)
        except ConversionError as error:
            self.unchecked.append(error.message)
            return None
        except WorkbenchError as error:
            self.refused.setdefault(case.stage, (program.module, error))
            if isinstance(error, Hang):  # more programs like this one would take long and tell nothing new
                self._hangs += 1
            else:
                corpus.add(case, None, is_new=is_new)
            return None
        if not step.changed:
            return None
        corpus.add(case, _effect(step), is_new=is_new)
        traced = trace([step.before, step.after], inputs=program.inputs)
        if traced.unchecked:
            self.unchecked += traced.unchecked.values()
        else:
            self.checked[case.stage] += 1
        if not traced.first_divergence:
            return None
        # Most faults need no branch or function, and a plain program shrinks further and sooner.
        plain = replace(case, features=case.features & PLAIN)
        return (plain.features != case.features and self._try(plain, self._plain, is_new=False)) or program

    def _program(self, case: Case) -> Example | None:
        if not case.graph.nodes:
            return None
        program = written(case.graph, case.features, case.seed)
        try:
            module = self._stages[case.stage](program.module)
            old, new = ([p.struct_info for p in each["main"].params] for each in (program.module, module))
        except WorkbenchError as error:
            self.unchecked.append(error.message)
            return None
        return Example(module, program.inputs if structural_equal(old, new) else None)

    def _step(self, program: Example) -> Step:
        return Step(self._pass.name, program.module, self._pass(program.module))

    def _fresh(self, corpus: Corpus) -> Case:
        self._drawn[stage := self._stage()] += 1
        is_easy = stage > 0 or corpus.is_easily_triggered
        corpus.drawn += 1
        count = self._random.randint(3, 14) if is_easy else _LARGE
        if stage in self.refused and self._random.random() < 0.5:
            count = self._random.randint(1, 4)  # a long program nearly always holds what the pass refuses
        graph = self._generator.grown(Graph(), count, self._generator.swarm())
        features = draw_features(self._random, is_plain=corpus is self._plain)
        return Case(graph, features, self._random.getrandbits(32), stage)

    def _stage(self) -> int:
        if 0 in self.checked or self._drawn[0] < _BEFORE_LOWERING:
            return 0
        if unprobed := [stage for stage in range(len(self._stages)) if self._drawn[stage] < _PROBES]:
            return unprobed[0]
        fitting = [stage for stage in self.checked if stage not in self.refused] or list(self.checked)
        return self._random.choice(fitting) if fitting and self._random.random() < 0.9 else 0

    def _effect_on(self, case: Case) -> Effect | None:
        try:
            return _effect(self._step(program)) if (program := self._program(case)) else Effect.NONE
        except WorkbenchError as error:
            return Effect.NONE if isinstance(error, ConversionError | Hang) else None


def _effect(step: Step) -> Effect:
    def calls(module: IRModule) -> Counter[object]:
        found = (part for part in subexpressions(module) if isinstance(part, Call))
        return Counter((call.op, *call.attrs.values()) for call in found if isinstance(call.op, Operator))

    if not step.changed:
        return Effect.NONE
    return Effect.OTHER if calls(step.before) == calls(step.after) else Effect.CALLS
