"""Importing ONNX models."""

from collections.abc import Mapping
from importlib.util import find_spec
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import IRModule

if TYPE_CHECKING:
    from workbench.frontends.onnx.model import Model


@bulk_work()
def from_onnx(
    model: Any,
    *,
    weights: Literal["constants", "parameters"] = "constants",
    sizes: Mapping[str, int] | None = None,
    seed: int = 0,
) -> IRModule:
    """Import an ONNX file or `ModelProto` as a module, whose `main` takes the graph's inputs in order.

    Named dimensions become symbols, unless `sizes` fixes them. With `weights="parameters"`, the weights
    follow the inputs as parameters, and `onnx_weights` gives their values by name. `seed` chooses the numbers
    that random operators draw, which are the same at every call.
    """
    if weights not in ("constants", "parameters"):
        raise WorkbenchError(f'`weights` is "constants" or "parameters", not {weights!r}')
    if not isinstance(seed, Integral):
        raise WorkbenchError(f"`seed` is a whole number, not {seed!r}")
    return _read(model).module(weights == "parameters", sizes or {}, int(seed))


def onnx_weights(model: Any) -> dict[str, np.ndarray[Any, Any]]:
    """The values of the parameters that `from_onnx(model, weights="parameters")` adds, in their order."""
    return _read(model).weights()


def _read(model: Any) -> "Model":
    if find_spec("onnx") is None:
        raise WorkbenchError('importing ONNX needs the extra: pip install "relax-workbench[onnx]"')
    from workbench.frontends.onnx.model import Model

    return Model(model)
