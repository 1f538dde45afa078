"""What TVM's Gradient pass emits."""

from ops.harness import case, data, indices, refusal

IMAGES, SCORES, TARGETS = data(2, 3, 5, 6), data(4, 3), indices(4, below=3)
SINGLE = ("float32",)
"""Rounding makes ties, which decide where a maximum's gradient goes."""

CASES = [
    *(case(f"grad.{mark}", data(2, 3)) for mark in ("no_grad", "start_checkpoint", "end_checkpoint")),
    case("grad.nll_loss_backward", data(), SCORES, TARGETS),
    case("grad.nll_loss_backward", data(), SCORES, TARGETS, data(3, low=1), "sum", 1),
    case("grad.nll_loss_backward", data(), SCORES, TARGETS, data(3, low=1), "mean", 2),
    case("grad.nll_loss_backward", data(2, 5), data(2, 3, 5), indices(2, 5, below=3), reduction="none"),
    case("grad.take_backward", data(2, 7, 4), data(2, 3, 4), indices(7, below=3), axis=1),
    case("grad.take_backward", data(7), data(5), indices(7, below=5)),
    case("grad.max_pool2d_backward", data(2, 3, 2, 3), IMAGES, (2, 2), (2, 2), dtypes=SINGLE),
    case(
        "grad.max_pool2d_backward",
        data(2, 3, 3, 4),
        IMAGES,
        (3, 3),
        (2, 2),
        (1, 1, 1, 1),
        ceil_mode=True,
        dtypes=SINGLE,
    ),
    case("grad.avg_pool2d_backward", data(2, 3, 4, 5), IMAGES, (2, 2)),
    case("grad.avg_pool2d_backward", data(2, 3, 3, 3), IMAGES, (3, 3), (2, 2), (1, 1, 1, 1)),
    case(
        "grad.avg_pool2d_backward",
        data(2, 2, 4, 6),
        data(2, 3, 5, 6),
        (2, 2),
        count_include_pad=True,
        layout="NHWC",
    ),
]

REFUSALS = [
    refusal("grad.max_pool2d_backward", IMAGES, IMAGES, (2, 2), says="like the forward", tvm_accepts=True),
    refusal(
        "grad.take_backward", data(6), data(5), indices(7, below=5), says="like the forward", tvm_accepts=True
    ),
]
