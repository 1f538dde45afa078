"""Decoding the predictions of a detector that has a fixed set of anchor boxes, such as SSD."""

from typing import Annotated, Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Constant, Expr, StructInfo, Tuple, TupleStructInfo
from workbench.ops.backend import Backend
from workbench.ops.chain_rule import gradient_through
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import SOFTMAX_FLOPS
from workbench.ops.gradients import (
    R,
    cast_like,
    dims_of,
    dtype_of,
    masked,
    positions_along,
    reshaped,
    scalar,
    sliced,
    widen,
)
from workbench.ops.nn.activations import softmax
from workbench.ops.numerics import as_real, constant, positions, require_floats
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Attribute, Flag, Float, Tensor
from workbench.ops.rules import common_dtype, if_listed, require_same_size
from workbench.symbolic import Dim, same_size

_BOX_FLOPS = 24
"""For each of a box's two axes: the anchor's centre and size, the same for the box, and its two edges."""


def _four_numbers(value: Any) -> tuple[float, ...]:
    x, y, width, height = map(float, value)
    return x, y, width, height


def _result(cls_pred: TensorArg, loc_pred: TensorArg, anchor: TensorArg) -> StructInfo:
    common_dtype(cls_pred, loc_pred, anchor)
    batch, classes, count = cls_pred.of_rank(3)
    if same_size(loc_pred.of_rank(2)[1], count * 4) is False:
        raise WorkbenchError(f"{loc_pred.name} must have four numbers for each of the {count} anchors")
    if False in map(same_size, anchor.of_rank(3), (1, count, 4)):
        raise WorkbenchError(f"{anchor.name} must have the shape (1, {count}, 4)")
    require_same_size(cls_pred, 0, loc_pred, 0)
    shapes = [batch, count, 4], [batch, classes, count]
    return TupleStructInfo(tensor(if_listed(dims, cls_pred), cls_pred.dtype) for dims in shapes)


def _factors(*_: TensorArg) -> Factors:
    batched = ["batch", None, None]
    return Factors([batched, batched[:2], [None] * 3], [batched, batched])


def _flops(cls_pred: TensorArg, loc_pred: TensorArg, _: TensorArg, *, apply_softmax: bool) -> Dim:
    return cls_pred.size * (SOFTMAX_FLOPS * apply_softmax + 2) + loc_pred.size // 4 * _BOX_FLOPS


@operator("vision.multibox_transform_loc", infer=_result, factors=_factors, flops=_flops)
def multibox_transform_loc(
    xp: Backend,
    cls_pred: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    clip: Flag = False,
    threshold: Float = 0.0,
    variances: Annotated[tuple[float, ...], Attribute("four numbers", _four_numbers)] = (1.0, 1.0, 1.0, 1.0),
    keep_background: Flag = True,
    apply_softmax: Flag = True,
) -> tuple[Array, Array]:
    """The boxes, as (top, left, bottom, right), and the scores, which are zero below `threshold`.

    An anchor is (left, top, right, bottom). Its prediction moves its centre by (x, y) times its size, and
    scales its width and height by the exponentials of two more numbers. Class 0 is the background.
    """
    require_floats(cls_pred)
    batch, _, count = cls_pred.shape
    anchors, scores = as_real(anchor), as_real(cls_pred)
    offsets = as_real(loc_pred).reshape(batch, count, 4) * xp.asarray(variances, anchors.dtype)
    sizes = anchors[..., 2:] - anchors[..., :2]
    centres = offsets[..., :2] * sizes + (anchors[..., :2] + anchors[..., 2:]) / 2
    halves = xp.exp(offsets[..., 2:]) * sizes / 2
    boxes = xp.concatenate([(centres - halves)[..., ::-1], (centres + halves)[..., ::-1]], axis=-1)
    if apply_softmax:
        scores = softmax.run(xp, scores, 1)
    is_kept = scores >= constant(xp, threshold, scores.dtype)
    scores = scores * xp.opaque(is_kept.astype(scores.dtype))
    if not keep_background:
        scores = xp.where(positions(xp, scores.shape, 1) == 0, 0, scores)
    return (xp.clip(boxes, 0, 1) if clip else boxes).astype(cls_pred.dtype), scores.astype(cls_pred.dtype)


def _decoded(call: Call) -> Expr:
    """The same in other operators."""
    (scores, offsets, anchors), attrs = map(widen, call.args), call.attrs
    batch, classes, count = dims_of(scores)
    variances = Constant.of(np.array(attrs.variances, dtype_of(scores)))
    offsets, half = reshaped(offsets, [batch, count, 4]) * variances, scalar(0.5, scores)
    (shifts, scales), (first, last) = (
        [sliced(x, 2, start, 2) for start in (0, 2)] for x in (offsets, anchors)
    )
    centres, halves = shifts * (last - first) + (first + last) * half, R.exp(scales) * (last - first) * half
    boxes = R.concat([R.flip(centres - halves, 2), R.flip(centres + halves, 2)], 2)
    scores = softmax(scores, 1) if attrs.apply_softmax else scores
    scores = masked(scores >= scalar(attrs.threshold, scores), scores)
    if not attrs.keep_background:
        scores = masked(positions_along([classes, count], 0).astype("bool"), scores)
    results = R.clip(boxes, 0, 1) if attrs.clip else boxes, scores
    return Tuple(tuple(cast_like(x, call.args[0]) for x in results))


multibox_transform_loc.differentiated_by(gradient_through(_decoded))
