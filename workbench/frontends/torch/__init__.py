"""Importing PyTorch models."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np

from workbench.collector import bulk_work
from workbench.errors import WorkbenchError
from workbench.ir import IRModule


def from_torch(
    model: Any,
    args: Any = (),
    dynamic_shapes: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    weights: Literal["constants", "parameters"] = "constants",
) -> IRModule:
    """Import a `torch.nn.Module` with example inputs, an `ExportedProgram`, or a `.pt2` file that you trust.

    `main` takes the tensors of `args` and `kwargs` in order, and the axes in `dynamic_shapes` become symbols.
    With `weights="parameters"`, or on the `meta` device, the weights follow under their `state_dict` names.
    """
    if weights not in ("constants", "parameters"):
        raise WorkbenchError(f'`weights` is "constants" or "parameters", not {weights!r}')
    _require_torch()
    from workbench.frontends.torch.exporting import program_of
    from workbench.frontends.torch.signature import imported

    with bulk_work():
        return imported(program_of(model, args, kwargs, dynamic_shapes), weights == "parameters")


def torch_weights(model: Any) -> dict[str, np.ndarray[Any, Any]]:
    """Copies of the weights that `from_torch(model, ..., weights="parameters")` takes, by their names."""
    _require_torch()
    from workbench.frontends.torch.exporting import loaded
    from workbench.frontends.torch.weights import as_array, weights_of

    return {name: as_array(name, tensor) for name, tensor in weights_of(loaded(model)).items()}


def _require_torch() -> None:
    if find_spec("torch") is None:
        raise WorkbenchError('importing from PyTorch needs the extra: pip install "relax-workbench[torch]"')
