"""What convolution and pooling share: tensors in a layout, and the frame of padding around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from workbench.ops import te
from workbench.ops.loop_nests.common import Formula, Index
from workbench.ops.nn.windows import SPATIAL_AXES, Slide
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, at_most, same_size, simplify


def is_blocked(*layouts: str) -> bool:
    """Whether an axis is split in two, as in "NCHW4c"."""
    return not all(map(str.isupper, layouts))


@dataclass(frozen=True, slots=True)
class Arranged:
    """A tensor that is stored in one order of its axes, and is indexed in the operator's plain order."""

    tensor: Tensor
    stored: str
    plain: str

    @classmethod
    def of(cls, tensor: Tensor, layout: str, leading: str = "NC") -> Self:
        return cls(tensor, layout, leading + SPATIAL_AXES[tensor.ndim - 2])

    @property
    def shape(self) -> list[Dim]:
        return _reordered(self.tensor.shape, self.stored, self.plain)

    def __getitem__(self, at: Index) -> PrimExpr:
        return self.tensor[_reordered(at, self.plain, self.stored)]

    def compute(self, name: str, formula: Formula, shape: Sequence[Dim] | None = None) -> "Arranged":
        """Another tensor in this layout, and by default of this shape."""
        sizes = self.tensor.shape if shape is None else _reordered(shape, self.plain, self.stored)
        made = te.compute(sizes, lambda *at: formula(_reordered(at, self.stored, self.plain)), name)
        return Arranged(made, self.stored, self.plain)


def _reordered(values: Sequence[Dim], source: str, target: str) -> list[Dim]:
    return [values[source.index(letter)] for letter in target]


def framed(
    x: Arranged,
    sizes: Sequence[Dim],
    before: Sequence[Dim],
    fill: PrimExpr,
    spread: Sequence[int] | None = None,
) -> Arranged:
    """`x` with spatial axes of these sizes. Its elements start at `before` and lie `spread` apart."""
    steps = spread or [1] * len(sizes)
    axes = list(zip(x.shape[2:], sizes, before, steps, strict=True))
    if all(same_size(size, whole) and start == 0 and step == 1 for size, whole, start, step in axes):
        return x

    def element(at: Index) -> PrimExpr:
        inside: list[Any] = []
        source = []
        for i, (size, whole, start, step) in zip(at[2:], axes, strict=True):
            end = simplify(start + size * step)
            inside += [start <= i] * (not at_most(start, 0)) + [i < end] * (not at_most(whole, end))
            inside += [(i - start) % step == 0] * (step > 1)
            source.append((i - start) // step)
        value = x[[*at[:2], *source]].astype(fill.dtype)
        return te.if_then_else(te.all(*inside), value, fill) if inside else value

    return x.compute("pad_temp", element, [*x.shape[:2], *sizes])


def tap_axes(counts: Sequence[Dim]) -> list[te.ReduceAxis]:
    names = SPATIAL_AXES[len(counts)].lower()
    return [te.reduce_axis((0, count), f"r{name}") for count, name in zip(counts, names, strict=True)]


def tapped(stops: Index, taps: Sequence[Dim], window: Sequence[Slide]) -> list[Dim]:
    """Where in the padded tensor the window reads."""
    return [
        i * slide.stride + tap * slide.dilation for i, tap, slide in zip(stops, taps, window, strict=True)
    ]
