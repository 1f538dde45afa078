"""Activations, norms, losses, padding and the layers that only rearrange."""

import math

import numpy as np
from ops.crashes import CRASHES, guarded, shape_variable, sizes_not_static
from ops.formulas import pixel_shuffle, standardised
from ops.harness import ALL, NUMBERS, case, data, given, indices, refusal

FLOAT_ACTIVATIONS = ("gelu", "gelu_tanh", "selu", "silu", "softplus", "leakyrelu")
EXTREMES = given([-1e4, -100.0, -20.0, -1e-3, 0.0, 1e-3, 20.0, 100.0, 1e4])
VARIANCE = data(4, low=0.5, high=2)
IGNORING = given([0, 2, 1, 2], "int64")
CLASS_WEIGHTS = data(3, low=0.5, high=2)


def column(x):
    return x[:, None]


def batch_norm_in_training(x, gamma, beta, mean, variance):
    return (
        standardised(x, (0, 2)) * column(gamma) + column(beta),
        0.75 * mean + 0.25 * x.mean((0, 2)),
        0.75 * variance + 0.25 * x.var((0, 2)),
    )


def group_norm(x):
    return np.concatenate([standardised(group, (1, 2)) for group in np.split(x, 2, axis=1)], axis=1)


CASES = [
    case("nn.relu", data(2, 4), dtypes=NUMBERS),
    case("nn.relu", given([np.nan, -np.inf, np.inf]), reference=lambda x: np.maximum(x, 0)),
    *(case(f"nn.{name}", operand) for name in FLOAT_ACTIVATIONS for operand in (data(2, 4), EXTREMES)),
    case("nn.leakyrelu", data(2, 4), alpha=1.5),
    case("nn.softplus", data(2, 4), beta=2.0, threshold=1.0),
    case("nn.softplus", EXTREMES, threshold=1e6, reference=lambda x: np.logaddexp(0, x)),
    case("nn.prelu", data(2, 4, 3), data(4)),
    case("nn.prelu", data(2, 4, 3), data(1), axis=-1),
    *(
        case(f"nn.{name}", operand, axis=axis)
        for name in ("softmax", "log_softmax")
        for operand, axis in ((data(2, 4, 3), -1), (data(2, 4, 3), 1), (EXTREMES, 0))
    ),
    case("nn.dropout", data(2, 4), rate=0.25, dtypes=NUMBERS),
    # Norms
    case("nn.layer_norm", data(2, 4, 6), data(6), data(6), axes=-1, dtypes=["float32", "bfloat16"]),
    case(
        "nn.layer_norm",
        data(2, 4, 6),
        data(4, 6),
        data(4, 6),
        [1, 2],
        0.1,
        reference=lambda x, gamma, beta: standardised(x, (1, 2), 0.1) * gamma + beta,
    ),
    case(
        "nn.layer_norm",
        data(2, 4, 6),
        data(6, 2),
        data(6, 2),
        [2, 0],
        reference=lambda x, gamma, beta: standardised(x, (0, 2)) * column(gamma.T) + column(beta.T),
    ),
    case(
        "nn.layer_norm",
        data(2, 4),
        data(4),
        data(4),
        1,
        center=False,
        reference=lambda x, gamma, _: standardised(x, 1) * gamma,
    ),
    case(
        "nn.layer_norm",
        data(2, 4),
        data(4),
        data(4),
        1,
        scale=False,
        reference=lambda x, _, beta: standardised(x, 1) + beta,
    ),
    case(
        "nn.layer_norm",
        given([[4096, 4097, 4099, 4100]]),
        data(4),
        data(4),
        1,
        dtypes=["float32"],
        reference=lambda x, gamma, beta: standardised(x, 1) * gamma + beta,
    ),
    case("nn.rms_norm", data(2, 4, 6), data(6), dtypes=["float32", "float16", "bfloat16"]),
    case("nn.rms_norm", data(2, 4, 6), data(4, 6), axes=[1, 2], epsilon=0.5, dtypes=["float32"]),
    case(
        "nn.rms_norm",
        given([[200, -300, 400, 250, 350, -280]]),  # the squares overflow float16
        data(6),
        reference=lambda x, weight: x * weight / np.sqrt(np.mean(x * x, 1, keepdims=True) + 1e-5),
    ),
    case("nn.instance_norm", data(2, 4, 3, 5), data(4), data(4), 1, [2, 3], dtypes=["float32", "float16"]),
    case(
        "nn.instance_norm",
        data(2, 3, 4),
        data(4),
        data(4),
        -1,
        1,
        center=False,
        reference=lambda x, gamma, _: standardised(x, 1) * gamma,
    ),
    case("nn.group_norm", data(2, 4, 3, 5), data(4), data(4), 2, 1, [2, 3], dtypes=["float32", "float16"]),
    case("nn.group_norm", data(2, 5, 6), data(6), data(6), 3, -1, [1], 0.1, dtypes=["float32"]),
    case(
        "nn.group_norm",
        data(2, 4, 3),
        data(4),
        data(4),
        2,
        1,
        2,
        scale=False,
        reference=lambda x, _, beta: group_norm(x) + column(beta),
    ),
    case("nn.batch_norm", data(2, 4, 3), data(4), data(4), data(4), VARIANCE, 1, training=False),
    case(
        "nn.batch_norm",
        data(2, 4),
        data(4),
        data(4),
        data(4),
        VARIANCE,
        -1,
        0.5,
        False,
        False,
        training=False,
    ),
    case(
        "nn.batch_norm",
        data(2, 4, 3),
        data(4),
        data(4),
        data(4),
        VARIANCE,
        -2,
        momentum=0.25,
        reference=batch_norm_in_training,
    ),
    # Losses
    *(
        case("nn.cross_entropy_with_logits", data(*shape), data(*shape, low=0, high=1))
        for shape in ((4,), (4, 3), (2, 3, 5))
    ),
    *(
        entry
        for reduction in ("none", "mean", "sum")
        for entry in (
            case("nn.nll_loss", data(4, 3), IGNORING, CLASS_WEIGHTS, reduction, ignore_index=2),
            case("nn.nll_loss", data(2, 3, 4), indices(2, 4, below=3, dtype="int32"), reduction=reduction),
        )
    ),
    case("nn.nll_loss", data(3), indices(below=3), CLASS_WEIGHTS, "none"),
    case(
        "nn.nll_loss", given([[-math.inf, -1], [-2, -3]]), given([-100, 1], "int64"), reference=lambda *_: 3.0
    ),
    # Padding and rearranging
    case("nn.pad", data(2, 3, 4), [0, 0, 1, 2, 3, 0], pad_value=3, dtypes=NUMBERS),
    case("nn.pad", data(2, 5), [0, 0, -1, 2], dtypes=ALL),
    *(
        case("nn.pad", data(2, 4, 5), widths, mode, dtypes=ALL)
        for mode in ("reflect", "replicate", "circular")
        for widths in ([0, 0, 3, 1, 0, 2], [0, 0, -1, 2, 2, -2])
    ),
    case("nn.pad", data(3), [7, 6], "reflect", reference=lambda x: np.pad(x, (7, 6), "reflect")),
    case("nn.batch_flatten", data(2, 4, 3), dtypes=ALL),
    case("nn.batch_flatten", data(2, 4)),
    case("nn.pixel_shuffle", data(2, 8, 4, 3), 2, dtypes=ALL, reference=lambda x: pixel_shuffle(x, 2)),
    case("nn.pixel_shuffle", data(9, 2, 4), 3, reference=lambda x: pixel_shuffle(x, 3)),
]
CASES = guarded(CASES, pad=shape_variable, pixel_shuffle=sizes_not_static)
DIFFERENCES = {
    "nn.pad": {"shape variable": CRASHES},
    "nn.pixel_shuffle": {"symbolic": CRASHES, "shape variable": CRASHES},
}

REFUSALS = [
    *(
        refusal(f"nn.{name}", data(2, dtype="int32"), says="`a` must be a float tensor")
        for name in (*FLOAT_ACTIVATIONS, "softmax", "log_softmax")
    ),
    refusal("nn.softmax", data(2, 3), axis=2, says="it has no axis 2"),
    refusal("nn.softplus", data(2), beta=0.0, says="cannot be 0", tvm_accepts=True),
    refusal("nn.prelu", data(2, 3), data(3), axis=2, says="it has no axis 2"),
    refusal(
        "nn.prelu",
        data(2, 3),
        data(4),
        says="dimension 1 of `a` is 3, but dimension 0 of `b` is 4",
        tvm_accepts=True,
    ),
    refusal(
        "nn.layer_norm",
        data(2, 3),
        data(3),
        data(4),
        -1,
        says="dimension 1 of `a` is 3, but dimension 0 of `c` is 4",
    ),
    refusal("nn.layer_norm", data(2, 3), data(3, 3), data(3, 3), [1, -1], says="twice"),
    refusal("nn.rms_norm", data(2, 3), data(2, 3), says="`b` must have rank 1"),
    refusal("nn.rms_norm", data(2, 3), data(3, dtype="float16"), says="`a` is float32, but `b` is float16"),
    refusal(
        "nn.batch_norm", data(2, 3), data(3), data(3), data(3), data(2), 1, says="dimension 0 of `e` is 2"
    ),
    refusal(
        "nn.group_norm",
        data(2, 4, 3),
        data(4),
        data(4),
        3,
        1,
        2,
        says="4 channels, which is not a multiple of 3",
    ),
    refusal("nn.instance_norm", data(2, 4, 3), data(4), data(4), 1, [1, 2], says="holds the channels"),
    refusal("nn.cross_entropy_with_logits", data(2, 3), data(2, 1), says="dimension 1 of `b` is 1"),
    refusal("nn.cross_entropy_with_logits", data(2, 3), data(3), says="`b` must have rank 2"),
    refusal("nn.nll_loss", data(2, 3), data(2), says="`b` must be an integer tensor"),
    refusal("nn.nll_loss", data(2, 3), IGNORING, says="dimension 0 of `b` is 4"),
    refusal("nn.nll_loss", data(4, 2), IGNORING, CLASS_WEIGHTS, says="dimension 0 of `c` is 3"),
    refusal("nn.nll_loss", data(4, 3), IGNORING, reduction="max", says="'none', 'mean', 'sum'"),
    refusal("nn.pad", data(2, 3), [1, 1], says="needs 4 numbers"),
    refusal("nn.pad", data(2), [-2, -1], says="too short to lose 3", tvm_accepts=True),
    refusal("nn.pad", data(0), [1, 1], "reflect", says="nothing to pad itself with", tvm_accepts=True),
    refusal("nn.pad", data(2), [1, 1], "edge", says="'replicate'", tvm_accepts=True),
    refusal("nn.batch_flatten", data(3), says="rank 2 or more"),
    refusal("nn.pixel_shuffle", data(6, 2, 2), 2, says="6 channels, which is not a multiple of 4"),
]
