"""Products of matrices and tensors."""

import numpy as np
from ops.harness import NUMBERS, case, data, refusal

CASES = [
    *(
        case("matmul", data(*left), data(*right), dtypes=NUMBERS)
        for left, right in [((2, 4), (4, 6)), ((4,), (4,)), ((4,), (2, 4, 6)), ((2, 1, 3, 4), (6, 4, 2))]
    ),
    case("matmul", data(2, 4, low=-99, high=99), data(4, low=-99, high=99), "int32", dtypes=["int8"]),
    case("matmul", data(2, 4, dtype="float16"), data(4, 6), out_dtype="float32", dtypes=["float32"]),
    case("outer", data(2), data(4), dtypes=NUMBERS),
    *(
        case("einsum", [data(*shape) for shape in shapes], subscripts, dtypes=NUMBERS)
        for subscripts, *shapes in [
            ("ij,jk->ik", (2, 4), (4, 6)),
            ("kj,ji", (2, 4), (4, 6)),
            ("iij->j", (2, 2, 4)),
            ("...ij,...j->...i", (2, 1, 3, 4), (6, 4)),
            ("i,j,ij->", (2,), (4,), (2, 4)),
        ]
    ),
    case("einsum", [data(2, 1), data(4, 6)], "ij,jk->ik", reference=lambda a, b: np.outer(a, b.sum(axis=0))),
]

REFUSALS = [
    refusal("matmul", data(2, 3), data(4, 5), says="dimension 1 of `a` is 3, but dimension 0 of `b` is 4"),
    refusal("matmul", data(2, 1, 3), data(4, 3, 1), says="do not broadcast"),
    refusal("matmul", data(), data(2), says="`a` is a scalar"),
    refusal("matmul", data(2), data(2, dtype="float16"), says="`b` is float16"),
    refusal("outer", data(2, 2), data(2), says="`a` must have rank 1"),
    refusal(
        "einsum", [data(2, 3), data(4)], "ij,j", says="dimension 1 of `a` is 3, but dimension 0 of `b` is 4"
    ),
    refusal("einsum", [data(2, 3)], "i,j", says="needs a tuple of length 2"),
    refusal("einsum", [data(2, 3)], "i->i", says="`a` has rank 2"),
    refusal("einsum", [data(2)], "1", says="must be letters"),
]

DIFFERENCES = {
    "einsum": dict.fromkeys(["shape variable", "rank only"], "TVM gives an operand's rank to the result")
}
