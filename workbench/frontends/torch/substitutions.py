"""Calls that `torch.export` traces badly, and what it is given in their place."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partialmethod
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from workbench.frontends.torch.families.recurrent import LAYERS, traced_whole


@contextmanager
def substitutions() -> Iterator[None]:
    """The export runs without gradients, so it sees the model's own `no_grad` only if that is wrapped."""
    mode = _Substitutions()

    def counted(context: Any, method: Callable[..., None], step: int, *args: Any) -> None:
        mode.no_grad_depth += step
        method(context, *args)

    with ExitStack() as stack:
        for name, step in (("__enter__", 1), ("__exit__", -1)):
            method = partialmethod(counted, getattr(torch.no_grad, name), step)
            stack.enter_context(patch.object(torch.no_grad, name, method))
        stack.enter_context(mode)
        yield


def _detached(result: Any, args: Sequence[Any]) -> Any:
    """What a call wrote in place stays the tensor that it was."""
    if type(result) in (tuple, list):
        return type(result)(_detached(each, args) for each in result)
    is_new = isinstance(result, torch.Tensor) and not any(result is arg for arg in args)
    return result.detach() if is_new and result.is_floating_point() else result


class _Substitutions(TorchFunctionMode):  # type: ignore[misc]
    no_grad_depth = 0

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
        result = function(*args, **(kwargs or {}))
        return _detached(result, args) if self.no_grad_depth else result
