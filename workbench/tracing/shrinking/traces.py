"""Shrinking the module on which a pass fails."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.analysis import nested_bindings
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, Var, tensor_of
from workbench.ir.foreign import bridge
from workbench.ops.numerics import holds_floats
from workbench.runtime.values import is_tensor, map_tensors
from workbench.tracing.divergence import Divergence
from workbench.tracing.failures import Failure
from workbench.tracing.isolation import isolated
from workbench.tracing.pipelines import trace
from workbench.tracing.recording import ValueRecorder
from workbench.tracing.shrinking.modules import smallest
from workbench.tracing.traces import Trace
from workbench.transform.passes import Pass, as_pass

_DECIMALS = (0, 1, 2)
_MESSAGE_LETTERS = 60


class ShrunkTrace(Trace):
    """It is small enough to show whole, so its text ends with the bug report."""

    @cached_property
    def report(self) -> str:
        """The standalone script, or just the module where TVM is not at hand or cannot run the calls."""
        with suppress(WorkbenchError):
            return self.reproducer()
        return self.original.script()

    def __repr__(self) -> str:
        return f"{super().__repr__()}\n\n{self.report}"


def shrunk(failing: Trace) -> ShrunkTrace:
    failure = Failure.of(failing)
    passes = _passes_of(failure)
    with ExitStack() as children:
        guarded = [children.enter_context(isolated(each)) for each in passes]
        test = _Test(failure, guarded)
        if not test(failure.before):
            raise WorkbenchError(
                f"{failure.divergence.pass_name} does not fail when it is run again by itself, so there is "
                "nothing to shrink. Write a test of your own, for wb.shrink(module, still_fails)."
            )
        smallest(failure.before, test)
        test.round_inputs()
    found = test.last_failing
    # The child processes have ended, so the steps name the passes themselves.
    itself: dict[Pass | None, Pass] = dict(zip(guarded, passes, strict=True))
    steps = [replace(step, made_by=itself.get(step.made_by, step.made_by)) for step in found.steps]
    failed_pass = itself.get(found.failed_pass, found.failed_pass)
    result = ShrunkTrace(found.original, steps, found.request, found.tolerance, found.error, failed_pass)
    _ = result.findings
    return result


def _passes_of(failure: Failure) -> list[Pass]:
    """Dumps and saved traces have only the names of their passes."""
    at_hand = [(step.pass_name, step.made_by) for step in failure.steps]
    passes = []
    for name, made_by in at_hand or [(failure.divergence.pass_name, failure.trace.failed_pass)]:
        if (found := bridge("catalogue").default_pass(name) if made_by is None else made_by) is None:
            raise WorkbenchError(
                f"the trace has only the name of {name}, and TVM has no such pass that takes no arguments. "
                "Trace the pass itself, as in wb.trace([the_pass], trace.first_divergence.step.before)."
            )
        passes.append(as_pass(found))
    return passes


class _Test:
    """Whether the passes fail on a module as they did in the trace."""

    last_failing: Trace

    def __init__(self, failure: Failure, passes: list[Pass]) -> None:
        self._passes, self._symptom = passes, _symptom(failure.divergence)
        self._tolerance = failure.trace.tolerance
        self._values = _values_by_name(failure) if failure.steps else {}

    def __call__(self, module: IRModule) -> bool:
        return any(self._fails(module, inputs) for inputs in self._inputs(module))

    def round_inputs(self) -> None:
        """Short numbers make a report that can be checked by hand."""
        if self.last_failing.error:
            return
        with suppress(WorkbenchError, ValueError):
            (call,) = Failure.of(self.last_failing).witness.before
            for decimals in _DECIMALS:
                if self._fails(self.last_failing.original, {call.function: _rounded(call.args, decimals)}):
                    return

    def _inputs(self, module: IRModule) -> Iterator[Mapping[str, Any] | None]:
        """The values that the variables had in the failing run, and failing that made-up ones."""
        for name, values in self._values.items():
            with suppress(KeyError, IndexError):
                yield {name: [_fitted(values[param.name], param) for param in module[name].params]}
        yield None

    def _fails(self, module: IRModule, inputs: Mapping[str, Any] | None) -> bool:
        rtol, atol = self._tolerance.rtol, self._tolerance.atol
        try:
            traced = trace(self._passes, module, inputs, rtol=rtol, atol=atol)
            found = traced.first_divergence
        except WorkbenchError:  # the inputs do not suit this module
            return False
        if found is None or _symptom(found) != self._symptom:
            return False
        self.last_failing = traced
        return True


def _symptom(found: Divergence) -> object:
    """Without this, a wrong value would soon shrink to whichever crash is easiest to provoke."""
    if found.step is None:
        return re.sub(r"`.*?`|[^A-Za-z]", "", found.reason)[:_MESSAGE_LETTERS]
    return found.expected is None


def _values_by_name(failure: Failure) -> dict[str, dict[str, Any]]:
    """For the function that fails, the values of its parameters, and of the bindings that may become such."""
    with suppress(WorkbenchError, ValueError):  # a session's calls cannot be repeated one by one
        (call,) = failure.witness.before
        values = dict(zip(failure.before[call.function].params, call.args, strict=True))
        if call.function in failure.before.relax_functions():
            recorder = ValueRecorder(failure.before)
            recorder.run(call.function, call.args)
            seen = {
                site.binding: each[0].value for site, each in recorder.seen.items() if site.aspect == "value"
            }
            own = nested_bindings(failure.before[call.function])
            values |= {binding.var: seen[binding] for binding in own if binding in seen}
        return {call.function: {var.name: value for var, value in values.items()}}
    return {}


def _fitted(value: Any, param: Var) -> Any:
    """A corner of a tensor, for a parameter that has become smaller."""
    tensor = tensor_of(param.struct_info)
    if not is_tensor(value) or tensor is None or tensor.dims is None:
        return value
    corner = value[(0,) * (value.ndim - tensor.ndim) + (...,)]
    return corner[(*(slice(size if isinstance(size, int) else None) for size in tensor.dims), ...)]


def _rounded(args: Any, decimals: int) -> Any:
    def rounded(array: Any) -> Any:
        return (
            (np.round(array.astype(float), decimals) + 0.0).astype(array.dtype)
            if holds_floats(array)
            else array
        )

    return map_tensors(tuple(args), rounded)
