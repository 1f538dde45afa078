"""What is known of a function's variables and symbols during one call of it."""

from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from workbench.analysis.kernel_calls import operand_type
from workbench.ir import DeviceMesh, Expr, Function, StructInfo, Var, tensor_of
from workbench.ir.relations import map_leaves, mentioned, sizes_of, substitute_symbols, with_sizes
from workbench.symbolic import Dim, Symbol


@dataclass(frozen=True, slots=True)
class CallFrame:
    function: str
    mesh: DeviceMesh | None = None
    """Whose devices each run this code."""
    values: ChainMap[Var, Any] = field(default_factory=ChainMap)
    """An allocation, a closure, a tuple of such, or None for what takes no memory."""
    sizes: ChainMap[Symbol, Dim] = field(default_factory=ChainMap)
    """In terms of the symbols that the plan leaves unbound."""
    distinct: Mapping[Var, int] = field(default_factory=dict)
    """In a per-device function, how many different shards of each value the devices have."""

    def nested(self) -> Self:
        return replace(self, values=self.values.new_child(), sizes=self.sizes.new_child())

    def sized(self, struct_info: StructInfo) -> StructInfo:
        if tensor_of(struct_info) and not mentioned(struct_info):
            return struct_info

        def with_shape(leaf: StructInfo) -> StructInfo:
            shape = getattr(tensor_of(leaf), "shape", None)
            return with_sizes(leaf, sizes_of(shape.struct_info)) if isinstance(shape, Var) else leaf

        return substitute_symbols(map_leaves(struct_info, with_shape), self.sizes)

    def type_of(self, expr: Expr) -> StructInfo:
        return self.sized(operand_type(expr))

    def value_of(self, var: Var) -> Any:
        for scope in self.values.maps:  # `ChainMap.get` takes several times as long
            if var in scope:
                return scope[var]
        return None

    def value_at(self, place: tuple[Var, tuple[int, ...]]) -> Any:
        """The value of a variable, or of the field at a path within its nested tuples."""
        var, path = place
        value = self.value_of(var)
        for index in path:
            value = value[index] if isinstance(value, tuple) else None
        return value


class Argument(NamedTuple):
    value: Any
    struct_info: StructInfo


@dataclass(frozen=True, slots=True)
class AbstractClosure:
    function: Function
    frame: CallFrame
    last: tuple[Argument, ...] = ()
