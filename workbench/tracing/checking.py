"""Running each stage of a trace, to find the first whose results are not the original's."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workbench.analysis import check_well_formed, nested_bindings, subexpressions
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import If, IRModule, Tuple
from workbench.runtime.machine import match_arguments
from workbench.tracing.divergence import Divergence, locate, noisy_runs
from workbench.tracing.inputs import candidate_inputs, entry
from workbench.tracing.recording import Runner
from workbench.tracing.steps import Step
from workbench.tracing.tolerance import Tolerance, is_finite

_SAMPLES_OF_BRANCHES = 4


@dataclass(frozen=True)
class _Reference:
    """A module that is taken to be right, one list of arguments, and its result."""

    module: IRModule
    function: str
    args: Sequence[Any]
    result: Any

    @cached_property
    def noisy_results(self) -> list[Any]:
        return [result for _, result in noisy_runs(self.module, self.function, self.args)]

    def args_for(self, module: IRModule) -> Sequence[Any]:
        """The same arguments for a stage whose parameters a pass has bound or put in another order."""
        ours, theirs = ([p.name for p in entry(m, self.function).params] for m in (self.module, module))
        named = dict(zip(ours, self.args, strict=True))
        return [named[name] for name in theirs] if named.keys() >= set(theirs) else self.args


class Checker:
    def __init__(
        self,
        function: str,
        inputs: Sequence[Any] | None,
        sizes: Mapping[str, int],
        tolerance: Tolerance,
    ) -> None:
        self._function, self._inputs, self._sizes, self._tolerance = function, inputs, sizes, tolerance
        self.unchecked: dict[Step, str] = {}

    def first_divergence(self, original: IRModule, steps: Sequence[Step]) -> Divergence | None:
        references, last_checked = self._references(original, self._sizes), original
        for step in steps:
            if step.before is last_checked and not step.changed:
                last_checked = step.after
                continue
            try:
                if self._inputs is None and self._narrows(references[0], step.after):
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

    def _check(self, reference: _Reference, step: Step) -> Divergence | None:
        try:
            result = Runner(step.after).run(self._function, reference.args_for(step.after))
        except UnsupportedError:
            raise
        except Exception as error:
            return self._located(reference, step) or _failure(step, error)
        reason = self._tolerance.difference(reference.result, result)
        if reason and self._tolerance.is_automatic:
            reason = self._tolerance.difference(reference.result, result, reference.noisy_results)
        if reason is None:
            return None
        return self._located(reference, step) or self._in_result(step, reason, reference.result, result)

    def _located(self, reference: _Reference, step: Step) -> Divergence | None:
        if self._function not in step.after or not step.changed:
            return None
        args = reference.args_for(step.before), reference.args_for(step.after)
        try:
            return locate(step, self._function, args, self._tolerance)
        except UnsupportedError:  # the stage before could not run
            return None

    def _in_result(self, step: Step, reason: str, expected: Any, actual: Any) -> Divergence:
        """Every binding is as it was, so the function returns another value."""
        function = entry(step.after, self._function)
        result = function.body.body
        if isinstance(result, Tuple) and type(expected) is tuple and len(expected) == len(actual):
            differences = map(self._tolerance.difference, expected, actual)
            result = next(
                (field for field, found in zip(result.fields, differences, strict=True) if found), result
            )
        returned = set(subexpressions(result))
        binding = next((b for b in reversed(function.body.bindings) if b.var in returned), None)
        name, location = (binding.var.name, binding.origin.location) if binding else (None, None)
        reason = f"the result differs: {reason}"
        return Divergence(step.pass_name, name, reason, self._function, location, step, expected, actual)

    def _narrows(self, reference: _Reference, module: IRModule) -> bool:
        """Whether a pass has bound a parameter or a size, to a value that made-up inputs cannot know."""
        if self._function not in module:
            return False
        args = reference.args_for(module)
        try:
            match_arguments(self._function, entry(module, self._function), args, {})
        except WorkbenchError:
            return True
        return len(args) < len(reference.args)

    def _references(self, module: IRModule, sizes: Mapping[str, int]) -> list[_Reference]:
        if self._inputs is not None:
            return [self._reference(module, self._inputs)]
        functions = module.relax_functions().values()
        branches = any(isinstance(b.value, If) for function in functions for b in nested_bindings(function))
        return [self._made_up(module, sizes, seed) for seed in range(_SAMPLES_OF_BRANCHES if branches else 1)]

    def _reference(self, module: IRModule, args: Sequence[Any]) -> _Reference:
        return _Reference(module, self._function, args, Runner(module).run(self._function, args))

    def _made_up(self, module: IRModule, sizes: Mapping[str, int], seed: int) -> _Reference:
        """The first candidate that gives finite results, since NaN would hide a difference."""
        ran, errors = [], []
        for args in candidate_inputs(entry(module, self._function), sizes, seed):
            try:
                ran.append(self._reference(module, args))
            except WorkbenchError as error:
                errors.append(error)
            if ran and (is_finite(ran[-1].result) or len(ran) == 2):
                return ran[-1] if is_finite(ran[-1].result) else ran[0]
        if ran:
            return ran[0]
        raise type(errors[0])(
            f"`{self._function}` fails on made-up inputs, so pass `inputs`: {errors[0].message}",
            errors[0].location,
        )


def _failure(step: Step, error: Exception) -> Divergence:
    if not isinstance(error, WorkbenchError):
        try:
            check_well_formed(step.after)
        except WorkbenchError as cause:
            return _failure(step, cause)
        return Divergence(step.pass_name, None, f"running it raises {error!r}", step=step)
    reason = f"running it fails: {error.message}"
    return Divergence(step.pass_name, error.binding, reason, location=error.location, step=step)
