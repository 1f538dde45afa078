"""The optimizers, with the formulas of `torch.optim`. Each starts from a state of zeros."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import Expr
from workbench.ops.gradients import R, cast_like, scalar

Scalars: TypeAlias = Mapping[str, Expr]
"""What a step computes once for all the weights."""

OPTIMIZERS = ("sgd", "adam", "adamw")


@dataclass(frozen=True, slots=True)
class Sgd:
    momentum: float
    weight_decay: float
    name = "sgd"
    counts_steps = False

    @property
    def slots(self) -> tuple[str, ...]:
        """The tensors that it keeps for each weight."""
        return ("momentum_buffer",) if self.momentum else ()

    def scalars(self, rate: Expr, steps: Expr | None) -> Scalars:
        return {"rate": rate}

    def update(self, weight: Expr, grad: Expr, state: Sequence[Expr], scalars: Scalars) -> list[Expr]:
        """The new weight, and then its new state."""
        if self.weight_decay:
            grad = grad + weight * scalar(self.weight_decay, weight)
        buffers = [buffer * scalar(self.momentum, buffer) + grad for buffer in state]
        return [weight - scalars["rate"] * next(iter(buffers), grad), *buffers]


@dataclass(frozen=True, slots=True)
class Adam:
    name: str
    """With "adamw" the weights decay directly, and with "adam" through the gradient."""
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    slots = ("exp_avg", "exp_avg_sq")
    counts_steps = True

    def scalars(self, rate: Expr, steps: Expr | None) -> Scalars:
        assert steps is not None
        first, second = (_one_minus_power(beta, cast_like(steps, rate)) for beta in self.betas)
        found = {"step_size": rate / first, "correction": R.sqrt(second)}
        if self.name == "adamw" and self.weight_decay:
            found["decay"] = scalar(1, rate) - rate * scalar(self.weight_decay, rate)
        return found

    def update(self, weight: Expr, grad: Expr, state: Sequence[Expr], scalars: Scalars) -> list[Expr]:
        (mean, square), (beta1, beta2) = state, self.betas
        if "decay" in scalars:
            weight = weight * scalars["decay"]
        elif self.weight_decay:
            grad = grad + weight * scalar(self.weight_decay, weight)
        mean = mean + (grad - mean) * scalar(1 - beta1, mean)
        square = square * scalar(beta2, square) + grad * grad * scalar(1 - beta2, square)
        divisor = R.sqrt(square) / scalars["correction"] + scalar(self.eps, square)
        return [weight - scalars["step_size"] * (mean / divisor), mean, square]


Optimizer: TypeAlias = Sgd | Adam


def _one_minus_power(beta: float, steps: Expr) -> Expr:
    """`1 - beta ** steps`. Written so, it would lose four of float32's seven digits for a beta of 0.999."""
    if beta == 0:
        return scalar(1, steps)
    half = R.tanh(steps * scalar(-math.log(beta) / 2, steps))
    return (half + half) / (scalar(1, steps) + half)


def require_number(name: str, value: object, wanted: str, holds: Callable[[float], bool]) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not holds(float(value)):
        raise WorkbenchError(f"`{name}` must be {wanted}, not {value!r}")
    return float(value)


def non_negative(name: str, value: object) -> float:
    return require_number(name, value, "a number that is not negative", lambda x: 0 <= x < math.inf)


def optimizer_named(
    name: str, momentum: float, betas: tuple[float, float], eps: float, weight_decay: float | None
) -> Optimizer:
    if name not in OPTIMIZERS:
        raise WorkbenchError(f"`optimizer` must be one of {OPTIMIZERS}, not {name!r}")
    default_decay = 0.01 if name == "adamw" else 0
    decay = non_negative("weight_decay", default_decay if weight_decay is None else weight_decay)
    if name == "sgd":
        return Sgd(non_negative("momentum", momentum), decay)
    if momentum:
        raise WorkbenchError(f'`momentum` is for "sgd". For "{name}", give `betas`.')
    if not isinstance(betas, Sequence) or len(betas) != 2:
        raise WorkbenchError(f"`betas` must be two numbers, not {betas!r}")
    first, second = (
        require_number("betas", x, "from 0 up to but not 1", lambda x: 0 <= x < 1) for x in betas
    )
    return Adam(name, (first, second), non_negative("eps", eps), decay)
