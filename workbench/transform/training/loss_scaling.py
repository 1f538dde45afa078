"""Dynamic loss scaling, which keeps float16 gradients in range, as `torch.amp.GradScaler` does.

A step whose gradients are not finite changes no weight, and halves the scale. A run of good steps doubles it.
"""

from workbench.ir import Expr
from workbench.ops.gradients import R, cast, scalar

INITIAL_EXPONENT = 15
"""The largest power of two that float16 holds, so that the first step of a float16 loss is not lost."""
GROWTH_INTERVAL = 2000
STATE = ("loss_scale_doublings", "loss_scale_good_steps")
"""Two int32 scalars. They count from zero, like all of a step's state."""


def scale_of(doublings: Expr, dtype: str) -> Expr:
    exponent = cast(doublings + scalar(INITIAL_EXPONENT, doublings), dtype)
    return R.power(scalar(2, exponent), exponent)


def next_state(is_finite: Expr, doublings: Expr, good_steps: Expr) -> list[Expr]:
    zero, one = scalar(0, doublings), scalar(1, doublings)
    grows = good_steps + one >= scalar(GROWTH_INTERVAL, good_steps)
    return [
        doublings + R.where(is_finite, cast(grows, "int32"), -one),
        R.where(R.logical_and(is_finite, R.logical_not(grows)), good_steps + one, zero),
    ]
