"""The points of a module at which the search can put an annotation."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from workbench.ir import DeviceMesh, Expr, IRModule, Placement, Var
from workbench.transform.distributed.annotate_sharding import Annotator


class Anchor(NamedTuple):
    """Where an annotation goes: on a variable, or on one tensor operand of the call that defines it."""

    var: Var
    operand: int | None = None
    is_storage: bool = False
    """A constant has no variable, so its storage is annotated at its use, before the use itself is."""


AnchoredPlacement: TypeAlias = tuple[Sequence[Anchor], Placement]
"""One annotation, at the same anchor of every layer."""


def with_annotations(module: IRModule, mesh: DeviceMesh, placements: Mapping[Anchor, Placement]) -> IRModule:
    return _AnchorAnnotator(module, mesh, placements).rewrite_module()


def operand_placements(placements: Mapping[Anchor, Placement], user: Var, position: int) -> list[Placement]:
    """The annotations of one operand, in the order in which they apply."""
    anchors = Anchor(user, position, is_storage=True), Anchor(user, position)
    return [placements[each] for each in anchors if each in placements]


class _AnchorAnnotator(Annotator):
    def __init__(self, module: IRModule, mesh: DeviceMesh, placements: Mapping[Anchor, Placement]) -> None:
        super().__init__(module, mesh)
        self._placements = placements

    def annotate(self, var: Var) -> None:
        if Anchor(var) in self._placements:
            self.add_annotation(var, self._placements[Anchor(var)])

    def annotate_operand(self, operand: Expr, user: Var, position: int) -> Expr:
        return self.for_one_use(operand, user, operand_placements(self._placements, user, position))
