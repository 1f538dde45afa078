"""Complex numbers inside a model, as in rotary embeddings and spectra. Each is a pair of real tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from workbench.frontends.common.fourier import Complex, fft, irfft, rfft
from workbench.frontends.common.shapes import broadcast_together, moved_axis
from workbench.frontends.common.values import dims_of, dtype_of, size_tensor
from workbench.frontends.torch.converters import Context, Result, converts
from workbench.frontends.torch.families.arithmetic import hypotenuse
from workbench.frontends.torch.families.operands import Operand, as_operand, is_number
from workbench.ir import Expr
from workbench.script import relax as R
from workbench.symbolic import Dim, product

Number: TypeAlias = Complex | Operand | complex

on_complex = partial(converts, is_complex=True)


def _parts(z: Number, dtype: str) -> Complex:
    if isinstance(z, Complex | complex):
        return Complex(as_operand(z.real, dtype), as_operand(z.imag, dtype))
    return Complex.of_real(as_operand(z, dtype))


def _declare_movement(name: str) -> None:
    @on_complex(name)
    def convert(first: Any, *rest: Any, context: Context, **keywords: Any) -> Complex:
        """It moves each part as it would a real tensor. The first operand may be a list of them."""
        move, dtype = converts.by_name[f"aten::{name}"], context.result(0).dtype
        parts = zip(*(_parts(z, dtype) for z in first), strict=True) if isinstance(first, list) else first
        return Complex(*(move(each, *rest, **keywords, **context.wanted_by(move)) for each in parts))


for _name in (
    *(
        "alias",
        "detach",
        "clone",
        "view",
        "_unsafe_view",
        "squeeze.dims",
        "squeeze.dim",
        "unsqueeze",
        "expand",
        "permute",
    ),
    *("slice.Tensor", "select.int", "index.Tensor", "index_select", "flip", "repeat", "cat", "stack", "neg"),
):
    _declare_movement(_name)


@on_complex("_to_copy")
def converted(z: Number, *, out: Result) -> Complex | Expr:
    parts = _parts(z, out.dtype)
    if out.is_complex:
        return parts
    return R.logical_or(*parts) if out.dtype == "bool" else parts.real


@on_complex("complex")
def from_parts(real: Expr, imag: Expr) -> Complex:
    return Complex(*broadcast_together(real, imag))


@on_complex("polar")
def polar(length: Expr, angle: Expr) -> Complex:
    return Complex(length * R.cos(angle), length * R.sin(angle))


@on_complex("view_as_complex")
def from_pairs(x: Expr) -> Complex:
    return Complex(R.take(x, size_tensor(0), -1), R.take(x, size_tensor(1), -1))


@on_complex("view_as_real")
def as_pairs(z: Complex) -> Expr:
    return R.stack(list(z), -1)


@on_complex("_conj")
def conjugate(z: Complex) -> Complex:
    return Complex(z.real, -z.imag)


@on_complex("abs")
def modulus(z: Complex, *, out: Result) -> Expr:
    return hypotenuse(z.real, z.imag, out=out)


@on_complex("angle")
def angle(z: Complex) -> Expr:
    return R.atan2(z.imag, z.real)


@on_complex("exp")
def exponential(z: Complex) -> Complex:
    return polar(R.exp(z.real), z.imag)


@on_complex("mul.Tensor", "mul.Scalar")
def multiply(a: Number, b: Number, *, out: Result) -> Complex:
    return _parts(a, out.dtype).times(_parts(b, out.dtype))


def _declare_sum(name: str, operator: Callable[[Expr, Expr], Expr]) -> None:
    @on_complex(f"{name}.Tensor", f"{name}.Scalar")
    def convert(a: Number, b: Number, alpha: Number, *, out: Result) -> Complex:
        b = b if is_number(alpha, 1) else multiply(b, alpha, out=out)
        return Complex(*map(operator, _parts(a, out.dtype), _parts(b, out.dtype)))


_declare_sum("add", R.add)
_declare_sum("sub", R.subtract)


def _transformed(z: Complex, axes: Sequence[int], *, inverse: bool) -> Complex:
    for axis in axes:
        z = z.map(partial(moved_axis, source=axis, destination=-1))
        z = fft(z, dims_of(z.real)[-1], inverse=inverse)
        z = z.map(partial(moved_axis, source=-1, destination=axis))
    return z


def _scaled(x: Expr, count: Dim, normalization: int, *, inverse: bool) -> Expr:
    """PyTorch divides by 1, the root of the count, or the count. An inverse has divided by the count."""
    if not (power := inverse - normalization / 2):
        return x
    return x * R.power(as_operand(count, dtype_of(x)), as_operand(power, dtype_of(x)))


@on_complex("_fft_c2c")
def transform(z: Complex, axes: Sequence[int], normalization: int, forward: bool, *, out: Result) -> Complex:
    count = product(out.dims[axis] for axis in axes)
    result = _transformed(z, axes, inverse=not forward)
    return result.map(lambda x: _scaled(x, count, normalization, inverse=not forward))


@on_complex("_fft_r2c")
def transform_of_reals(x: Expr, axes: Sequence[int], normalization: int, is_one_sided: bool) -> Complex:
    count, last = product(dims_of(x)[axis] for axis in axes), axes[-1]
    if is_one_sided:
        half = rfft(moved_axis(x, last, -1), dims_of(x)[last])
        z = _transformed(half.map(lambda each: moved_axis(each, -1, last)), axes[:-1], inverse=False)
    else:
        z = _transformed(Complex.of_real(x), axes, inverse=False)
    return z.map(lambda each: _scaled(each, count, normalization, inverse=False))


@on_complex("_fft_c2r")
def transform_to_reals(
    z: Complex, axes: Sequence[int], normalization: int, length: Dim, *, out: Result
) -> Expr:
    z = _transformed(z, axes[:-1], inverse=True).map(lambda each: moved_axis(each, axes[-1], -1))
    signal = moved_axis(irfft(z, length), -1, axes[-1])
    return _scaled(signal, product(out.dims[axis] for axis in axes), normalization, inverse=True)
