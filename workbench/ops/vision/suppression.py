"""Non-maximum suppression: of boxes that overlap, only the one with the highest score stays.

A box is two opposite corners, in any order. Rows that hold no box are filled with -1.
"""

import math
from typing import Annotated, Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo, TupleStructInfo
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import TINY, Domain
from workbench.ops.factors import Factors
from workbench.ops.flops import opaque, per_input_element
from workbench.ops.gradients import Gradients, R, broadcast_like, fields_of, masked, scalar, zeros_of
from workbench.ops.numerics import as_real, constant, iterated, require_floats
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, Flag, Float, Int, Tensor, one_of
from workbench.ops.rules import if_listed, require_dtype, require_provably_same_size, require_same_size
from workbench.symbolic import Dim, same_size


def _overlaps(xp: Backend, boxes: Array, chosen: Array) -> Array:
    """The intersection over the union of each box with the one that is `chosen` in its row."""
    lows, highs = xp.minimum(boxes[..., :2], boxes[..., 2:]), xp.maximum(boxes[..., :2], boxes[..., 2:])
    areas = xp.prod(highs - lows, axis=-1)
    low, high = (xp.take_along_axis(each, chosen[..., None], axis=1) for each in (lows, highs))
    shared = xp.prod(xp.maximum(xp.minimum(highs, high) - xp.maximum(lows, low), 0), axis=-1)
    union = areas + xp.take_along_axis(areas, chosen, axis=1) - shared
    return xp.where(union > 0, xp.exact_divide(shared, union), 0)


def _select(
    xp: Backend,
    boxes: Array,
    scores: Array,
    *,
    is_candidate: Array,
    classes: Array,
    most: Any,
    iou_threshold: Any,
    score_threshold: Any,
    sigma: float = 0,
) -> tuple[Array, Array]:
    """Greedy selection in each row: the turn at which each box is chosen, or -1, and the final scores.

    A chosen box removes those of its class that overlap it by `iou_threshold` or more. With a `sigma`, it
    lowers the scores of the others, the more the more they overlap it.
    """
    places = xp.arange(scores.shape[1])

    def step(turn: Any, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        turns, scores, waiting = state
        best = xp.argmax(xp.where(waiting, scores, -math.inf), axis=1)[:, None]
        is_best, overlap = waiting & (places == best), _overlaps(xp, boxes, best)
        is_rival = waiting & ~is_best & (classes == xp.take_along_axis(classes, best, axis=1))
        if sigma > 0:
            scores = xp.where(is_rival, scores * xp.exp(-0.5 / sigma * overlap * overlap), scores)
        is_removed = is_rival & ((overlap >= iou_threshold) | (scores <= score_threshold))
        return xp.where(is_best, xp.asarray(turn, np.int32), turns), scores, waiting & ~is_best & ~is_removed

    turns, waiting = xp.full(scores.shape, -1, np.int32), is_candidate & (scores > score_threshold)
    if scores.size:
        count = xp.minimum(xp.max(xp.sum(waiting, axis=1)), most)
        turns, scores, _ = iterated(xp, count, step, (turns, scores, waiting))
    return turns, scores


def _to_front(xp: Backend, is_kept: Array, *rows: Array, order: Array = 0, fill: int = -1) -> list[Array]:
    """Each of `rows` with its kept entries first along axis 1, by `order` and then as they come."""
    moved = xp.argsort(xp.where(is_kept, order, np.iinfo(np.int32).max), axis=1, stable=True)
    return [_rearranged(xp, _masked(xp, is_kept, each, fill), moved) for each in rows]


def _masked(xp: Backend, is_kept: Array, rows: Array, fill: int = -1) -> Array:
    return xp.where(is_kept if rows.ndim == 2 else is_kept[..., None], rows, constant(xp, fill, rows.dtype))


def _rearranged(xp: Backend, rows: Array, order: Array) -> Array:
    return xp.take_along_axis(rows, order if rows.ndim == 2 else order[..., None], axis=1)


def _by_batch(*_: object, tensors: list[TensorArg], out: Shapes) -> Factors:
    def labels(rank: int) -> list[str | None]:
        return ["batch", *[None] * (rank - 1)]

    return Factors([labels(x.ndim) for x in tensors], [labels(len(dims)) for dims in out])


def _require_columns(data: TensorArg, **columns: tuple[int, int, int]) -> None:
    """Each attribute gives its value, the least that it may be, and how many columns start there."""
    width = data.of_rank(3)[2]
    for name, (start, least, count) in columns.items():
        if start < least or (isinstance(width, int) and start + count > width):
            raise WorkbenchError(f"{name} is {start}, which is outside the {width} columns of {data.name}")


def _valid_counts_result(data: TensorArg, *, id_index: int, score_index: int) -> StructInfo:
    _require_columns(data, id_index=(id_index, -1, 1), score_index=(score_index, 0, 1))
    dims = data.of_rank(3)
    parts = (dims[:1], "int32"), (dims, data.dtype), (dims[:2], "int32")
    return TupleStructInfo(tensor(if_listed(sizes, data), dtype) for sizes, dtype in parts)


@operator(
    "vision.get_valid_counts", infer=_valid_counts_result, factors=_by_batch, flops=per_input_element(1)
)
def get_valid_counts(
    xp: Backend, data: Tensor, score_threshold: Float = 0, id_index: Int = 0, score_index: Int = 1
) -> tuple[Array, ...]:
    """How many boxes of each image are valid, the boxes with those first, and where each of them was.

    A box is valid if its score is above the threshold and its class is not negative. An `id_index` of -1 says
    that there are no classes.
    """
    require_floats(data)
    is_valid = data[..., score_index] > constant(xp, score_threshold, data.dtype)
    if id_index >= 0:
        is_valid &= as_real(data[..., id_index]) >= 0
    places = xp.broadcast_to(xp.arange(data.shape[1], dtype=np.int32), is_valid.shape)
    return xp.sum(is_valid, axis=1).astype(np.int32), *_to_front(xp, is_valid, data, places)


@get_valid_counts.differentiated_by
def _valid_counts_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (data,), places = call.args, R.expand_dims(fields_of(result)[2], -1)
    grad = masked(places >= scalar(0, places), fields_of(result_grad)[1])
    return [R.scatter_elements(zeros_of(data), broadcast_like(places, data), grad, 1, "add")]


def _suppression_result(
    data: TensorArg, valid_count: TensorArg, indices: TensorArg, **given: Any
) -> StructInfo:
    _require_columns(
        data,
        id_index=(given["id_index"], -1, 1),
        score_index=(given["score_index"], 0, 1),
        coord_start=(given["coord_start"], 0, 4),
    )
    for operand, rank in (valid_count, 1), (indices, 2):
        require_dtype(operand, lambda dtype: dtype == "int32", "an int32 tensor")
        for axis in range(len(operand.of_rank(rank))):
            require_provably_same_size(data, axis, operand, axis)
    dims = data.of_rank(3)
    boxes = tensor(if_listed(dims, data), data.dtype)
    if not given["return_indices"]:
        return boxes
    found = [tensor(if_listed(sizes, data), "int32") for sizes in (dims[:2], [dims[0], 1])]
    return TupleStructInfo([boxes, *found] if given["soft_nms_sigma"] > 0 else found)


@operator("vision.non_max_suppression", infer=_suppression_result, factors=_by_batch, flops=opaque)
def non_max_suppression(
    xp: Backend,
    data: Tensor,
    valid_count: Tensor,
    indices: Tensor,
    max_output_size: Int = -1,
    iou_threshold: Float = 0.5,
    force_suppress: Flag = False,
    top_k: Int = -1,
    coord_start: Int = 2,
    score_index: Int = 1,
    id_index: Int = 0,
    return_indices: Flag = True,
    invalid_to_bottom: Flag = False,
    soft_nms_sigma: Float = 0.0,
    score_threshold: Float = 0.0,
) -> Any:
    """The `indices` of the boxes that stay and their count, or else the boxes, by falling score.

    The operands are the results of `get_valid_counts`. With a positive `soft_nms_sigma`, scores decay and
    must stay above `score_threshold`, and the boxes come before the indices. Otherwise they must be positive.
    """
    require_floats(data)
    count, is_soft = data.shape[1], soft_nms_sigma > 0
    xp.require(valid_count <= count, f"valid_count cannot be more than the {count} boxes")
    places = xp.arange(count)
    is_valid = places < valid_count[:, None]
    by_score = xp.argsort(xp.where(is_valid, -as_real(data[..., score_index]), math.inf), axis=1, stable=True)
    rows, indices = as_real(_rearranged(xp, data, by_score)), _rearranged(xp, indices, by_score)
    turns, scores = _select(
        xp,
        rows[..., coord_start : coord_start + 4],
        rows[..., score_index],
        is_candidate=is_valid & (places < (top_k if top_k > 0 else count)),
        classes=xp.zeros_like(indices) if force_suppress or id_index < 0 else rows[..., id_index],
        most=min(max_output_size, count) if max_output_size > 0 else count,
        iou_threshold=constant(xp, iou_threshold, rows.dtype),
        score_threshold=constant(xp, score_threshold if is_soft else 0, rows.dtype),
        sigma=soft_nms_sigma,
    )
    rows = xp.where(xp.arange(data.shape[2]) == score_index, scores[..., None], rows).astype(data.dtype)
    is_kept = turns >= 0
    kept_rows, kept_indices = _to_front(xp, is_kept, rows, indices, order=turns)
    if not return_indices:
        return kept_rows if is_soft or invalid_to_bottom else _masked(xp, is_kept, rows)
    found = kept_indices, xp.sum(is_kept, axis=1, keepdims=True).astype(np.int32)
    return (kept_rows, *found) if is_soft else found


@non_max_suppression.takes_values_in
def _suppression_domains(data: TensorArg, *_: TensorArg) -> dict[str, Domain]:
    count = data.of_rank(3)[1]
    return {"valid_count": Domain.indices(count + 1), "indices": Domain.indices(count)}


def _all_class_result(
    boxes: TensorArg, scores: TensorArg, *limits: TensorArg, output_format: str
) -> StructInfo:
    (batch, count, corners), classes = boxes.of_rank(3), scores.of_rank(3)[1]
    if same_size(corners, 4) is False:
        raise WorkbenchError(f"a box has four coordinates, and those of {boxes.name} have {corners}")
    require_same_size(boxes, 0, scores, 0)
    require_same_size(boxes, 1, scores, 2)
    for limit in limits:
        if limit.dims is not None and same_size(limit.size, 1) is False:
            raise WorkbenchError(f"{limit.name} must hold one number")
    if output_format == "onnx":
        return TupleStructInfo([tensor(None, "int64", ndim=2), tensor([1], "int64")])
    room: list[Dim] = [batch, classes * count]
    return TupleStructInfo([tensor([*room, 2], "int64"), tensor(room, "float32"), tensor([batch], "int64")])


@operator(
    "vision.all_class_non_max_suppression",
    infer=_all_class_result,
    flops=opaque,
    on_host=True,
    overstated=True,
)
def all_class_non_max_suppression(
    xp: Backend,
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor,
    iou_threshold: Tensor,
    score_threshold: Tensor,
    output_format: Annotated[str, one_of("onnx", "tensorflow")] = "onnx",
) -> tuple[Array, ...]:
    """Suppression in each class by itself, where every box has a score for every class.

    "onnx" gives a row of (image, class, box) for each box that stays, and their count. "tensorflow" gives
    rows of (class, box) and their scores for each image, filled up with zeros, and each image's count.
    """
    require_floats(boxes, scores)
    batch, classes, count = scores.shape
    by_class = as_real(scores).reshape(batch * classes, count)
    turns, _ = _select(
        xp,
        np.repeat(as_real(boxes), classes, axis=0),
        by_class,
        is_candidate=True,
        classes=np.zeros(by_class.shape, np.int32),
        most=max_output_boxes_per_class.item(),
        iou_threshold=max(float(iou_threshold.item()), TINY),  # boxes that do not meet never compete
        score_threshold=float(score_threshold.item()),
    )
    labels = np.moveaxis(np.indices(scores.shape, np.int64), 0, -1).reshape(batch, classes * count, 3)
    turns = turns.reshape(batch, classes * count)
    labels, kept_scores = _to_front(
        xp, turns >= 0, labels, by_class.reshape(turns.shape), order=labels[..., 1] * count + turns, fill=0
    )
    totals: Array = np.sum(turns >= 0, axis=1, dtype=np.int64)
    if output_format == "tensorflow":
        return labels[..., 1:], kept_scores.astype(np.float32), totals
    return labels[np.arange(classes * count) < totals[:, None]], totals.sum(keepdims=True)


@all_class_non_max_suppression.takes_values_in
def _all_class_domains(boxes: TensorArg, *_: TensorArg) -> dict[str, Domain]:
    return {
        "max_output_boxes_per_class": Domain.indices(boxes.of_rank(3)[1] + 1),
        **dict.fromkeys(("scores", "iou_threshold", "score_threshold"), Domain(TINY, 1)),
    }


for _suppression in (non_max_suppression, all_class_non_max_suppression):
    _suppression.not_differentiable("it selects boxes. Take them by the indices that it returns.")
