"""Products and factorisations that Relax has no operator for."""

from workbench.frontends.common.checks import require_equal
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.loops import scan
from workbench.frontends.common.shapes import expanded, positions, reshaped
from workbench.frontends.common.values import (
    as_real,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    shape_of,
    size_tensor,
)
from workbench.ir import Expr
from workbench.ops.rules import ceil_div, larger, smaller
from workbench.script import relax as R
from workbench.symbolic import Dim


def grouped_matmul(rows: Expr, weights: Expr, groups: Expr) -> Expr:
    """`rows[i] @ weights[groups[i]]`, as in a mixture of experts.

    A copy of a matrix for each row would take too much memory, and every matrix for each row too much time.
    So the rows of each group are put into tiles of the mean group's size, of which there are at most twice as
    many as groups, and one batched product multiplies each tile by its matrix.
    """
    (count, inner), (group_count, _, outer) = dims_of(rows), dims_of(weights)
    height = larger(ceil_div(count, larger(group_count, 1)), 1)
    tile_count, per_tile = smaller(count, 2 * group_count), size_tensor(height)
    groups = R.take(positions(group_count), groups, 0)  # checks them, and gives int64
    is_member = R.equal(R.expand_dims(groups, 1), positions(group_count)).astype("int64")
    place_in_group = R.sum(R.cumsum(is_member, 0, exclusive=True) * is_member, 1)
    tiles = (R.sum(is_member, 0) + size_tensor(height - 1)) // per_tile
    slots = R.take(R.cumsum(tiles, 0, exclusive=True), groups, 0) * per_tile + place_in_group

    def filled(size: Dim, at: Expr, values: Expr) -> Expr:
        return R.scatter_elements(R.zeros(shape_of([size]), "int64"), at, values, 0, "max")

    tiled_rows = R.take(rows, filled(tile_count * height, slots, positions(count)), 0)
    tiled_weights = R.take(weights, filled(tile_count, slots // per_tile, groups), 0)
    products = R.matmul(reshaped(tiled_rows, [tile_count, height, inner]), tiled_weights)
    return R.take(reshaped(products, [tile_count * height, outer]), slots, 0)


def determinant(emitter: Emitter, x: Expr) -> Expr:
    """Of the matrices in the last two axes, by Gaussian elimination with partial pivoting."""
    *batch, size, columns = dims_of(x)
    require_equal(columns, size, "the matrices are square")

    def eliminate(step: Expr, carried: list[Expr], _: list[Expr]) -> tuple[list[Expr], list[Expr]]:
        (matrix, result), step, row = carried, in_dtype(step, "int64"), positions(size)
        candidates = R.where(row >= step, R.abs(R.take(matrix, step, -1)), scalar(-1, matrix))
        best = R.argmax(candidates, -1, True)
        order = R.where(R.equal(row, step), best, R.where(R.equal(row, best), step, row))
        matrix = R.gather_elements(matrix, expanded(R.expand_dims(order, -1), dims_of(matrix)), -2)
        pivot_row = R.take(matrix, step, -2)
        pivot = R.expand_dims(R.take(pivot_row, step, -1), -1)
        # A pivot of zero has only zeros below it, and makes the result zero.
        factors = R.take(matrix, step, -1) / R.where(
            R.equal(pivot, scalar(0, pivot)), scalar(1, pivot), pivot
        )
        factors = R.where(row > step, factors, scalar(0, factors))
        matrix = matrix - R.expand_dims(factors, -1) * R.expand_dims(pivot_row, -2)
        return [matrix, result * R.where(R.equal(best, step), pivot, -pivot)], []

    real = as_real(x)
    start = [real, R.ones(shape_of([*batch, 1]), dtype_of(real))]
    (_, result), _ = scan(emitter, eliminate, start, length=size, name="determinant")
    return in_dtype(reshaped(result, batch), dtype_of(x))
