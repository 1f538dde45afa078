"""Quantizing and dequantizing."""

import numpy as np
from ops.harness import case, data, given, refusal

REAL = data(2, 4, low=-300, high=300)
SCALE, SCALES = given(0.3, "float32"), data(4, dtype="float32", low=0.1, high=2)
ZERO, ZEROS = given(3, "int8"), data(4, dtype="int8")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2")

CASES = [
    *(
        case("quantize", REAL, SCALES, ZEROS, out_dtype=dtype, dtypes=["float32"])
        for dtype in ("int8", "uint8", "int16", "uint16")
    ),
    case("quantize", data(4, 2), SCALES, given([3], "int32"), axis=0, dtypes=["float32"]),
    case("quantize", data(), SCALE, ZERO, dtypes=["float32"]),
    case("quantize", data(64, dtype="float16"), given(0.037, "float16"), ZERO, dtypes=["float32"]),
    # Ties, which a division by way of the reciprocal would break.
    case("quantize", given(41 * np.arange(-19.5, 20)), given(41.0), ZERO, dtypes=["float32"]),
    case(
        "quantize",
        given([-1e6, -0.3, 1.7, 1e6]),
        given(1.0),
        given(0, "float16"),
        out_dtype=FLOAT8[0],
        dtypes=["float32"],
        reference=lambda *_: np.array([-448, -0.3125, 1.75, 448]),
    ),
    case(
        "dequantize",
        data(2, 4, low=-128, high=127),
        SCALES,
        ZEROS,
        dtypes=["int8", "uint8", "int16", "uint16", "int32"],
    ),
    case("dequantize", data(4, 2), SCALES, ZERO, axis=0, dtypes=["float32"]),
    case(
        "dequantize",
        given([-30000, 7, 30000]),
        given(4.0, "float16"),
        ZERO,
        out_dtype="float16",
        dtypes=["int16"],
    ),
    case(
        "dequantize",
        data(2, 4),
        SCALE,
        given(1, "float16"),
        dtypes=FLOAT8,
        reference=lambda x, scale, _: (x.astype(np.float32) - 1) * scale,
    ),
]


REFUSALS = [
    refusal(
        "quantize", data(2, 3), SCALES, ZERO, says="dimension 1 of `a` is 3, but dimension 0 of `b` is 4"
    ),
    refusal("quantize", data(2, dtype="float64"), SCALE, ZERO, says="`a` must be one of float16, float32"),
    refusal("quantize", REAL, ZERO, ZERO, says="`b` must be one of float16, float32"),
    refusal("quantize", REAL, SCALE, SCALE, says="`c` must be one of int8"),
    refusal("quantize", REAL, SCALE, ZERO, out_dtype="int32", says="`out_dtype` must be one of"),
    refusal("quantize", REAL, SCALE, ZERO, axis=2, says="it has no axis 2"),
    refusal("quantize", REAL, data(4, 2), ZERO, says="`b` must have rank 1", tvm_accepts=True),
    refusal("dequantize", data(2, dtype="int64"), SCALE, ZERO, says="`a` must be one of int8"),
    refusal("dequantize", ZEROS, SCALE, ZERO, out_dtype="float64", says="`out_dtype` must be one of"),
]
