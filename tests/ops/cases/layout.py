"""Reshaping, rearranging, joining and splitting."""

import numpy as np
from ops.harness import ALL, NUMBERS, SHARPER, case, data, given, refusal, sizes

CASES = [
    *(
        case("reshape", data(*before), sizes(*after), dtypes=ALL)
        for before, after in [
            ((2, 24), (2, 6, 4)),
            ((2, 6, 4), (12, 1, 4)),
            ((6, 4), (4, 6)),
            ((3, 4, 10), (3, 8, 5)),
            ((1, 1), ()),
        ]
    ),
    case("flatten", data(2, 4, 3), dtypes=ALL),
    case("flatten", data()),
    case("expand_dims", data(2, 4), 1, dtypes=ALL),
    case("expand_dims", data(2, 4), [-1, 0]),
    case("squeeze", data(1, 4, 1, 6), dtypes=ALL),
    case("squeeze", data(1, 2, 1, 4), [-2]),
    case("permute_dims", data(2, 4, 6), dtypes=ALL),
    case("permute_dims", data(2, 4, 6), [1, -1, 0]),
    case("flip", data(2, 4), -1, dtypes=ALL),
    case("reverse_sequence", data(2, 4, 6), given([3, 4], "int64"), dtypes=NUMBERS),
    case("reverse_sequence", data(5, 4), given([0, 1, 5, 9], "int32"), seq_axis=0, batch_axis=-1),
    case("broadcast_to", data(4, 1), sizes(2, 4, 6), dtypes=ALL),
    case("repeat", data(2, 4), 3, axis=-1, dtypes=ALL),
    case("repeat", data(3, 2), 2, axis=0),
    case("repeat", data(2, 4), 2),
    case("tile", data(2, 4), [3, 1, 2], dtypes=ALL),
    case("tile", data(2, 4), 2),
    case("concat", [data(2, 4), data(2, 6), data(2, 1)], axis=-1, dtypes=ALL),
    case("concat", [data(2, 4)]),
    case("stack", [data(2, 4), data(2, 4), data(2, 4)], axis=1, dtypes=ALL),
    case("stack", [data(2), data(2)], axis=-1, reference=lambda a, b: np.array([a, b]).T),
    case("split", data(2, 6), 3, axis=1, dtypes=ALL),
    case("split", data(7, 2), 3),
    case("split", data(2, 6), [1, 4], axis=-1),
    case("split", data(4), [3, 9], reference=lambda x: (x[:3], x[3:], x[:0])),
    case("split", data(4), 1, reference=lambda x: x),
    case("meshgrid", [data(2), data(4), data(6)], dtypes=NUMBERS),
    case("meshgrid", [data(2), data(4)], "xy", mistyped=True),
    case("layout_transform", data(2, 8, 4), lambda n, c, w: (n, c // 4, w, c % 4), dtypes=NUMBERS),
    case("layout_transform", data(2, 7), lambda i, j: (j // 4, i, j % 4), 1.5),
    case("layout_transform", data(2, 4), lambda i, j: (j, i)),
    case("layout_transform", data(2, 1, 3), lambda i, j, k: (i * 3 + k, j)),
]

REFUSALS = [
    refusal("reshape", data(2, 3), sizes(4), says="`a` has 6 elements, but the shape (4,) has 4"),
    refusal("reshape", data(2, 3), (-1, 4), says="`a` has 6 elements"),
    refusal("reshape", data(2, 3), (-1, -1), says="only one size can be -1"),
    refusal("reshape", data(6), (1, 0), says="no axis 1"),
    refusal("expand_dims", data(2), 2, says="the result has rank 2, so it has no axis 2"),
    refusal("expand_dims", data(2), [0, -3], says="twice"),
    refusal("squeeze", data(1, 2), 2, says="no axis 2"),
    refusal("permute_dims", data(2, 3), [0], says="must name every axis of `a`"),
    refusal("permute_dims", data(2, 3), [0, 0], says="twice"),
    refusal("flip", data(2), 1, says="no axis 1"),
    refusal("reverse_sequence", data(2, 4), given([1, 2, 3], "int64"), says="dimension 0 of `b` is 3"),
    refusal("broadcast_to", data(2, 3), sizes(4, 3), says="dimension 0 of `a` is 2"),
    refusal("broadcast_to", data(2, 3), sizes(3), says="cannot be broadcast to rank 1"),
    refusal("repeat", data(2), -1, says="cannot repeat anything -1 times", tvm_accepts=True),
    refusal("concat", [], says="at least one tensor"),
    refusal("concat", [data(2, 3), data(2, 4)], says="dimension 1 of `a` is 3, but dimension 1 of `b` is 4"),
    refusal("concat", [data(2, 3), data(3)], says="`a` has rank 2, but `b` has rank 1"),
    refusal("concat", [data(2), data(2, dtype="int8")], says="`a` is float32, but `b` is int8"),
    refusal("stack", [data(2), data(3)], says="dimension 0 of `a` is 2, but dimension 0 of `b` is 3"),
    refusal("split", data(4), 0, says="into 0 sections"),
    refusal("split", data(2), 4, says="dimension 0 of `a` is 2", tvm_accepts=True),
    refusal("meshgrid", [data(2, 2), data(2)], says="`a` must have rank 1"),
    refusal("layout_transform", data(2, 3), lambda i: (i,), says="`a` must have rank 1"),
    refusal("layout_transform", data(2), lambda i: (i + 1,), says="cannot follow `1` in an index map"),
    refusal("layout_transform", data(2, dtype="int8"), lambda i: (i,), 0.5, says="cannot be padded with 0.5"),
]

DIFFERENCES = {
    "stack": {"unknown rank": SHARPER},
    "meshgrid": dict.fromkeys(["unknown rank", "unknown dtype"], SHARPER),
    "layout_transform": {"unknown dtype": SHARPER},
}
