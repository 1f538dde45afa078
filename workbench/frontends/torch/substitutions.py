"""Calls that `torch.export` traces badly, and what it is given in their place."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.frontends.torch.families.recurrent import LAYERS, traced_whole


class Substitutions(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        # The tracer does not see `.data`, and would take its value for a constant.
        if function == torch.Tensor.data.__get__:
            return args[0].detach()
        if function == torch.Tensor.data.__set__:
            raise NotImplementedError(
                "an assignment to `.data` cannot be traced. Assign to the variable, or use `copy_`."
            )
        # The second argument of a packed sequence is its batch sizes, and the fourth its weights.
        if function in LAYERS and not kwargs and isinstance(args[3], bool):
            return traced_whole(function, *args)
        return function(*args, **(kwargs or {}))
