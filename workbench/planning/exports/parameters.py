"""The layout of each of a function's parameters and weights, under its name in the user's model."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.analysis import reachable, subexpressions, typed_values
from workbench.errors import WorkbenchError
from workbench.ir import (
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Function,
    IRModule,
    Placement,
    StructInfo,
    Weight,
    leaves,
    tensor_of,
)
from workbench.ir.weight import TREE_PATHS
from workbench.planning.layouts import named_fields
from workbench.sharding.layout import Layout, Split


class ParameterLayout(NamedTuple):
    mesh: DeviceMesh
    placement: Placement
    splits: Sequence[Split] = ()
    """The dimensions that it splits."""


class ParameterLayouts:
    def __init__(self, module: IRModule, entry: str) -> None:
        """`module` is propagated. A tensor that is no DTensor is replicated on the first mesh."""
        functions = [
            x for name in reversed(reachable(module, [entry])) if isinstance(x := module[name], Function)
        ]
        types = (x for each in functions for value in typed_values(each) for x in leaves(value.struct_info))
        mesh = next((each.mesh for each in types if isinstance(each, DTensorStructInfo)), None)
        if mesh is None:
            raise WorkbenchError(
                f"`{entry}` is not sharded, so it has no layouts to export. Annotate it with "
                "wb.transform.AnnotateSharding, or let wb.auto_shard find a sharding."
            )
        self._first_mesh, self._paths = mesh, functions[0].attrs.get(TREE_PATHS, {})
        self.layouts: dict[str, ParameterLayout] = {}
        self.differences: dict[str, str] = {}
        """By name, how the layout falls short of the plan's in any library."""
        for param in functions[0].params:
            for name, struct_info in named_fields(param.name, param.struct_info):
                if tensor_of(struct_info):
                    self.layouts[self._paths.get(name, name)] = self._layout(struct_info)
        for constant in _constants(functions):
            self._add_constant(constant)

    def _layout(self, struct_info: StructInfo) -> ParameterLayout:
        if not isinstance(struct_info, DTensorStructInfo):
            return ParameterLayout(self._first_mesh, Placement.replicated(self._first_mesh))
        splits = [each for each in Layout(struct_info).splits if each.blocks > 1]
        return ParameterLayout(struct_info.mesh, struct_info.placement, splits)

    def _add_constant(self, constant: Constant) -> None:
        held = self._layout(constant.struct_info)
        if constant.weight is None:
            if held.splits:
                self.differences[f"a constant of shape {constant.data.shape}"] = (
                    "is split, but has no name to be listed under"
                )
            return
        name = self._paths.get(constant.weight.name, constant.weight.name)
        own = _of_weight(constant.weight, held)
        first = self.layouts.setdefault(name, own)
        if len(own.splits) < len(held.splits):
            self.differences[name] = (
                "is split only after a reshape or a slice, so it is listed without that split"
            )
        elif (first.mesh, first.placement) != (own.mesh, own.placement):
            self.differences[name] = "is held in several layouts, of which the first is listed"


def _constants(functions: Sequence[Function]) -> Iterator[Constant]:
    return (part for each in functions for part in subexpressions(each) if isinstance(part, Constant))


def _of_weight(weight: Weight, constant: ParameterLayout) -> ParameterLayout:
    placement = weight.from_constant(constant.placement)
    kept = [each for each in constant.splits if placement.dims[each.axes[0]] is not None]
    return ParameterLayout(constant.mesh, placement, kept)
