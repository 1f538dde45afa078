"""Layout strings, such as "NHWC" and "NCHW4c".

A capital names an axis. A number and a small letter name a block that is split off that axis: "NCHW4c"
keeps channel `c` at `[:, c // 4, :, :, c % 4]`. Each operator is written for one plain order of its axes,
and a `DataLayout` carries sizes, sharding factors and arrays between that order and the stored one.
"""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Call, Expr
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.factors import Labels
from workbench.ops.gradients import dims_of, extended, permuted, reshaped
from workbench.ops.operands import Operands, TensorArg
from workbench.ops.parameters import Array, Attribute
from workbench.ops.rules import ceil_div
from workbench.ops.te.nests import Formula, Index
from workbench.symbolic import Dim, PrimExpr, simplify

_WELL_FORMED = re.compile(r"(?:[A-Z]|[1-9]\d*[a-z])+")
_BLOCK = re.compile(r"(\d+)([a-z])")


@dataclass(frozen=True, slots=True)
class DataLayout:
    plain: str
    """The axes in the order that the operator works in."""
    stored: str
    """A letter for each dimension of the tensor."""
    blocks: Mapping[str, int]
    """The size of the block of each axis that has one."""

    def sizes(self, x: TensorArg) -> list[Dim]:
        """The sizes of `x` in the plain order."""
        sizes = dict(zip(self.stored, x.of_rank(len(self.stored)), strict=True))
        for axis, block in self.blocks.items():
            if isinstance(size := sizes[axis.lower()], int) and size != block:
                raise WorkbenchError(
                    f"dimension {self.stored.index(axis.lower())} of {x.name} is {size}, "
                    f"but its layout has blocks of {block} there"
                )
            sizes[axis] = simplify(sizes[axis] * block)
        return [sizes[axis] for axis in self.plain]

    def stored_sizes(self, plain: Sequence[Dim]) -> list[Dim]:
        """The inverse of `sizes`. A last block that is only partly used still counts."""
        sizes = dict(zip(self.plain, plain, strict=True))
        for axis, block in self.blocks.items():
            sizes[axis], sizes[axis.lower()] = ceil_div(sizes[axis], block), block
        return [sizes[letter] for letter in self.stored]

    def labels(self, factors: Mapping[str, Hashable]) -> Labels:
        """A label for each stored dimension, from the factors of the axes that can be split."""
        return [factors.get(letter) for letter in self.stored]

    def unpack(self, x: Array) -> Array:
        """`x` in the plain order."""
        sizes = [x.shape[self.stored.index(axis)] * self.blocks.get(axis, 1) for axis in self.plain]
        return x.transpose([self.stored.index(letter) for letter in self._split]).reshape(sizes)

    def pack(self, xp: Backend, x: Array) -> Array:
        """The inverse of `unpack`. Zeros fill up a last block."""
        if self.blocks:
            spare = [-size % self.blocks.get(axis, 1) for axis, size in zip(self.plain, x.shape, strict=True)]
            sizes = dict(zip(self.stored, self.stored_sizes(x.shape), strict=True))
            x = xp.pad(x, [(0, count) for count in spare]).reshape([sizes[letter] for letter in self._split])
        return x.transpose([self._split.index(letter) for letter in self.stored])

    def unpacked(self, x: Expr) -> Expr:
        """`unpack`, for an expression."""
        sizes = self.sizes(Operands().tensor(x, "a tensor"))
        x = permuted(x, [self.stored.index(letter) for letter in self._split])
        return reshaped(x, sizes) if self.blocks else x

    def packed_like(self, x: Expr, like: Expr) -> Expr:
        """`pack`, for an expression, to the sizes of `like`. It is the gradient of `unpacked(like)`."""
        if self.blocks:
            for axis, size in enumerate(self.sizes(Operands().tensor(like, "a tensor"))):
                x = extended(x, axis, size)
            x = reshaped(x, (dims_of(like)[self.stored.index(axis)] for axis in self._split))
        return permuted(x, [self._split.index(letter) for letter in self.stored])

    @property
    def _split(self) -> str:
        """The plain order, with each block right after its axis."""
        return "".join(axis + axis.lower() * (axis in self.blocks) for axis in self.plain)


@dataclass(frozen=True, slots=True)
class Arranged:
    """A loop nest's tensor that is stored in a layout without blocks, and is indexed in the plain order."""

    tensor: te.Tensor
    layout: DataLayout

    @property
    def shape(self) -> list[Dim]:
        return self._plain(self.tensor.shape)

    def __getitem__(self, at: Index) -> PrimExpr:
        return self.tensor[self.layout.stored_sizes(at)]

    def compute(self, name: str, formula: Formula, shape: Sequence[Dim] | None = None) -> "Arranged":
        """Another tensor in this layout, and by default of this shape."""
        sizes = self.tensor.shape if shape is None else self.layout.stored_sizes(shape)
        return Arranged(te.compute(sizes, lambda *at: formula(self._plain(at)), name), self.layout)

    def _plain(self, stored: Sequence[Dim]) -> list[Dim]:
        return [stored[self.layout.stored.index(axis)] for axis in self.layout.plain]


@cache
def read_layout(text: str, plain: str) -> DataLayout:
    stored = re.sub(r"\d", "", text)
    blocks = {letter.upper(): int(size) for size, letter in _BLOCK.findall(text)}
    axes = sorted(filter(str.isupper, stored))
    if not _WELL_FORMED.fullmatch(text) or axes != sorted(plain) or not set(blocks) <= set(plain):
        raise WorkbenchError(f'the layout "{text}" is not an arrangement of the axes {plain}')
    if len(stored) > len(plain) + len(blocks):
        raise UnsupportedError(f'the layout "{text}" splits one axis twice')
    return DataLayout(plain, stored, blocks)


def layout_of(plain: str) -> Attribute:
    """The attribute that names an arrangement of these axes."""

    def convert(text: str) -> str:
        read_layout(text, plain)
        return text

    outer, channel, spatial = plain[0], plain[1], plain[2:]
    orders = plain, outer + spatial + channel, spatial + channel + outer, channel + outer + spatial
    return Attribute(f'a layout such as "{plain}"', convert, (*orders, f"{plain}2{channel.lower()}"))


def unblocked(axes: str, *layouts: DataLayout) -> dict[str, Hashable]:
    """A factor for each of `axes` that every layout keeps in one dimension. The others cannot be split."""
    return {axis: axis for axis in axes if not any(axis in layout.blocks for layout in layouts)}


def out_layout_follows(source: str) -> Callable[[Call], Call]:
    """The `settle` of an operator whose `out_layout` defaults to another attribute."""

    def settle(call: Call) -> Call:
        if call.attrs["out_layout"] is not None:
            return call
        return Call(call.op, call.args, call.attrs.updated({"out_layout": call.attrs[source]}))

    return settle
