"""Finding the binding at which a pass changed the numbers."""

import traceback
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from workbench.analysis import check_well_formed, nested_bindings, subexpressions, uses
from workbench.analysis.state import state_users
from workbench.errors import UnsupportedError, WorkbenchError, is_user_frame
from workbench.ir import Binding, Call, Function, IRModule, PrimFunc, SeqExpr, Tuple, Var
from workbench.ops import Operator
from workbench.runtime.values import is_tensor
from workbench.tracing.alignment import enclosing_functions
from workbench.tracing.divergence import Divergence
from workbench.tracing.recording import Seen, Site, ValueRecorder, paired_sites
from workbench.tracing.runners import KernelRun, Mode
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance
from workbench.tracing.verdicts.kernel_faults import UNWRITTEN, KernelFault, kernel_fault
from workbench.tracing.verdicts.runs import NoisyRun, Runs


class _Difference(NamedTuple):
    reason: str
    expected: Any
    actual: Seen


@dataclass(frozen=True)
class Locator:
    """Runs both sides of a step again in one mode, and blames the first binding whose difference matters."""

    step: Step
    before: Runs
    mode: Mode
    tolerance: Tolerance
    nudged: Sequence[NoisyRun] = ()
    """Runs of the later stage that show how far the rounding of its new constants moves each value."""

    def difference(self, expected: Any, actual: Any) -> Divergence:
        """The divergence, given results that differ."""
        return self._located() or self._in_result(expected, actual)

    def failure(self, error: Exception) -> Divergence:
        """The divergence, given that the later stage raises. The values up to there may hold the cause."""
        return self._located() or _failure(self.step, error)

    def _located(self) -> Divergence | None:
        step, workload = self.step, self.before.workload
        before = ValueRecorder(step.before, self.mode, self.before.kernels)
        try:
            after = ValueRecorder(step.after, self.mode, self.before.kernels)
            workload.run(before)
        except WorkbenchError:
            return None
        try:
            workload.run(after)
            finished = True
        except Exception:
            finished = False
        if isinstance(step.before.functions.get(workload.function), PrimFunc) and not after.seen:
            return self._in_lone_kernel(before, after.last_kernel_run) if finished else None
        old_owners, new_owners = (enclosing_functions(side.unwidened) for side in (before, after))
        agreeing: set[Binding] = set()
        differing: list[tuple[Binding, Binding, _Difference]] = []
        for site, old_site, is_only in paired_sites(step.diff, before, after):
            binding, old, seen = site.binding, old_site.binding, after.seen[site]
            # Inlining and merging change how often a binding runs, so then any of the old values will do.
            in_turn = is_only and old_owners[old] == new_owners[binding]
            is_complete = not in_turn or len(seen) == len(before.seen[old_site])
            if found := self._first_difference(old_site, before.seen[old_site], site, seen, in_turn=in_turn):
                differing.append((binding, old, found))
            elif site.aspect == "value" and is_complete and _is_comparable(seen[0].value):
                agreeing.add(binding)
        wrong = {binding for binding, _, _ in differing}
        harmless = _harmless(step.after, agreeing - wrong) if finished else set()
        for binding, old, found in sorted(differing, key=lambda each: each[2].actual.time):
            if binding not in harmless:
                # If it is right by itself, then it was wrongly made to stand for `old`.
                blamed, owner = (
                    (old, old_owners[old]) if binding in agreeing else (binding, new_owners[binding])
                )
                reason, location = found.reason, old.origin.location or binding.origin.location
                if fault := self._in_kernel(before, found.actual.writer):
                    reason = f"{fault}: {reason}"
                values = found.expected, found.actual.value
                return Divergence(step.pass_name, blamed.var.name, reason, owner, location, step, *values)
        return None

    def _first_difference(
        self, old_site: Site, expected: Sequence[Seen], site: Site, actual: Sequence[Seen], *, in_turn: bool
    ) -> _Difference | None:
        """The first difference between the values that two bindings had, over all of their executions."""

        def difference(old_turn: int, turn: int) -> str | None:
            old, new = expected[old_turn].value, actual[turn].value
            reason = self.tolerance.difference(old, new)
            if reason and self.tolerance.allows_for_noise:
                reason = self.tolerance.difference(
                    old, new, _seen_in(self.before.noisy(self.mode), old_site, old_turn)
                )
            if (
                reason
                and self.nudged
                and not self.tolerance.difference(new, old, _seen_in(self.nudged, site, turn))
            ):
                return None
            return reason

        for turn, seen in enumerate(actual[: len(expected)] if in_turn else actual):
            old_turn = min(turn, len(expected) - 1)
            reason = difference(old_turn, turn)
            if reason and (in_turn or all(difference(other, turn) for other in range(len(expected)))):
                reason = f"its arguments differ: {reason}" if site.aspect == "arguments" else reason
                where = "" if site.device is None else f"on device {site.device}, "
                return _Difference(where + reason, expected[old_turn].value, seen)
        return None

    def _in_kernel(self, before: ValueRecorder, run: KernelRun | None) -> KernelFault | None:
        """What is wrong inside the kernel that wrote a value, if the step changed or added that kernel."""
        if run is None:
            return None
        name = run.kernel.name
        earlier = (
            before.kernel(name).function if isinstance(before.module.functions.get(name), PrimFunc) else None
        )
        if earlier is run.kernel.function:
            return None
        return kernel_fault(run, earlier, self.tolerance)

    def _in_lone_kernel(self, before: ValueRecorder, run: KernelRun | None) -> Divergence | None:
        fault = self._in_kernel(before, run)
        if fault is None or fault.reason is None:
            return None
        reason, values = f"{fault}: {fault.reason}", (fault.expected, fault.actual)
        return Divergence(
            self.step.pass_name, fault.buffer, reason, fault.kernel, fault.location, self.step, *values
        )

    def _in_result(self, expected: Any, actual: Any) -> Divergence:
        """The divergence when all bindings agree, so the function must return a different one."""
        step, names = self.step, self.before.workload.functions
        name = names[0]
        if len(names) > 1 and len(names) == len(expected) == len(actual):
            calls = zip(names, expected, actual, strict=True)
            name, expected, actual = next(call for call in calls if self.tolerance.difference(*call[1:]))
        reason = f"the result differs: {self.tolerance.difference(expected, actual)}"
        binding = None
        if isinstance(function := step.after.functions.get(name), Function):
            result = function.body.body
            if isinstance(result, Tuple) and type(expected) is tuple and len(expected) == len(result.fields):
                fields = zip(result.fields, expected, actual, strict=False)
                result = next((field for field, *pair in fields if self.tolerance.difference(*pair)), result)
            returned = set(subexpressions(result))
            binding = next((b for b in reversed(function.body.bindings) if b.var in returned), None)
        blamed, location = (binding.var.name, binding.origin.location) if binding else (None, None)
        return Divergence(step.pass_name, blamed, reason, name, location, step, expected, actual)


def reading_unwritten_memory(divergence: Divergence) -> Divergence:
    """The divergence, with a reason that says so."""
    if UNWRITTEN in divergence.reason:
        return divergence
    return replace(divergence, reason=f"it {UNWRITTEN}: {divergence.reason}")


def _failure(step: Step, error: Exception) -> Divergence:
    if not isinstance(error, WorkbenchError):
        try:
            check_well_formed(step.after)
        except WorkbenchError as cause:
            return _failure(step, cause)
        reason, (frame, _) = f"running it raises {error!r}", list(traceback.walk_tb(error.__traceback__))[-1]
        if not is_user_frame(frame):  # the module is well formed, so the gap is likely the interpreter's
            raise UnsupportedError(reason) from error
        return Divergence(step.pass_name, None, reason, step=step)
    reason = f"running it fails: {error.message}"
    return Divergence(step.pass_name, error.binding, reason, location=error.location, step=step)


def _seen_in(runs: Sequence[NoisyRun], site: Site, turn: int) -> list[Any]:
    return [seen[turn].value for run in runs if turn < len(seen := run.recorder.seen.get(site, []))]


def _is_comparable(value: Any) -> bool:
    """A cache is an object that goes on changing, so that two of them never show a difference."""
    if type(value) is tuple:
        return all(map(_is_comparable, value))
    return is_tensor(value) or callable(value) or isinstance(value, int | float | str | tuple)


def _harmless(module: IRModule, agreeing: set[Binding]) -> set[Binding]:
    """The bindings that reach a result only through others that agree, as when a pass moves a scale."""
    harmless: set[Binding] = set()
    uses_state = state_users(module)
    for function in module.relax_functions().values():
        scopes = [part for part in subexpressions(function) if isinstance(part, SeqExpr)]
        suspect: set[Any] = {use for scope in scopes for use in uses(scope.body)}
        bindings = list(nested_bindings(function))
        # What a cache is given lives on in it, whatever the function returns.
        suspect.update(binding.var for binding in bindings if uses_state(binding.value))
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
