"""Finding the binding at which a pass changed the numbers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.analysis import nested_bindings, subexpressions, uses
from workbench.errors import Location
from workbench.ir import Binding, Call, IRModule, SeqExpr, Var
from workbench.ops import Operator
from workbench.tracing.alignment import enclosing_functions
from workbench.tracing.recording import Seen, ValueRecorder, noisy_runs
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance


@dataclass(frozen=True, slots=True)
class Divergence:
    """The first pass that changes the results, and the first binding whose value it changes."""

    pass_name: str
    binding: str | None
    """The binding's name. It is None only if the pass or its result failed outside any binding."""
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


def locate(
    step: Step, function: str, args: tuple[Sequence[Any], Sequence[Any]], tolerance: Tolerance
) -> Divergence | None:
    """Run both sides of a step on their `args`, and blame the first binding whose difference matters."""
    before, after = ValueRecorder(step.before), ValueRecorder(step.after)
    before.run(function, args[0])
    try:
        after.run(function, args[1])
        finished = True
    except Exception:  # the values so far may hold the cause
        finished = False
    noisy = [run for run, _ in noisy_runs(step.before, function, args[0])] if tolerance.is_automatic else []
    old_owners, new_owners, listed = map(enclosing_functions, (before.module, after.module, step.after))
    agreeing: set[Binding] = set()
    differing: list[tuple[Binding, Binding, _Difference]] = []
    for (binding, aspect), seen in after.seen.items():
        # TVM's local view runs only once it is lowered, and the diff knows nothing of those bindings.
        counterparts = step.diff.counterparts(binding) if binding in listed else []
        for old in (old for old in counterparts if (old, aspect) in before.seen):
            if aspect == "arguments" and not _same_callee(old, binding):
                continue
            # Inlining and merging change how often a binding runs, so then any of the old values will do.
            in_turn = old_owners[old] == new_owners[binding] and len(counterparts) == 1
            noise = [run.seen.get((old, aspect), []) for run in noisy]
            if found := _first_difference(before.seen[old, aspect], seen, noise, tolerance, in_turn=in_turn):
                reason = f"its arguments differ: {found.reason}" if aspect == "arguments" else found.reason
                differing.append((binding, old, found._replace(reason=reason)))
            elif aspect == "value" and not (in_turn and len(seen) != len(before.seen[old, aspect])):
                agreeing.add(binding)
    wrong = {binding for binding, _, _ in differing}
    harmless = _harmless(step.after, agreeing - wrong) if finished else set()
    for binding, old, found in sorted(differing, key=lambda each: each[2].time):
        if binding not in harmless:
            # If it is right by itself, then it was wrongly made to stand for `old`.
            blamed, owner = (old, old_owners[old]) if binding in agreeing else (binding, new_owners[binding])
            location = old.origin.location or binding.origin.location
            name, (_, reason, expected, actual) = blamed.var.name, found
            return Divergence(step.pass_name, name, reason, owner, location, step, expected, actual)
    return None


class _Difference(NamedTuple):
    time: int
    reason: str
    expected: Any
    actual: Any


def _first_difference(
    expected: Sequence[Seen],
    actual: Sequence[Seen],
    noisy: Sequence[Sequence[Seen]],
    tolerance: Tolerance,
    *,
    in_turn: bool,
) -> _Difference | None:
    """The first difference between the values that two bindings had, over all of their executions."""

    def difference(turn: int, value: Any) -> str | None:
        noise = [run[turn].value for run in noisy if turn < len(run)]
        return tolerance.difference(expected[turn].value, value, noise)

    for turn, (time, value) in enumerate(actual[: len(expected)] if in_turn else actual):
        turn = min(turn, len(expected) - 1)
        reason = difference(turn, value)
        if reason and (in_turn or all(difference(other, value) for other in range(len(expected)))):
            return _Difference(time, reason, expected[turn].value, value)
    return None


def _same_callee(old: Binding, new: Binding) -> bool:
    assert isinstance(old.value, Call) and isinstance(new.value, Call)
    names = (getattr(call.op, "name", None) for call in (old.value, new.value))
    return len(set(names)) == 1 and len(old.value.args) == len(new.value.args)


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
