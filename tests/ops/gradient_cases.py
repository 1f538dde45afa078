"""Calls that only a gradient has trouble with: ties, zeros, repeated indices and uneven windows."""

import numpy as np
from ops.harness import Case, Scalar, case, data, given, indices, sizes, tables

from workbench import ir
from workbench.ir.dtypes import is_float

TIES = given([[2, 0, 2, -1], [0, 0, -1, -1], [3, 1, 0, 6]])
OTHER_TIES = given([[2, 1, 0, -1], [0, 3, -1, 0], [-1, 1, 0, 6]])
REPEATED = given([[0, 2, -4, 0], [1, 1, -3, 3], [3, 0, 1, 2]], "int64")
ROWS = given([[2], [0], [-1]], "int64")
FLAT_IMAGES = given(np.arange(2 * 2 * 4 * 6).reshape(2, 2, 4, 6) // 5 % 3)
FLAT_VOLUMES = given(np.arange(2 * 4 * 4 * 4).reshape(1, 2, 4, 4, 4) // 7 % 2)
REDUCTIONS = ("update", "add", "mul", "min", "max")

EDGES = [
    *(case(name, TIES) for name in ("abs", "nn.relu", "nn.leakyrelu", "nn.selu", "nn.silu", "sort")),
    *(case(name, TIES, OTHER_TIES) for name in ("maximum", "minimum")),
    *(case(name, TIES, axis) for name in ("max", "min", "prod", "median") for axis in (1, None)),
    *(case("cumprod", TIES, 1, exclusive=exclusive) for exclusive in (False, True)),
    case("cumsum", TIES, 0, exclusive=True),
    case("sort", TIES, descending=True),
    case("topk", TIES, 2, ret_type="values"),
    *(case("topk", TIES, 2, ret_type=each, dtype="float32") for each in ("both", "indices")),
    case("clip", TIES, 0, 2),
    case("clip", TIES, 2, 2),
    case("nn.prelu", TIES, data(1)),
    case("power", given([0, 0, 0, 2, -2]), given([1, 2, 2.5, 0, 3])),
    case("multiply", data(2, 3), Scalar(1.5)),
    case("divide", Scalar(1.5), data(2, 3, low=1)),
    case("add", data(3, 1, 4), data(2, 1)),
    *(case("scatter_elements", TIES, REPEATED, OTHER_TIES, 1, each) for each in (*REDUCTIONS, "mean")),
    *(case("scatter_nd", TIES, ROWS, OTHER_TIES, each) for each in REDUCTIONS),
    case("index_put", data(3, 4), (ROWS, given([1, 1, 3], "int64")), data(3)),
    case("index_tensor", data(4, 2), [REPEATED]),
    case("gather_elements", data(3, 4), REPEATED, 1),
    case("gather_nd", data(2, 3, 4, 5), indices(2, 3, 6, 1, below=4, low=-4), 2),
    *(
        case("take", data(3, 4, 2), given([-7, -1, 0, 3, 4], "int8"), 1, each)
        for each in ("clip", "wrap", "nan")
    ),
    case("take", data(3, 4), Scalar(-1, "int64"), 1),
    case("split", data(7, 2), [4, 2, 9]),
    case("strided_slice", data(7, 5), [0, 1], [-1, 9], [1, -9], [-2, -3]),
    case("strided_slice", data(7, 5), [1], [-9], [2**63 - 1], [2**63 - 1]),
    case("strided_slice", data(7, 5), [0], [5], [2]),
    case("broadcast_to", data(3, 1), sizes(0, 3, 4)),
    case("matmul", data(2, 3, 4, 5), data(5, 6)),
    case("matmul", data(2, 1, 4, 5), data(3, 5, 1)),
    case("matmul", data(5), data(2, 5, 3)),
    case("matmul", data(4, 5, dtype="int8"), data(5, 3), "float32"),
    case("matmul", data(2, 4, 5, dtype="bfloat16"), data(5, 3, dtype="bfloat16"), "float32"),
    case("einsum", (data(3, 2, 3), data(1, 4)), "iji,jk->k"),
    case("einsum", (data(2, 1, 3, 4), data(5, 4, 2), data(3)), "...ij,...jk,i->...k"),
    case("nn.layer_norm", data(2, 3, 4, 5), data(5, 2, 3), data(5, 2, 3), [3, 0, 1]),
    case("nn.nll_loss", data(2, 3, 4), given([[0, -100, 2, 2], [1, 0, -100, 2]], "int64"), data(3, low=1)),
    case("nn.pad", data(3, 4), [-1, 5, 6, -2], "reflect"),
    case("nn.conv1d", data(2, 4, 9), data(6, 2, 2), 3, [4, -1], 2, 2),
    case("nn.conv2d", data(2, 3, 8, 9), data(4, 3, 3, 2), [3, 2], [0, 3, 1, 0], [1, 3]),
    case("nn.conv2d", data(2, 2, 5, 5), data(3, 2, 2, 2), out_layout="NCHW2c"),
    case("nn.conv2d_transpose", data(2, 3, 3, 4), data(3, 2, 2, 3), 3, [3, 0, 0, 1], [2, 1], 2),
    case("nn.max_pool2d", FLAT_IMAGES, 3, 2, 1),
    case("nn.max_pool3d", FLAT_VOLUMES, 2, 1),
    case("nn.avg_pool1d", data(2, 3, 7), 3, 2, 1, ceil_mode=True, out_layout="NCW2c"),
]

# The table's regions lie where the result jumps, as when a whole number says which image they are in.
REGIONS = given([[0.5, 0.6, 1.3, 4.7, 5.1], [1.5, -2.9, -2.3, 8.8, 11.3], [1.5, 2.2, 2.3, 2.7, 2.6]])
IN_PLACE_OF_TABLES = [
    case("vision.roi_align", data(2, 3, 6, 7), REGIONS, 2, 1.0),
    case("vision.roi_align", data(2, 3, 6, 7), REGIONS, (3, 2), 0.9, sample_ratio=2, aligned=True),
    case("vision.roi_align", data(2, 6, 7, 3), REGIONS, (2, 3), 0.9, layout="NHWC", mode="max"),
    case("vision.roi_pool", data(2, 3, 6, 7), REGIONS, (3, 2), 0.9),
]


def float_cases(name: str) -> list[Case]:
    """The operator's cases that have a float operand, in float32 if they can be."""
    cases = [each for each in IN_PLACE_OF_TABLES if each.operator == name] or tables().cases[name]
    if name.startswith("nn.max_pool"):  # which element of a window with NaN gets its gradient is not defined
        cases = [each for each in cases if not np.isnan(each.typed().draw()[0]).any()]
    typed = (each.typed("float32" if "float32" in each.dtypes else None) for each in cases)
    return [each for each in typed if any(is_float(tensor.dtype) for tensor in each.tensors)]


DIFFERENTIATED = [
    name
    for name in tables().cases
    if (op := ir.Op.registry[name]).gradient_rule and not op.has_zero_gradient and float_cases(name)
]
