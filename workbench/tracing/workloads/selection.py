"""The workloads of a trace: the user's calls, or made-up ones for every function that it checks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from workbench.analysis import nested_bindings
from workbench.analysis.caching import once_per_module
from workbench.errors import WorkbenchError
from workbench.ir import If, IRModule, PrimFunc
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Buffer
from workbench.runtime.builtins import states_in
from workbench.runtime.kernels.inlining import with_inlined_kernels
from workbench.runtime.values import Matcher
from workbench.symbolic import evaluate
from workbench.tir.initialization import initialized_buffers
from workbench.tracing.workloads.bound_values import bound_anywhere
from workbench.tracing.workloads.calls import Scripted, Session, SingleCall, Turn, Unavailable, Workload
from workbench.tracing.workloads.request import Arguments, Request, default_function, wrong_arguments
from workbench.tracing.workloads.sessions import arguments_from_cache, sessions
from workbench.tracing.workloads.stages import NewRunner, Stages
from workbench.tracing.workloads.synthesis.sizes import whole_tiles
from workbench.tracing.workloads.trees import types_of
from workbench.tracing.workloads.trials import NoInputs, Trials, first_suitable

_PACKED_CONVENTION = 1
"""The `calling_conv` that TVM's `MakePackedAPI` gives a kernel."""
_SAMPLES_OF_BRANCHES = 4
_LARGE_BUDGET = 2**18
"""The stores that a call may make at the larger of its two sizes."""


def workloads(
    modules: Sequence[IRModule], request: Request, new_runner: NewRunner, pass_names: Sequence[str] = ()
) -> list[Workload]:
    """What to run on each of `modules`: the original, and then the results of the named passes."""
    stages = Stages(modules, pass_names, trusts_arguments=request.is_given)
    if request.script:
        return [Scripted(request.script, stages)]
    if request.arguments:
        turns = [Turn(name, _completed(modules, name, args)) for name, args in request.arguments.items()]
        if states_in([turn.args for turn in turns]):
            return [Session((), turns, stages)]
        return [SingleCall(turn.function, turn.args, stages) for turn in turns]
    if request.function is not None and request.function not in modules[0]:
        return [Unavailable(request.function, f"`{request.function}` is removed")]
    trials, names = Trials(stages, request.sizes, new_runner), request.functions(modules[0])
    stateful = sessions(trials, names)
    stateless = (each for name in names if name not in stateful for each in _made_up(trials, name))
    shared = dict.fromkeys(stateful.values())
    extreme = (x for each in shared if isinstance(each, Session) for x in _extreme_session(trials, each))
    return [*stateless, *shared, *extreme]


def kernel_workloads(modules: Sequence[IRModule], name: str, new_runner: NewRunner) -> list[Workload]:
    """Calls of one kernel alone, made up for the first of `modules`."""
    return workloads(modules, Request(name), new_runner)


def first_call(module: IRModule, request: Request) -> SingleCall:
    """The user's call, or the likeliest made-up one. Nothing is run to choose it."""
    if request.script or len(request.arguments) > 1:
        raise WorkbenchError("only one call can be run here, so give the arguments of one function")
    for name, args in request.arguments.items():
        return SingleCall(name, _completed([module], name, args))
    name, trials = request.function or default_function(module), Trials(Stages([module]), request.sizes, None)
    return SingleCall(name, next(trials.candidates(name, trials.space(name).small())))


def _made_up(trials: Trials, name: str) -> Iterator[Workload]:
    """Small calls, several if there are branches to take, and then calls with other sizes and values."""
    if isinstance(trials.module[name], PrimFunc) and (known := arguments_from_cache(trials, name)):
        yield SingleCall(name, known, trials.stages)
        return
    if trials.module[name].attrs.get("calling_conv") == _PACKED_CONVENTION:
        reason = "takes its arguments through TVM's packed C interface, which only TVM's own runtime can call"
        yield Unavailable(name, f"`{name}` {reason}")
        return
    space, run = trials.space(name), partial(trials.call, name)

    def call(candidates: Iterable[tuple[Any, ...]]) -> SingleCall:
        return SingleCall(name, first_suitable(name, candidates, run), trials.stages)

    try:
        yield (first := call(chain(trials.candidates(name, space.small()), trials.guesses(name))))
    except NoInputs as error:
        yield Unavailable(name, error.message)
        return
    for seed in range(1, _sample_count(trials.module, name)):
        with suppress(NoInputs):
            yield call(trials.candidates(name, space.small(seed), seed))
    edges = [space.ones()] if space.free else []
    if space.free and trials.has_kernels and (size := trials.largest(name, space.large, _LARGE_BUDGET)):
        equal = (space.cycling([each], are_totals=False) for each in (size, whole_tiles(size)))
        with suppress(NoInputs):
            yield call(trials.candidates(name, [space.large(size), *equal]))
        edges.append(space.multiples(whole_tiles(size)))
    for edge in edges:
        # A size that leaves a slice or a window empty is below those that the function is meant for.
        all_sizes = (sizes for sizes in edge if not trials.synthesizer.usage(name, sizes).has_empty_tensors)
        yield from trials.first_sound(
            replace(first, args=args) for args in trials.candidates(name, all_sizes)
        )
    yield from _extreme_calls(trials, first)


def _extreme_calls(trials: Trials, usual: SingleCall) -> Iterator[Workload]:
    """With values of both signs. A maximum also gets only negative ones, and a minimum only positive ones."""
    usage = trials.usage_of(usual.function, usual.args)
    for sign in (0, *(sign for sign, op in ((-1, "max"), (1, "min")) if op in usage.combiners)):
        candidates = trials.extremes(usage, usual.args, sign)
        yield from trials.first_sound(replace(usual, args=args, is_extreme=True) for args in candidates)


def _extreme_session(trials: Trials, usual: Session) -> Iterator[Workload]:
    """Only the first call, which meets the weights and most of the kernels."""
    turn = usual.turns[0]
    candidates = trials.extremes(trials.usage_of(turn.function, turn.args), turn.args)
    return trials.first_sound(
        replace(usual, turns=[turn._replace(args=args)], is_extreme=True) for args in candidates
    )


def _sample_count(module: IRModule, name: str) -> int:
    if isinstance(kernel := module[name], PrimFunc):  # a scalar may be a flag
        has_scalar = any(not isinstance(p, Buffer) and p not in kernel.size_symbols for p in kernel.params)
        return 1 + has_scalar
    return _SAMPLES_OF_BRANCHES if _has_branches(module) else 1


@once_per_module
def _has_branches(module: IRModule) -> bool:
    return any(isinstance(binding.value, If) for binding in nested_bindings(module))


def _completed(modules: Sequence[IRModule], name: str, args: Arguments) -> tuple[Any, ...]:
    """The user may leave out the outputs of a kernel, and the parameters that a pass binds."""
    function = with_inlined_kernels(modules[0])[name]
    names = [param.name for param in function.params]
    if len(args) == len(names):
        return tuple(args[each] for each in names) if isinstance(args, Mapping) else tuple(args)
    if isinstance(function, PrimFunc):
        outputs = initialized_buffers(function)
        optional = {position: None for position, param in enumerate(function.params) if param in outputs}
    else:
        optional = {path[0]: x for path, x in bound_anywhere(modules, name).values.items() if len(path) == 1}
    if isinstance(args, Mapping):
        given = {position: args[each] for position, each in enumerate(names) if each in args}
        if len(given | optional) < len(names):
            raise wrong_arguments(name, names)
    elif len(args) + len(optional) == len(names):
        given = dict(zip((at for at in range(len(names)) if at not in optional), args, strict=True))
    else:
        return tuple(args)  # the call will say what is wrong
    if isinstance(function, PrimFunc):
        optional = _outputs(function, given)
    return tuple(value for _, value in sorted((optional | given).items()))


def _outputs(kernel: PrimFunc, given: Mapping[int, Any]) -> dict[int, Any]:
    """Arrays for the buffers that are not given, with the sizes that the others imply."""
    matcher, types = Matcher({}), types_of(kernel)
    for position, value in given.items():
        matcher.match(types[position], value, kernel.params[position].name)
    return {
        position: np.zeros([evaluate(size, matcher.env) for size in param.shape], numpy_dtype(param.dtype))
        for position, param in enumerate(kernel.params)
        if position not in given and isinstance(param, Buffer)
    }
