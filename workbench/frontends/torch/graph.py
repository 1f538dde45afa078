"""Importing the nodes of an FX graph, one by one."""

import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.checks import checked_cast, require_equal
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.fourier import Complex
from workbench.frontends.common.refusals import Refusals
from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, sizes_in
from workbench.frontends.torch.control_flow import CONTROL_FLOW, RefusedInside
from workbench.frontends.torch.converters import Context, converts
from workbench.frontends.torch.origins import location_of
from workbench.frontends.torch.sizes import SYMBOLIC, SizeTable, as_tensor, in_words, require
from workbench.frontends.torch.weights import as_constant
from workbench.ir import Expr, Origin, Var
from workbench.progress import tracked
from workbench.symbolic import PrimExpr, same_size

aten = torch.ops.aten

REFUSED: Any = object()
"""The value of a node that was refused, or that depends on one."""


def _assert_nonzero(x: Expr, message: str = "") -> None:
    (truth,) = sizes_in(in_dtype(in_dtype(x, "bool"), "int64"))
    require_equal(truth, 1, f"it is asserted that {in_words(message) or 'a tensor is true'}")


def _refuse_effect(*args: Any, **kwargs: Any) -> None:
    """A rule, so that it is silent if an operand was refused, as in the check that follows `linalg.inv`."""
    raise UnsupportedError("side effects are not supported")


_OWN_RULES: Mapping[Any, Callable[..., Any]] = {
    operator.getitem: operator.getitem,
    aten.item.default: lambda x: x,
    aten._local_scalar_dense.default: lambda x: x,
    aten._assert_scalar.default: lambda holds, message: require(
        holds, f"it is asserted that {in_words(holds)}"
    ),
    torch.ops.higher_order.with_effects: _refuse_effect,
    aten._assert_async.default: _assert_nonzero,
    aten._assert_async.msg: _assert_nonzero,
    # Export has checked these, or has added an `_assert_scalar` that does.
    **dict.fromkeys(
        (
            aten._assert_tensor_metadata.default,
            aten.sym_constrain_range.default,
            aten.sym_constrain_range_for_size.default,
        ),
        lambda *args, **kwargs: None,
    ),
}


@dataclass
class GraphImporter:
    emitter: Emitter
    sizes: SizeTable
    prefix: str
    refusals: Refusals = field(default_factory=Refusals)

    def results_of(self, module: GraphModule, inputs: Sequence[Any]) -> list[Any]:
        """An input may be a `partial` that gives it, so that a weight is copied only while it is needed."""
        builder, outer = self.emitter.builder, self.emitter.builder.origin
        nodes = [node for node in module.graph.nodes if node.op not in ("placeholder", "output")]
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        readers: Counter[Node] = Counter()

        def operand(node: Node) -> Any:
            if isinstance(values[node], partial):
                values[node] = values[node]()
            return values[node]

        for node, value in values.items():
            if isinstance(value, Expr):
                values[node] = self._settled(value, node.meta.get("val"))
        for node in tracked("Importing PyTorch nodes", nodes, _operator_name):
            location = location_of(node, self.prefix, outer.location)
            builder.origin, values[node] = Origin(location), REFUSED
            place = (location.module_path or str(location)) if location else node.name
            with self.refusals.noting(_operator_name(node), place):
                values[node] = self._convert(module, node, operand)
            if isinstance(value := values[node], Var) and not value.name:
                builder.rename(value, node.name.lstrip("_"))
            for source in node.all_input_nodes:
                readers[source] += 1
                if readers[source] == len(source.users):
                    del values[source]
        builder.origin = outer
        (results,) = map_arg(module.graph.output_node().args, operand)
        results = list(results) if isinstance(results, tuple | list) else [results]
        if any(isinstance(result, Complex) for result in results):
            raise UnsupportedError("a result is complex. Return `torch.view_as_real` of it.")
        return results

    def _convert(self, module: GraphModule, node: Node, operand: Callable[[Node], Any]) -> Any:
        example = node.meta.get("val")
        if node.op == "get_attr":
            value = operator.attrgetter(str(node.target))(module)
            return as_constant(node.name, value) if isinstance(value, torch.Tensor) else value
        rule = self._rule(node)
        if any(operand(source) is REFUSED for source in node.all_input_nodes):
            for subgraph in filter(
                lambda each: isinstance(each, GraphModule), map(operand, node.all_input_nodes)
            ):
                self.results_of(subgraph, [REFUSED] * len(subgraph.graph.find_nodes(op="placeholder")))
            return REFUSED
        try:
            return self._settled(rule(*map_arg(node.args, operand), **map_arg(node.kwargs, operand)), example)
        except RefusedInside:
            return REFUSED

    def _rule(self, node: Node) -> Callable[..., Any]:
        target, example = node.target, node.meta.get("val")
        if target in _OWN_RULES:
            return _OWN_RULES[target]
        if target in CONTROL_FLOW:
            return partial(CONTROL_FLOW[target], self.emitter, self._subgraph)
        if isinstance(target, torch._ops.OpOverload) and (converter := converts.find(target)):
            return lambda *args, **kwargs: converter(_operands(args), _operands(kwargs), self._context(node))
        if isinstance(example, (*SYMBOLIC, int, float)) and not node.meta.get("unbacked_bindings"):
            return lambda *args, **kwargs: self.sizes.value(example)
        raise UnsupportedError("the operator is not supported")

    def _subgraph(self, module: GraphModule, inputs: Sequence[Any]) -> list[Any]:
        results = self.results_of(module, inputs)
        if any(result is REFUSED for result in results):
            raise RefusedInside
        return results

    def _context(self, node: Node) -> Context:
        examples = node.meta.get("val")
        if isinstance(examples, tuple | list):
            used = frozenset(user.args[1] for user in node.users)
        else:
            examples, used = [examples], frozenset([0])
        is_complex = any(isinstance(each, torch.Tensor) and each.is_complex() for each in examples[:1])
        examples = [examples[0].real, *examples[1:]] if is_complex else examples
        types = (self.sizes.type_of(each) if isinstance(each, torch.Tensor) else None for each in examples)
        first = node.args[0] if node.args else None
        source = first.meta.get("val") if isinstance(first, Node) else None
        return Context(tuple(types), used, source, self.emitter, is_complex)

    def _settled(self, value: Any, example: Any) -> Any:
        """`value`, with the sizes that PyTorch has for it, in which those of later nodes are written."""
        if isinstance(example, tuple | list) and isinstance(value, Sequence):
            return [self._settled(*pair) for pair in zip(value, example, strict=False)]
        if not isinstance(value, Expr) or example is None:
            return value
        if not isinstance(example, torch.Tensor):
            return self.sizes.read(example, value)
        wanted = self.sizes.type_of(example)
        found, stated = dims_of(value), wanted.dims or ()
        agree = list(map(same_size, found, stated))
        if dtype_of(value) != wanted.dtype or len(found) != len(stated) or False in agree:
            raise WorkbenchError(f"it becomes {value.struct_info}, where PyTorch has {wanted}")
        return value if all(agree) else checked_cast(value, wanted)


def _operands(values: Any) -> Any:
    """To a converter, a symbolic expression is always a size, so a condition becomes a tensor."""
    return map_aggregate(
        values, lambda x: as_tensor(x) if isinstance(x, PrimExpr) and x.dtype == "bool" else x
    )


def _operator_name(node: Node) -> str:
    target = node.args[1] if node.target is torch.ops.higher_order.with_effects else node.target
    return (
        str(target) if isinstance(target, torch._ops.OpOverload) else getattr(target, "__name__", str(target))
    )
