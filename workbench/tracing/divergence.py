"""Finding the binding at which a pass changed the numbers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.analysis import nested_bindings, subexpressions, uses
from workbench.errors import Location
from workbench.ir import Binding, Call, IRModule, SeqExpr, Var
from workbench.ops import Operator
from workbench.tracing.recording import NoisyRecorder, Recorder
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance

NOISY_RUNS = 4


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first pass whose result gives other values, and the first binding where they part."""

    pass_name: str
    binding: str | None
    """A name. It is None only if the pass or its result failed outside any binding."""
    reason: str
    function: str | None = None
    location: Location | None = None
    """The user's line that the binding came from."""
    step: Step | None = field(default=None, repr=False)
    expected: Any = field(default=None, repr=False)
    actual: Any = field(default=None, repr=False)
    """The binding's values before and after the pass."""

    def __str__(self) -> str:
        place = f", at `{self.binding}`" if self.binding else ""
        place += f" in `{self.function}`" if self.function else ""
        return f"{self.pass_name}{place}: {self.reason}" + (
            f"\n{self.location.excerpt()}" if self.location else ""
        )


def noisy_runs(module: IRModule, function: str, args: Sequence[Any]) -> list[tuple[NoisyRecorder, Any]]:
    """Each recorder with its result. Noise that takes a program out of its domain tells nothing."""
    runs = []
    for seed in range(NOISY_RUNS):
        recorder = NoisyRecorder(module, seed)
        try:
            runs.append((recorder, recorder.run(function, recorder.disturbed(tuple(args)))))
        except Exception:
            continue
    return runs


def locate(
    step: Step, function: str, args: tuple[Sequence[Any], Sequence[Any]], tolerance: Tolerance
) -> Divergence | None:
    """Run both sides of a step on their `args`, and blame the first binding whose difference matters."""
    before, after = Recorder(step.before), Recorder(step.after)
    before.run(function, args[0])
    try:
        after.run(function, args[1])
        finished = True
    except Exception:  # the values so far may hold the cause
        finished = False
    noisy = [run for run, _ in noisy_runs(step.before, function, args[0])] if tolerance.is_automatic else []
    agreeing: set[Binding] = set()
    differing: dict[Binding, tuple[Binding, str, Any, Any]] = {}
    for binding, values in after.values.items():
        for old in filter(before.values.__contains__, step.diff.counterparts(binding)):
            noise = [run.values.get(old, []) for run in noisy]
            if found := _first_difference(before.values[old], values, noise, tolerance):
                differing.setdefault(binding, (old, *found))
            else:
                agreeing.add(binding)
    harmless = _harmless(step.after, agreeing - differing.keys()) if finished else set()
    for binding, (old, reason, expected, actual) in differing.items():
        if binding not in harmless:
            # If it is right by itself, then it was wrongly made to stand for `old`.
            named, module = (old, step.before) if binding in agreeing else (binding, step.after)
            owner = next(name for name in module if named in nested_bindings(module[name]))
            name, location = named.var.name, named.origin.location
            return Divergence(step.pass_name, name, reason, owner, location, step, expected, actual)
    return None


def _first_difference(
    expected: Sequence[Any], actual: Sequence[Any], noisy: Sequence[Sequence[Any]], tolerance: Tolerance
) -> tuple[str, Any, Any] | None:
    """Between the values that two bindings had, each time that they ran."""

    def difference(turn: int, value: Any) -> str | None:
        return tolerance.difference(expected[turn], value, [run[turn] for run in noisy if turn < len(run)])

    for turn, value in enumerate(actual):
        turn = min(turn, len(expected) - 1)
        reason = difference(turn, value)
        # Inlining and merging change how often a binding runs, so then any of the old values will do.
        if reason and (
            len(expected) == len(actual) or all(difference(t, value) for t in range(len(expected)))
        ):
            return reason, expected[turn], value
    return None


def _harmless(module: IRModule, agreeing: set[Binding]) -> set[Binding]:
    """The bindings that reach a result only through others that agree, as when a pass moves a scale."""
    harmless: set[Binding] = set()
    for function in module.relax_functions().values():
        scopes = [part for part in subexpressions(function) if isinstance(part, SeqExpr)]
        suspect: set[Any] = {use for scope in scopes for use in uses(scope.body)}
        bindings = list(nested_bindings(function))
        writers = _writers(bindings)
        for binding in reversed(bindings):
            if binding.var in suspect and binding not in agreeing:
                suspect.update(use for each in (binding, *writers[binding.var]) for use in uses(each))
            else:
                harmless.add(binding)
        harmless -= {binding for binding in bindings if binding.var in suspect}
    return harmless


def _writers(bindings: Sequence[Binding]) -> defaultdict[Var, list[Binding]]:
    """For each allocated tensor, the first call that is given it: the one that fills it."""
    writers: defaultdict[Var, list[Binding]] = defaultdict(list)
    empty: set[Any] = set()
    for binding in bindings:
        match binding.value:
            case Call(op=Operator(memory="allocates")):
                empty.add(binding.var)
            case Call(op=Operator(memory="view" | "kills")):
                pass
            case Call():
                for var in empty.intersection(uses(binding)):
                    writers[var].append(binding)
                    empty.remove(var)
    return writers
