"""Reductions, scans, sorting, sets and sampling."""

import numpy as np
from ops.harness import ALL, FLOATS, INTEGERS, NUMBERS, case, data, given, indices, refusal, sizes

AXES = [{}, {"axis": 1}, {"axis": [-1, 0], "keepdims": True}]
TIES = given([[3, 1, 3, 0, 1, 3], [2, 2, 0, 2, 0, 1]])
WITH_NAN = given([1.0, np.nan, -2.0])


def ranked(x: np.ndarray, descending: bool) -> np.ndarray:
    """Positions along each row, by Python's stable sort."""
    return np.array([sorted(range(len(row)), key=row.__getitem__, reverse=descending) for row in x])


def truncated_mean(x: np.ndarray) -> np.ndarray:
    return np.trunc(x.astype(float).mean(axis=1))


def first_class_past(prob: np.ndarray, samples: np.ndarray, rows: np.ndarray) -> np.ndarray:
    draws = zip(samples[:, 0], rows[:, 0], strict=True)
    return np.array([[np.searchsorted(np.cumsum(prob[row]), sample, "right")] for sample, row in draws])


CASES = [
    *(case(name, data(2, 4, 6), **axes, dtypes=NUMBERS) for name in ("sum", "max", "min") for axes in AXES),
    *(case(name, data(2, 4, 6), **axes) for name in ("mean", "variance", "std") for axes in AXES),
    *(case("prod", data(2, 4, low=0.5, high=2), **axes, dtypes=NUMBERS) for axes in AXES),
    case("sum", given([100, 100, 100]), dtypes=["int8"]),
    case("sum", data(2, 4), axis=0, dtypes=["bool"], reference=lambda x: x.any(axis=0)),
    case("sum", data(4096, 2, low=0, high=1), axis=0, dtypes=["bfloat16", "float16"]),
    case("sum", data(2, 0), axis=1, reference=lambda x: np.zeros(2)),
    case("sum", data(2, 4), axis=[], reference=lambda x: x),
    case("max", WITH_NAN, reference=np.max),
    case("max", data(2, 0), axis=1, dtypes=["int32"], reference=lambda x: np.full(2, -(2**31))),
    case("mean", data(2, 4, low=-99, high=99), axis=1, dtypes=INTEGERS, reference=truncated_mean),
    *(
        case(name, TIES, **options, dtypes=NUMBERS)
        for name in ("argmax", "argmin")
        for options in ({}, {"axis": 1}, {"axis": -2, "keepdims": True}, {"keepdims": True})
    ),
    *(case(name, WITH_NAN, reference=lambda x: np.array(1)) for name in ("argmax", "argmin")),
    case("collapse_sum_to", data(2, 4, 6), sizes(4, 1), dtypes=NUMBERS),
    case("collapse_sum_to", data(2, 4), sizes(2, 4)),
    case("collapse_sum_like", data(2, 4, 6), data(1, 6), dtypes=NUMBERS),
    *(
        entry
        for name in ("cumsum", "cumprod")
        for entry in (
            case(name, data(2, 4, low=1, high=2), axis=-1, dtypes=NUMBERS),
            case(name, data(2, 4, low=1, high=2), exclusive=True),
            case(name, data(4, 6), axis=0, dtype="int64", exclusive=True, dtypes=["int8", "bool"]),
        )
    ),
    case("sort", data(2, 6), dtypes=NUMBERS, reference=np.sort),
    case("sort", data(4, 6), axis=0, descending=True),
    case("sort", WITH_NAN, reference=np.sort),
    case("argsort", TIES, dtypes=NUMBERS, reference=lambda x: ranked(x, False)),
    case("argsort", TIES, axis=1, descending=True, dtype="int64"),
    case("topk", TIES, k=2),
    case("topk", data(4, 6), k=3, axis=0, ret_type="values", largest=False),
    case(
        "topk",
        TIES,
        k=0,
        ret_type="indices",
        dtype="int64",
        dtypes=NUMBERS,
        reference=lambda x: ranked(x, True),
    ),
    case("median", data(2, 6), axis=1),
    case("median", data(5, 2), axis=0, keepdims=True),
    case("median", data(2, 4)),
    case("median", data(2, 3, 5), axis=[1, 2], dtypes=NUMBERS, reference=lambda x: np.median(x, (1, 2))),
    *(
        case("bucketize", TIES, given([1, 2, 2, 3]), right=right, out_int32=right, dtypes=NUMBERS)
        for right in (False, True)
    ),
    case("unique", TIES, dtypes=NUMBERS),
    case("unique", given([3, 1, 3, 0]), True, True, True, True),
    case("unique", TIES, return_inverse=True, reference=lambda x: (np.arange(4), x.ravel())),
    case("unique", TIES, return_counts=True, axis=1),
    case(
        "unique",
        given([3, 1, 3, 0]),
        *(False, True, True, True),
        reference=lambda x: tuple(map(np.array, ([3, 1, 0], [0, 1, 3], [0, 1, 0, 2], [2, 1, 1]))),
    ),
    case("unique", data(), reference=np.atleast_1d),
    case("nonzero", TIES, dtypes=ALL, reference=lambda x: np.argwhere(x).T),
    case(
        "multinomial_from_uniform",
        given([[0.25, 0.0, 0.5, 0.25], [0.0, 0.0, 1.0, 0.0]]),
        given([[0.0], [0.25], [0.5], [0.875], [0.0], [0.875]]),
        given([[0], [0], [0], [0], [1], [1]], "int64"),
        dtypes=FLOATS,
        reference=first_class_past,
    ),
]

REFUSALS = [
    refusal("sum", data(2, 3), axis=2, says="`a` has rank 2, so it has no axis 2"),
    refusal("mean", data(2, 3), axis=[1, -1], says="name one axis of `a` twice"),
    refusal("argmax", data(2), axis=1, says="no axis 1"),
    refusal("collapse_sum_to", data(2, 3), sizes(4, 3), says="dimension 0 of `a` is 2"),
    refusal("collapse_sum_like", data(3), data(2, 3), says="cannot be summed to rank 2", tvm_accepts=True),
    *(
        refusal(name, data(2), axis=1, says="no axis 1", tvm_accepts=True)
        for name in ("cumsum", "sort", "argsort")
    ),
    refusal("topk", data(2), ret_type="all", says="must be one of 'both', 'values', 'indices'"),
    refusal("bucketize", data(2), data(2, 2), says="`b` must have rank 1"),
    refusal("unique", data(2), axis=1, says="no axis 1"),
    refusal(
        "multinomial_from_uniform",
        data(2, 4),
        data(3, 1),
        indices(2, 1, below=2),
        says="dimension 0 of `b` is 3",
    ),
    refusal(
        "multinomial_from_uniform", data(2, 4), data(2, 2), indices(2, 1, below=2), says="must be 1, not 2"
    ),
]

UNFLATTENED = "TVM forgets to flatten when there is no axis"
DIFFERENCES = {
    **{name: dict.fromkeys(["shape variable", "rank only"], UNFLATTENED) for name in ("cumsum", "cumprod")},
    "median": dict.fromkeys(
        ["shape variable", "rank only", "unknown rank", "rankless variable"],
        "TVM adds positions for several axes too",
    ),
}
