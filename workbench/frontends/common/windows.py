"""What convolutions and pooling share: how a window slides, and how it is padded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self, TypedDict

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.padding import padded
from workbench.frontends.common.shapes import expanded, positions
from workbench.frontends.common.values import chosen, dims_of, scalar, size_tensor
from workbench.ir import Expr
from workbench.ops.nn.windows import Slide, slides
from workbench.ops.rules import larger
from workbench.script import relax as R
from workbench.symbolic import Dim, simplify

_KEEPS_SIZE = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}


class WindowAttributes(TypedDict, total=False):
    """`pads` has all that comes before the axes, and then all that comes after."""

    auto_pad: str
    dilations: list[int]
    pads: list[int]
    strides: list[int]


@dataclass(frozen=True, slots=True)
class SlidingWindow:
    axes: Sequence[Slide]
    auto_pad: str

    @classmethod
    def over(cls, x: Expr, taps: Sequence[Dim], given: WindowAttributes) -> Self:
        if not 1 <= (rank := len(dims_of(x)) - 2) <= 3:
            raise UnsupportedError(f"only 1 to 3 spatial axes are supported, and the input has {rank}")
        if len(taps) != rank:
            raise WorkbenchError(f"its kernel, strides, dilations and pads must be for {rank} spatial axes")
        return cls.of(taps, given)

    @classmethod
    def of(cls, taps: Sequence[Dim], given: WindowAttributes) -> Self:
        rank = len(taps)
        strides, dilations = given.get("strides") or [1] * rank, given.get("dilations") or [1] * rank
        pads, auto_pad = given.get("pads") or [0] * 2 * rank, given.get("auto_pad", "NOTSET")
        if {len(strides), len(dilations), len(pads) / 2} != {rank}:
            raise WorkbenchError(f"its kernel, strides, dilations and pads must be for {rank} spatial axes")
        chosen(_KEEPS_SIZE, auto_pad, "auto_pad")
        if min(pads) < 0 or (any(pads) and auto_pad != "NOTSET"):
            raise WorkbenchError(f'`pads` cannot be {list(pads)} when `auto_pad` is "{auto_pad}"')
        return cls(slides(taps, strides, dilations, pads), auto_pad)

    @property
    def keeps_size(self) -> bool:
        """Whether the padding is whatever makes the size change by just the stride."""
        return _KEEPS_SIZE[self.auto_pad]

    @property
    def attributes(self) -> dict[str, list[int]]:
        """As Relax's operators take them."""
        return {
            "strides": [slide.stride for slide in self.axes],
            "dilation": [slide.dilation for slide in self.axes],
            "padding": [slide.before for slide in self.axes] + [slide.after for slide in self.axes],
        }

    def operator(self, name: str) -> Callable[..., Expr]:
        """The operator of `R.nn` for this rank, which `{}` stands for in its name."""
        found: Callable[..., Expr] = getattr(R.nn, name.format(len(self.axes)))
        return found

    def stops(self, sizes: Sequence[Dim]) -> list[Dim]:
        """How many positions it takes along each axis of an image."""
        return [simplify(slide.output_size(size)) for slide, size in zip(self.axes, sizes, strict=True)]

    def coordinates(self, stops: Sequence[Dim]) -> list[Expr]:
        """For each axis, a matrix of where each tap lies at each stop. Padding is outside the image."""
        taps, rank = [slide.taps for slide in self.axes], len(self.axes)

        def spread(counts: Sequence[Dim], axis: int, step: int) -> Expr:
            return R.flatten(expanded(positions(counts[axis], axis, rank) * size_tensor(step), counts))

        return [
            R.expand_dims(spread(taps, axis, slide.dilation) - size_tensor(slide.before), 1)
            + spread(stops, axis, slide.stride)
            for axis, slide in enumerate(self.axes)
        ]

    def share_before(self, total: Dim) -> Dim:
        """How much of an axis's padding comes before it."""
        return simplify(total // 2 if self.auto_pad == "SAME_UPPER" else total - total // 2)

    def padded_by(self, widths: Sequence[Dim]) -> Self:
        """With all that comes before the axes, and then all that comes after."""
        numbers = [width for width in widths if isinstance(width, int)]
        if len(numbers) < len(widths):
            raise UnsupportedError("its padding would depend on a symbolic size")
        sides = zip(self.axes, numbers, numbers[len(self.axes) :], strict=False)
        return replace(self, axes=[replace(slide, before=first, after=last) for slide, first, last in sides])

    def fitted(self, x: Expr, fill: float = 0) -> tuple[Expr, Self]:
        """Work out `auto_pad`. An attribute cannot be symbolic, so symbolic padding is added to the data."""
        if not self.keeps_size:
            return x, self
        totals = [
            larger(simplify(slide.span - 1 - (size - 1) % slide.stride), 0)
            for slide, size in zip(self.axes, dims_of(x)[2:], strict=True)
        ]
        before = list(map(self.share_before, totals))
        after = [simplify(total - first) for total, first in zip(totals, before, strict=True)]
        if all(isinstance(total, int) for total in totals):
            return x, self.padded_by(before + after)
        return padded(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], scalar(fill, x)), self


def flat_index(coordinates: Sequence[Expr], sizes: Sequence[Dim]) -> tuple[Expr, Expr]:
    """The row-major index of each pixel, or 0 if it is outside the image, and whether it is inside."""
    index, conditions = size_tensor(0), []
    for at, size in zip(coordinates, sizes, strict=True):
        index = index * size_tensor(size) + at
        conditions += [at >= size_tensor(0), at < size_tensor(size)]
    is_inside = reduce(R.logical_and, conditions)
    return R.where(is_inside, index, size_tensor(0)), is_inside
