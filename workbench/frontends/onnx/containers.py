"""ONNX's sequences and optionals. Relax has neither, so they are taken apart at import.

An optional that holds something is simply that thing.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.shapes import conformed
from workbench.frontends.common.values import Value, as_tensor, dims_of
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, same_size


@dataclass(frozen=True, slots=True)
class Listed:
    """A sequence whose length is a number."""

    values: Sequence[Value]

    @property
    def length(self) -> Dim:
        return len(self.values)

    @property
    def rows(self) -> Expr:
        if not self.values:
            raise WorkbenchError("the sequence is empty")
        first, *others = map(as_tensor, self.values)
        if any(False in map(same_size, dims_of(first), dims_of(each)) for each in others):
            raise UnsupportedError("the tensors of this sequence must have one shape")
        rule = "the tensors of the sequence have one shape"
        return R.stack([first, *(conformed(each, dims_of(first), rule) for each in others)], 0)


@dataclass(frozen=True, slots=True)
class Stacked:
    """A sequence of tensors of one shape, as the rows of a larger one. Its length may be symbolic."""

    rows: Expr

    @property
    def length(self) -> Dim:
        return dims_of(self.rows)[0]

    @property
    def values(self) -> Sequence[Value]:
        if not isinstance(length := self.length, int):
            raise UnsupportedError("the length of this sequence must be known at import")
        return [R.take(self.rows, R.const(at), axis=0) for at in range(length)]


class EmptyOptional:
    pass


TensorSequence: TypeAlias = Listed | Stacked
Container: TypeAlias = Listed | Stacked | EmptyOptional
Layout: TypeAlias = list[int | str]
"""For each of several values: "tensor", "empty", or the length of a sequence."""


def flattened(values: Iterable[Value | Container]) -> tuple[list[Expr], Layout]:
    """The tensors in `values`, for a branch or a loop to pass on."""
    tensors: list[Value] = []
    layout: Layout = []
    for value in values:
        if isinstance(value, EmptyOptional):
            layout.append("empty")
        elif isinstance(value, TensorSequence):
            tensors += (held := value.values)
            layout.append(len(held))
        else:
            tensors.append(value)
            layout.append("tensor")
    return list(map(as_tensor, tensors)), layout


def unflattened(tensors: Iterable[Expr], layout: Layout) -> Iterator[Value | Container]:
    remaining = iter(tensors)
    for kind in layout:
        if isinstance(kind, int):
            yield Listed([next(remaining) for _ in range(kind)])
        else:
            yield next(remaining) if kind == "tensor" else EmptyOptional()


def require_same_layout(first: Layout, second: Layout) -> None:
    if first != second:
        raise UnsupportedError(
            "the length of a sequence, and whether an optional is empty, must be known at import"
        )
