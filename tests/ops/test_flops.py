"""Operators' costs, against counts made by hand. tests/planning/test_work.py compares others with XLA's."""

import pytest
from ops.dialects import Ours
from ops.harness import case, data, indices, sizes

import workbench as wb
from workbench.script import relax as R
from workbench.symbolic import evaluate

IMAGE, GRID = data(2, 3, 4, 5), data(2, 2, 6, 7)
SCATTERED = data(4, 6), indices(2, 6, below=4), data(2, 6)
PUT = data(4, 6), [indices(3, 1, below=4), indices(5, below=6)], data(5)

BY_HAND = [
    (case("exp", data(2, 3)), 6),
    (case("add", data(2, 1), data(3)), 6),
    (case("ewise_fma", data(6), data(6), data(6)), 12),
    (case("cumsum", data(2, 3), axis=1), 6),
    # A merge sort of 8 has 3 levels, and one of 9 has 4. A search among 7 boundaries takes 3 comparisons.
    (case("sort", data(5, 8)), 40 * 3),
    (case("argsort", data(9, 2), axis=0), 18 * 4),
    (case("sort", data(5, 1)), 0),
    (case("bucketize", data(10), data(7)), 10 * 3),
    (case("multinomial_from_uniform", data(2, 5), data(3, 1), indices(3, 1, below=2)), 10 + 3 * 5 * 2),
    # The width is resized first, to (2, 3, 4, 10), and then the height, to (2, 3, 8, 10).
    (case("image.resize2d", IMAGE, sizes(8, 10)), (240 + 480) * 2 * 2),
    (case("image.resize2d", data(2, 4, 5, 3), sizes(8, 10), layout="NHWC", method="cubic"), 720 * 4 * 2),
    (case("image.resize2d", IMAGE, sizes(8, 10), method="nearest_neighbor"), 0),
    (case("image.grid_sample", IMAGE, GRID), 2 * 3 * 6 * 7 * 4 * 2),
    (case("image.grid_sample", IMAGE, GRID, method="nearest"), 0),
    (case("image.affine_grid", data(2, 2, 3), sizes(6, 7)), 2 * (2 * 2 * 3) * 42),
    (case("scatter_elements", *SCATTERED), 0),
    (case("scatter_elements", *SCATTERED, reduction="add"), 12),
    (case("scatter_elements", *SCATTERED, reduction="mean"), 24),
    (case("scatter_nd", data(4, 6), indices(3, 1, below=4), data(3, 6), reduction="max"), 18),
    (case("index_put", *PUT), 0),
    (case("index_put", *PUT, accumulate=True), 15),
    (case("nn.nll_loss", data(8, 5), indices(8, below=5)), 24),
    (case("nn.nll_loss", data(8, 5), indices(8, below=5), reduction="sum"), 16),
    (case("nn.dropout", data(2, 3)), 0),
    (case("size", data(2, 3)), 0),
    (case("shape_to_tensor", sizes(2, 3)), 0),
]


def count(case, kind="static"):
    dialect = Ours()
    call = dialect.call(case.typed(), kind)
    call = call.op.settle(call)
    counted = call.op.operations(call, call.struct_info)
    return evaluate(counted, {symbol: size for size, symbol in dialect.symbols.items()})


@pytest.mark.parametrize(("case", "expected"), BY_HAND, ids=str)
def test_a_count_is_the_one_made_by_hand(case, expected):
    assert count(case) == expected


def test_a_symbolic_count_comes_to_the_static_one():
    for each, expected in BY_HAND:
        if each.operator.startswith(("image.", "nn.", "scatter_e")):
            assert count(each, "symbolic") == expected


def test_a_sort_of_a_symbolic_length_is_not_counted():
    assert count(case("sort", data(5, 8)), "symbolic") is None


def test_indices_whose_broadcast_is_only_known_at_run_time_are_not_counted():
    x, i, j = (wb.Var("x", R.Tensor(shape, "int64")) for shape in [(4, 6), ("n",), ("m",)])
    call = R.index_put(x, (i, j), R.const(1, "int64"), accumulate=True)
    assert call.op.operations(call, call.struct_info) is None
