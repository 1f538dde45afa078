"""Inserting a `redistribute` wherever a use needs another sharding than its value has."""

import re
from dataclasses import replace

from workbench.builder import FunctionBuilder
from workbench.ir import Constant, DeviceMesh, DTensorStructInfo, Expr, Placement, Tuple, TupleGetItem, Var
from workbench.ops.placement import redistribute
from workbench.sharding.explanation import conflict
from workbench.sharding.graph import TensorNode, TensorTree, with_placements
from workbench.sharding.trees import map_fields


def is_sharded_as(given: TensorTree, wanted: TensorTree) -> bool:
    """Whether no reshard is needed. A use that states no placement needs its tensor replicated."""
    if isinstance(given, tuple):
        return all(is_sharded_as(each, _field(wanted, index)) for index, each in enumerate(given))
    if not isinstance(given, TensorNode):
        return True
    if isinstance(wanted, TensorNode):
        return given.mesh == wanted.mesh and given.dims == wanted.dims
    return not given.dims


def _field(tree: TensorTree, index: int) -> TensorTree:
    return tree[index] if isinstance(tree, tuple) else None


class ReshardInserter:
    """Serves one function, and reshards a tensor to each placement only once."""

    def __init__(self, trees: dict[Var, TensorTree]) -> None:
        self._trees = trees
        self._cache: dict[tuple[TensorNode, DeviceMesh, Placement], Var] = {}
        self._inserted: list[tuple[Var, TensorNode]] = []

    @property
    def copies(self) -> list[TensorNode]:
        """The resharded copies, under the names that their variables have in the finished function."""
        return [replace(tensor, name=var.name) for var, tensor in self._inserted]

    def tree_of(self, operand: Expr) -> TensorTree:
        """The nodes of an operand of the original function."""
        if isinstance(operand, Tuple):
            return tuple(map(self.tree_of, operand.fields))
        if isinstance(operand, TupleGetItem):
            return _field(self.tree_of(operand.tuple_value), operand.index)
        if isinstance(operand, Constant) and isinstance(stated := operand.struct_info, DTensorStructInfo):
            return TensorNode.of("a constant", stated)
        return self._trees.get(operand) if isinstance(operand, Var) else None

    def reshard(
        self, builder: FunctionBuilder, value: Expr, given: TensorTree, wanted: TensorTree, user: str
    ) -> Expr:
        """Reshard `value` from `given` to `wanted`. `user` names the use, for the explanation."""
        if isinstance(value, Constant) and given is None:
            return value.retyped(with_placements(value.struct_info, wanted)) if wanted else value
        if isinstance(value, Constant) and not isinstance(value.struct_info, DTensorStructInfo):
            value = value.retyped(with_placements(value.struct_info, given))
        if not isinstance(value, Tuple) and is_sharded_as(given, wanted):
            return value
        if isinstance(given, tuple):
            value = value if isinstance(value, Tuple) else builder.atom(value)
            return map_fields(value, lambda i, x: self.reshard(builder, x, given[i], _field(wanted, i), user))
        assert isinstance(given, TensorNode)
        if not isinstance(wanted, TensorNode):
            wanted = TensorNode(given.name, None, given.global_type, given.mesh)
        key = given, *wanted.layout
        if self._cache.get(key) not in builder.visible:
            call, origin = redistribute.call(builder.atom(value), *wanted.layout), builder.origin
            builder.origin = replace(origin, reason=conflict(user, given, wanted))
            name = "_".join(re.findall(r"\w+", f"{given.name} moved"))
            self._cache[key] = copy = builder.emit(call, name)
            builder.origin = origin
            self._inserted.append((copy, wanted))
        return self._cache[key]
