"""Slices, gathers and scatters."""

import numpy as np
from ops.harness import ALL, NUMBERS, Scalar, case, data, given, indices, refusal

REPEATED = given([[0, 2, 2], [1, 1, 1]], "int64")
ROWS = given([[2], [0], [2]], "int64")
BOUNDS = given([0, 0], "int64")


def averaged_in_turn(x: np.ndarray, index: np.ndarray, updates: np.ndarray) -> np.ndarray:
    x = x.copy()
    for (row, column), target in np.ndenumerate(index):
        x[row, target] = (x[row, target] + updates[row, column]) / 2
    return x


def put(x: np.ndarray, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    x = x.copy()
    x[rows, columns] = values
    return x


CASES = [
    case("strided_slice", data(2, 8, 6), [1, -1], [1, -4], [99, -1], dtypes=ALL),
    case("strided_slice", data(2, 8), [1], [-2], [0], [-2]),
    case("strided_slice", data(8), [0], [7], [-(2**63) + 1], [-3], reference=lambda x: x[7::-3]),
    case("strided_slice", data(8), [0], [2], [2**63 - 1]),
    case("strided_slice", data(2, 8), [1], [1], [8], [3], assume_inbound=True),
    case("strided_slice", data(8), [0], [-3], [8], assume_inbound=True, mistyped=True),
    case(
        "dynamic_strided_slice",
        data(4, 6),
        *(given(bounds, "int64") for bounds in ([1, -1], [99, 0], [1, -2])),
        dtypes=NUMBERS,
    ),
    case("slice_scatter", data(2, 8), data(2, 3), 1, 6, 2, axis=1, dtypes=NUMBERS),
    case("slice_scatter", data(4, 2), data(4, 2), 0, 4, 1),
    case("take", data(2, 5, 4), indices(6, 2, below=5), axis=1, dtypes=ALL),
    case("take", data(5), indices(4, below=5, dtype="int32")),
    case("take", data(2, 5), Scalar(3, "int64"), axis=-1, lossy_text=True),
    case("take", data(5), given([-1, -5], "int8"), reference=lambda x, _: x[[4, 0]]),
    *(case("take", data(5, 2), given([-7, -1, 3, 5], "int64"), 0, mode) for mode in ("clip", "wrap", "nan")),
    case("gather_elements", data(2, 5), indices(2, 4, below=5), axis=1, dtypes=ALL),
    case("gather_elements", data(5, 4), indices(6, 2, below=5, dtype="int32")),
    case("gather_nd", data(3, 5, 4), indices(6, 2, below=3), dtypes=ALL),
    case("gather_nd", data(2, 3, 4), indices(2, 6, 1, below=3), batch_dims=1),
    case("index_tensor", data(3, 5, 4), [indices(2, 1, below=3), indices(6, below=5)], dtypes=ALL),
    case("index_tensor", data(3, 2), [given([-1, 0], "int32")], reference=lambda x, _: x[[2, 0]]),
    *(
        case("scatter_elements", data(2, 4), REPEATED, data(2, 3), 1, reduction, dtypes=NUMBERS)
        for reduction in ("update", "add", "mul", "min", "max")
    ),
    case("scatter_elements", data(2, 4), REPEATED, data(2, 3), 1, "mean", reference=averaged_in_turn),
    case("scatter_elements", data(3, 4), given([[-1, 0]], "int32"), data(1, 2)),
    *(
        case("scatter_nd", data(5, 4), ROWS, data(3, 4), reduction, dtypes=NUMBERS)
        for reduction in ("update", "add", "mul", "min", "max")
    ),
    case("scatter_nd", data(3, 4), given([[0, 1], [2, 3]], "int32"), data(2)),
    *(
        case(
            "index_put",
            data(2, 4),
            [given([0, 1, 0], "int64"), given([3, 1, 3], "int64")],
            data(3),
            accumulate,
            dtypes=NUMBERS,
        )
        for accumulate in (False, True)
    ),
    case(
        "index_put", data(2, 4), [given([[0], [1]], "int64"), given([3, 1], "int64")], data(), reference=put
    ),
]

REFUSALS = [
    refusal("strided_slice", data(4), [0], [0, 1], [2], says="`begin` has length 2"),
    refusal("strided_slice", data(4), [0], [0], [2], [0], says="a stride cannot be zero"),
    refusal("strided_slice", data(4), [1], [0], [2], says="no axis 1"),
    refusal(
        "strided_slice", data(4), [0], [0], [9], [1], True, says="not inside dimension 0", tvm_accepts=True
    ),
    refusal(
        "dynamic_strided_slice", data(4), BOUNDS, BOUNDS, BOUNDS, says="`a` has rank 1, but `b` has length 2"
    ),
    refusal("slice_scatter", data(8), data(3), 1, 5, 2, says="dimension 0 of `b` is 3, but 1:5:2 selects 2"),
    refusal("slice_scatter", data(2, 3), data(2, 4), 0, 2, 1, says="dimension 1 of `a` is 3"),
    refusal("take", data(2, 3), indices(2, below=2), says="name an axis"),
    refusal("take", data(2), data(2), says="`b` must be of an integer dtype"),
    refusal("take", data(2), indices(2, below=2), mode="safe", says="must be one of", tvm_accepts=True),
    refusal("gather_elements", data(2, 3), indices(2, below=2), says="`a` has rank 2, but `b` has rank 1"),
    refusal(
        "gather_elements",
        data(2, 3),
        indices(2, 4, below=2),
        says="dimension 1 of `a` is 3",
        tvm_accepts=True,
    ),
    refusal("gather_nd", data(2), indices(1, 2, below=2), says="`a` needs a rank of at least 2"),
    refusal("gather_nd", data(2), indices(1, 1, below=2, dtype="int32"), says="`b` must be int64"),
    refusal("index_tensor", data(2), [BOUNDS, BOUNDS], says="indices has length 2"),
    refusal("index_tensor", data(2, 2), [BOUNDS, indices(3, below=2)], says="do not broadcast"),
    refusal("scatter_elements", data(2, 4), REPEATED, data(2, 2), 1, says="dimension 1 of `b` is 3"),
    refusal(
        "scatter_nd",
        data(5, 4),
        ROWS,
        data(3, 2),
        says="dimension 1 of `a` is 4, but dimension 1 of `c` is 2",
    ),
    refusal("scatter_nd", data(5, 4), ROWS, data(3, 4, dtype="int8"), says="`c` is int8"),
    refusal("index_put", data(2, 2), [BOUNDS], data(2), says="indices has length 1"),
]
