"""An optional value that is known to be there is just its tensor."""

import numpy as np

from workbench.frontends.common.values import Value
from workbench.frontends.onnx.converters import AsItIs, converts
from workbench.ir import Constant, Expr


@converts("Optional", "OptionalGetElement")
def element(x: AsItIs) -> Value:
    return x


@converts("OptionalHasElement")
def has_element(x: AsItIs | None = None) -> Expr:
    return Constant.of(np.array(x is not None))
