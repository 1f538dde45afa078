"""The ways to run one call on a mesh, from its sharding factors, each with its price."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product

from workbench.planning.search.prices import Passage, Prices
from workbench.planning.search.runs import Phase, Runs, SizedCall
from workbench.planning.search.space import Space
from workbench.sharding.routes import Axes, Splits
from workbench.sharding.strategy import ShardedType, Strategy, can_split


@dataclass(frozen=True, slots=True)
class Option:
    """One way to run a call, or to store a tensor."""

    layouts: tuple[Splits, ...]
    """How the operands must lie, and then how the results are left."""
    cutting: dict[Hashable, Axes] = field(default_factory=dict)
    seconds: float = 0.0
    """Of the call, and of combining and placing its results."""
    phases: Sequence[Phase] = ()
    landing_bytes: int = 0
    """The most that the results take while they are combined and placed."""

    @property
    def split_count(self) -> int:
        return sum(len(axes) for layout in self.layouts for axes in layout)

    def working_bytes(self, stay: Sequence[bool]) -> int:
        """The most that the call holds besides its operands, of which some `stay` in use after it."""
        held = (x.nbytes - sum(n for at, n in x.finished.items() if not stay[at]) for x in self.phases)
        return max(held, default=0)


def call_options(site: SizedCall, space: Space, prices: Prices) -> Iterator[Option]:
    """The first leaves every tensor whole."""
    runs, edge = Runs(site, prices), site.edge
    results = list(
        zip(edge.results, edge.factors.results, site.tensors[len(edge.operands) :], site.fixed, strict=True)
    )
    for strategy in _strategies(site, space):
        run, needs = runs.under(strategy), tuple(map(strategy.splits, edge.factors.operands))
        landings = []
        for result, labels, tensor, fixed in results:
            made = strategy.result(result.whole, labels)
            pending = () if run.is_combined else made.pending
            # Parts of a sum can be combined into any layout.
            targets: Sequence[Splits] = [fixed if pending and fixed is not None else made.splits]
            if pending and fixed is None and len(results) == 1:
                targets = space.reachable(made.splits, space.layouts(tensor), pending)
            landings.append(
                {x: prices.passage(tensor, made.splits, x, made if pending else None) for x in targets}
            )
        for left in product(*landings):
            passages = [ways[target] for ways, target in zip(landings, left, strict=True)]
            seconds = run.seconds + sum(passage.seconds for passage in passages)
            yield Option((*needs, *left), strategy.cutting, seconds, run.phases, _landing_bytes(passages))


def _strategies(site: SizedCall, space: Space) -> Iterator[Strategy]:
    labelled = [(ShardedType(tensor.whole, ()), labels) for tensor, labels in site.edge.labelled]
    sizes: dict[Hashable, int] = {}
    for tensor, (_, labels) in zip(site.tensors, labelled, strict=True):
        sizes |= {f: size for f, size in zip(labels, tensor.shape, strict=True) if f is not None}
    for cutting in space.cuttings(sizes):
        strategy = Strategy(space.mesh, site.edge.factors, cutting)
        if all(can_split(strategy, factor, labelled) for factor in cutting):
            yield strategy


def _landing_bytes(passages: Sequence[Passage]) -> int:
    """The results move one after the other."""
    held, most = sum(each.blocks[0] for each in passages), 0
    for each in passages:
        if len(each.blocks) > 1:
            most = max(most, held + each.extra_bytes(source_stays=False))
            held += each.blocks[-1] - each.blocks[0]
    return most
