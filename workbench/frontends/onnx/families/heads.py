"""What the operators of attention share. Inside them, tensors are (batch, sequence, head, feature)."""

from workbench.errors import WorkbenchError
from workbench.frontends.common.checks import (
    require_at_most,
    require_broadcasts_to,
    require_equal,
    require_shape,
)
from workbench.frontends.common.shapes import expanded, reshaped, swapped, transposed
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import (
    as_real,
    dims_of,
    dtype_of,
    in_dtype,
    scalar,
    size_tensor,
)
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import same_size, simplify


def by_head(x: Expr, heads: int) -> Expr:
    if len(dims_of(x)) == 4:
        if heads and same_size(dims_of(x)[1], heads) is False:
            raise WorkbenchError(f"an input has {dims_of(x)[1]} heads, but an attribute says {heads}")
        require_equal(dims_of(x)[1], heads or dims_of(x)[1], "the heads are as many as stated")
        return swapped(x)
    if heads < 1:
        raise WorkbenchError("an input of rank 3 needs the number of heads")
    batch, length, hidden = dims_of(x)
    return reshaped(x, [batch, length, heads, hidden // heads])


def laid_out_like(x: Expr, given: Expr) -> Expr:
    batch, length, heads, features = dims_of(x)
    return swapped(x) if len(dims_of(given)) == 4 else reshaped(x, [batch, length, heads * features])


def for_each_head(x: Expr, query: Expr) -> Expr:
    """Keys or values, heads first, with each head repeated for the run of the query's that it serves."""
    (batch, length, count, features), heads = dims_of(x), dims_of(query)[2]
    repeats = simplify(heads // count)
    if same_size(heads, count):
        return swapped(x)
    if isinstance(repeats, int):
        return swapped(R.repeat(x, repeats, 2))
    copies = expanded(R.expand_dims(x, 3), [batch, length, count, repeats, features])
    return swapped(reshaped(copies, [batch, length, heads, features]))


def attention_scores(query: Expr, key: Expr, scale: float | None) -> Expr:
    products = R.matmul(as_real(swapped(query)), transposed(as_real(for_each_head(key, query))))
    if scale is not None:
        return products * scalar(scale, products)
    return products * R.rsqrt(size_tensor(dims_of(query)[3]).astype(dtype_of(products)))


def capped_at(scores: Expr, softcap: float) -> Expr:
    return R.tanh(scores / scalar(softcap, scores)) * scalar(softcap, scores) if softcap > 0 else scores


def mixed(weights: Expr, value: Expr, query: Expr) -> Expr:
    """The values, weighted for each query. `weights` has the heads first, as the scores do."""
    result = R.matmul(weights, in_dtype(for_each_head(value, query), dtype_of(weights)))
    return in_dtype(swapped(result), dtype_of(query))


def rotated(x: Expr, cos: Expr, sin: Expr, interleaved: int) -> Expr:
    """Turns pairs of the first features. `cos` and `sin` have a row for each position, or for each token."""
    *others, features = dims_of(x)
    width = simplify(2 * dims_of(cos)[-1])
    require_at_most(width, features, "there is an angle for each pair of features")
    require_shape(sin, dims_of(cos), "the sines fit the cosines")
    cos, sin = R.expand_dims(cos, -2), R.expand_dims(sin, -2)
    if interleaved:
        a, b = part(x, 3, 0, width, 2), part(x, 3, 1, width, 2)
    else:
        a, b = part(x, 3, 0, width // 2), part(x, 3, width // 2, width)
    pair = [cos * a - sin * b, sin * a + cos * b]
    parts = [reshaped(R.stack(pair, 4), [*others, width])] if interleaved else pair
    return R.concat(parts if same_size(width, features) else [*parts, part(x, 3, width, features)], 3)


def score_term(bias: Expr, query: Expr, key: Expr) -> Expr:
    """Something to add to the scores, with the sizes that `R.nn.attention` takes."""
    batch, rows, heads, _ = dims_of(query)
    full = [batch, heads, rows, dims_of(key)[1]]
    require_broadcasts_to(bias, full, "the mask fits the scores")
    wanted = [1 if found == 1 else size for found, size in zip(dims_of(bias)[:3], full[:3], strict=True)]
    return expanded(bias, [*wanted, full[3]])
