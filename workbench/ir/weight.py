"""What a model's tensors are called outside the module: the weight that a constant holds, and JAX's paths."""

from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.ir.placement import Placement

TREE_PATHS = "tree_paths"
"""An attribute of a function from JAX: by each parameter's name, its path in the trees of arguments."""


@dataclass(frozen=True, slots=True)
class Weight:
    """Like an origin, it takes no part in equality, and text does not keep it."""

    name: str
    """The name that the weight would have as a parameter."""
    dims: tuple[int | None, ...]
    """The weight's dimension for each of the constant's, since folding may have transposed or sliced it."""

    def from_constant(self, placement: Placement) -> Placement:
        """The weight's placement, given the constant's. A split that the weight cannot have is left out."""
        return Placement(None if dim is None else self.dims[dim] for dim in placement)

    def to_constant(self, placement: Placement) -> Placement:
        """The constant's placement, given the weight's."""
        if lost := [dim for dim in placement if dim is not None and dim not in self.dims]:
            raise WorkbenchError(
                f"the constant that holds it has no dimension {lost[0]} of the weight. If that was reshaped "
                'or sliced on import, import the model with weights="parameters".'
            )
        return Placement(None if dim is None else self.dims.index(dim) for dim in placement)
