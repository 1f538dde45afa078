"""Loss functions."""

from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_integer
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import POSITIVE, Domain
from workbench.ops.factors import Factors, Labels, labels_except
from workbench.ops.flops import per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    cast,
    cast_like,
    element_count,
    masked,
    rank_of,
    scalar,
    widen,
)
from workbench.ops.numerics import as_indices, as_real, require_floats
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Int, Tensor, one_of
from workbench.ops.rules import common_dtype, require_dtype, require_same_size
from workbench.symbolic import Dim

LossReduction: TypeAlias = Annotated[str, one_of("none", "mean", "sum")]


def _cross_entropy_result(predictions: TensorArg, labels: TensorArg) -> StructInfo:
    if predictions.dims is not None:
        labels.of_rank(predictions.ndim)
        for axis in range(predictions.ndim):
            require_same_size(predictions, axis, labels, axis)
    return tensor((), common_dtype(predictions, labels))


def _cross_entropy_factors(predictions: TensorArg, _: TensorArg) -> Factors:
    # Of a batch, only the averaged axis splits: the devices' results combine in one way.
    labels = labels_except(predictions.ndim, range(1, predictions.ndim))
    return Factors(
        [labels, labels], [[]], reduction="avg" if predictions.ndim > 1 else "sum", ignores_identity=True
    )


@operator(
    "nn.cross_entropy_with_logits",
    infer=_cross_entropy_result,
    factors=_cross_entropy_factors,
    flops=per_input_element(2),
)
def cross_entropy_with_logits(xp: Backend, predictions: Tensor, labels: Tensor) -> Array:
    """Minus the sum of log-probabilities times labels, averaged over the batch. It applies no softmax."""
    require_floats(predictions)
    batch = predictions.shape[0] if predictions.ndim > 1 else 1
    return (-xp.sum(as_real(predictions) * as_real(labels)) / batch).astype(predictions.dtype)


@cross_entropy_with_logits.differentiated_by
def _cross_entropy_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (predictions, labels), grad = call.args, -widen(result_grad)
    if rank_of(predictions) > 1:
        grad = grad / element_count(predictions, [0], grad)
    return [cast_like(grad * widen(other), result) for other in (labels, predictions)]


def class_axis(rank: int) -> int:
    return min(1, rank - 1)


def _sample_axes(rank: int) -> list[int]:
    return [axis for axis in range(rank) if axis != class_axis(rank)]


def _nll_result(
    predictions: TensorArg, targets: TensorArg, *weights: TensorArg, reduction: str
) -> StructInfo:
    require_dtype(targets, is_integer, "an integer tensor")
    dtype = common_dtype(predictions, *weights)
    for weight in weights:
        weight.of_rank(1)
    if predictions.dims is None:
        return tensor(None if reduction == "none" else (), dtype)
    if predictions.ndim == 0:
        raise WorkbenchError(f"{predictions.name} is a scalar, so it has no axis for the classes")
    for weight in weights:
        require_same_size(predictions, class_axis(predictions.ndim), weight, 0)
    samples = _sample_axes(predictions.ndim)
    targets.of_rank(len(samples))
    for position, axis in enumerate(samples):
        require_same_size(predictions, axis, targets, position)
    return tensor([predictions.dims[axis] for axis in samples if reduction == "none"], dtype)


def _nll_factors(predictions: TensorArg, _: TensorArg, *weights: TensorArg, reduction: str) -> Factors:
    # A mean divides by the weights of the targets, whose total differs from device to device.
    samples = [None if reduction == "mean" else axis for axis in _sample_axes(predictions.ndim)]
    scores = [*samples[:1], None, *samples[1:]]
    operands: list[Labels] = [scores, samples, *([None] for _ in weights)]
    return Factors(operands, [samples if reduction == "none" else []], reduction="sum")


def _nll_flops(_: TensorArg, targets: TensorArg, *weights: TensorArg, reduction: str) -> Dim:
    """For each target: the weighting, then the sum of the losses, then that of the weights."""
    return targets.size * {"none": 1, "sum": 2, "mean": 3}[reduction]


def sample_weights(
    xp: Backend, targets: Array, weights: Array | None, classes: int, ignore_index: int, dtype: Any
) -> tuple[Array, Array, Array]:
    """For each sample: whether it counts, its class, and its weight. Both are 0 for an ignored one."""
    targets = as_indices(xp, targets)
    if classes == 0 and targets.size:
        raise WorkbenchError("there are no classes for the targets to name")
    counted = targets != ignore_index
    xp.require(
        ~counted | ((targets >= 0) & (targets < classes)), f"a target is not one of the {classes} classes"
    )
    targets = xp.where(counted, targets, 0)
    weight = xp.ones((), dtype) if weights is None else xp.take(as_real(weights), targets)
    return counted, targets, xp.where(counted, weight, 0)


@operator("nn.nll_loss", infer=_nll_result, factors=_nll_factors, flops=_nll_flops)
def nll_loss(
    xp: Backend,
    predictions: Tensor,
    targets: Tensor,
    weights: Tensor = None,
    reduction: LossReduction = "mean",
    ignore_index: Int = -100,
) -> Array:
    """Minus the log-probability of each target class, weighted by class. A mean is over the weights."""
    require_floats(predictions)
    scores = xp.moveaxis(as_real(predictions), class_axis(predictions.ndim), -1)
    counted, targets, weight = sample_weights(
        xp, targets, weights, scores.shape[-1], ignore_index, scores.dtype
    )
    # An ignored sample may well have a score of -inf, which a weight of zero would turn into NaN.
    losses = xp.where(counted, -xp.take_along_axis(scores, targets[..., None], axis=-1)[..., 0] * weight, 0)
    if reduction != "none":
        losses = xp.sum(losses) / (xp.sum(weight) if reduction == "mean" else 1)
    return losses.astype(predictions.dtype)


@nll_loss.takes_values_in
def _nll_domains(predictions: TensorArg, *_: TensorArg) -> dict[str, Domain]:
    classes = predictions.of_rank(predictions.ndim)[class_axis(predictions.ndim)]
    return {"targets": Domain.indices(classes), "weights": POSITIVE}


@nll_loss.differentiated_by
def _nll_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    of_predictions = R.grad.nll_loss_backward(result_grad, *call.args, **call.attrs)
    if len(call.args) == 2:
        return [of_predictions, None]
    (predictions, targets, weights), ignore_index = call.args, call.attrs.ignore_index
    is_counted = R.not_equal(classes := cast(targets, "int64"), scalar(ignore_index, classes))
    classes, grad = masked(is_counted, classes), widen(result_grad)
    losses = widen(nll_loss(predictions, targets, None, "none", ignore_index))
    if call.attrs.reduction == "mean":
        losses = (losses - widen(result)) / R.sum(masked(is_counted, widen(R.take(weights, classes))))
    terms = cast_like(masked(is_counted, grad * losses), weights)
    return [of_predictions, None, R.grad.take_backward(terms, weights, classes, 0)]
