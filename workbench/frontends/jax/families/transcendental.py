"""Elementary and special functions, element by element."""

import math
from collections.abc import Callable
from functools import partial

from workbench.errors import UnsupportedError
from workbench.frontends.common import formulas, special
from workbench.frontends.common.values import as_real, dtype_of, in_dtype, scalar
from workbench.frontends.jax.converters import Result, elementwise
from workbench.ir import Constant, Expr
from workbench.script import relax as R

for _name in [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "erf",
    "exp",
    "log",
    "rsqrt",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]:
    elementwise(_name)(getattr(R, _name))
elementwise("logistic")(R.sigmoid)


@elementwise("pow")
def power(x: Expr, y: Expr) -> Expr:
    return R.power(x, in_dtype(y, dtype_of(x)))


def _cube_root(x: Expr) -> Expr:
    """A third is not a float, so one step of Newton's method follows the power."""
    root = R.sign(x) * R.power(R.abs(x), scalar(1 / 3, x))
    refined = root + (x / (root * root) - root) / scalar(3, x)
    return R.where(R.isfinite(refined), refined, root)


def _over_pi(angle: Expr) -> Expr:
    return angle / scalar(math.pi, angle)


_FORMULAS: dict[str, Callable[..., Expr]] = {
    "acospi": lambda x: _over_pi(R.acos(x)),
    "asinpi": lambda x: _over_pi(R.asin(x)),
    "atan2pi": lambda y, x: _over_pi(R.atan2(y, x)),
    "atanpi": lambda x: _over_pi(R.atan(x)),
    "cbrt": _cube_root,
    "cospi": special.cos_pi,
    "digamma": partial(special.polygamma, 0),
    "erf_inv": special.erf_inv,
    "erfc": special.erfc,
    "exp2": lambda x: R.power(scalar(2, x), x),
    "exp2m1": lambda x: formulas.expm1(x * scalar(math.log(2), x)),
    "expm1": formulas.expm1,
    "lgamma": special.log_gamma,
    "log1p": formulas.log1p,
    "log2": special.log2,
    "log2p1": lambda x: formulas.log1p(x) / scalar(math.log(2), x),
    "sinpi": special.sin_pi,
    "tanpi": lambda x: special.sin_pi(x) / special.cos_pi(x),
}


def _rounded_once(formula: Callable[..., Expr], *operands: Expr, out: Result) -> Expr:
    return in_dtype(formula(*map(as_real, operands)), out.dtype)


for _name, _formula in _FORMULAS.items():
    elementwise(_name)(partial(_rounded_once, _formula))


@elementwise("polygamma")
def polygamma(order: Expr, x: Expr, *, out: Result) -> Expr:
    if not isinstance(order, Constant) or order.data.size != 1 or order.data.item() not in range(9):
        raise UnsupportedError("its order must be a constant from 0 to 8")
    return _rounded_once(partial(special.polygamma, int(order.data.item())), x, out=out)
