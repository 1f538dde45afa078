"""The arguments with which training starts."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.analysis.training import parameter_roles
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, as_module
from workbench.ir.dtypes import numpy_dtype
from workbench.ops.gradients import dims_of, dtype_of
from workbench.symbolic import Symbol, evaluate
from workbench.transform.functions.arguments import relax_function


def training_state(step: IRModule, weights: Mapping[str, Any]) -> dict[str, Any]:
    """All that the first call of a training step takes but the batch, by name.

    The master weights and the optimizer's zeros are in the order of the step's results, so
    `state.update(zip(state, new))` feeds those back. Last come any other parameters that `weights` has.
    """
    roles = parameter_roles(relax_function(as_module(step), "main"))
    if not roles or not isinstance(weights, Mapping):
        raise WorkbenchError(
            "training_state takes what wb.training_step gave, and a mapping from names to weights"
        )
    state: dict[str, Any] = {}
    sizes: dict[Symbol, int] = {}
    for param in (x for x in roles if roles[x] == "weights"):
        if param.name not in weights:
            raise WorkbenchError(f"the trainable weight `{param.name}` has no value")
        state[param.name] = value = np.asarray(weights[param.name]).astype(numpy_dtype(dtype_of(param)))
        pairs = list(zip(dims_of(param), value.shape, strict=False))
        sizes.update((size, found) for size, found in pairs if isinstance(size, Symbol))
        if value.ndim != len(dims_of(param)) or any(
            isinstance(size, int) and size != found for size, found in pairs
        ):
            raise WorkbenchError(f"`{param.name}` must have the shape {dims_of(param)}, not {value.shape}")
    for param in (x for x in roles if roles[x] == "state"):
        shape = [size if isinstance(size, int) else int(evaluate(size, sizes)) for size in dims_of(param)]
        state[param.name] = np.zeros(shape, numpy_dtype(dtype_of(param)))
    return state | {x.name: weights[x.name] for x in roles if x.name in weights and x.name not in state}
