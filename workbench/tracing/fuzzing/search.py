"""The search for programs that a pass changes, and among them for one that it breaks.

Drawing a program and applying the pass are cheap, so values are compared only where the pass changed
something. If it seldom does, a changed program is cut down to its trigger, the few calls that the pass
needs. Later programs are those calls on other shapes and attributes, or with more calls around them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from random import Random

from workbench import transform
from workbench.errors import WorkbenchError
from workbench.ir import IRModule
from workbench.ops import Operator
from workbench.progress import Progress
from workbench.tracing.fuzzing.generator import GraphGenerator
from workbench.tracing.fuzzing.graphs import Graph
from workbench.tracing.fuzzing.programs import Program, draw_features, written
from workbench.tracing.pipelines import trace
from workbench.tracing.shrinking.search import chunks
from workbench.tracing.steps import Step
from workbench.transform import Pass, Sequential
from workbench.transform.stages import ConversionError

_MISSES_PER_EXAMPLE = 2
_LARGE = 40
"""The calls in a program while the pass is hard to trigger. A large one holds more patterns for its cost."""
_BEFORE_LOWERING = 8
"""How many programs of operators a pass must leave alone before it is offered lowered ones."""
_PROBES = 3


def lowering_stages() -> list[Pass]:
    """What brings a program of operators to each form that passes expect, beginning with no change."""
    kernels = [transform.LambdaLift(), transform.LegalizeOps(), transform.AnnotateTIROpPattern()]
    imperative = [*kernels, transform.ToNonDataflow(), transform.RemovePurityChecking()]
    allocated = [*imperative, transform.CallTIRRewrite()]
    planned = [*allocated, transform.StaticPlanBlockMemory(), transform.LowerAllocTensor()]
    stages = [], kernels, [*kernels, transform.FuseOps()], imperative, allocated, planned
    return [Sequential(passes) for passes in stages]


@dataclass(frozen=True, slots=True)
class _Case:
    graph: Graph
    features: frozenset[str]
    seed: int
    stage: int


def _names(case: _Case) -> tuple[str, ...]:
    return tuple(sorted(node.op.name for node in case.graph.nodes))


class Search:
    """`stages` make the pass's input of a generated program. Later ones are for passes that need them."""

    def __init__(
        self, a_pass: Pass, stages: Sequence[Pass], operators: Sequence[Operator], seed: int
    ) -> None:
        self._pass, self._stages, self._random = a_pass, stages, Random(seed)
        self._generator = GraphGenerator(self._random, operators)
        self.tried = 0
        self.hits = 0
        """How many new programs, as opposed to variations, the pass changed or refused."""
        self.checked: Counter[int] = Counter()
        """For each stage, the number of changed programs whose values were compared."""
        self.unchecked: list[str] = []
        """For each program that could not be compared, the reason."""
        self.refused: dict[int, tuple[IRModule, WorkbenchError]] = {}
        """For each stage, the first program on which the pass raised, and the error."""
        self._drawn: Counter[int] = Counter()
        self._uncut: list[_Case] = []
        self._triggers: dict[tuple[str, ...], list[_Case]] = {}
        """By their operators, so that a rare pattern is varied as often as a common one."""

    def miscompiled(self, examples: int) -> Iterator[Program]:
        """The programs whose results the pass changes, among `examples` programs that it changes."""
        with Progress(f"Checking {self._pass.name}", examples) as progress:
            while (
                progress.done < examples and self.tried - progress.done < _MISSES_PER_EXAMPLE * examples + 20
            ):
                mutant = self._mutant() if self._favours_mutants() else None
                self.tried += 1
                if program := self._try(mutant or self._fresh(), is_fresh=mutant is None):
                    yield program
                progress.done, progress.step = self.checked.total(), f"{self.tried} programs tried"

    def refusal(self) -> tuple[IRModule, WorkbenchError] | None:
        """A program on which the pass raised, unless it only asked for a later stage."""
        if any(stage not in self.refused for stage in self.checked) and 0 not in self.checked:
            return None
        return next(iter(self.refused.values()), None)

    def _try(self, case: _Case, *, is_fresh: bool) -> Program | None:
        if (program := self._program(case)) is None:
            return None
        try:
            step = self._step(program)
        except ConversionError as error:
            self.unchecked.append(error.message)
            return None
        except WorkbenchError as error:
            self.refused.setdefault(case.stage, (program.module, error))
            step = None
        if step and not step.changed:
            return None
        self.hits += is_fresh
        if _names(case) in self._triggers:
            self._keep(case)
        else:
            self._uncut.append(case)
        if step is None:
            return None
        traced = trace([step.before, step.after], inputs=program.inputs)
        if traced.unchecked:
            self.unchecked += traced.unchecked.values()
        else:
            self.checked[case.stage] += 1
        return program if traced.first_divergence else None

    def _program(self, case: _Case) -> Program | None:
        if not case.graph.nodes:
            return None
        program = written(case.graph, case.features, case.seed)
        try:
            return replace(program, module=self._stages[case.stage](program.module))
        except WorkbenchError as error:
            self.unchecked.append(error.message)
            return None

    def _step(self, program: Program) -> Step:
        return Step(self._pass.name, program.module, self._pass(program.module))

    # New programs

    def _fresh(self) -> _Case:
        self._drawn[stage := self._stage()] += 1
        is_easy = stage > 0 or 2 * self.hits >= self._drawn.total() - 1
        count = self._random.randint(3, 14) if is_easy else _LARGE
        graph = self._generator.grown(Graph(), count, self._generator.swarm())
        return _Case(graph, draw_features(self._random), self._random.getrandbits(32), stage)

    def _stage(self) -> int:
        if 0 in self.checked or self._drawn[0] < _BEFORE_LOWERING:
            return 0
        if unprobed := [stage for stage in range(len(self._stages)) if self._drawn[stage] < _PROBES]:
            return unprobed[0]
        fitting = [stage for stage in self.checked if stage not in self.refused] or list(self.checked)
        return self._random.choice(fitting) if fitting and self._random.random() < 0.9 else 0

    # Variations on those that the pass changed

    def _favours_mutants(self) -> bool:
        """The more seldom the pass changes a new program, the more is spent on those that it did change."""
        hit_rate = self.hits / max(self._drawn.total(), 1)
        return self.hits > 0 and self._random.random() > 0.2 + hit_rate * 0.8

    def _mutant(self) -> _Case | None:
        random, generator = self._random, self._generator
        if self._uncut and (not self._triggers or random.random() < 0.06):
            self._keep(self._cut(self._uncut.pop(random.randrange(len(self._uncut)))))
        case = random.choice(random.choice(list(self._triggers.values())))
        graph, choice = case.graph, random.random()
        if choice < 0.8:
            graph = generator.varied(graph)
        if choice > 0.65 or graph is case.graph:
            swarm = generator.swarm()
            own = [node.op for node in graph.nodes] * random.choice([0, len(swarm.operators)])
            graph = generator.grown(
                graph, random.randint(1, 8), replace(swarm, operators=[*swarm.operators, *own])
            )
        features = case.features if random.random() < 0.8 else case.features | draw_features(random)
        return _Case(graph, features, random.getrandbits(32), case.stage)

    def _keep(self, case: _Case) -> None:
        self._triggers.setdefault(_names(case), []).append(case)

    def _cut(self, case: _Case) -> _Case:
        """The case without the calls and features that the pass does not need in order to act."""
        if self._triggers_pass(plain := replace(case, features=case.features & {"dataflow", "weights"})):
            case = plain
        for chunk in chunks(case.graph.nodes):
            rest = [node for node in case.graph.nodes if node not in chunk]
            smaller = replace(case, graph=case.graph.only(rest))
            if len(rest) < len(case.graph.nodes) and self._triggers_pass(smaller):
                case = smaller
        return case

    def _triggers_pass(self, case: _Case) -> bool:
        program = self._program(case)
        try:
            return program is not None and self._step(program).changed
        except WorkbenchError as error:
            return not isinstance(error, ConversionError)
