"""Which layouts and which moves the search considers."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TypeVar

from workbench.ir import DeviceMesh
from workbench.planning.search.prices import Sized
from workbench.sharding.routes import Axes, Splits

_Label = TypeVar("_Label", bound=Hashable)
_AXES_MOVED_FREELY = 2
_PENDING = "pending"


@dataclass(frozen=True, slots=True)
class Space:
    mesh: DeviceMesh
    allows_idle_axes: bool
    """Whether an axis may split what it makes no smaller. That seldom pays, but to follow an annotation."""

    @property
    def axes(self) -> Axes:
        return self.cut(tuple(range(len(self.mesh.shape))))

    @property
    def moves_freely(self) -> bool:
        return len(self.axes) <= _AXES_MOVED_FREELY

    def cuttings(self, sizes: Mapping[_Label, int]) -> Iterator[dict[_Label, Axes]]:
        """Every way for each mesh axis to split one of the things that have these sizes, or none."""
        for chosen in product([None, *sizes], repeat=len(self.axes)):
            cutting = {
                label: tuple(axis for axis, each in zip(self.axes, chosen, strict=True) if each == label)
                for label in chosen
                if label is not None
            }
            if self.allows_idle_axes or not any(self._idles(sizes[x], axes) for x, axes in cutting.items()):
                yield cutting

    def layouts(self, tensor: Sized) -> list[Splits]:
        dims = range(len(tensor.shape))
        cuttings = self.cuttings(dict(enumerate(tensor.shape)) if tensor.itemsize else {})
        return [tuple(cutting.get(dim, ()) for dim in dims) for cutting in cuttings]

    def cut(self, axes: Axes) -> Axes:
        """Those that have more than one device."""
        return tuple(axis for axis in axes if self.mesh.shape[axis] > 1)

    def has_idle_axes(self, tensor: Sized, splits: Splits) -> bool:
        return any(map(self._idles, tensor.shape, map(self.cut, splits)))

    def _idles(self, size: int, axes: Axes) -> bool:
        """Whether the blocks would be as small without one of the axes."""
        parts = self.mesh.count_along(axes)
        return any(-(-size // parts) == -(-size // (parts // self.mesh.shape[axis])) for axis in axes)

    def reachable(self, source: Splits, targets: Sequence[Splits], pending: Axes = ()) -> Sequence[Splits]:
        """The targets that one move may have.

        A tensor of rank 4 has 625 pairs of layouts on two axes, and 15,625 on three. So on three, the axes
        that a move changes all change alike, as in one collective.
        """
        if self.moves_freely or len(targets) == 1:
            return targets
        before: dict[int, object] = {**dims_by_axis(source), **dict.fromkeys(pending, _PENDING)}

        def changes(after: Mapping[int, int]) -> set[tuple[object, object]]:
            pairs = ((before.get(axis), after.get(axis)) for axis in self.axes)
            return {(old, new) for old, new in pairs if old != new}

        return [target for target in targets if len(changes(dims_by_axis(target))) <= 1]


def dims_by_axis(splits: Splits) -> dict[int, int]:
    return {axis: dim for dim, axes in enumerate(splits) for axis in axes}
