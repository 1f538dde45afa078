"""Sums of products in Einstein's notation."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial, reduce
from itertools import chain, combinations
from operator import mul
from string import ascii_letters
from typing import TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, StructInfo, Tuple
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import sizes_of
from workbench.ops import te
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.gradients import (
    Gradients,
    R,
    broadcast_like,
    cast_like,
    dims_of,
    dtype_of,
    expanded,
    fields_of,
    masked,
)
from workbench.ops.numerics import as_factor, countable, is_narrow
from workbench.ops.operands import Operands, TensorArg, tensor
from workbench.ops.parameters import Array, DType, Tensors, Text
from workbench.ops.rules import clash, common_dtype, require_known_dtype, require_same_size, require_some
from workbench.ops.te.nests import broadcast_index, broadcasts_to, picked, rounded, wide, without
from workbench.symbolic import Dim, PrimExpr, product, same_size

Subscript: TypeAlias = str | int
"""A letter, or for a dimension that `...` stands for, its negative position among those."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _read_term(term: str) -> tuple[str, bool, str]:
    if (match := _TERM.fullmatch(term)) is None:
        raise WorkbenchError(f"the subscripts {term!r} must be letters, with at most one `...`")
    return match[1], bool(match[2]), match[3]


def _operand_subscripts(term: str, x: TensorArg) -> list[Subscript]:
    before, elides, after = _read_term(term)
    elided = x.ndim - len(before + after)
    if elided < 0 or (elided and not elides):
        raise WorkbenchError(f"{x.name} has rank {x.ndim}, which does not fit the subscripts {term!r}")
    return [*before, *range(-elided, 0), *after]


def _read(subscripts: str, operands: Sequence[TensorArg]) -> tuple[list[list[Subscript]], list[Subscript]]:
    """The subscript of each dimension of the operands, and of the result."""
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    if len(terms := given.split(",")) != len(operands):
        raise WorkbenchError(f"{subscripts!r} needs a tuple of length {len(terms)}, not {len(operands)}")
    inputs = [_operand_subscripts(term, x) for term, x in zip(terms, operands, strict=True)]
    uses = Counter(subscript for term in inputs for subscript in term)
    elided = sorted(subscript for subscript in uses if isinstance(subscript, int))
    if not arrow:
        once = sorted(key for key, count in uses.items() if isinstance(key, str) and count == 1)
        return inputs, [*elided, *once]
    before, elides, after = _read_term(wanted)
    if elided and not elides:
        raise WorkbenchError(f"the result of {subscripts!r} needs a `...` too")
    for letter, count in Counter(before + after).items():
        if count > 1 or letter not in uses:
            raise WorkbenchError(
                f"in {subscripts!r}, `{letter}` must be in an operand, and once in the result"
            )
    return inputs, [*before, *elided, *after]


def _sizes(inputs: Sequence[Sequence[Subscript]], operands: Sequence[TensorArg]) -> dict[Subscript, Dim]:
    """The size of each subscript. Between operands, a size of one broadcasts."""
    sizes: dict[Subscript, Dim] = {}
    sources: dict[Subscript, tuple[TensorArg, int]] = {}
    for term, x in zip(inputs, operands, strict=True):
        for axis, (subscript, size) in enumerate(zip(term, x.dims or (), strict=True)):
            if (first := term.index(subscript)) != axis:
                require_same_size(x, first, x, axis)
            if sizes.get(subscript, 1) == 1:
                sizes[subscript], sources[subscript] = size, (x, axis)
            elif size != 1 and same_size(size, sizes[subscript]) is False:
                raise WorkbenchError(clash(*sources[subscript], x, axis))
    return sizes


def _einsum_result(operands: Sequence[TensorArg], *, subscripts: str) -> StructInfo:
    require_some(operands)
    if any(x.dtype is not None for x in operands):
        require_known_dtype(*operands)
    dtype = common_dtype(*operands)
    if any(x.dims is None for x in operands):
        return tensor(None, dtype)
    inputs, output = _read(subscripts, operands)
    sizes = _sizes(inputs, operands)
    return tensor([sizes[subscript] for subscript in output], dtype)


def _einsum_factors(operands: Sequence[TensorArg], *, subscripts: str) -> Factors:
    inputs, output = _read(subscripts, operands)
    sizes = _sizes(inputs, operands)
    # A diagonal would need one mesh axis to split two dimensions of a tensor.
    diagonals = {subscript for term in inputs for subscript in term if term.count(subscript) > 1}

    def labels(term: Sequence[Subscript], dims: Sequence[Dim]) -> list[Subscript | None]:
        return [
            None if subscript in diagonals or (size == 1 and sizes[subscript] != 1) else subscript
            for subscript, size in zip(term, dims, strict=True)
        ]

    return Factors(
        [labels(term, x.dims or ()) for term, x in zip(inputs, operands, strict=True)],
        [labels(output, [sizes[subscript] for subscript in output])],
        reduction="sum",
        ignores_identity=True,
    )


def _einsum_flops(operands: Sequence[TensorArg], *, subscripts: str) -> Dim:
    """Two operands at a time, the cheapest pair first."""
    inputs, output = _read(subscripts, operands)
    sizes, terms = _sizes(inputs, operands), [frozenset(term) for term in inputs]

    def needed_beside(*positions: int) -> set[Subscript]:
        return set(output).union(*(term for at, term in enumerate(terms) if at not in positions))

    def weight(pair: tuple[int, int]) -> tuple[int, int]:
        spanned = [sizes[subscript] for subscript in terms[pair[0]] | terms[pair[1]]]
        fixed = [size for size in spanned if isinstance(size, int)]
        return len(spanned) - len(fixed), math.prod(fixed)

    total: Dim = 0
    for at, term in enumerate(terms):
        if not term <= needed_beside(at):  # what only one operand has is summed away first
            total += product(map(sizes.__getitem__, term))
            terms[at] = term & needed_beside(at)
    while len(terms) > 1:
        pair = min(combinations(range(len(terms)), 2), key=weight)
        both, needed = terms[pair[0]] | terms[pair[1]], needed_beside(*pair)
        total += product(map(sizes.__getitem__, both)) * (1 if both <= needed else 2)
        terms = [*(term for at, term in enumerate(terms) if at not in pair), both & needed]
    return total


@operator("einsum", infer=_einsum_result, factors=_einsum_factors, flops=_einsum_flops, fusion="product")
def einsum(xp: Backend, operands: Tensors, subscripts: Text) -> Array:
    """The sum of products that the subscripts describe, as in NumPy."""
    dtype, product = operands[0].dtype, partial(xp.einsum, subscripts, optimize="greedy")
    # With more than two operands there are partial results, which the gradient must not round either.
    working = np.dtype(np.float32) if len(operands) != 2 and is_narrow(operands[0]) else dtype
    return xp.contract(product, [countable(x) for x in operands], working).astype(dtype)


def _mixed_result(operands: Sequence[TensorArg], *, subscripts: str, out_dtype: str) -> StructInfo:
    result = _einsum_result(operands, subscripts=subscripts)
    return tensor(sizes_of(result), out_dtype)


@operator("dist.einsum", infer=_mixed_result, factors=_einsum_factors, flops=_einsum_flops, fusion="product")
def mixed_einsum(xp: Backend, operands: Tensors, subscripts: Text, out_dtype: DType) -> Array:
    """`R.einsum` with the `out_dtype` of `R.matmul`, so that narrow operands can give a wide partial sum."""
    dtype, product = numpy_dtype(out_dtype), partial(xp.einsum, subscripts, optimize="greedy")
    return xp.contract(product, [countable(as_factor(x, dtype)) for x in operands], dtype)


def with_out_dtype(call: Call) -> Call:
    """The same call in a form that has an `out_dtype`, if it is an `einsum` of two tensors."""
    if call.op is not einsum or len(operands := fields_of(call.args[0])) != 2:
        return call
    return mixed_einsum.call(call.args[0], call.attrs.subscripts, dtype_of(operands[0]))


@einsum.as_loop_nest
def _einsum_nest(operands: Sequence[te.Tensor], *, subscripts: str, out: te.Tensor) -> te.Tensor | None:
    """One sum of products. Of more than two operands, that would be far more work than a pair at a time."""
    described = [TensorArg("an operand", tuple(x.shape), x.dtype, tensor(x.shape, x.dtype)) for x in operands]
    inputs, output = _read(subscripts, described)
    sizes = _sizes(inputs, described)
    fit = (
        broadcasts_to(x.shape, [*map(sizes.__getitem__, term)])
        for x, term in zip(operands, inputs, strict=True)
    )
    if len(operands) > 2 or not all(fit):
        return None
    summed_over = {key: te.reduce_axis((0, size), "k") for key, size in sizes.items() if key not in output}

    def element(*at: Dim) -> PrimExpr:
        index: dict[Subscript, Dim] = {**summed_over, **dict(zip(output, at, strict=True))}
        factors = (
            wide(x[broadcast_index(x.shape, [index[key] for key in term])])
            for x, term in zip(operands, inputs, strict=True)
        )
        term = reduce(mul, factors)
        return te.sum(term, list(summed_over.values())) if summed_over else term

    return rounded(te.compute(out.shape, element, "einsum"), out)


def contraction_gradient(
    operands: Sequence[Expr],
    inputs: Sequence[Sequence[Hashable]],
    output: Sequence[Hashable],
    grad: Expr,
    of: int,
) -> Expr:
    """The gradient of the operand at position `of`: one sum of products of `grad` and the other operands."""
    own, dims = inputs[of], dims_of(operands[of])
    others, terms = [*operands], [*inputs]
    others[of], terms[of] = grad, output
    sizes = [
        pair for term, x in zip(terms, others, strict=True) for pair in zip(term, dims_of(x), strict=True)
    ]
    varying = {subscript for subscript, size in sizes if size != 1}
    # Along its other axes, the operand was broadcast, or was summed alone, or is a diagonal.
    kept = [
        axis
        for axis, subscript in enumerate(own)
        if own.index(subscript) == axis and dims[axis] != 1 and subscript in varying
    ]
    letters = dict(zip(dict.fromkeys(chain(*terms)), ascii_letters, strict=False))
    *given, wanted = ("".join(map(letters.__getitem__, term)) for term in (*terms, picked(own, kept)))
    total = einsum(others, f"{','.join(given)}->{wanted}")
    total = broadcast_like(expanded(total, without(range(len(own)), kept)), operands[of])
    for axis, subscript in enumerate(own):
        if (first := own.index(subscript)) != axis:
            diagonal = R.eye(dims[axis], dtype="bool")
            total = masked(expanded(diagonal, without(range(len(own)), [first, axis])), total)
    return total


@einsum.differentiated_by
@mixed_einsum.differentiated_by
def _einsum_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    operands = fields_of(call.args[0])
    result_grad = cast_like(result_grad, operands[0])
    inputs, output = _read(call.attrs.subscripts, Operands().tensor_list(call.args[0], "the operands"))
    gradients = (
        contraction_gradient(operands, inputs, output, result_grad, of) for of in range(len(operands))
    )
    return [Tuple(tuple(gradients))]
