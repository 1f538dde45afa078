"""Counting n-grams of integer tokens."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np

from workbench.frontends.common.shapes import positions, reshaped
from workbench.frontends.common.slicing import part
from workbench.frontends.common.values import Array, dims_of, in_dtype, scalar, shape_of, size_tensor
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.ir import Constant, Expr
from workbench.ops.rules import larger
from workbench.script import relax as R
from workbench.symbolic import product


@converts("TfIdfVectorizer")
def count_ngrams(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: list[int],
    ngram_indexes: list[int],
    pool_int64s: list[int],
    weights: list[float] | None = None,
) -> Expr:
    *batch, length = dims_of(x)
    tokens = reshaped(in_dtype(x, "int64"), [product(batch), length])
    width, first = max(ngram_indexes) + 1, 0
    counts = R.zeros(
        shape_of([product(batch), width + 1]), "float32"
    )  # the last column counts what is unknown
    for size, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = np.array(pool_int64s[start:end], np.int64).reshape(-1, size)
        columns, first = ngram_indexes[first : first + len(grams)], first + len(grams)
        if not (len(grams) and min_gram_length <= size <= max_gram_length):
            continue
        for distance in range(1, 2 if size == 1 else max_skip_count + 2):
            stops = larger(length - (size - 1) * distance, 0)
            words = [R.take(tokens, positions(stops) + size_tensor(at * distance), 1) for at in range(size)]
            found = _matched(words, grams, columns, width)
            counts = R.scatter_elements(counts, found, R.ones_like(found, "float32"), 1, "add")
    counts = reshaped(part(counts, 1, 0, width), [*batch, width])
    counts = R.minimum(counts, scalar(1, counts)) if mode == "IDF" else counts
    if not weights or mode == "TF":
        return counts
    by_column = np.zeros(width, np.float32)
    by_column[ngram_indexes] = weights
    return counts * Constant.of(by_column)


def _matched(words: Sequence[Expr], grams: Array, columns: Sequence[int], unknown: int) -> Expr:
    """The column of each n-gram. It walks down a trie of `grams`, with a binary search at each level."""
    nodes, node = np.zeros(len(grams), np.int64), size_tensor(0)
    for word, level in zip(words, grams.T, strict=True):
        vocabulary, numbers = np.unique(level, return_inverse=True)
        base = len(vocabulary) + 1
        edges, nodes = np.unique(nodes * base + numbers, return_inverse=True)
        node = _position_in(edges, node * size_tensor(base) + _position_in(vocabulary, word))
    leaves = np.full(nodes.max() + 2, unknown, np.int64)
    leaves[nodes] = columns
    return R.take(Constant.of(leaves), node, 0)


def _position_in(ascending: Array, x: Expr) -> Expr:
    """One past the last for what is not there."""
    table, count = Constant.of(ascending), size_tensor(len(ascending))
    at = R.minimum(R.bucketize(x, table), count - size_tensor(1))
    return R.where(R.equal(R.take(table, at, 0), x), at, count)
