"""The ways to run one call on a mesh, from its sharding factors, each with its price."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

from workbench.ir import (
    BaseFunc,
    Call,
    Expr,
    GlobalVar,
    IRModule,
    PrimFunc,
    StructInfo,
    Tuple,
    Var,
    leaves,
)
from workbench.ir.relations import substitute_symbols, with_sizes
from workbench.ops import Operator
from workbench.planning.charges import kernel_of
from workbench.planning.hardware import call_seconds
from workbench.planning.kernels import Work, kernel_work
from workbench.planning.search.prices import Passage, Prices, Sized
from workbench.planning.search.space import Space
from workbench.planning.sizes import bound, total
from workbench.sharding.blocks import retyped, tensors_in
from workbench.sharding.graph import Edge
from workbench.sharding.local_calls import factors_of, local_call
from workbench.sharding.routes import Axes, Splits
from workbench.sharding.strategy import Lying, Strategy, can_split
from workbench.symbolic import Dim, Symbol, exact_quotient


@dataclass(frozen=True, slots=True)
class Option:
    """One way to run a call, or to store a tensor."""

    layouts: tuple[Splits, ...]
    """How the operands must lie, and then how the results are left."""
    cutting: dict[Hashable, Axes] = field(default_factory=dict)
    seconds: float = 0.0
    """Of the call, and of combining and placing its results."""
    made_bytes: int = 0
    """The results and the scratch."""
    masks: tuple[int, ...] = ()
    """For each operand, the bytes of the copy in which its padding is blanked, or 0."""
    landing_bytes: int = 0
    """The most that the results take while they are combined and placed."""

    @property
    def split_count(self) -> int:
        return sum(len(axes) for layout in self.layouts for axes in layout)

    def working_bytes(self, stay: Sequence[bool]) -> int:
        """The most that the call holds besides its operands. A copy replaces one that does not `stay`."""
        extra = most = 0
        for mask, stays in zip(self.masks, stay, strict=True):
            most, extra = max(most, extra + mask), extra + mask * stays
        return max(most, extra + self.made_bytes)


@dataclass(frozen=True, slots=True)
class SizedCall:
    module: IRModule
    call: Call
    edge: Edge
    tensors: Sequence[Sized]
    """The operands, and then the results."""
    fixed: Sequence[Splits | None]
    """For each result, the layout that the program demands of it."""
    sizes: Mapping[Symbol, Dim]

    @property
    def is_view(self) -> bool:
        return getattr(self.call.op, "memory", None) == "view"


def call_options(site: SizedCall, space: Space, prices: Prices) -> list[Option]:
    return list(_Options(site, space, prices))


class _Options:
    def __init__(self, site: SizedCall, space: Space, prices: Prices) -> None:
        self._site, self._space, self._prices = site, space, prices
        self._factors, self._count = site.edge.factors, len(site.edge.operands)
        self._labels = [labels for _, labels in site.edge.labelled]
        self._works: dict[frozenset[tuple[Hashable, int]], tuple[float, int]] = {}

    def __iter__(self) -> Iterator[Option]:
        site, prices, count = self._site, self._prices, self._count
        for strategy in self._strategies():
            layouts = tuple(map(strategy.splits, self._labels))
            computed = sum(map(prices.held, site.tensors[count:], layouts[count:]))
            seconds, scratch = self._work(strategy, layouts)
            masks = self._masks(strategy, layouts)
            seconds += prices.copy_seconds(sum(map(sum, masks)))
            for landing in product(*self._landings(strategy)):
                passages = [passage for _, passage in landing]
                yield Option(
                    (*layouts[:count], *(target for target, _ in landing)),
                    strategy.cutting,
                    seconds + sum(passage.seconds for passage in passages),
                    0 if site.is_view else computed + scratch,
                    tuple(max(copies, default=0) for copies in masks),
                    _landing_bytes(passages),
                )

    def _strategies(self) -> Iterator[Strategy]:
        labelled = [(Lying(tensor.whole, ()), labels) for tensor, labels in self._site.edge.labelled]
        sizes: dict[Hashable, int] = {}
        for tensor, labels in zip(self._site.tensors, self._labels, strict=True):
            sizes |= {f: size for f, size in zip(labels, tensor.shape, strict=True) if f is not None}
        for cutting in self._space.cuttings(sizes):
            strategy = Strategy(self._space.mesh, self._factors, cutting)
            if all(can_split(strategy, factor, labelled) for factor in cutting):
                yield strategy

    def _landings(self, strategy: Strategy) -> Iterator[list[tuple[Splits, Passage]]]:
        """For each result, where it may be left. Parts of a sum can be combined into any layout."""
        site = self._site
        results = zip(site.edge.labelled[self._count :], site.tensors[self._count :], site.fixed, strict=True)
        for (result, labels), tensor, fixed in results:
            made = strategy.result(result.whole, labels)
            targets: Sequence[Splits] = [made.splits]
            if made.pending and fixed is not None:
                targets = [fixed]
            elif made.pending and self._combines_last:
                targets = self._space.reachable(made.splits, self._space.layouts(tensor), made.pending)
            yield [
                (target, self._prices.passage(tensor, made.splits, target, made.pending, made.reduction))
                for target in targets
            ]

    @cached_property
    def _combines_last(self) -> bool:
        """Not so for a fused kernel that is cut in two around its all-reduce."""
        site = self._site
        uncut = factors_of(site.module, site.call, site.call.struct_info, may_cut=False)
        return len(site.fixed) == 1 and uncut is not None and uncut.reduction is not None

    def _masks(self, strategy: Strategy, layouts: Sequence[Splits]) -> list[list[int]]:
        """For each operand, the bytes of a copy for every dimension whose padding must not be summed."""
        summed = () if self._factors.reduction in ("min", "max") else strategy.reduced
        return [
            [
                self._prices.held(tensor, splits)
                for label, size in zip(labels, tensor.dims, strict=True)
                if label in summed and exact_quotient(size, strategy.parts(label)) is None
            ]
            for tensor, labels, splits in zip(
                self._site.tensors, self._factors.operands, layouts, strict=False
            )
        ]

    def _work(self, strategy: Strategy, layouts: Sequence[Splits]) -> tuple[float, int]:
        """One device's seconds and scratch. Which axes make the parts does not matter to them."""
        parts = frozenset((factor, strategy.parts(factor)) for factor in strategy.cutting)
        if parts not in self._works:
            work = Work(0, [], 0) if self._site.is_view else self._local_work(strategy, layouts)
            operations, touched, scratch = map(
                self._number, (work.operations, work.touched_bytes, work.scratch)
            )
            self._works[parts] = call_seconds(self._prices.hardware, operations, touched), scratch
        return self._works[parts]

    def _local_work(self, strategy: Strategy, layouts: Sequence[Splits]) -> Work:
        site, op = self._site, self._site.call.op
        nbytes = list(map(self._prices.held, site.tensors, layouts))
        read, written = nbytes[: self._count], sum(nbytes[self._count :])
        if not isinstance(op, Operator) or op.on_host or not all(x.itemsize for x in site.tensors):
            return Work(0, read, written)
        blocks = (
            with_sizes(tensor.whole, self._prices.block(sized, splits))
            for (tensor, _), sized, splits in zip(site.edge.labelled, site.tensors, layouts, strict=True)
        )
        args = _as_blocks(Tuple(site.call.args), blocks)
        result, kernel = retyped(site.call.struct_info, blocks), kernel_of(site.module, site.call)

        def take_kernel(name: str, local: BaseFunc) -> GlobalVar:
            nonlocal kernel
            assert isinstance(local, PrimFunc)
            kernel = local
            return GlobalVar(name, local.struct_info)

        assert isinstance(args, Tuple)
        local = local_call(site.module, take_kernel, site.call, args, strategy, result)
        if kernel is None:
            return Work(self._number(op.operations(local, result)), read, written)
        given = leaves(substitute_symbols(Tuple(local.args).struct_info, site.sizes))
        return kernel_work(kernel, [*given, *tensors_in(result)])

    def _number(self, count: "Dim | None") -> int:
        known = bound(total([count]), self._site.sizes)
        return known if isinstance(known, int) else 0


def _as_blocks(operand: Expr, types: Iterator[StructInfo]) -> Expr:
    if isinstance(operand, Tuple):
        return Tuple(tuple(_as_blocks(each, types) for each in operand.fields))
    has_tensors = next(tensors_in(operand.struct_info), None) is not None
    return Var("block", retyped(operand.struct_info, types)) if has_tensors else operand


def _landing_bytes(passages: Sequence[Passage]) -> int:
    """The results move one after the other."""
    held, most = sum(each.blocks[0] for each in passages), 0
    for each in passages:
        if len(each.blocks) > 1:
            most = max(most, held + each.extra_bytes(source_stays=False))
            held += each.blocks[-1] - each.blocks[0]
    return most
