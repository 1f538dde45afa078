"""A model's weights: their names, which of them are tied, and their values as NumPy arrays."""

from collections.abc import Hashable

import torch
from torch._subclasses import FakeTensor
from torch.export import ExportedProgram

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frontends.common.values import Array
from workbench.frontends.torch.converters import dtype_named
from workbench.ir import Constant
from workbench.ir.arrays import aligned_empty
from workbench.ir.dtypes import numpy_dtype


def weights_of(model: torch.nn.Module | ExportedProgram) -> dict[str, torch.Tensor]:
    """The tensors of the `state_dict`. One that is tied to others is there once, under its first name."""
    if isinstance(model, ExportedProgram):
        named = list(model.state_dict.items())
    else:
        saved = model.state_dict(keep_vars=True)
        named = [*model.named_parameters(), *(each for each in model.named_buffers() if each[0] in saved)]
    distinct: dict[Hashable, tuple[str, torch.Tensor]] = {}
    for name, tensor in named:
        distinct.setdefault(identity(tensor), (name, tensor))
    return dict(distinct.values())


def identity(tensor: torch.Tensor) -> Hashable:
    """What tied weights have in common. After loading, they are separate objects over the same memory."""
    if tensor.layout != torch.strided:
        raise UnsupportedError(f"a weight has the layout {tensor.layout}. Only dense tensors are supported.")
    storage = tensor.untyped_storage()._cdata
    return storage, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def has_values(tensor: torch.Tensor) -> bool:
    return not (tensor.is_meta or isinstance(tensor, FakeTensor))


def as_array(name: str, tensor: torch.Tensor) -> Array:
    """A copy, since the model may go on to be trained."""
    if not has_values(tensor):
        raise WorkbenchError(
            f"`{name}` is on the meta device, so it has no values. Read a checkpoint with wb.load_weights."
        )
    array = aligned_empty(tensor.shape, numpy_dtype(dtype_named(tensor.dtype)))
    if array.size:  # PyTorch knows neither NumPy's bfloat16 nor its float8, so it is given bytes
        target = torch.from_numpy(array.reshape(-1).view("uint8")).view(tensor.dtype)
        target.view(tensor.shape).copy_(tensor.detach())
    return array


def as_constant(name: str, tensor: torch.Tensor, *, is_weight: bool = False) -> Constant:
    constant = Constant.of(as_array(name, tensor))
    return constant.named(name) if is_weight else constant
