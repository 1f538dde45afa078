"""The operators that draw random numbers. A module draws the same ones at every call."""

from typing import Any

from workbench.frontends.common.checks import require_at_most, require_one_element
from workbench.frontends.common.randomness import RandomStream
from workbench.frontends.common.shapes import reshaped
from workbench.frontends.common.values import dims_of, dtype_of, in_dtype, scalar
from workbench.frontends.onnx.converters import Tensor, converts
from workbench.frontends.onnx.dtypes import dtype_named
from workbench.ir import Constant, Expr
from workbench.script import relax as R


def _stream(context: Any, seed: float | None) -> RandomStream:
    """Two nodes with the same `seed` draw the same numbers. One with none is known by its output."""
    stream: RandomStream = context.graph.random
    return stream.labelled(context.node.output[0] if seed is None else seed)


def _dtype(element_type: int | None, like: Expr) -> str:
    return dtype_of(like) if element_type is None else dtype_named(element_type)


@converts("RandomUniform")
def uniform(
    *,
    shape: list[int],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    context: Any,
) -> Expr:
    return _stream(context, seed).uniform(shape, dtype_named(dtype), low, high)


@converts("RandomUniformLike")
def uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    context: Any,
) -> Expr:
    return _stream(context, seed).uniform(dims_of(x), _dtype(dtype, x), low, high)


@converts("RandomNormal")
def normal(
    *,
    shape: list[int],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    context: Any,
) -> Expr:
    return _stream(context, seed).normal(shape, dtype_named(dtype), mean, scale)


@converts("RandomNormalLike")
def normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    context: Any,
) -> Expr:
    return _stream(context, seed).normal(dims_of(x), _dtype(dtype, x), mean, scale)


@converts("Bernoulli")
def bernoulli(x: Tensor, *, dtype: int | None = None, seed: float | None = None, context: Any) -> Expr:
    return in_dtype(_stream(context, seed).bernoulli(x, dims_of(x)), _dtype(dtype, x))


@converts("Multinomial")
def multinomial(
    logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, context: Any
) -> Expr:
    """A sample is the number of classes whose cumulative probability a uniform draw has passed."""
    batch, classes = dims_of(logits)
    require_at_most(1, classes, "there is a class")
    cumulative = R.expand_dims(R.cumsum(R.nn.softmax(in_dtype(logits, "float64")), axis=1), 1)
    # The sum may round to less than 1, and then a draw could pass every class.
    draws = _stream(context, seed).fractions([batch, sample_size, 1]) * R.max(cumulative, 2, keepdims=True)
    return R.sum(R.astype(cumulative <= draws, dtype_named(dtype)), axis=2)


@converts("Dropout")
def dropout_by_attribute(x: Tensor, *, ratio: float = 0.5, context: Any) -> list[Expr]:
    mask_dtype = dtype_of(x) if context.graph.opset < 10 else "bool"
    return [x, R.ones_like(x, mask_dtype)] if context.is_used(1) else [x]


@converts("Dropout", since=12)
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: int | None = None,
    context: Any,
) -> list[Expr]:
    if training_mode is None or (isinstance(training_mode, Constant) and not training_mode.data.any()):
        return dropout_by_attribute(x, context=context)
    dropped = in_dtype(scalar(0.5, x) if ratio is None else ratio, "float64")
    require_one_element(dropped, "the ratio")
    kept = scalar(1, dropped) - R.where(
        reshaped(training_mode, []), reshaped(dropped, []), scalar(0, dropped)
    )
    mask = _stream(context, seed).bernoulli(kept, dims_of(x))
    return [x * R.astype(mask, dtype_of(x)) / in_dtype(kept, dtype_of(x)), mask]
