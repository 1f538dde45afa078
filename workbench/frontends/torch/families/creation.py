"""Making tensors, and copying them."""

from workbench.errors import UnsupportedError
from workbench.frontends.common.gradients import without_gradient
from workbench.frontends.common.shapes import positions
from workbench.frontends.common.values import in_dtype
from workbench.frontends.torch.converters import Result, converts
from workbench.frontends.torch.families.operands import Operand, as_operand, broadcast_to, filled, is_number
from workbench.ir import Expr
from workbench.ir.dtypes import is_float
from workbench.script import relax as R


@converts("detach")
def detach(x: Expr) -> Expr:
    return without_gradient(x)


@converts("alias", "clone", "lift_fresh_copy", "_to_copy")
def copy_of(x: Expr, *, out: Result) -> Expr:
    return in_dtype(x, out.dtype)


@converts("copy")
def copy_into(_: Expr, source: Operand, *__: object, out: Result) -> Expr:
    return broadcast_to(as_operand(source, out.dtype), out.dims)


@converts("empty.memory_format", "empty_strided", "empty_permuted", "empty_like", "new_empty_strided")
def empty(*_: object, out: Result) -> Expr:
    """PyTorch leaves the elements undefined."""
    return filled(out.dims, 0, out.dtype)


@converts("full", "full_like", "fill.Scalar", "fill.Tensor")
def full(_: object, value: Operand, *, out: Result) -> Expr:
    return filled(out.dims, value, out.dtype)


@converts("scalar_tensor")
def scalar_tensor(value: Operand, *, out: Result) -> Expr:
    return as_operand(value, out.dtype)


@converts("arange.start_step")
def arange(start: Operand, _: Operand, step: Operand, *, out: Result) -> Expr:
    """PyTorch has counted the elements. It computes those of a float dtype in float64."""
    wide = "float64" if is_float(out.dtype) else "int64"
    values = positions(out.dims[0])
    if not is_number(step, 1):
        values = in_dtype(values, wide) * as_operand(step, wide)
    if not is_number(start, 0):
        values = in_dtype(values, wide) + as_operand(start, wide)
    return in_dtype(values, out.dtype)


converts("tril")(lambda x, diagonal: R.tril(x, diagonal))
converts("triu")(lambda x, diagonal: R.triu(x, diagonal))


@converts("native_dropout")
def dropout(x: Expr, rate: float, is_training: bool | None, *, out: Result) -> list[Expr]:
    if rate and is_training is not False:
        raise UnsupportedError("dropout is random while a model trains. Call `model.eval()` first")
    return [x, filled(out.dims, True, "bool")]


@converts("rand", "randn", "randperm", "rand_like", "randn_like", "randint", "randint.low", "multinomial")
def random(*_: object, **__: object) -> Expr:
    raise UnsupportedError("it draws from PyTorch's random generator. Make the noise an input of the model")
