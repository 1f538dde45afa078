"""Drawing a valid call of any operator from its declaration alone: by guessing, and asking its own rules."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from random import Random
from typing import Any

import numpy as np

from workbench.ir import Call, Expr, Op, StructInfo, TensorStructInfo, Var
from workbench.ops import Operator
from workbench.ops.domains import Domain
from workbench.ops.signatures import Parameter
from workbench.tracing.fuzzing.arguments import FILLS, Context, strategies
from workbench.tracing.fuzzing.graphs import Graph, Node
from workbench.tracing.fuzzing.parameters import (
    arguments_of,
    call_with,
    is_optional,
    takes_several,
    tensor_parameters,
    tensors_of,
    with_tensors,
)
from workbench.tracing.fuzzing.recipes import FIRST_SIZES, Recipe, Recipes
from workbench.tracing.fuzzing.swarms import Swarm
from workbench.tracing.fuzzing.validity import checked_value

_NOT_ARITHMETIC = ("dist.", "inspect.", "memory.")


def drawable_operators() -> list[Operator]:
    """The declared operators that compute on tensors, the user's own included."""
    return [op for _, op in sorted(Op.registry.items()) if isinstance(op, Operator) and _is_drawable(op)]


def _is_drawable(op: Operator) -> bool:
    return (
        op.pure
        and not op.per_device
        and op.memory in ("value", "view")
        and bool(op.operands)
        and not op.name.startswith(_NOT_ARITHMETIC)
        and all(is_optional(each) or strategies(op, each) for each in op.parameters)
    )


class CallDrawer:
    """Adds calls to a graph. `start` gives it the graph, and what it learns lasts from one to the next."""

    graph: Graph
    _swarm: Swarm

    def __init__(self, random: Random) -> None:
        self._random, self._arrays = random, np.random.default_rng(random.getrandbits(64))
        self._recipes: dict[Operator, Recipes] = {}
        self._existing: defaultdict[StructInfo, list[Expr]] = defaultdict(list)

    def start(self, graph: Graph, swarm: Swarm) -> None:
        self.graph, self._swarm = graph, swarm
        self._existing.clear()
        for node in graph.nodes:
            self._offer(node)

    def add(self, op: Operator, given: Mapping[Parameter, Any], attempts: int) -> Node | None:
        """Adds a call that has the `given` arguments. A list of tensors is only the start of one."""
        if op not in self._recipes:
            self._recipes[op] = Recipes(op, self._random, partial(self._trial, op))
        for recipe in self._recipes[op].to_try(given, self._swarm, attempts):
            try:
                call = _drawn(op, recipe, given, self._context())
                value = checked_value(op, call, self.graph.values)
            except Exception:  # The rules of a user's operator may refuse a guess in any way.
                continue
            self._recipes[op].record(recipe, given)
            self._offer(node := self.graph.add(call, value))
            return node
        return None

    def may_take(self, op: Operator, operand: Var) -> bool:
        """Mostly false for what is likely no use, such as a matrix for an operator that needs images."""
        first = self._recipes[op].first if op in self._recipes else None
        needed = len(first.dims) if first and len(first.dims) > 2 else 0
        return isinstance(operand.struct_info, TensorStructInfo) and (
            operand.struct_info.ndim >= needed or self._random.random() < 0.3
        )

    def leaf(self, struct_info: TensorStructInfo, *, is_constant: bool) -> Expr:
        return self._context().leaf(struct_info, self._random.choice(FILLS), is_constant=is_constant)

    def alike(self, tensor: Expr) -> Sequence[Expr]:
        """The graph's tensors of the same type."""
        return self._existing.get(tensor.struct_info, ())

    def _offer(self, node: Node) -> None:
        for var in (*node.call.args, *node.results):
            is_tensor = isinstance(var, Var) and isinstance(var.struct_info, TensorStructInfo)
            if is_tensor and var not in self._existing[var.struct_info]:
                self._existing[var.struct_info].append(var)

    def _context(self) -> Context:
        return Context(self._random, self._arrays, self._swarm, self.graph, self._existing)

    def _trial(self, op: Operator, recipe: Recipe) -> None:
        """Tries a recipe apart from any program."""
        swarm = Swarm([op], FIRST_SIZES, rank=2, dtype="float32", constants=0, defaults=1)
        context = Context(self._random, self._arrays, swarm, Graph(), {})
        checked_value(op, _drawn(op, recipe, {}, context), context.graph.values)


def _drawn(op: Operator, recipe: Recipe, given: Mapping[Parameter, Any], context: Context) -> Call:
    arguments = dict(given)
    context.tensors += (tensor for each, value in given.items() for tensor in tensors_of(each, value))
    if not context.tensors:
        is_constant = context.random.random() < context.swarm.constants / 3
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
    call = call_with(op, arguments)
    _ = call.struct_info
    return _in_domains(op, call, context) if op.domain_rule else call


def _in_domains(op: Operator, call: Call, context: Context) -> Call:
    """The call on new inputs, for the operands that the declaration says not every value suits."""
    domains: dict[Expr, Domain] = {}
    for operand, found in op.domains(call):
        fields = getattr(operand, "fields", [operand])
        domains.update(zip(fields, [found] if isinstance(found, Domain) else found, strict=False))

    def suited(tensor: Expr) -> Expr:
        return context.input_in(domains[tensor], tensor.struct_info) if tensor in domains else tensor

    return call_with(op, {each: with_tensors(each, x, suited) for each, x in arguments_of(op, call).items()})
