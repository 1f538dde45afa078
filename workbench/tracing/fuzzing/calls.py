"""Drawing a valid call of any operator, from its declaration alone.

A call is valid if the operator's inference rule takes it, and its implementation gives finite numbers. Few
guesses suit a convolution, so the strategies that have worked for an operator are kept and varied.
"""

import inspect
import math
import traceback
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from random import Random
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    Call,
    Expr,
    IRModule,
    Op,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    Tuple,
    Var,
    leaves,
)
from workbench.ir.relations import sizes_of
from workbench.ops import Operator
from workbench.ops.signatures import Parameter
from workbench.runtime.machine import Machine
from workbench.runtime.values import Shape, matched, tensors_in
from workbench.symbolic import Dim, evaluate
from workbench.tracing.fuzzing.arguments import (
    FILLS,
    MOST_ELEMENTS,
    Context,
    Fill,
    Strategy,
    signed,
    strategies,
    takes_several,
    takes_tensor,
)
from workbench.tracing.fuzzing.graphs import Graph, Node
from workbench.tracing.fuzzing.swarms import Swarm

_LARGEST_NUMBER = 1000
"""Larger numbers would drown their neighbours, and soon overflow in 16 bits."""
_MOST_AXES = 6
_GUESSES_AT_ONCE = 200
_MOST_GUESSES = 10_000
_RECIPES_KEPT = 24


def drawable_operators() -> list[Operator]:
    """The declared operators that compute on tensors, the user's own included."""
    return [op for _, op in sorted(Op.registry.items()) if isinstance(op, Operator) and _is_drawable(op)]


def _is_drawable(op: Operator) -> bool:
    return (
        op.pure
        and not op.per_device
        and op.memory in ("value", "view")
        and bool(op.operands)
        and not op.name.startswith(("dist.", "inspect.", "memory."))
        and all(_is_optional(each) or strategies(op, each) for each in op.parameters)
    )


def _is_optional(parameter: Parameter) -> bool:
    return parameter.default is not inspect.Parameter.empty and parameter.name != "training"


@dataclass(frozen=True, slots=True)
class _Recipe:
    """How a call was drawn: its first tensor, and a strategy for each argument. None keeps the default."""

    dims: Sequence[Dim]
    dtype: str
    fill: Fill
    strategies: Mapping[Parameter, Strategy | None]


class CallDrawer:
    """Adds calls to a graph. `start` gives it the graph, and what it learns lasts from one to the next."""

    graph: Graph
    swarm: Swarm

    def __init__(self, random: Random) -> None:
        self._random, self._arrays = random, np.random.default_rng(random.getrandbits(64))
        self._machine = Machine(IRModule())
        self._first: defaultdict[Operator, list[_Recipe]] = defaultdict(list)
        self._recipes: defaultdict[tuple[Operator, frozenset[Parameter]], list[_Recipe]] = defaultdict(list)
        """Those that have worked, by the arguments that were given."""
        self._proven: defaultdict[Parameter, list[Strategy | None]] = defaultdict(list)
        """For an optional parameter, the strategies that have worked."""
        self._searches: dict[Operator, Iterator[_Recipe | None]] = {}
        self._existing: defaultdict[StructInfo, list[Expr]] = defaultdict(list)

    def start(self, graph: Graph, swarm: Swarm) -> None:
        self.graph, self.swarm = graph, swarm
        self._existing.clear()
        for node in graph.nodes:
            self._offer(node)

    def add(self, op: Operator, given: Mapping[Parameter, Any], attempts: int) -> Node | None:
        """Adds a call that has the `given` arguments. A list of tensors is only the start of one."""
        first = self._first_recipes(op)
        recipes = self._recipes[op, frozenset(given)]
        optional = [each for each in op.parameters if _is_optional(each) and strategies(op, each)]
        wanted = [
            each for each in optional if each not in given and self._random.random() > self.swarm.defaults
        ]
        # Several blind guesses would hardly ever be right at once.
        untried = [each for each in self._random.sample(wanted, len(wanted)) if not self._proven[each]]
        explicit = untried[:1] + [
            each for each in self._random.sample(wanted, len(wanted)) if self._proven[each]
        ]
        for attempt in range(attempts if first else 0):
            # The later attempts stay closer to what is known to work.
            if attempt > 1:
                explicit = explicit[: min(max(len(explicit) // 2, 1), attempts - attempt - 1)]
            known = self._random.choice(recipes[-_RECIPES_KEPT:] + first)
            recipe = self._varied(op, known, explicit, boldness=1 / (1 + attempt))
            try:
                call, value = self._attempt(op, recipe, given)
            except Exception:
                continue
            recipes.append(recipe)
            for each in explicit:
                if recipe.strategies[each] not in self._proven[each]:
                    self._proven[each].append(recipe.strategies[each])
            self._offer(node := self.graph.add(call, value))
            return node
        return None

    def may_take(self, op: Operator, operand: Var) -> bool:
        """False for what is surely no use, such as a matrix for an operator that needs images."""
        first = self._first.get(op)
        needed = len(first[0].dims) if first and len(first[0].dims) > 2 else 0
        return isinstance(operand.struct_info, TensorStructInfo) and (
            operand.struct_info.ndim >= needed or self._random.random() < 0.3
        )

    def leaf(self, struct_info: TensorStructInfo, *, is_constant: bool) -> Expr:
        return self._context([]).leaf(struct_info, self._random.choice(FILLS), is_constant=is_constant)

    def alike(self, tensor: Expr) -> Sequence[Expr]:
        return self._existing.get(tensor.struct_info, ())

    def _offer(self, node: Node) -> None:
        for var in (*node.call.args, *node.results):
            is_tensor = isinstance(var, Var) and isinstance(var.struct_info, TensorStructInfo)
            if is_tensor and var not in self._existing[var.struct_info]:
                self._existing[var.struct_info].append(var)

    def _first_recipes(self, op: Operator) -> list[_Recipe]:
        """The search for a first recipe goes on a little each time, so that a hard one holds nothing up."""
        if op not in self._searches:
            searcher = CallDrawer(self._random)
            searcher.start(
                Graph(),
                Swarm([op], sizes=[1, 2, 2, 2, 3, 4, 6], rank=2, dtype="float32", constants=0, defaults=1),
            )
            self._searches[op] = searcher._search(op)
        if not self._first[op]:
            self._first[op] += islice(filter(None, islice(self._searches[op], _GUESSES_AT_ONCE)), 1)
        return self._first[op]

    def _search(self, op: Operator) -> Iterator[_Recipe | None]:
        """Each guess, if it works. Later guesses build on those that got as far as a new check."""
        furthest: dict[object, _Recipe] = {}
        for count in range(_MOST_GUESSES):
            recipe = self._guess(op)
            if count < 10:  # so that a higher rank tells that the operator needs one
                recipe = replace(recipe, dims=self._dims(2))
            if furthest and self._random.random() < 0.8:
                base = self._random.choice([*furthest.values()][-self._random.choice([1, 2, 8]) :])
                kept = {each: x for each, x in base.strategies.items() if self._random.random() < 0.75}
                anchor = base if self._random.random() < 0.8 else recipe
                recipe = replace(anchor, strategies={**recipe.strategies, **kept})
            try:
                self._attempt(op, recipe, {})
            except Exception as error:
                frames = traceback.walk_tb((error.__context__ or error).__traceback__)
                furthest[tuple((frame.f_code, line) for frame, line in frames)] = recipe
                yield None
            else:
                yield recipe

    def _guess(self, op: Operator) -> _Recipe:
        """A recipe that keeps nearly every default, and may draw like parameters alike."""
        choose = self._random.choice
        chosen: dict[Parameter, Strategy | None] = {}
        last: dict[str, Strategy] = {}
        for each in op.parameters:
            if _is_optional(each) and (not strategies(op, each) or self._random.random() < 0.9):
                chosen[each] = None
            else:
                new = choose(strategies(op, each))
                chosen[each] = last[each.kind.describes] = choose([new, last.get(each.kind.describes, new)])
        dtype = choose(["float32"] * 5 + ["int64", "int8", "bool"])
        return _Recipe(self._dims(choose([1, 2, 2, 3, 3, 4, 4, 5])), dtype, choose(FILLS), chosen)

    def _varied(
        self, op: Operator, recipe: _Recipe, explicit: Sequence[Parameter], boldness: float
    ) -> _Recipe:
        """Of the optional parameters, only the `explicit` are drawn."""
        random, chosen = self._random, dict(recipe.strategies)
        rate = boldness * min(2.5 / max(sum(not _is_optional(each) for each in chosen), 1), 1)
        for each in chosen:
            if each in explicit:
                is_safe = self._proven[each] and random.random() > boldness / 2
                chosen[each] = random.choice(self._proven[each] if is_safe else strategies(op, each))
            elif _is_optional(each):
                chosen[each] = None
            elif random.random() < rate:
                chosen[each] = random.choice(strategies(op, each))
        rank = self.swarm.rank if random.random() < boldness else len(recipe.dims)
        dims = self._dims(rank) if random.random() < 3 * boldness else recipe.dims
        dtype = self.swarm.dtype if random.random() < 2 * boldness else recipe.dtype
        return _Recipe(dims, dtype, signed if random.random() < boldness else recipe.fill, chosen)

    def _dims(self, rank: int) -> list[Dim]:
        return self._random.choices(self.swarm.sizes, k=rank)

    def _context(self, tensors: list[Expr]) -> Context:
        return Context(self._random, self._arrays, self.swarm, self.graph, self._existing, tensors)

    def _attempt(self, op: Operator, recipe: _Recipe, given: Mapping[Parameter, Any]) -> tuple[Call, Any]:
        """A call and its value. The rules of a user's operator may refuse a guess with any exception."""
        call = self._drawn(op, recipe, given)
        if not all(isinstance(x, TensorStructInfo | ShapeStructInfo) for x in leaves(call.struct_info)):
            raise WorkbenchError("the result is not made of tensors and shapes")
        for leaf in leaves(call.struct_info):
            if (sizes := sizes_of(leaf)) is None and not op.on_host:
                raise WorkbenchError("the operands fit only by chance, as 5 does `n` on these inputs")
            _require_small([evaluate(size, self.graph.values) for size in sizes or ()])
        value = self._machine.operate(op, call, self.graph.values)
        for shape in [value] if isinstance(value, Shape) else [x.shape for x in tensors_in(value)]:
            _require_small(shape)
        # A NaN would hide any difference after it.
        if not all(np.abs(x.astype(np.float64)).max() <= _LARGEST_NUMBER for x in tensors_in(value)):
            raise WorkbenchError("the result is large or not finite")
        return call, matched(call.struct_info, value, "the result", self.graph.values)

    def _drawn(self, op: Operator, recipe: _Recipe, given: Mapping[Parameter, Any]) -> Call:
        context = self._context(
            [tensor for each, value in given.items() for tensor in tensors_of(each, value)]
        )
        arguments = dict(given)
        if not context.tensors:
            is_constant = self._random.random() < self.swarm.constants / 3
            anchor = context.leaf(
                TensorStructInfo(recipe.dims, recipe.dtype), recipe.fill, is_constant=is_constant
            )
            context.tensors.append(anchor)
            if (first := op.operands[0]) in tensor_parameters(op):
                arguments[first] = [anchor] if takes_several(first) else anchor
        for each, strategy in recipe.strategies.items():
            if each not in arguments:
                arguments[each] = strategy(context) if strategy else each.default
            elif isinstance(arguments[each], list) and takes_several(each) and strategy:
                arguments[each] = [*arguments[each], *strategy(context)]
        bound = inspect.BoundArguments(
            op.__signature__, {each.name: arguments[each] for each in op.parameters}
        )  # type: ignore[arg-type]
        return op.settle(op.call(*bound.args, **bound.kwargs))


def tensor_parameters(op: Operator) -> list[Parameter]:
    return [each for each in op.operands if takes_tensor(each) or takes_several(each)]


def tensors_of(parameter: Parameter, argument: Any) -> Sequence[Expr]:
    """The tensors in an argument."""
    if takes_several(parameter):
        return argument.fields if isinstance(argument, Tuple) else argument
    return [argument] if takes_tensor(parameter) and argument is not None else []


def arguments_of(node: Node) -> dict[Parameter, Any]:
    """What `CallDrawer.add` must be given to make this call again."""
    arguments: dict[Parameter, Any] = {
        each: () if each.variadic else node.call.attrs.get(each.name) for each in node.op.parameters
    }
    for each, operand in node.op.by_parameter(node.call.args):
        arguments[each] = (*arguments[each], operand) if each.variadic else operand
    return arguments


def _require_small(shape: Sequence[Any]) -> None:
    """Nor may it be empty, since TVM does not define what an empty reduction gives."""
    if len(shape) > _MOST_AXES or min(shape, default=1) < 1 or math.prod(shape) > MOST_ELEMENTS:
        raise WorkbenchError("the result is empty or has too many elements")
