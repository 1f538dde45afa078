"""A model as a function of flat dictionaries, which `torch.export` accepts whatever the model takes."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch

from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError
from workbench.frontends.common.names import identifier
from workbench.frontends.torch.hugging_face import checked_whole, is_cache
from workbench.frontends.torch.sizes import SYMBOLIC
from workbench.frontends.torch.substitutions import substitutions
from workbench.frontends.torch.trees import Path, leaves, spelled, with_leaves

PREFIX = "model."
"""What the export puts before the path of each of the model's submodules and weights."""


class FlatModel(torch.nn.Module):  # type: ignore[misc]
    def __init__(
        self, model: torch.nn.Module, arguments: dict[str, Any], positional: int, paths: Mapping[str, Path]
    ) -> None:
        """The first `positional` arguments are passed by position. `paths` locates each input in them."""
        super().__init__()
        self.model, self._positional, self._paths = model, positional, paths
        self._arguments = arguments.copy  # export would take the tensors of an attribute for weights

    def forward(self, inputs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, torch.Tensor]]:
        """The results, and the inputs and buffers that were assigned to, which export would overlook."""
        arguments = with_leaves(self._arguments(), {self._paths[name]: x for name, x in inputs.items()})
        given, buffers = {leaf.path: leaf.value for leaf in leaves(arguments)}, dict(self.named_buffers())
        named, names = list(arguments.items()), NameSupply()
        with checked_whole(filter(is_cache, arguments.values())), substitutions():
            result = self.model(*(x for _, x in named[: self._positional]), **dict(named[self._positional :]))
        outputs = {names.take(identifier(spelled(path))): value for path, value in _results(result)}
        replaced = dict(self._replaced(given, arguments))
        replaced |= {name: x for name, x in self.named_buffers() if buffers.get(name, x) is not x}
        return outputs, replaced

    def _replaced(self, given: Mapping[Path, Any], arguments: Any) -> Iterator[tuple[str, torch.Tensor]]:
        names = {path: name for name, path in self._paths.items()}
        for path, value, _ in leaves(arguments):
            if value is (old := given.get(path)):
                continue
            if isinstance(value, torch.Tensor):
                yield names.get(path, spelled(path)), value
            elif type(old) is int and (isinstance(value, torch.SymInt) or value != old):
                raise UnsupportedError(
                    f"the model changes the Python number `{spelled(path)}`, "
                    "but a module can carry only tensors from one call to the next"
                )


def _results(result: Any) -> Iterator[tuple[Path, Any]]:
    """The numbers in an object such as a cache are its bookkeeping, and no results."""
    for path, value, is_attribute in leaves(result):
        if isinstance(value, torch.Tensor) or (
            isinstance(value, (int, float, *SYMBOLIC)) and not is_attribute
        ):
            yield path if path and isinstance(path[0], str) else ("output", *path), value
        elif isinstance(value, torch.Size) and not is_attribute:
            yield from (((*path, "size"), size) for size in value)
