"""Learning how to call an operator.

Few guesses suit a convolution. So the strategies that have made a valid call are kept, as a recipe, and later
calls vary it.
"""

import traceback
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from random import Random

from workbench.ops import Operator
from workbench.ops.signatures import Parameter
from workbench.symbolic import Dim
from workbench.tracing.fuzzing.arguments import FILLS, Fill, Strategy, signed, strategies
from workbench.tracing.fuzzing.parameters import is_optional
from workbench.tracing.fuzzing.swarms import Swarm

_GUESSES_AT_ONCE = 200
_MOST_GUESSES = 10_000
_RECENT = 24
FIRST_SIZES = (1, 1, 2, 2, 2, 2, 3, 4, 6)


@dataclass(frozen=True, slots=True)
class Recipe:
    """How to draw a call: its first tensor, and a strategy for each argument. None keeps the default."""

    dims: Sequence[Dim]
    dtype: str
    fill: Fill
    strategies: Mapping[Parameter, Strategy | None]


class Recipes:
    """What is known of one operator. `trial` draws a call by a recipe, and raises if that is not valid."""

    def __init__(self, op: Operator, random: Random, trial: Callable[[Recipe], object]) -> None:
        self._op, self._random = op, random
        self._guesses = self._search(trial)
        self.first: Recipe | None = None
        self._worked: defaultdict[frozenset[Parameter], list[Recipe]] = defaultdict(list)
        """By the arguments that were given, and so not drawn."""
        self._proven: defaultdict[Parameter, list[Strategy]] = defaultdict(list)
        """For an optional parameter, the strategies that have worked."""

    def to_try(self, given: Collection[Parameter], swarm: Swarm, count: int) -> Iterator[Recipe]:
        """Each stays closer than the last to what is known to work."""
        # The search goes on a little each time, so that a hard operator holds nothing up.
        self.first = self.first or next(filter(None, islice(self._guesses, _GUESSES_AT_ONCE)), None)
        if self.first is None:
            return
        known, explicit = (
            [self.first, *self._worked[frozenset(given)][-_RECENT:]],
            self._explicit(given, swarm),
        )
        for attempt in range(count):
            if attempt > 1:
                explicit = explicit[: min(max(len(explicit) // 2, 1), count - attempt - 1)]
            yield self._varied(self._random.choice(known), explicit, swarm, boldness=1 / (1 + attempt))

    def record(self, recipe: Recipe, given: Collection[Parameter]) -> None:
        self._worked[frozenset(given)].append(recipe)
        for each, strategy in recipe.strategies.items():
            if strategy and is_optional(each) and strategy not in self._proven[each]:
                self._proven[each].append(strategy)

    def _explicit(self, given: Collection[Parameter], swarm: Swarm) -> list[Parameter]:
        """The optional parameters to draw. Several blind guesses would hardly ever be right at once."""
        optional = [each for each in self._op.parameters if is_optional(each) and strategies(self._op, each)]
        wanted = [each for each in optional if each not in given and self._random.random() > swarm.defaults]
        self._random.shuffle(wanted)
        untried = [each for each in wanted if not self._proven[each]]
        return untried[:1] + [each for each in wanted if each not in untried]

    def _varied(self, recipe: Recipe, explicit: Sequence[Parameter], swarm: Swarm, boldness: float) -> Recipe:
        random, chosen = self._random, dict(recipe.strategies)
        required = [each for each in chosen if not is_optional(each)]
        for each in chosen:
            if each in explicit:
                is_safe = self._proven[each] and random.random() > boldness / 2
                chosen[each] = random.choice(self._proven[each] if is_safe else strategies(self._op, each))
            elif each not in required:
                chosen[each] = None
            elif random.random() < boldness * min(2.5 / len(required), 1):
                chosen[each] = random.choice(strategies(self._op, each))
        rank = swarm.rank if random.random() < boldness else len(recipe.dims)
        dims = random.choices(swarm.sizes, k=rank) if random.random() < 3 * boldness else recipe.dims
        dtype = swarm.dtype if random.random() < 2 * boldness else recipe.dtype
        return Recipe(dims, dtype, signed if random.random() < boldness else recipe.fill, chosen)

    def _search(self, trial: Callable[[Recipe], object]) -> Iterator[Recipe | None]:
        """Each guess, if it works. Later guesses build on those that got as far as a new check."""
        random = self._random
        furthest: dict[object, Recipe] = {}
        for count in range(_MOST_GUESSES):
            # Matrices come first, so that a higher rank tells that the operator needs one.
            recipe = self._guess(2 if count < 10 else random.choice([0, 1, 2, 2, 3, 3, 4, 4, 5]))
            if furthest and random.random() < 0.8:
                base = random.choice([*furthest.values()][-random.choice([1, 2, 8]) :])
                kept = {
                    each: strategy for each, strategy in base.strategies.items() if random.random() < 0.75
                }
                recipe = replace(
                    base if random.random() < 0.8 else recipe, strategies={**recipe.strategies, **kept}
                )
            try:
                trial(recipe)
            except Exception as error:
                frames = traceback.walk_tb((error.__context__ or error).__traceback__)
                furthest[tuple((frame.f_code, line) for frame, line in frames)] = recipe
                yield None
            else:
                yield recipe

    def _guess(self, rank: int) -> Recipe:
        """A recipe that keeps nearly every default, and may draw like parameters alike."""
        choose = self._random.choice
        chosen: dict[Parameter, Strategy | None] = {}
        last: dict[str, Strategy] = {}
        for each in self._op.parameters:
            options, kind = strategies(self._op, each), each.kind.describes
            if is_optional(each) and (not options or self._random.random() < 0.95):
                chosen[each] = None
            else:
                new = choose(options)
                chosen[each] = last[kind] = choose([new, last.get(kind, new)])
        dtype = choose(["float32"] * 5 + ["int64", "int8", "bool"])
        return Recipe(self._random.choices(FIRST_SIZES, k=rank), dtype, choose(FILLS), chosen)
