"""Operators that move elements without changing them."""

from collections.abc import Callable, Sequence
from typing import Any

from workbench.ops import te
from workbench.ops.loop_nests.common import (
    Index,
    broadcast_index,
    broadcasts_to,
    fill,
    from_front,
    loop_nest,
    raveled,
    unraveled,
    without,
)
from workbench.ops.rules import larger, with_size
from workbench.ops.te import Tensor
from workbench.symbolic import Dim, PrimExpr, literal, product, same_size, simplify


def _shared_run(left: Sequence[Dim], right: Sequence[Dim]) -> int:
    """How many leading sizes two shapes have in common."""
    pairs = enumerate(zip(left, right, strict=False))
    return next((axis for axis, sizes in pairs if not same_size(*sizes)), min(len(left), len(right)))


def _reshaped_index(old: Sequence[Dim], new: Sequence[Dim], at: Index) -> list[Dim]:
    """Axes that the shapes share at either end keep their index, and only those between are regrouped."""
    head = _shared_run(old, new)
    tail = _shared_run(old[head:][::-1], new[head:][::-1])
    middle, source = slice(head, len(new) - tail), old[head : len(old) - tail]
    return [*at[:head], *unraveled(raveled(at[middle], new[middle]), source), *at[middle.stop :]]


@loop_nest("reshape", "flatten", "nn.batch_flatten", kernel="reshape")
def _reshape(x: Tensor, *_: object, out: Tensor) -> Tensor | None:
    if not same_size(product(x.shape), product(out.shape)):
        return None
    return fill(out, "T_reshape", lambda at: x[_reshaped_index(x.shape, out.shape, at)])


@loop_nest("expand_dims")
def _expand_dims(x: Tensor, *, axis: Sequence[int], out: Tensor) -> Tensor:
    return fill(out, "T_expand_dims", lambda at: x[without(at, from_front(axis, out.ndim))])


@loop_nest("squeeze")
def _squeeze(x: Tensor, *, axis: Sequence[int] | None, out: Tensor) -> Tensor | None:
    gone = [each for each in from_front(axis, x.ndim) if x.shape[each] == 1]
    if x.ndim - len(gone) != out.ndim:
        return None

    def element(at: Index) -> PrimExpr:
        kept = iter(at)
        return x[[0 if each in gone else next(kept) for each in range(x.ndim)]]

    return fill(out, "T_squeeze", element)


@loop_nest("permute_dims", kernel="transpose")
def _permute_dims(x: Tensor, *, axes: Sequence[int] | None, out: Tensor) -> Tensor:
    order = from_front(axes, x.ndim)[:: -1 if axes is None else 1]
    return fill(out, "T_transpose", lambda at: x[[at[order.index(axis)] for axis in range(x.ndim)]])


@loop_nest("broadcast_to")
def _broadcast_to(x: Tensor, shape: Sequence[Dim], *, out: Tensor) -> Tensor | None:
    if not broadcasts_to(x.shape, shape):
        return None
    return fill(out, "T_broadcast_to", lambda at: x[broadcast_index(x.shape, at)])


@loop_nest("flip")
def _flip(data: Tensor, *, axis: int) -> Tensor:
    return fill(data, "T_flip", lambda at: data[with_size(at, axis, data.shape[axis] - 1 - at[axis])])


@loop_nest("repeat")
def _repeat(data: Tensor, *, repeats: int, axis: int | None, out: Tensor) -> Tensor:
    def element(at: Index) -> PrimExpr:
        source = at[axis or 0] // max(repeats, 1)
        return data[unraveled(source, data.shape) if axis is None else with_size(at, axis, source)]

    return fill(out, "T_repeat", element)


@loop_nest("tile")
def _tile(data: Tensor, *, out: Tensor) -> Tensor:
    def element(at: Index) -> PrimExpr:
        own = slice(out.ndim - data.ndim, None)
        axes = zip(at[own], data.shape, out.shape[own], strict=True)
        return data[[i if same_size(size, tiled) else i % size for i, size, tiled in axes]]

    return fill(out, "T_tile", element)


@loop_nest("nn.pixel_shuffle")
def _pixel_shuffle(data: Tensor, *, upscale_factor: int, out: Tensor) -> Tensor | None:
    side = upscale_factor
    if not same_size(out.shape[-3] * side * side, data.shape[-3]):
        return None

    def element(at: Index) -> PrimExpr:
        *batch, channel, row, column = at
        return data[*batch, (channel * side + row % side) * side + column % side, row // side, column // side]

    return fill(out, "T_pixel_shuffle", element)


# Joining and cutting


def _piecewise(i: Dim, starts: Sequence[Dim], piece: Callable[[int], PrimExpr], among: range) -> PrimExpr:
    """The piece that holds position `i`, found by halving so that many pieces make a shallow expression."""
    if len(among) == 1:
        return piece(among[0])
    lower, upper = among[: len(among) // 2], among[len(among) // 2 :]
    return te.if_then_else(
        i < starts[upper[0]], *(_piecewise(i, starts, piece, half) for half in (lower, upper))
    )


@loop_nest("concat", kernel="concatenate")
def _concat(tensors: Sequence[Tensor], *, axis: int | None, out: Tensor) -> Tensor:
    along = axis or 0
    parts = [x for x in tensors if x.shape[along] != 0] or tensors[:1]
    starts: list[Dim] = [0]
    for x in parts:
        starts.append(simplify(starts[-1] + x.shape[along]))

    def element(at: Index) -> PrimExpr:
        def piece(n: int) -> PrimExpr:
            return parts[n][with_size(at, along, at[along] - starts[n])]

        return _piecewise(at[along], starts, piece, range(len(parts)))

    return fill(out, "T_concat", element)


@loop_nest("stack")
def _stack(tensors: Sequence[Tensor], *, axis: int | None, out: Tensor) -> Tensor:
    along, layers = (axis or 0) % out.ndim, range(len(tensors))
    return fill(
        out,
        "T_stack",
        lambda at: _piecewise(at[along], layers, lambda n: tensors[n][without(at, [along])], layers),
    )


@loop_nest("split")
def _split(
    x: Tensor, *, indices_or_sections: int | Sequence[int], axis: int, out: Tensor | Sequence[Tensor]
) -> list[Tensor]:
    parts = [out] if isinstance(out, Tensor) else out
    starts: list[Dim]
    if isinstance(indices_or_sections, int):
        starts = [simplify(parts[0].shape[axis] * n) for n in range(len(parts))]
    else:
        starts = [0, *(max(cut, 0) for cut in indices_or_sections)]

    def cut(part: Tensor, start: Dim) -> Tensor:
        return fill(part, "T_split", lambda at: x[with_size(at, axis, at[axis] + start)])

    return list(map(cut, parts, starts))


@loop_nest("meshgrid")
def _meshgrid(tensors: Sequence[Tensor], *, indexing: str | None, out: Sequence[Tensor]) -> list[Tensor]:
    axes = list(range(len(tensors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]

    def spread(x: Tensor, axis: int) -> Tensor:
        return fill(out[0], "T_meshgrid", lambda at: x[at[axis]])

    return list(map(spread, tensors, axes))


# Padding


def _source(i: Any, size: Dim, mode: str) -> Dim:
    """The position that stands in for `i`, which may be outside the axis."""
    if size in (0, 1):
        return 0
    if mode == "replicate":
        return te.max(te.min(i, size - 1), 0)
    if mode == "circular":
        return i % size  # type: ignore[no-any-return]
    period = larger(simplify(2 * size - 2), 1)
    return te.min(i % period, period - i % period)


@loop_nest("nn.pad")
def _pad(data: Tensor, *, pad_width: Sequence[int], pad_mode: str, pad_value: float, out: Tensor) -> Tensor:
    widths = list(zip(pad_width[::2], pad_width[1::2], strict=True))

    def element(at: Index) -> PrimExpr:
        index = [i - before for i, (before, _) in zip(at, widths, strict=True)]
        grown = [axis for axis, pair in enumerate(widths) if max(pair) > 0]
        if pad_mode != "constant":
            return data[
                [
                    _source(i, data.shape[axis], pad_mode) if axis in grown else i
                    for axis, i in enumerate(index)
                ]
            ]
        inside = [test for axis in grown for test in (index[axis] >= 0, index[axis] < data.shape[axis])]
        return te.if_then_else(
            te.all(*inside) if inside else True, data[index], literal(pad_value, data.dtype)
        )

    return fill(out, "T_pad", element)
