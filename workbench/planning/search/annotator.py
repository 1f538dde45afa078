"""Writing `annotate_sharding` at chosen spots of a module."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from workbench.ir import Binding, Call, DeviceMesh, Expr, IRModule, Placement, Tuple, Var, tensor_of
from workbench.ops.placement import annotate_sharding
from workbench.sharding.blocks import tensors_in
from workbench.transform.distributed.annotate_sharding import Annotator


class Spot(NamedTuple):
    """A variable where it is made, or one tensor operand of the call that makes it."""

    var: Var
    operand: int | None = None
    stores: bool = False
    """A constant has no variable, so how it is stored is said at its use too, before how it is used."""


def with_annotations(module: IRModule, mesh: DeviceMesh, placements: Mapping[Spot, Placement]) -> IRModule:
    return _SpotAnnotator(module, mesh, placements).rewrite_module()


class _SpotAnnotator(Annotator):
    def __init__(self, module: IRModule, mesh: DeviceMesh, placements: Mapping[Spot, Placement]) -> None:
        super().__init__(module, mesh)
        self.pass_name, self._placements = "AnnotateSharding", placements
        self._users = {spot.var for spot in placements if spot.operand is not None}

    def annotate(self, var: Var) -> None:
        if Spot(var) in self._placements:
            self.place(var, self._placements[Spot(var)])

    def rewrite_binding(self, binding: Binding) -> Expr:
        value = super().rewrite_binding(binding)
        if binding.var not in self._users or not isinstance(value, Call):
            return value
        positions = count()
        return replace(value, args=tuple(self._operand(arg, binding.var, positions) for arg in value.args))

    def _operand(self, operand: Expr, user: Var, positions: Iterator[int]) -> Expr:
        if isinstance(operand, Tuple):
            return Tuple(tuple(self._operand(each, user, positions) for each in operand.fields))
        own = [next(positions) for _ in tensors_in(operand.struct_info)]
        if tensor_of(operand.struct_info):
            name = f"{getattr(operand, 'name', 'constant')}_for_{user.name}"
            for spot in (Spot(user, own[0], stores=True), Spot(user, own[0])):
                if spot in self._placements:
                    annotation = annotate_sharding.call(operand, self.mesh, self._placements[spot])
                    operand = self.builder.emit(annotation, name)
        return operand
