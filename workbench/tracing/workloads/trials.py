"""Choosing among made-up arguments by trying them on the original, whose own checks say what is valid."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, TypeVar

from workbench.analysis import nested_bindings
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir.kernel import PrimFunc, subexpressions
from workbench.runtime.kernels.inlining import with_inlined_kernels
from workbench.tracing.tolerance import is_finite
from workbench.tracing.workloads.bound_values import BoundValues, bound_anywhere
from workbench.tracing.workloads.stages import NewRunner, Stages
from workbench.tracing.workloads.synthesis.samples import RECIPES
from workbench.tracing.workloads.synthesis.sizes import LARGE, Sizes, SizeSpace, distinct
from workbench.tracing.workloads.synthesis.synthesizer import Synthesizer, size_space
from workbench.tracing.workloads.trees import Path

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
    def call(self) -> Callable[[str, Sequence[Any]], Any]:
        """Calls a function of the original."""
        assert self._new_runner is not None
        return partial(self.stages.call, self._new_runner(self.module))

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

    def candidates(
        self, name: str, all_sizes: Iterable[Sizes], seed: int = 0, given: Mapping[Path, Any] | None = None
    ) -> Iterator[tuple[Any, ...]]:
        """Lists of arguments, best first."""
        fixed = {**self.bound(name).values, **(given or {})}
        for sizes in distinct(all_sizes):
            usage = self.synthesizer.usage(name, sizes)
            for recipe in usage.recipes:
                yield self.synthesizer.arguments(usage, recipe, seed, fixed)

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
