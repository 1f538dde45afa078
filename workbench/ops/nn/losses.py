"""Loss functions."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import is_integer
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.domains import POSITIVE, Domain
from workbench.ops.factors import Factors, Labels
from workbench.ops.flops import free, per_input_element
from workbench.ops.gradients import (
    Gradients,
    R,
    cast,
    cast_like,
    element_count,
    masked,
    rank_of,
    scalar,
    size_as_scalar,
    widen,
)
from workbench.ops.local_indices import ELSEWHERE, in_own_block, is_own, local_indices_result
from workbench.ops.numerics import as_indices, as_real, require_floats
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Int, IntPrim, Ints, Tensor, one_of
from workbench.ops.partitioning import Partition
from workbench.ops.placement import Mesh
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
    labels = range(predictions.ndim)
    return Factors([labels, labels], [[]], reduction="sum", needs_rule=labels)


@operator(
    "nn.cross_entropy_with_logits",
    infer=_cross_entropy_result,
    factors=_cross_entropy_factors,
    flops=per_input_element(2),
    fusion="reduction",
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


@cross_entropy_with_logits.partitioned_by
def _cross_entropy_shard(call: Call, split: Partition) -> Expr:
    predictions, labels = map(widen, call.args)
    for axis in range(rank := rank_of(predictions)):
        predictions, labels = (split.masked(x, axis, axis) for x in (predictions, labels))
    total = -R.sum(predictions * labels)
    return total / size_as_scalar(split.size(0), total) if rank > 1 else total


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


def nll_factors(predictions: TensorArg, _: TensorArg, *weights: TensorArg, reduction: str) -> Factors:
    scores, samples = range(predictions.ndim), _sample_axes(predictions.ndim)
    classes = [class_axis(predictions.ndim)]
    operands: list[Labels] = [scores, samples, *(classes for _ in weights)]
    if reduction == "none":
        return Factors(operands, [samples], reduction="sum", needs_rule=classes, disjoint=True)
    return Factors(operands, [[]], reduction="sum" if reduction == "sum" else None, needs_rule=scores)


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


@operator("nn.nll_loss", infer=_nll_result, factors=nll_factors, flops=_nll_flops, fusion="reduction")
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


@operator("dist.local_targets", infer=local_indices_result, flops=free, per_device=True)
def local_targets(
    xp: Backend, targets: Tensor, classes: IntPrim, ignore_index: Int, device_mesh: Mesh, mesh_axes: Ints
) -> Array:
    """Each target's place in this device's block of the classes, or -1 if it is ignored or in another's."""
    counted, targets, _ = sample_weights(xp, targets, None, classes, ignore_index, float)
    return xp.where(counted, in_own_block(xp, targets, classes, device_mesh, mesh_axes), ELSEWHERE)


class TargetShard:
    """One device's view of the targets of `nll_loss`, for its partition rule and that of its gradient."""

    def __init__(self, call: Call, split: Partition, operands: Sequence[Expr]) -> None:
        """`operands` are the shards of the predictions, the targets and any weights."""
        predictions, self._targets, *weights = operands
        self._split, self._ignore_index = split, call.attrs.ignore_index
        self.classes, self.samples = class_axis(rank := rank_of(predictions)), _sample_axes(rank)
        self.local = self._among(split.axes(self.classes))
        self._weights = masked(is_own(self.local), widen(R.take(*weights, self.local))) if weights else None

    def weighted(self, x: Expr) -> Expr:
        return x if self._weights is None else x * self._weights

    def partial_sum(self, x: Expr) -> Expr:
        """The sum over this device's samples."""
        for axis, factor in enumerate(self.samples):
            x = self._split.masked(x, axis, factor)
        return R.sum(x)

    def total_weight(self, like: Expr) -> Expr:
        """What a mean divides by."""
        if self._weights is not None:
            return self._split.all_reduce(self.partial_sum(self._weights), "sum", self.classes, *self.samples)
        is_counted = cast_like(is_own(self._among(())), like)
        return self._split.all_reduce(self.partial_sum(is_counted), "sum", *self.samples)

    def _among(self, mesh_axes: Sequence[int]) -> Expr:
        """The targets, as places among the classes that these mesh axes leave this device."""
        split = self._split
        return local_targets(
            self._targets, split.size(self.classes), self._ignore_index, split.mesh, mesh_axes
        )


@nll_loss.partitioned_by
def _nll_shard(call: Call, split: Partition) -> Expr:
    targets = TargetShard(call, split, call.args)
    losses = targets.weighted(widen(nll_loss(call.args[0], targets.local, None, "none", ELSEWHERE)))
    if call.attrs.reduction == "none":
        return losses
    total = targets.partial_sum(losses)
    if call.attrs.reduction == "sum":
        return total
    return split.all_reduce(total, "sum", targets.classes, *targets.samples) / targets.total_weight(total)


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
