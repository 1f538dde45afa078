"""One step of an optimizer. The inputs are the weights, then their gradients, then each kind of state."""

from collections.abc import Callable, Sequence
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import dtype_of, in_dtype, scalar
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Expr
from workbench.script import relax as R


def _stepped(
    rate: Expr,
    count: Expr,
    tensors: Sequence[Expr],
    kinds: int,
    decay: float,
    step: Callable[..., list[Expr]],
) -> list[Expr]:
    """`step` takes the rate, the count, a weight, its regularised gradient and its states."""
    each = len(tensors) // kinds
    if not each or len(tensors) % kinds:
        raise WorkbenchError(f"it needs {kinds} tensors for each weight, and has {len(tensors)}")
    results = []
    for x, gradient, *states in (tensors[at::each] for at in range(each)):
        numbers = (in_dtype(reshaped(number, []), dtype_of(x)) for number in (rate, count))
        results.append(step(*numbers, x, scalar(decay, x) * x + gradient, *states))
    return [result for kind in zip(*results, strict=True) for result in kind]


@converts("ai.onnx.preview.training.Adagrad")
def adagrad(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Expr]:
    def step(rate: Expr, count: Expr, x: Expr, gradient: Expr, squares: Expr) -> list[Expr]:
        rate, squares = rate / (scalar(1, x) + count * scalar(decay_factor, x)), squares + R.square(gradient)
        return [x - rate * gradient / (R.sqrt(squares) + scalar(epsilon, x)), squares]

    return _stepped(rate, count, tensors, 3, norm_coefficient, step)


@converts("ai.onnx.preview.training.Momentum")
def momentum(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: Literal["standard", "nesterov"],
    norm_coefficient: float,
) -> list[Expr]:
    def step(rate: Expr, count: Expr, x: Expr, gradient: Expr, velocity: Expr) -> list[Expr]:
        share = R.where(count > scalar(0, x), scalar(beta, x), scalar(1, x))
        velocity = scalar(alpha, x) * velocity + share * gradient
        return [
            x - rate * (velocity if mode == "standard" else gradient + scalar(alpha, x) * velocity),
            velocity,
        ]

    return _stepped(rate, count, tensors, 3, norm_coefficient, step)


@converts("ai.onnx.preview.training.Adam")
def adam(
    rate: Tensor,
    count: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Expr]:
    def step(rate: Expr, count: Expr, x: Expr, gradient: Expr, mean: Expr, squares: Expr) -> list[Expr]:
        one, first, second = scalar(1, x), scalar(alpha, x), scalar(beta, x)
        mean = first * mean + scalar(1 - alpha, x) * gradient
        squares = second * squares + scalar(1 - beta, x) * R.square(gradient)
        unbiased = rate * R.sqrt(one - R.power(second, count)) / (one - R.power(first, count))
        x = x - R.where(count > scalar(0, x), unbiased, rate) * mean / (R.sqrt(squares) + scalar(epsilon, x))
        return [scalar(1 - norm_coefficient_post, x) * x, mean, squares]

    return _stepped(rate, count, tensors, 4, norm_coefficient, step)
