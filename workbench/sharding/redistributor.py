"""Writing the `redistribute` calls that take a value from how it lies to how it must."""

import re
from dataclasses import replace

from workbench.builder import FunctionBuilder
from workbench.ir import (
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Placement,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ops.placement import redistribute
from workbench.sharding.explanation import conflict
from workbench.sharding.graph import Held, Tensor, laid_out


def agree(given: Held, wanted: Held) -> bool:
    """Whether nothing has to move. A tensor that is handed to what knows no placements must be whole."""
    if isinstance(given, tuple):
        return all(map(agree, given, _fields(wanted, len(given))))
    if not isinstance(given, Tensor):
        return True
    if isinstance(wanted, Tensor):
        return given.mesh == wanted.mesh and given.dims == wanted.dims
    return not given.dims


def _fields(held: Held, count: int) -> tuple[Held, ...]:
    return held if isinstance(held, tuple) else (None,) * count


class Redistributor:
    """Serves one function of the module, and moves a tensor to a layout only once."""

    def __init__(self, held: dict[Var, Held]) -> None:
        self._held = held
        self._copies: dict[tuple[Tensor, DeviceMesh, Placement], Var] = {}
        self._made: list[tuple[Var, Tensor]] = []

    @property
    def made(self) -> list[Tensor]:
        """The copies, under the names that their variables have in the finished function."""
        return [replace(tensor, name=var.name) for var, tensor in self._made]

    def lying(self, operand: Expr) -> Held:
        """The tensors of an operand of the old function."""
        if isinstance(operand, Tuple):
            return tuple(map(self.lying, operand.fields))
        if isinstance(operand, TupleGetItem):
            return _fields(self.lying(operand.tuple_value), operand.index + 1)[operand.index]
        if isinstance(operand, Constant) and isinstance(stated := operand.struct_info, DTensorStructInfo):
            constant = Tensor("a constant", None, stated.tensor_sinfo)
            constant.fix(stated.mesh, stated.placement)
            return constant
        return self._held.get(operand) if isinstance(operand, Var) else None

    def moved(self, builder: FunctionBuilder, value: Expr, given: Held, wanted: Held, user: str) -> Expr:
        """`value`, which lies as `given`, for a `user` that takes it as `wanted`."""
        if isinstance(value, Constant) and given is None:
            return value.retyped(laid_out(value.struct_info, wanted)) if wanted else value
        if isinstance(value, Constant) and not isinstance(value.struct_info, DTensorStructInfo):
            value = value.retyped(laid_out(value.struct_info, given))
        if not isinstance(value, Tuple) and agree(given, wanted):
            return value
        if isinstance(given, tuple):
            fields = value.fields if isinstance(value, Tuple) else _unpacked(builder.atom(value), len(given))
            parts = zip(fields, given, _fields(wanted, len(given)), strict=True)
            moved = tuple(self.moved(builder, *part, user) for part in parts)
            return value if moved == fields else Tuple(moved)
        assert isinstance(given, Tensor)
        target = wanted if isinstance(wanted, Tensor) else Tensor(given.name, None, given.whole, given.mesh)
        key = given, *target.layout
        if self._copies.get(key) not in builder.visible:
            call, origin = redistribute.call(builder.atom(value), *target.layout), builder.origin
            builder.origin = replace(origin, reason=conflict(user, given, target))
            name = "_".join(re.findall(r"\w+", f"{given.name} moved"))
            self._copies[key] = copy = builder.emit(call, name)
            builder.origin = origin
            self._made.append((copy, target))
        return self._copies[key]


def _unpacked(whole: Expr, count: int) -> tuple[Expr, ...]:
    return tuple(TupleGetItem(whole, index) for index in range(count))
