"""The reference runs: calls of the original module, with which every stage of a trace is compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from workbench.analysis import nested_bindings, reachable, uses
from workbench.analysis.usage import callees
from workbench.errors import WorkbenchError
from workbench.ir import Function, If, IRModule, SeqExpr
from workbench.tracing.inputs import candidate_inputs, entry
from workbench.tracing.recording import Runner, noisy_runs
from workbench.tracing.tolerance import is_finite

_SAMPLES_OF_BRANCHES = 4


@dataclass(frozen=True)
class Reference:
    """A module that is taken to be right, one call of it, and its result."""

    module: IRModule
    function: str
    args: Sequence[Any]
    result: Any
    scopes_run: set[SeqExpr]

    @classmethod
    def of(cls, module: IRModule, function: str, args: Sequence[Any]) -> "Reference":
        runner = Runner(module)
        return cls(module, function, args, runner.run(function, args), runner.scopes_run)

    @cached_property
    def noisy_results(self) -> list[Any]:
        return [result for _, result in noisy_runs(self.module, self.function, self.args)]

    def args_for(self, module: IRModule) -> Sequence[Any]:
        """The same arguments, less those whose parameters a pass has bound."""
        ours, theirs = ([p.name for p in entry(m, self.function).params] for m in (self.module, module))
        named = dict(zip(ours, self.args, strict=True))
        return [named[name] for name in theirs] if named.keys() > set(theirs) else self.args


def made_up(module: IRModule, function: str, sizes: Mapping[str, int]) -> list[Reference]:
    """One run, or several if there are branches to take."""
    branches = any(isinstance(b.value, If) for name in module for b in nested_bindings(module[name]))
    return [
        _made_up(module, function, sizes, seed) for seed in range(_SAMPLES_OF_BRANCHES if branches else 1)
    ]


def _made_up(module: IRModule, function: str, sizes: Mapping[str, int], seed: int) -> Reference:
    """The first candidate that gives finite results, since NaN would hide a difference."""
    ran, errors = [], []
    # A recursion that counts down would never end from a negative number.
    for args in candidate_inputs(entry(module, function), sizes, seed, signed=not _recurses(module)):
        try:
            ran.append(Reference.of(module, function, args))
        except WorkbenchError as error:
            errors.append(error)
        if ran and (is_finite(ran[-1].result) or len(ran) == 3):
            break
    if ran:
        return ran[-1] if is_finite(ran[-1].result) else ran[0]
    message = f"`{function}` fails on made-up inputs, so pass `inputs`: {errors[0].message}"
    raise type(errors[0])(message, errors[0].location)


def _recurses(module: IRModule) -> bool:
    for name, function in module.relax_functions().items():
        local = (b for b in nested_bindings(function) if isinstance(b.value, Function))
        if name in reachable(module, callees(function)) or any(b.var in uses(b.value) for b in local):
            return True
    return False


def blind_spots(module: IRModule, references: Sequence[Reference]) -> Iterator[str]:
    """Describes what these runs do not cover: code that never ran, and results that are not finite."""
    run = set().union(*(reference.scopes_run for reference in references))
    for name in dict.fromkeys(each.function for each in references if not is_finite(each.result)):
        yield f"the result of `{name}` is not all finite, and any NaN counts as equal to any other"
    for name, function in module.relax_functions().items():
        if function.body not in run and not function.is_private:
            yield f"`{name}` never ran"
        for binding in nested_bindings(function):
            if isinstance(choice := binding.value, If):
                taken = [arm in run for arm in (choice.true_branch, choice.false_branch)]
                if any(taken) and not all(taken):
                    idle = "false" if taken[0] else "true"
                    yield f"the {idle} arm of `{binding.var.name}` in `{name}` never ran"
