"""Unary, binary and ternary operators, and casts."""

import math

import numpy as np
from ops.harness import ALL, FLOATS, INTEGERS, NUMBERS, Scalar, case, data, given, refusal, sizes

BITS = (*INTEGERS, "bool")
HALVES = given([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 2.4, -2.6])
SPECIAL = given([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0])
DIVISOR = data(4, low=1, high=3, signed=True)
MASK = data(2, 4, dtype="bool")
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

CASES = [
    *(case(name, data(2, 4)) for name in ("exp", "sin", "cos", "atan", "sinh", "cosh", "tanh", "sigmoid")),
    *(case(name, data(2, 4, low=-0.9, high=0.9)) for name in ("asin", "acos", "atanh", "tan", "asinh")),
    *(case(name, data(2, 4, low=1, high=9)) for name in ("log", "sqrt", "rsqrt", "acosh")),
    case("erf", data(2, 4), reference=np.vectorize(math.erf, otypes=[float])),
    case("sigmoid", given([-1e4, -30.0, 0.0, 30.0, 1e4])),
    *(case(name, data(2, 4), dtypes=NUMBERS) for name in ("abs", "square")),
    case("negative", data(2, 4), dtypes=[*FLOATS, "int8", "int64"]),
    case("sign", data(2, 4), dtypes=NUMBERS, reference=np.sign),
    *(
        entry
        for name in ("ceil", "floor", "round", "trunc")
        for entry in (case(name, HALVES), case(name, given([2**62 + 1, -3]), dtypes=["int64"]))
    ),
    *(case(name, SPECIAL) for name in ("isnan", "isinf", "isfinite")),
    *(case(name, data(4), dtypes=INTEGERS) for name in ("isnan", "isinf", "isfinite")),
    case("logical_not", MASK, dtypes=["bool"]),
    case("logical_not", data(6), dtypes=INTEGERS, reference=np.logical_not),
    case("bitwise_not", data(2, 4), dtypes=BITS),
    *(
        case(name, data(2, 1, 4), data(6, 1), dtypes=NUMBERS)
        for name in ("add", "subtract", "multiply", "maximum", "minimum", *COMPARISONS)
    ),
    case("add", data(2, 4), Scalar(3), dtypes=NUMBERS),
    case("subtract", Scalar(3), data(2, 4), dtypes=NUMBERS),
    case("add", given([2**62 + 1, 2**63 - 1]), given(1), dtypes=["int64"]),
    case("less", data(6, dtype="int32"), data(6)),
    case("maximum", SPECIAL, given(0.5), reference=np.maximum),
    case("minimum", given(0.5), SPECIAL, reference=np.minimum),
    *(
        case(name, data(6, 4, low=-20, high=20), DIVISOR, dtypes=dtypes)
        for name in ("divide", "mod", "floor_divide", "floor_mod")
        for dtypes in (FLOATS, INTEGERS)
    ),
    *(
        case(name, given([5, -5, 0]), given(0), dtypes=["int32", "int64"], reference=np.floor_divide)
        for name in ("divide", "mod", "floor_divide", "floor_mod")
    ),
    case("floor_divide", given([41.0, 82.0, 47.0]), Scalar(41), dtypes=["float32", "float64"]),
    case("floor_divide", given(1.0), given(0.1), dtypes=["float64"]),
    case("power", data(2, 4, low=0.5), data(4, low=-2, high=2)),
    case("power", data(2, 4), data(4, low=0), dtypes=INTEGERS, reference=np.power),
    case("power", given([-1, 0, 2, 3]), given(64), dtypes=["int64"], reference=np.power),
    case("atan2", data(2, 4), data(4)),
    case("log_add_exp", data(2, 4), data(4)),
    case("log_add_exp", given([1000.0, -1000.0]), given([1000.0, -999.0]), reference=np.logaddexp),
    *(
        entry
        for name in ("logical_and", "logical_or", "logical_xor")
        for entry in (
            case(name, data(6, 4), data(4), dtypes=["bool"]),
            case(name, data(6, low=-1, high=1), data(6), dtypes=INTEGERS, reference=getattr(np, name)),
        )
    ),
    *(case(name, data(2, 4), data(4), dtypes=BITS) for name in ("bitwise_and", "bitwise_or", "bitwise_xor")),
    *(
        case(name, data(2, 4, low=-50, high=50), data(4, low=0), dtypes=INTEGERS)
        for name in ("left_shift", "right_shift")
    ),
    case("where", MASK, data(6, 1, 4), data(), dtypes=ALL),
    case(
        "ewise_fma", data(2, 4), data(2, 4), data(2, 4), dtypes=NUMBERS, reference=lambda a, b, c: a * b + c
    ),
    case("clip", data(2, 4), 1, 3, dtypes=NUMBERS),
    case("clip", data(2, 4), -0.5, math.inf),
    case("clip", data(6), -1000, 1000, dtypes=["int8", "uint8"], reference=lambda x: x),
    *(
        case("astype", data(2, 4, low=0), dtype, dtypes=ALL)
        for dtype in ("int32", "float16", "bool", "uint64")
    ),
    case("astype", HALVES, "int8"),
    case("astype", given([-1.0, 300.0]), "uint8", reference=lambda x: np.array([255, 44])),
    case("astype", given([2**53 + 1, -(2**40)]), "int32", dtypes=["int64"]),
    case("astype", given([np.nan, 1e20, -np.inf]), "int64", reference=lambda x: np.full(3, -(2**63))),
    case("astype", given([2.0**63, 3.5]), "uint64", dtypes=["float32", "float64"]),
    case("wrap_param", data(2, 4), "float16", reference=lambda x: x),
]

REFUSALS = [
    refusal("exp", data(2, dtype="int32"), says="`a` must be of a float dtype, not int32"),
    refusal("add", data(2, 3), data(4), says="dimension 1 of `a` is 3, but dimension 0 of `b` is 4"),
    refusal("add", data(2), data(2, dtype="float16"), says="`a` is float32, but `b` is float16"),
    refusal("add", data(2), Scalar(1, "float64"), says='Write a number as R.const(number, "float32")'),
    refusal("add", sizes(2), data(2), says="operand 1 must be a tensor"),
    refusal("where", data(2), data(2), data(2), says="`a` must be bool"),
    refusal("where", MASK, data(3), data(3), says="dimension 1 of `a` is 4, but dimension 0 of `b` is 3"),
    refusal("ewise_fma", data(2), data(2), data(1), says="does not broadcast"),
    refusal("ewise_fma", data(2), data(2, 2), data(2), says="`a` has rank 1, but `b` has rank 2"),
]
