"""Choosing among made-up arguments by trying them on the original, whose own checks say what is valid."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any, TypeVar

from workbench.analysis import nested_bindings
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir.kernel import PrimFunc, subexpressions
from workbench.runtime.kernels.inlining import with_inlined_kernels
from workbench.runtime.values import Matcher, tensors_in
from workbench.tracing.tolerance import EXACT, is_finite
from workbench.tracing.workloads.bound_values import BoundValues, bound_anywhere
from workbench.tracing.workloads.calls import Made, Workload
from workbench.tracing.workloads.stages import NewRunner, Runner, Stages
from workbench.tracing.workloads.synthesis.extremes import PEAKS, Extremes, thresholds
from workbench.tracing.workloads.synthesis.samples import RECIPES
from workbench.tracing.workloads.synthesis.sizes import LARGE, Sizes, SizeSpace, distinct
from workbench.tracing.workloads.synthesis.synthesizer import Synthesizer, Usage, parameter_types, size_space
from workbench.tracing.workloads.trees import Path, part_at

Candidate = TypeVar("Candidate")

_MAX_GUESSES, _GUESSED_PARTS = 128, 2048


class NoInputs(UnsupportedError):
    """No arguments that were made up for a function let it run."""


class Trials:
    """Candidate arguments for the functions of a trace's original."""

    def __init__(self, stages: Stages, sizes: Mapping[str, int], new_runner: NewRunner | None) -> None:
        self.stages, self.module, self.sizes = stages, stages.modules[0], sizes
        self.synthesizer = Synthesizer(with_inlined_kernels(self.module))
        self._new_runner = new_runner
        self._bound: dict[str, BoundValues] = {}

    @cached_property
    def _runner(self) -> Runner:
        assert self._new_runner is not None
        return self._new_runner(self.module)

    @cached_property
    def has_kernels(self) -> bool:
        """Whether any stage has one."""
        return any(isinstance(f, PrimFunc) for each in self.stages.modules for f in each.functions.values())

    def call(self, name: str, args: Sequence[Any]) -> Any:
        """Calls a function of the original."""
        return self.stages.call(self._runner, name, args)

    def bound(self, name: str) -> BoundValues:
        """What later passes bind. The earlier stages get the same values, so that all can be compared."""
        if name not in self._bound:
            self._bound[name] = bound_anywhere(self.stages.modules, name)
        return self._bound[name]

    def space(self, name: str) -> SizeSpace:
        bound = self.bound(name)
        # The shape of a bound tensor cannot give way to the user's sizes.
        fixed = {**self.sizes, **bound.sizes} if bound.values else {**bound.sizes, **self.sizes}
        return size_space(self.module[name], fixed)

    def usage_of(self, name: str, args: Sequence[Any]) -> Usage:
        """At the sizes that these made-up arguments have."""
        space, matcher = self.space(name), Matcher({})
        for struct_info, arg in zip(parameter_types(self.module[name]), args, strict=True):
            with suppress(WorkbenchError):  # a size such as `n + 1` may come before `n`
                matcher.match(struct_info, arg, name)
        sizes = {symbol: int(matcher.env.get(symbol, size)) for symbol, size in next(space.small()).items()}
        return self.synthesizer.usage(name, sizes)

    def candidates(
        self, name: str, all_sizes: Iterable[Sizes], seed: int = 0, given: Mapping[Path, Any] | None = None
    ) -> Iterator[tuple[Any, ...]]:
        """Lists of arguments, best first."""
        fixed = {**self.bound(name).values, **(given or {})}
        for sizes in distinct(all_sizes):
            usage = self.synthesizer.usage(name, sizes)
            for recipe in usage.recipes:
                yield self.synthesizer.arguments(usage, recipe, seed, fixed)

    def extremes(self, usage: Usage, usual: Sequence[Any], sign: int = 0) -> Iterator[tuple[Any, ...]]:
        """The `usual` arguments with extreme values where their use allows, the largest first."""
        if usage.recurses:  # the values may decide how deep
            return
        parts = {path: part_at(usual, path) for path in usage.domains}
        fixed = {path: x for path, x in parts.items() if isinstance(x, Made)} | self.bound(usage.name).values
        for peak, reached in self._thresholds_by_peak.items():
            recipe = replace(RECIPES[0], extremes=Extremes(peak, reached, sign))
            args = self.synthesizer.arguments(usage, recipe, 0, fixed)
            if EXACT.difference(tuple(usual), args):
                yield args

    def first_sound(self, workloads: Iterable[Workload]) -> Iterator[Workload]:
        """The first whose results are finite and not empty. If none is, the program is not meant for them."""
        for workload in workloads:
            try:
                result = workload.run(self._runner)
            except Exception:  # a function that the user registered may raise anything
                continue
            if is_finite(result) and all(tensor.size for tensor in tensors_in(result)):
                yield workload
                return

    @cached_property
    def _thresholds_by_peak(self) -> dict[float, tuple[float, ...]]:
        found = thresholds(self.stages.modules)
        return {peak: tuple(x for x in found if peak == PEAKS[0] or abs(x) <= peak) for peak in PEAKS}

    def guesses(self, name: str) -> Iterator[tuple[Any, ...]]:
        """The last resort: many other sizes, each with the best values. A long function gets fewer."""
        function = self.module[name]
        parts = (
            subexpressions(function.body) if isinstance(function, PrimFunc) else nested_bindings(self.module)
        )
        count = min(_MAX_GUESSES, _GUESSED_PARTS // (1 + sum(1 for _ in parts)))
        for sizes in distinct(self.space(name).guesses(count)):
            yield next(self.candidates(name, [sizes]))

    def largest(self, name: str, sizes_at: Callable[[int], Sizes], budget: int) -> int | None:
        """The largest of the large sizes at which a call makes no more than `budget` stores."""

        def is_cheap(size: int) -> bool:
            usage = self.synthesizer.usage(name, sizes_at(size))
            return usage.work <= budget and not usage.recurses

        return max(takewhile(is_cheap, LARGE), default=None)


def first_suitable(name: str, candidates: Iterable[Candidate], run: Callable[[Candidate], Any]) -> Candidate:
    """The first whose results are finite, since NaN would hide a difference, or else the first that runs."""
    ran, errors = [], []
    try:
        for candidate in candidates:
            try:
                if is_finite(run(candidate)):
                    return candidate
                ran.append(candidate)
            except UnsupportedError:  # no arguments would help, and the trace will say what is lacking
                return candidate
            except MemoryError:
                raise
            except Exception as error:  # a function that the user registered may raise anything
                errors.append(error.message if isinstance(error, WorkbenchError) else repr(error))
            if len(ran) == len(RECIPES):
                break
    except (WorkbenchError, MemoryError) as error:
        errors.append(error.message if isinstance(error, WorkbenchError) else "they do not fit in memory")
    if ran:
        return ran[0]
    raise NoInputs(f"`{name}` fails on made-up inputs, so pass `inputs`: {errors[0]}")
