"""Creation, and shapes as values."""

import numpy as np
from ops.harness import ALL, NUMBERS, Scalar, case, data, given, indices, refusal, sizes

CASES = [
    *(case(name, sizes(2, 4), dtype) for name in ("zeros", "ones") for dtype in ("float16", "int64", "bool")),
    *(
        case(name, data(2, 4), dtype, dtypes=ALL)
        for name in ("zeros_like", "ones_like")
        for dtype in (None, "int8")
    ),
    *(case("full", sizes(2, 4), data(), dtype, dtypes=ALL) for dtype in (None, "int32")),
    *(
        case("full_like", data(2, 4), data(dtype="int32"), dtype, dtypes=NUMBERS)
        for dtype in (None, "float64")
    ),
    case("arange", 5),
    case("arange", 2, 11, 3, "int8"),
    case("arange", 1, 2, 0.25),
    case("arange", 2**60, 2**60 + 3),
    case("arange", 7, 0, -2, mistyped=True),
    case("arange", 5, 1, reference=lambda: np.zeros(0), mistyped=True),
    case("eye", 3),
    case("eye", 2, 4, 1, "int32"),
    case("eye", 3, k=-1),
    case("eye_like", data(2, 4), dtypes=NUMBERS),
    case("eye_like", data(4, 2), -1, "float64"),
    *(case(name, data(2, 4, 6), k, dtypes=ALL) for name in ("tril", "triu") for k in (0, 2, -1)),
    case(
        "one_hot",
        indices(2, 4, low=-1, below=7),
        Scalar(2),
        Scalar(-1),
        6,
        dtypes=["float32", "float64", "float16", "int8"],
    ),
    case("one_hot", indices(2, 4, below=3, dtype="int32"), 1, 0, 3, axis=1),
    *(case("hamming_window", 6, periodic, 0.54, 0.46, "float32") for periodic in (True, False)),
    case("hamming_window", 1, False, 0.54, 0.46, "float64", reference=lambda: np.hamming(1)),
    case("shape_of", data(2, 4)),
    case("size", data(2, 4)),
    case("shape_to_tensor", sizes(2, 4)),
    case("tensor_to_shape", given([2, 0, 5]), dtypes=["int64", "int32"], reference=lambda x: x),
]

REFUSALS = [
    refusal("zeros", sizes(2), None, says="a dtype is needed"),
    refusal("ones", data(2), "int8", says="`a` must be a shape"),
    refusal("full", sizes(2), data(1), says="`a` is the fill value"),
    refusal("full_like", data(2), data(1), says="`b` is the fill value"),
    refusal("arange", 0, 5, 0, says="the step cannot be zero"),
    refusal("eye_like", data(2, 3, 4), says="`a` must have rank 2"),
    refusal("tril", data(2), says="`a` must be a matrix"),
    refusal("one_hot", data(2), 1, 0, 3, says="`a` must be of an integer dtype"),
    refusal("one_hot", indices(2, below=3), 1, 0.0, 3, says="operand 2 is int64, but operand 3 is float64"),
    refusal("one_hot", indices(2, below=3), 1, 0, 0, says="the depth must be positive"),
    refusal("hamming_window", 0, True, 0.5, 0.5, "float32", says="size must be positive"),
    refusal("hamming_window", 4, True, 0.5, 0.5, "int32", says="a float dtype"),
    refusal("tensor_to_shape", indices(2, 2, below=3), says="`a` must have rank 1"),
]

DIFFERENCES = {
    "shape_to_tensor": dict.fromkeys(
        ["unknown rank", "rankless variable"], "TVM gives the vector a length of -1"
    )
}
