"""Softmax and its relatives, and the losses that are made of it."""

from collections.abc import Callable

from workbench.frontends.common.shapes import positions, reshaped
from workbench.frontends.common.values import axis_of, dims_of, dtype_of
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.families.reshaping import flatten
from workbench.ir import Expr
from workbench.script import relax as R


def _declare(name: str, operator: Callable[[Expr, int], Expr]) -> None:
    @converts(name)
    def of_rows(x: Tensor, *, axis: int = 1) -> Expr:
        """Before opset 13, it normalises over every axis from `axis` on."""
        if axis_of(x, axis) == len(dims_of(x)) - 1:
            return operator(x, -1)
        return reshaped(operator(flatten(x, axis=axis), -1), dims_of(x))

    @converts(name, since=13)
    def along_axis(x: Tensor, *, axis: int = -1) -> Expr:
        return operator(x, axis)


def _hardmax(x: Expr, axis: int) -> Expr:
    axis, dims = axis_of(x, axis), dims_of(x)
    return R.equal(R.argmax(x, axis, True), positions(dims[axis], axis, len(dims))).astype(dtype_of(x))


_declare("Softmax", R.nn.softmax)
_declare("LogSoftmax", R.nn.log_softmax)
_declare("Hardmax", _hardmax)

_NO_CLASS = -(2**31)


@converts("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = _NO_CLASS,
) -> Expr:
    return R.nn.nll_loss(x, target, weight, reduction, ignore_index)


@converts("SoftmaxCrossEntropyLoss")
def cross_entropy_loss(
    scores: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    reduction: str = "mean",
    ignore_index: int = _NO_CLASS,
) -> list[Expr]:
    logarithms = R.nn.log_softmax(scores, 1)
    return [R.nn.nll_loss(logarithms, labels, weights, reduction, ignore_index), logarithms]
