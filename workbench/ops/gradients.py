"""What the operators' gradient rules share.

A rule is a vector-Jacobian product, written as nested calls that nothing has bound yet:

    @softmax.differentiated_by
    def _softmax_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
        y, grad = widen(result), widen(result_grad)
        return [cast_like(y * (grad - R.sum(grad * y, call.attrs.axis, keepdims=True)), result)]

Every operand or result that a gradient mentions is a residual: it stays in memory from the forward pass to
the backward pass. So a rule mentions as few as it can, and takes sizes from struct info. It computes a
formula of narrow floats in float32 and rounds once, but it is the narrow tensors that are kept.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from string import ascii_lowercase
from typing import Any, TypeAlias

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    Call,
    Constant,
    Expr,
    Op,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import BITS, is_float, numpy_dtype, widened_dtype
from workbench.ir.expr import written
from workbench.ir.struct_info import as_dims
from workbench.ops.rules import with_size
from workbench.ops.te.nests import provably_equal
from workbench.symbolic import Dim, Imm, product, same_size, simplify

Gradients: TypeAlias = list[Expr | None]
"""One for each operand of a call. None is a gradient of zero, or none at all, as for an index."""
GradientRule: TypeAlias = Callable[[Call, Expr, Expr], Gradients]


class _Operators:
    """The operators by name, looked up when a rule runs. The families could not all import each other."""

    def __init__(self, name: str = "") -> None:
        self._name = name

    def __getattr__(self, name: str) -> "_Operators":
        if name.startswith("_"):
            raise AttributeError(name)
        return _Operators(f"{self._name}.{name}" if self._name else name)

    def __call__(self, *args: Any, **kwargs: Any) -> Expr:
        return Op.registry[self._name](*args, **kwargs)


R = _Operators()


# Reading types


def _unknown(x: Expr, what: str) -> WorkbenchError:
    name = f"`{x.name}`" if isinstance(x, Var) and x.name else f"a value of type {x.struct_info}"
    return WorkbenchError(f"this gradient needs the {what} of {name}, which R.match_cast can state")


def _stated(x: Expr) -> TensorStructInfo:
    if (stated := tensor_of(x.struct_info)) is None:
        raise _unknown(x, "shape and dtype")
    return stated


def dtype_of(x: Expr) -> str:
    if (dtype := _stated(x).dtype) is None:
        raise _unknown(x, "dtype")
    return dtype


def rank_of(x: Expr) -> int:
    if (rank := _stated(x).ndim) < 0:
        raise _unknown(x, "rank")
    return rank


def dims_of(x: Expr) -> tuple[Dim, ...]:
    if (dims := _stated(x).dims) is None:
        raise _unknown(x, "sizes")
    return tuple(dims)


def shape_of(x: Expr) -> Expr:
    """The shape of `x` as an operand. Only if the sizes are not listed does it mention `x`."""
    return R.shape_of(x) if (dims := _stated(x).dims) is None else ShapeExpr(dims)


def has_shape_of(x: Expr, like: Expr) -> bool:
    """Whether the two provably have the same sizes."""
    left, right = _stated(x).dims, _stated(like).dims
    return left is not None and right is not None and provably_equal(left, right)


def can_have_gradient(x: Expr) -> bool:
    """Whether `x` is or holds a tensor of floats, as far as its type tells."""
    tensors = filter(None, map(tensor_of, leaves(x.struct_info)))
    return any(tensor.dtype is None or is_float(tensor.dtype) for tensor in tensors)


def is_empty(x: Expr) -> bool:
    return (stated := tensor_of(x.struct_info)) is not None and 0 in (stated.dims or ())


# Zeros


def zero_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The rule of an operator whose result does not vary smoothly with its operands, such as `floor`."""
    return [None] * len(call.args)


def zeros_of(x: Expr) -> Expr:
    """Zeros with the type of a tensor, or of a tuple of them."""
    if isinstance(x.struct_info, TupleStructInfo):
        return Tuple(tuple(map(zeros_of, fields_of(x))))
    return R.zeros(shape_of(x), dtype_of(x))


def is_zeros(gradient: Expr) -> bool:
    """Whether this is the gradient that a field of a result has when nothing uses it."""
    return isinstance(gradient, Call) and gradient.op is Op.registry["zeros"]


def total_of(gradients: Sequence[Expr | None]) -> Expr | None:
    """The sum of those gradients that are not zero."""
    terms = [term for term in gradients if term is not None and not is_zeros(term)]
    return sum(terms[1:], terms[0]) if terms else None


def fields_of(value: Expr) -> list[Expr]:
    """The fields of a tuple. A lone tensor counts as a tuple of one."""
    if isinstance(value, Tuple):
        return list(value.fields)
    return list(value) if isinstance(value.struct_info, TupleStructInfo) else [value]


def masked(condition: Expr, gradient: Expr) -> Expr:
    """`gradient` where the condition holds, and zero elsewhere, even where it is not finite."""
    return R.where(condition, gradient, scalar(0, gradient))


# Dtypes and numbers


def cast(x: Expr, dtype: str) -> Expr:
    return x if dtype_of(x) == dtype else x.astype(dtype)


def cast_like(x: Expr, like: Expr) -> Expr:
    return cast(x, dtype_of(like))


def widen(x: Expr) -> Expr:
    """`x` in float32 if it holds narrower floats."""
    return cast(x, widened_dtype(dtype_of(x)))


def in_product_dtype(*values: Expr) -> list[Expr]:
    """The two operands of a product and its result's gradient, in the dtype of the backward products.

    Narrow operands of a wide result stay narrow, as in every framework: matrix units take nothing else.
    """
    left, right, result = map(dtype_of, values)
    stays_narrow = left == right and is_float(left) and BITS[result] > BITS[left] >= 16
    return [cast(x, left if stays_narrow else result) for x in values]


def scalar(value: float, like: Expr) -> Expr:
    """A number in the dtype of `like`."""
    return Constant.of(np.asarray(value).astype(numpy_dtype(dtype_of(like))))


def as_tensor(x: Expr) -> Expr:
    """An operand that may be a tensor or a scalar, as a tensor."""
    if not isinstance(x.struct_info, PrimStructInfo):
        return x
    dtype = numpy_dtype(x.struct_info.dtype)
    if isinstance(x, PrimValue) and isinstance(x.value, Imm):
        return Constant.of(np.asarray(x.value.value).astype(dtype))
    return Constant.of(np.zeros((), dtype)) + x


def size_as_scalar(size: Dim, like: Expr) -> Expr:
    """A size in the dtype of `like`."""
    if isinstance(size := simplify(size), int):
        return scalar(size, like)
    return cast_like(as_tensor(PrimValue(size)), like)


def positions_along(dims: Sequence[Dim], axis: int) -> Expr:
    """0, 1, 2, ... along one axis, ready to broadcast against a tensor of these sizes."""
    return expanded(R.arange(dims[axis]), range(1, len(dims) - axis % len(dims)))


def numbered(dims: Sequence[Dim]) -> Expr:
    """A tensor whose elements are their own row-major positions."""
    return reshaped(R.arange(simplify(product(dims))), dims)


def element_count(x: Expr, axes: Sequence[int], like: Expr) -> Expr:
    """How many elements of `x` a reduction along `axes` combines, in the dtype of `like`."""
    return size_as_scalar(product(dims_of(x)[axis] for axis in axes), like)


# Shapes


def reshaped(x: Expr, dims: Iterable[Dim]) -> Expr:
    """`R.reshape`, where a size of 0 is just that."""
    return R.reshape(x, ShapeExpr(as_dims(list(map(simplify, dims)))))


def reshape_like(x: Expr, like: Expr) -> Expr:
    return x if has_shape_of(x, like) else R.reshape(x, shape_of(like))


def broadcast_like(x: Expr, like: Expr) -> Expr:
    return x if has_shape_of(x, like) else R.broadcast_to(x, shape_of(like))


def sum_like(x: Expr, like: Expr) -> Expr:
    """The gradient of broadcasting: `x` summed over the axes along which `like` is stretched to match it."""
    return x if has_shape_of(x, like) else R.collapse_sum_to(x, shape_of(like))


def expanded(x: Expr, axes: Sequence[int]) -> Expr:
    return R.expand_dims(x, sorted(axes)) if axes else x


def summed(x: Expr, axes: Sequence[int], *, keepdims: bool = False) -> Expr:
    return R.sum(x, axes, keepdims) if axes else x


def sliced(x: Expr, axis: int, start: Dim, length: Dim) -> Expr:
    """A range of one axis, which must lie inside it."""
    return R.strided_slice(x, [axis], [simplify(start)], [simplify(start + length)], assume_inbound=True)


def cropped(x: Expr, dims: Sequence[Dim]) -> Expr:
    """The first elements along each axis."""
    for axis, (size, wanted) in enumerate(zip(dims_of(x), dims, strict=True)):
        x = x if same_size(size, wanted) else sliced(x, axis, 0, wanted)
    return x


def extended(x: Expr, axis: int, size: Dim) -> Expr:
    """`x` with zeros after its elements, to this size along an axis. It is the gradient of a crop."""
    dims = dims_of(x)
    if same_size(dims[axis], size):
        return x
    return R.slice_scatter(
        R.zeros(with_size(dims, axis, simplify(size)), dtype_of(x)), x, 0, dims[axis], 1, axis
    )


def permuted(x: Expr, order: Sequence[int]) -> Expr:
    return x if list(order) == sorted(order) else R.permute_dims(x, order)


def inverse_order(order: Sequence[int]) -> list[int]:
    """The permutation that undoes one, or that sorts some axes."""
    return sorted(range(len(order)), key=order.__getitem__)


def through_matrix(grad: Expr, axis: int, matrix: Expr) -> Expr:
    """The gradient of a linear map along one axis, whose matrix has a row for each position that it reads."""
    letters = ascii_lowercase[: rank_of(grad)]
    return R.einsum([grad, matrix], f"{letters},Z{letters[axis]}->{letters.replace(letters[axis], 'Z')}")


def with_stated_sizes(gradient: Expr, operand: Expr) -> Expr:
    """`gradient` with its operand's sizes, where inference arrived at them in a form that hides that."""
    if isinstance(gradient, Tuple):
        return Tuple(tuple(map(with_stated_sizes, gradient.fields, fields_of(operand))))
    stated = tensor_of(operand.struct_info)
    return gradient if stated is None or stated.dims is None else reshape_like(gradient, operand)


def product_of_others(x: Expr, combined: Callable[[Expr, str], Expr]) -> Expr:
    """For each factor of a product, the product of the others, which dividing would not give at a zero.

    `combined(values, "sum" or "prod")` reduces over the factors of each product, and broadcasts against `x`.
    """
    is_zero = R.equal(x, scalar(0, x))
    zeros, nonzero = is_zero.astype("int32"), R.where(is_zero, scalar(1, x), x)
    return masked(R.equal(combined(zeros, "sum"), zeros), combined(nonzero, "prod") / nonzero)


# Whole rules


def pointwise_gradient(*formulas: Callable[..., Expr] | None, widens: bool = True) -> GradientRule:
    """The rule of an elementwise operator with broadcasting, from a formula for each operand.

    A formula takes the result's gradient, the operands and the result. One that rounds at most once need not
    have them widened.
    """

    def rule(call: Call, result: Expr, result_grad: Expr) -> Gradients:
        values = [result_grad, *map(as_tensor, call.args), result]
        values = list(map(widen, values)) if widens else values
        return [
            cast_like(sum_like(formula(*values), x), x) if formula and can_have_gradient(x) else None
            for formula, x in zip(formulas, call.args, strict=True)
        ]

    return rule


def reshaping_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The rule of an operator that gives the elements of its first operand, in order, another shape."""
    return of_first(call, reshape_like(result_grad, call.args[0]))


def self_adjoint(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    """The rule of an operator whose gradient is the same call, as a flip's is, or a mask's."""
    return of_first(call, written(replace(call, args=(result_grad, *call.args[1:]))))


def of_first(call: Call, *gradients: Expr | None) -> Gradients:
    """The gradients of a call's first operands, and None for the rest."""
    return [*gradients, *[None] * len(call.args)][: len(call.args)]
