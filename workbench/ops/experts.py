"""The product of each token with its own expert's matrix, which sharding writes for a mixture of experts.

A model says `R.matmul(x, R.take(w, indices, 0))`. As written, that makes a copy of a matrix for each token,
which a device could only do by fetching the other devices' experts. As one operator, the product is made
where the expert is.
"""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.declaration import SHARDED_ALREADY, operator
from workbench.ops.factors import Factors, aligned
from workbench.ops.gradients import Gradients, R, cast_like, dims_of, dtype_of, rank_of, sum_like
from workbench.ops.local_indices import ELSEWHERE, localized
from workbench.ops.numerics import as_factor, checked_indices
from workbench.ops.operands import Shapes, TensorArg, tensor
from workbench.ops.parameters import Array, DType, Flag, MaybeCount, Tensor
from workbench.ops.partitioning import Partition
from workbench.ops.rules import clash, require_indices, require_known_rank, require_same_size
from workbench.symbolic import Dim, product, same_size

_TILES_PER_EXPERT = 4
"""When tokens are spread evenly. More tiles waste less on each expert's last one, but multiply slower."""


def _result(
    x: TensorArg, w: TensorArg, indices: TensorArg, *, out_dtype: str, transposed: bool
) -> StructInfo:
    require_known_rank(x, indices)
    require_indices(indices)
    picks, dims = indices.of_rank(indices.ndim), x.of_rank(x.ndim)
    if x.ndim <= indices.ndim:
        raise WorkbenchError(f"{x.name} must have more dimensions than {indices.name}")
    for axis, size in enumerate(picks):
        if dims[axis] != 1 and same_size(dims[axis], size) is False:
            raise WorkbenchError(clash(x, axis, indices, axis))
    columns = w.of_rank(3)[1 if transposed else 2]
    require_same_size(x, -1, w, 2 if transposed else 1)
    return tensor([*picks, *dims[len(picks) : -1], columns], out_dtype)


def _factors(x: TensorArg, w: TensorArg, indices: TensorArg, *, transposed: bool, out: Shapes) -> Factors:
    rows = out[0][:-1]
    matrix: list[Hashable] = ["columns", "inner"] if transposed else ["inner", "columns"]
    return Factors(
        [[*aligned((x.dims or ())[:-1], rows), "inner"], ["experts", *matrix], range(indices.ndim)],
        [[*range(len(rows)), "columns"]],
        reduction="sum",
        ignores_identity=True,
        needs_rule=["experts"],
        disjoint=True,
        keeps={"experts": 1},
    )


def _flops(x: TensorArg, w: TensorArg, *_: object, num_experts: int | None, out: Shapes) -> Dim:
    """Tokens are taken to be spread evenly over the experts."""
    every = 2 * product(out[0]) * (x.dims or ())[-1]
    return every if num_experts is None else every * (w.dims or ())[0] // num_experts


@operator("dist.expert_matmul", infer=_result, factors=_factors, flops=_flops, fusion="product")
def expert_matmul(
    xp: Backend,
    x: Tensor,
    w: Tensor,
    indices: Tensor,
    out_dtype: DType,
    transposed: Flag = False,
    num_experts: MaybeCount = None,
) -> Array:
    """`x[i] @ w[indices[i]]`, where `i` runs over the leading dimensions of `x`, which may be broadcast.

    With `num_experts`, `w` is a shard of that many, and the index -1 gives zeros at no cost.
    """
    shape, dtype = (*indices.shape, *x.shape[indices.ndim : -1]), numpy_dtype(out_dtype)
    experts = indices if num_experts else checked_indices(xp, indices, len(w))
    experts = xp.broadcast_to(
        experts.reshape(indices.shape + (1,) * (len(shape) - indices.ndim)), shape
    ).ravel()
    rows = xp.broadcast_to(x, (*shape, x.shape[-1])).reshape(experts.size, x.shape[-1])
    result = xp.zeros((experts.size, w.shape[1 if transposed else 2]), dtype)

    def multiplied(tile: Array, matrix: Array) -> Array:
        operands = [as_factor(tile, dtype), as_factor(matrix.T if transposed else matrix, dtype)]
        return xp.contract(xp.matmul, operands, dtype)

    if xp.lax is None:
        for expert in np.setdiff1d(experts, [ELSEWHERE]):
            result[experts == expert] = multiplied(rows[experts == expert], w[expert])
    elif rows.size and result.size:
        height = -(-len(rows) // (_TILES_PER_EXPERT * (num_experts or len(w))))

        def step(so_far: Array, tile: tuple[Array, Array]) -> tuple[Array, None]:
            expert, members = tile
            products = xp.lax.cond(
                members[0] < len(rows),
                lambda: multiplied(rows.at[members].get(mode="fill", fill_value=0), w[expert]),
                lambda: xp.zeros((height, so_far.shape[1]), dtype),
            )
            return so_far.at[members].set(products, mode="drop"), None

        rows, w = xp.asarray(rows), xp.asarray(w)
        result, _ = xp.lax.scan(step, result, _tiles(xp, experts, len(w), height))
    return result.reshape(*shape, result.shape[1])


def _tiles(xp: Backend, experts: Array, count: int, height: int) -> tuple[Array, Array]:
    """The rows in tiles of one expert each: every tile's expert, and its rows, padded with `len(experts)`.

    There are enough tiles for all rows to choose these experts, so none is dropped. Empty ones are skipped.
    """
    total = len(experts)
    experts = xp.where(experts == ELSEWHERE, count, experts)
    order, sizes = xp.argsort(experts), xp.bincount(experts, length=count + 1)[:count]
    tile_counts = -(-sizes // height)
    tile_ends, numbers = xp.cumsum(tile_counts), xp.arange(min(total, total // height + count))
    owners = xp.minimum(xp.searchsorted(tile_ends, numbers, side="right"), count - 1)
    places = ((numbers - (tile_ends - tile_counts)[owners]) * height)[:, None] + xp.arange(height)
    members = order[xp.minimum((xp.cumsum(sizes) - sizes)[owners, None] + places, total - 1)]
    return owners, xp.where(places < sizes[owners, None], members, total)


@expert_matmul.partitioned_by
def _expert_shard(call: Call, split: Partition) -> Expr | None:
    x, w, indices = call.args
    if not isinstance(count := split.size("experts"), int) or call.attrs.num_experts:
        return None
    settings = {"num_experts": count, "out_dtype": split.result_dtype}
    return replace(
        call, args=(x, w, localized(split, indices, "experts")), attrs=call.attrs.updated(settings)
    )


@expert_matmul.differentiated_by
def _expert_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (x, w, indices), transposed = call.args, call.attrs.transposed
    if call.attrs.num_experts:
        raise WorkbenchError(f"there is no gradient rule for it, because {SHARDED_ALREADY}")
    grad, picks = cast_like(result_grad, w), rank_of(indices)
    of_x = sum_like(expert_matmul(grad, w, indices, dtype_of(x), not transposed), x)

    def as_matrices(each: Expr) -> Expr:
        dims = dims_of(each)
        return R.reshape(each, [*dims[:picks], product(dims[picks:-1]), dims[-1]])

    left, right = map(as_matrices, (grad, cast_like(x, w)) if transposed else (cast_like(x, w), grad))
    of_each = R.matmul(R.permute_dims(left, [*range(picks), picks + 1, picks]), right)
    return [of_x, R.grad.take_backward(of_each, w, indices, 0), None]


expert_matmul.not_differentiable(SHARDED_ALREADY)
