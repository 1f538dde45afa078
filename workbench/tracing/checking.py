"""Differential testing of a trace: running each stage, to find the first whose results differ."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from workbench.analysis import check_well_formed, subexpressions
from workbench.analysis.missing_data import require_data
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import IRModule, Tuple
from workbench.progress import Progress, tracked
from workbench.runtime.machine import match_arguments
from workbench.tracing.divergence import Divergence, locate
from workbench.tracing.inputs import entry
from workbench.tracing.recording import Runner
from workbench.tracing.references import Reference, blind_spots, made_up
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance


class ValueChecker:
    def __init__(
        self,
        function: str,
        inputs: Sequence[Any] | None,
        sizes: Mapping[str, int],
        tolerance: Tolerance,
        *,
        checks_all: bool,
    ) -> None:
        self.function, self._inputs, self.sizes, self.tolerance = function, inputs, sizes, tolerance
        self.checks_all = checks_all
        self.unchecked: dict[Step, str] = {}
        self.blind_spots: list[str] = []

    def first_divergence(self, original: IRModule, steps: Sequence[Step]) -> Divergence | None:
        try:
            require_data(original)
        except UnsupportedError as error:
            self.unchecked = dict.fromkeys(steps, f"in the original, {error.message}")
            return None
        with Progress("Running the original"):
            references, last_checked = self._references(original, self.sizes), original
        self.blind_spots = list(blind_spots(original, references))
        for step in tracked("Comparing values", steps, lambda step: f"after {step.pass_name}"):
            if step.before is last_checked and not step.changed:
                last_checked = step.after
                continue
            try:
                require_data(step.after)
                if self._inputs is None and any(self._narrows(each, step.after) for each in references):
                    self.unchecked[step] = (
                        "it narrows the signature, so the made-up inputs do not fit both sides"
                    )
                    references = self._references(step.after, {})
                elif found := next(filter(None, (self._check(each, step) for each in references)), None):
                    return found
                last_checked = step.after
            except UnsupportedError as error:
                self.unchecked[step] = error.message
        return None

    def _check(self, reference: Reference, step: Step) -> Divergence | None:
        try:
            result = Runner(step.after).run(reference.function, reference.args_for(step.after))
        except UnsupportedError:
            raise
        except Exception as error:
            return self._located(reference, step) or _failure(step, error)
        reason = self.tolerance.difference(reference.result, result)
        if reason and self.tolerance.is_automatic:
            reason = self.tolerance.difference(reference.result, result, reference.noisy_results)
        if reason is None:
            return None
        return self._located(reference, step) or self._in_result(reference, step, reason, result)

    def _located(self, reference: Reference, step: Step) -> Divergence | None:
        if reference.function not in step.after or not step.changed:
            return None
        args = reference.args_for(step.before), reference.args_for(step.after)
        try:
            return locate(step, reference.function, args, self.tolerance)
        except UnsupportedError:  # the stage before could not run
            return None

    def _in_result(self, reference: Reference, step: Step, reason: str, actual: Any) -> Divergence:
        """The divergence when all bindings agree, so the function must return a different one."""
        function, expected = entry(step.after, reference.function), reference.result
        result = function.body.body
        if isinstance(result, Tuple) and type(expected) is tuple and len(expected) == len(actual):
            differences = map(self.tolerance.difference, expected, actual)
            result = next(
                (field for field, found in zip(result.fields, differences, strict=True) if found), result
            )
        returned = set(subexpressions(result))
        binding = next((b for b in reversed(function.body.bindings) if b.var in returned), None)
        name, location = (binding.var.name, binding.origin.location) if binding else (None, None)
        reason = f"the result differs: {reason}"
        return Divergence(step.pass_name, name, reason, reference.function, location, step, expected, actual)

    def _narrows(self, reference: Reference, module: IRModule) -> bool:
        """Whether a pass has bound a parameter or a size, to a value that made-up inputs cannot know."""
        if reference.function not in module:
            return False
        args = reference.args_for(module)
        try:
            match_arguments(reference.function, entry(module, reference.function), args, {})
        except WorkbenchError:
            return True
        return len(args) < len(reference.args)

    def _references(self, module: IRModule, sizes: Mapping[str, int]) -> list[Reference]:
        if self._inputs is not None:
            return [Reference.of(module, self.function, self._inputs)]
        references = made_up(module, self.function, sizes)
        for name, function in module.relax_functions().items() if self.checks_all else ():
            if name != self.function and not function.is_private:
                with suppress(WorkbenchError):  # it is then listed among the blind spots
                    references += made_up(module, name, {})
        return references


def _failure(step: Step, error: Exception) -> Divergence:
    if not isinstance(error, WorkbenchError):
        try:
            check_well_formed(step.after)
        except WorkbenchError as cause:
            return _failure(step, cause)
        return Divergence(step.pass_name, None, f"running it raises {error!r}", step=step)
    reason = f"running it fails: {error.message}"
    return Divergence(step.pass_name, error.binding, reason, location=error.location, step=step)
