"""Changes of dtype."""

from workbench.ir import Call, Expr
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import pointwise
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, cast_like
from workbench.ops.numerics import converted
from workbench.ops.parameters import Array, DType, Tensor
from workbench.ops.rules import like_input_in_dtype
from workbench.ops.te.nests import elementwise_nest


@operator(
    "astype", infer=like_input_in_dtype, factors=pointwise, flops=free, linear="jointly", kernel_name="cast"
)
def astype(xp: Backend, x: Tensor, dtype: DType) -> Array:
    """The values in another dtype. A float becomes an integer by rounding toward zero."""
    return converted(xp, x, numpy_dtype(dtype))


astype.as_loop_nest(elementwise_nest("astype", lambda x: x))


@operator("wrap_param", infer=like_input_in_dtype, factors=pointwise, flops=free, kernel_name="cast")
def wrap_param(xp: Backend, data: Tensor, dtype: DType = "float32") -> Array:
    """A model's parameter in the dtype that the model computes in."""
    return converted(xp, data, numpy_dtype(dtype))


wrap_param.as_loop_nest(elementwise_nest("wrap_param", lambda x: x))


@astype.differentiated_by
@wrap_param.differentiated_by
def _cast_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    return [cast_like(result_grad, call.args[0])]
