"""The arithmetic of attention and of its gradient, a block of scores at a time, as in FlashAttention.

A block of queries attends to each block of keys by itself, and the results are merged by their softmax
denominators. So the whole matrix of scores never exists, and a block that the mask hides is skipped.
Short attention is one block. Inside a block, the heads come before the positions.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from workbench.ir.dtypes import float_info
from workbench.ops.backend import Backend
from workbench.ops.nn.attention.loops import Block, BlockReader, fold_blocks, part_of, with_part
from workbench.ops.nn.attention.masks import Spans
from workbench.ops.numerics import State, as_real, bounded_exp, from_zero, require_floats, widened
from workbench.ops.parameters import Array
from workbench.symbolic import Dim, Imm, maximum, minimum

BLOCK = 512
"""A block has up to this many queries, and the square of this many scores for each head."""
_WIDEST = 4
"""With few queries, as in decoding, a block has more keys, up to this many times `BLOCK`."""


def block_shape(queries: Dim, keys: Dim) -> tuple[Dim, Dim]:
    """How many queries and keys a block has."""
    rows = minimum(queries, BLOCK)
    return rows, minimum(keys, BLOCK * minimum(BLOCK // maximum(rows, 1), _WIDEST))


class Attended(NamedTuple):
    """Attention over some of the keys. The denominator of a query's softmax is `total * exp(peak)`.

    The two are kept apart, because beside a mask's huge bias the logarithm of `total` would be rounded away.
    A query that has seen no key has a `total` and an `output` of zero.
    """

    output: Array
    peak: Array
    total: Array


class BlockedAttention:
    """One call's operands. Without `spans`, every query sees every key."""

    def __init__(
        self, xp: Backend, operands: Sequence[Array], bias: Array, scale: Imm | None, spans: Spans | None
    ) -> None:
        require_floats(*operands)
        self._xp, self._scale, self._spans = xp, scale, spans
        self._query, self._key, self._value = query, key, _ = [BlockReader(xp, x) for x in operands]
        self._bias: Any = None if bias is None else BlockReader(xp, bias)
        self._is_16_bit = all(x.dtype == query.dtype and x.dtype.itemsize == 2 for x in operands)
        self._dtype = working_dtype(*(x.dtype for x in (*operands, bias) if x is not None))
        self._rows, self._columns = map(int, block_shape(query.shape[1], key.shape[1]))

    def output(self) -> Array:
        """The operator's result. As in a softmax, a query whose keys are all hidden gives NaN."""
        rows, columns = Block(0, self._query.shape[1]), Block(0, self._key.shape[1])
        if (rows.size, columns.size) == (self._rows, self._columns) and columns.size:
            # Left to divide by zero, one block is a plain softmax, which XLA fuses with its products.
            found = self._attend_block(rows, columns, self._value, is_all=True)
            return found.output.swapaxes(1, 2).astype(self._query.dtype)

        def finished(found: Attended) -> tuple[Array]:
            return (self._xp.where(found.total == 0, math.nan, found.output).astype(self._query.dtype),)

        return self._each_query(finished, [(self._value.shape[3], self._query.dtype)])[0]

    def partial_output(self) -> tuple[Array, ...]:
        """The fields of `Attended`, unrounded, for merging with attention over other keys."""
        return self._each_query(tuple, [(width, self._dtype) for width in (self._value.shape[3], 1, 1)])

    def gradients(self, output_grad: Array, output: Array, *, by_bias: bool = False) -> tuple[Array, ...]:
        """The unrounded gradients of the queries, the keys and the values, or else of the bias alone."""
        xp, operands = self._xp, [self._bias] if by_bias else [self._query, self._key, self._value]
        results = [BlockReader(xp, x) for x in (output_grad, output)]
        # The forward pass is repeated only for its denominators.
        no_values = BlockReader(xp, xp.empty((*self._value.shape[:3], 0), self._value.dtype))

        def add_rows(rows: Block, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            softmax = self._attend(rows, no_values)
            # A query that sees no key passes on no gradient, although its result is NaN.
            upstream, result = (
                xp.where(softmax.total == 0, xp.zeros((), x.dtype), x)
                for x in (self._heads_first(each, rows) for each in results)
            )
            mean = xp.sum(as_real(upstream) * as_real(result), axis=-1, keepdims=True)

            def add_block(columns: Block, sums: tuple[Array, ...]) -> tuple[Array, ...]:
                places = (
                    [self._in_bias(rows, columns)] if by_bias else [{1: x} for x in (rows, columns, columns)]
                )
                before = [part_of(xp, total, at) for total, at in zip(sums, places, strict=True)]

                def added(parts: list[Array]) -> list[Array]:
                    terms = self._block_gradients(rows, columns, softmax, upstream, mean, by_bias)
                    return [x + term.astype(x.dtype) for x, term in zip(parts, terms, strict=True)]

                after = self._if_seen(rows, columns, added, before)
                return tuple(map(partial(with_part, xp), sums, places, after))

            return fold_blocks(xp, self._key.shape[1], self._columns, add_block, sums)

        zeros = tuple(xp.zeros(x.shape, self._dtype) for x in operands)
        return fold_blocks(xp, self._query.shape[1], self._rows, add_rows, zeros)

    # The loops

    def _each_query(
        self, finish: Callable[[Attended], tuple[Array, ...]], results: Sequence[tuple[int, np.dtype[Any]]]
    ) -> tuple[Array, ...]:
        """What `finish` makes of each block of queries, joined. `results` are its last sizes and dtypes."""
        xp, spoil = self._xp, self._spoiler()

        def write(rows: Block, wholes: tuple[Array, ...]) -> tuple[Array, ...]:
            def attend() -> Attended:
                return spoil(rows, self._attend(rows, self._value))

            found = finish(attend() if rows.size == self._query.shape[1] else xp.checkpoint(attend)())
            pairs = zip(wholes, found, strict=True)
            return tuple(with_part(xp, whole, {1: rows}, x.swapaxes(1, 2)) for whole, x in pairs)

        empty = tuple(xp.empty((*self._query.shape[:3], width), dtype) for width, dtype in results)
        return fold_blocks(xp, self._query.shape[1], self._rows, write, empty)

    def _attend(self, rows: Block, value: BlockReader) -> Attended:
        xp, (batch, _, heads, _), keys = self._xp, self._query.shape, self._key.shape[1]
        if keys == self._columns:
            found = self._attend_block(rows, Block(0, keys), value)
            return found if keys else found._replace(total=found.total + 1)  # an empty sum hides nothing

        def extend(columns: Block, found: Attended) -> Attended:
            def merge(found: Attended) -> Attended:
                return _merged(xp, found, self._attend_block(rows, columns, value))

            extended: Attended = xp.checkpoint(partial(self._if_seen, rows, columns, merge))(found)
            return extended

        output, total = (xp.zeros((batch, heads, rows.size, n), self._dtype) for n in (value.shape[3], 1))
        return fold_blocks(xp, keys, self._columns, extend, Attended(output, total + _lowest(total), total))

    def _if_seen(self, rows: Block, columns: Block, step: Callable[[State], State], state: State) -> State:
        """`step(state)`, unless the mask hides the whole block."""
        xp = self._xp
        if not self._can_skip:
            return step(state)
        start, stop = self._spans_of(rows)
        is_seen = xp.any((start < columns.start + columns.size) & (stop > columns.start))
        if xp.lax is None:
            return step(state) if is_seen else state
        after: State = xp.lax.cond(is_seen, step, lambda unchanged: unchanged, state)
        return after

    def _spoiler(self) -> Callable[[Block, Attended], Attended]:
        """A hidden value has a weight of zero, so it gives NaN unless it is finite, skipped or not."""
        if not self._can_skip:
            return lambda rows, found: found
        xp, (batch, keys, heads, width) = self._xp, self._value.shape

        def scan(columns: Block, found: tuple[Array, Array]) -> tuple[Array, Array]:
            is_finite = xp.isfinite(self._value.read({1: columns}))
            at = (columns.start + xp.arange(columns.size)).astype(np.int32)[:, None, None]
            first, last = xp.where(is_finite, keys, at).min(1), xp.where(is_finite, -1, at).max(1)
            return xp.minimum(found[0], first), xp.maximum(found[1], last)

        none = xp.zeros((batch, heads, width), np.int32)
        found = fold_blocks(xp, keys, self._columns, scan, (none + keys, none - 1))
        first, last = (xp.repeat(x, self._query.shape[2] // (heads or 1), axis=1)[:, :, None] for x in found)

        def spoil(rows: Block, found: Attended) -> Attended:
            start, stop = self._spans_of(rows)
            is_spoilt = (last >= 0) & ((first < start) | (last >= stop))
            return found._replace(output=xp.where(is_spoilt, math.nan, found.output))

        return spoil

    # One block

    def _attend_block(
        self, rows: Block, columns: Block, value: BlockReader, *, is_all: bool = False
    ) -> Attended:
        xp, scores, values = self._xp, self._scores(rows, columns), self._heads_first(value, columns)
        peak = xp.max(scores, axis=-1, keepdims=True, initial=_lowest(scores))
        peak = peak if xp.lax is None else xp.lax.stop_gradient(peak)  # it cancels out
        weights = bounded_exp(xp, scores - peak)
        weights = weights.astype(values.dtype) if self._is_16_bit else weights  # as matrix units take them
        total = xp.sum(widened(weights), axis=-1, keepdims=True)
        divisor = total if is_all else _nonzero(xp, total)
        if self._is_16_bit:  # scaled to a sum of one first, small weights would underflow
            output = self._product(weights, values) / divisor
        else:
            output = self._product(weights / divisor, values)
        output = from_zero(xp, output) if 1 in weights.shape[2:] else output  # a plain sum, to XLA
        return Attended(*(x.astype(self._dtype) for x in (output, peak, total)))

    def _block_gradients(
        self, rows: Block, columns: Block, softmax: Attended, upstream: Array, mean: Array, by_bias: bool
    ) -> list[Array]:
        """`mean` is that of the weights' gradients, under each query's softmax."""
        xp, query = self._xp, self._heads_first(self._query, rows)
        key, value = (self._heads_first(x, columns) for x in (self._key, self._value))
        weights = bounded_exp(xp, self._scores(rows, columns) - softmax.peak) / _nonzero(xp, softmax.total)
        score_grad = weights * (self._product(upstream, value.swapaxes(2, 3)) - mean)
        if by_bias:
            broadcast = tuple(axis for axis in range(3) if self._bias.shape[axis] == 1)
            return [xp.sum(score_grad, axis=broadcast, keepdims=True)]
        if self._is_16_bit and query.dtype != np.float16:  # in whose range a long row's weights underflow
            weights, score_grad = (x.astype(query.dtype) for x in (weights, score_grad))
        terms = (
            self._scaled(self._product(score_grad, key)),
            self._scaled(self._transposed_product(score_grad, query, key.shape[1])),
            self._transposed_product(weights, upstream, value.shape[1]),
        )
        return [x.swapaxes(1, 2) for x in terms]

    def _scores(self, rows: Block, columns: Block) -> Array:
        xp, query, key = self._xp, self._heads_first(self._query, rows), self._heads_first(self._key, columns)

        def own(x: Array) -> Array:  # the scores of one query are too few for a stored broadcast to matter
            return xp.unshared(x, query) if rows.size > 1 else x

        scores = self._scaled(self._product(query, xp.transpose(key, (0, 1, 3, 2))), own)
        if self._bias is not None:
            bias = as_real(self._bias.read(self._in_bias(rows, columns)))
            scores = scores + (own(bias) if bias.size < scores.size else bias)
        if self._spans is None:
            return scores
        (start, stop), at = self._spans_of(rows), columns.start + xp.arange(columns.size)
        return xp.where((start <= at) & (at < stop), scores, -math.inf)

    def _scaled(self, x: Array, prepare: Callable[[Array], Array] = lambda scalar: scalar) -> Array:
        if self._scale is None:
            return x / prepare(x.dtype.type(math.sqrt(self._query.shape[3] or 1)))
        return x * prepare(x.dtype.type(float(self._scale)))

    def _product(self, x: Array, y: Array) -> Array:
        """`x @ y`, where `y` may have fewer heads. A run of heads counts as more rows: none is repeated."""
        return self._matmul(_in_runs(x, y.shape[1]), y).reshape(*x.shape[:3], y.shape[3])

    def _transposed_product(self, x: Array, y: Array, heads: int) -> Array:
        """`x.T @ y`, summed over each run of heads."""
        return self._matmul(_in_runs(x, heads).swapaxes(2, 3), _in_runs(y, heads))

    def _matmul(self, x: Array, y: Array) -> Array:
        return self._xp.contract(self._xp.matmul, (x, y), working_dtype(x.dtype, y.dtype))

    def _heads_first(self, x: BlockReader, block: Block) -> Array:
        part = x.read({1: block}).swapaxes(1, 2)
        return part if self._is_16_bit and x.dtype == self._query.dtype else as_real(part)

    def _spans_of(self, rows: Block) -> list[Array]:
        return [part_of(self._xp, x, {0: rows})[:, None] for x in self._spans or ()]

    def _in_bias(self, rows: Block, columns: Block) -> dict[int, Block]:
        return {3: columns} if self._bias.shape[2] == 1 else {2: rows, 3: columns}

    @property
    def _can_skip(self) -> bool:
        return self._spans is not None and self._key.shape[1] > self._columns


def _lowest(scores: Array) -> float:
    """The peak of no scores. Minus infinity would give NaN when it is subtracted from itself."""
    return float(float_info(scores.dtype).min)


def _merged(xp: Backend, first: Attended, second: Attended) -> Attended:
    peak = xp.maximum(first.peak, second.peak)
    shares = [each.total * xp.exp(each.peak - peak) for each in (first, second)]
    total = shares[0] + shares[1]
    divisor = _nonzero(xp, total)
    return Attended(first.output * (shares[0] / divisor) + second.output * (shares[1] / divisor), peak, total)


def working_dtype(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    """That of the scores and the sums, for operands of these dtypes."""
    return np.result_type(*(as_real(np.empty(0, dtype)) for dtype in dtypes))


def _nonzero(xp: Backend, total: Array) -> Array:
    return xp.where(total == 0, 1, total)


def _in_runs(x: Array, runs: int) -> Array:
    batch, heads, rows, columns = x.shape
    return x.reshape(batch, runs, heads // (runs or 1) * rows, columns)
