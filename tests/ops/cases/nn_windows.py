"""Convolution and pooling. Most attributes are drawn at random, from a seed."""

from collections.abc import Iterator

import numpy as np
from ops.formulas import blocked, convolution, unblocked
from ops.harness import FLOATS, FULL_SWEEP, NUMBERS, Case, case, data, given, refusal, seeded

DRAWS = 12 if FULL_SWEEP else 2
AXES = {1: "W", 2: "HW", 3: "DHW"}
WINDOWED = {f"nn.{kind}_pool{rank}d": rank for kind in ("max", "avg") for rank in AXES}


def some(random: np.random.Generator, count: int, low: int, high: int) -> list[int]:
    return random.integers(low, high, count, endpoint=True).tolist()


def arranged(shape: list[int], plain: str, layout: str) -> list[int]:
    return [shape[plain.index(axis)] for axis in layout]


def convolutions(rank: int, transposed: bool) -> Iterator[Case]:
    name, axes = f"nn.conv{rank}d" + "_transpose" * transposed, AXES[rank]
    random = seeded(name)
    for draw in range(DRAWS):
        groups = 1 + draw % 2
        attributes = {
            "strides": some(random, rank, 1, 3),
            "padding": some(random, 2 * rank, 0, 2),
            "dilation": some(random, rank, 1, 2),
            "groups": groups,
        }
        image = [2, 4, *some(random, rank, 5, 7)]
        kernel = [*((4, 6 // groups) if transposed else (6, 4 // groups)), *some(random, rank, 1, 3)]
        if transposed:
            attributes["output_padding"] = [int(random.integers(stride)) for stride in attributes["strides"]]
        elif draw % 3:
            attributes.update(data_layout=f"N{axes}C", kernel_layout=f"{axes}IO")
            image, kernel = (
                arranged(image, f"NC{axes}", f"N{axes}C"),
                arranged(kernel, f"OI{axes}", f"{axes}IO"),
            )
        operands = data(*image, low=-1, high=1), data(*kernel, low=-1, high=1)
        # TVM's build takes most of the time, so the later draws run in one dtype.
        dtypes = (*FLOATS, "int32", "int64", "int8") if draw < 2 else ["float32"]
        yield case(name, *operands, dtypes=dtypes, **attributes)


def poolings(kind: str, rank: int) -> Iterator[Case]:
    name, axes = f"nn.{kind}_pool{rank}d", AXES[rank]
    random = seeded(name)
    for draw in range(DRAWS):
        layout = f"N{axes}C" if draw % 3 else f"NC{axes}"
        image = data(*arranged([2, 4, *some(random, rank, 5, 8)], f"NC{axes}", layout))
        if kind == "adaptive_avg":
            yield case(name, image, some(random, rank, 1, 9), layout, dtypes=(*FLOATS, "int32"))
            continue
        yield case(
            name,
            image,
            pool_size=some(random, rank, 1, 3),
            strides=some(random, rank, 1, 3),
            padding=some(random, 2 * rank, 0, 2),
            dilation=some(random, rank, 1, 2),
            ceil_mode=draw % 2 == 0,
            count_include_pad=bool(random.integers(2)),
            layout=layout,
            # TVM's lowest float32 is no reference for a narrower float's.
            dtypes=("float32", "float64", "int32", "int8", "uint8") if kind == "max" else (*FLOATS, "int32"),
        )


def halved(x: np.ndarray) -> np.ndarray:
    return (x[..., ::2] + x[..., 1::2]) / 2


CASES = [
    *(entry for rank in AXES for transposed in (False, True) for entry in convolutions(rank, transposed)),
    *(entry for rank in AXES for kind in ("max", "avg", "adaptive_avg") for entry in poolings(kind, rank)),
    case("nn.conv1d", data(2, 4, 7), data(4, 1, 3), 2, 1, groups=4),
    case("nn.conv2d", data(2, 4, 5, 5), data(6, 4, 3, 3), padding=(1, 2), dtypes=["float32"]),
    case(
        "nn.conv2d",
        data(1, 4, 3, 3, low=-128, high=127),
        data(2, 4, 2, 2, low=-128, high=127),
        out_dtype="int32",
        dtypes=["int8"],
    ),
    case("nn.conv1d", given([[[2**60, 1, 3]]]), given([[[1, 1]]]), dtypes=["int64"]),
    case(
        "nn.conv2d",
        data(2, 2, 5, 5, 4),
        data(3, 8, 3, 3, 2),
        data_layout="NCHW4c",
        kernel_layout="OIHW2o",
        out_layout="NCHW4c",
        tolerance=1e-4,
        reference=lambda x, weight: blocked(convolution(unblocked(x, 1), unblocked(weight, 0)), 1, 4),
    ),
    case(
        "nn.conv2d_transpose",
        data(2, 3, 5, 4),
        data(3, 2, 3, 4),
        strides=2,
        padding=1,
        groups=2,
        data_layout="NHWC",
        kernel_layout="HWOI",
        out_layout="NCHW",
        reference=lambda x, weight: convolution(
            x.transpose(0, 3, 1, 2),
            weight.transpose(3, 2, 0, 1),
            strides=2,
            padding=1,
            groups=2,
            transposed=True,
        ),
    ),
    case("nn.conv1d_transpose", data(2, 4, 0), data(4, 6, 5), 3, reference=lambda *_: np.zeros((2, 6, 2))),
    *(case(name, data(2, 4, *[5] * rank), 3, padding=1) for name, rank in WINDOWED.items()),
    case("nn.max_pool2d", data(2, 4, 6, 5), 3, 2, 1, dtypes=NUMBERS),
    case("nn.max_pool2d", data(2, 3, 5, 5, 4), 2, layout="NCHW4c"),
    case("nn.max_pool1d", data(2, 4, 5), 1, 1, (0, 3), ceil_mode=True, dtypes=["float32"]),
    case(
        "nn.max_pool1d",
        given([[[1, np.nan, 2, -np.inf, -np.inf]]]),
        2,
        reference=lambda x: np.maximum(x[..., 1:], x[..., :-1]),
    ),
    case("nn.avg_pool1d", data(2, 4, 6), 2, 2, dtypes=NUMBERS),
    case(
        "nn.avg_pool1d", data(2, 4, 6), 2, 2, out_layout="NWC", reference=lambda x: halved(x).swapaxes(1, 2)
    ),
    case(
        "nn.adaptive_avg_pool1d",
        data(2, 4, 6),
        3,
        out_layout="NCW2c",
        reference=lambda x: blocked(halved(x), 1, 2),
    ),
    case("nn.adaptive_avg_pool2d", data(2, 4, 6, 5), 1),
    case("nn.adaptive_avg_pool2d", data(2, 4, 6, 5)),
]


IMAGE, KERNEL = data(1, 4, 5, 5), data(6, 4, 3, 3)

REFUSALS = [
    refusal("nn.conv2d", data(1, 3, 5, 5), KERNEL, says="`a` has 3 channels (dimension 1), but `b` takes 4"),
    refusal("nn.conv2d", IMAGE, KERNEL, groups=2, says="`b` takes 8 in 2 groups"),
    refusal(
        "nn.conv2d", IMAGE, data(3, 2, 3, 3), groups=2, says="3 output channels, which is not a multiple of 2"
    ),
    refusal("nn.conv2d", IMAGE, KERNEL, groups=0, says="`groups` must be a positive integer"),
    refusal("nn.conv2d", data(4, 5, 5), KERNEL, says="`a` must have rank 4"),
    refusal("nn.conv2d", IMAGE, data(6, 4, 3, 3, dtype="float16"), says="`b` is float16"),
    refusal("nn.conv2d", IMAGE, KERNEL, padding=(1, 2, 3), says="a list of 2 or 4"),
    refusal("nn.conv2d", IMAGE, KERNEL, strides=(1, 2, 3), says="a list of 2"),
    refusal("nn.conv2d", IMAGE, KERNEL, data_layout="OIHW", says="not an arrangement of the axes NCHW"),
    refusal("nn.conv2d", IMAGE, KERNEL, dilation=4, says="axis H of `a` is 5 long", tvm_accepts=True),
    refusal("nn.conv1d_transpose", data(1, 3, 5), data(3, 2, 3), groups=2, says="3 input channels"),
    refusal("nn.conv1d_transpose", data(1, 3, 5), data(4, 2, 3), says="`b` takes 4 (dimension 0)"),
    refusal(
        "nn.conv1d_transpose", data(1, 3, 5), data(3, 2, 3), output_padding=1, says="less than the strides"
    ),
    refusal("nn.max_pool3d", IMAGE, says="`a` must have rank 5"),
    refusal("nn.max_pool2d", IMAGE, 8, says="axis H of `a` is 5 long", tvm_accepts=True),
    refusal("nn.avg_pool2d", IMAGE, out_layout="NCW", says="not an arrangement"),
    refusal("nn.adaptive_avg_pool2d", IMAGE, (1, 2, 3), says="a list of 2"),
]
