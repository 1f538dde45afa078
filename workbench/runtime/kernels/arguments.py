"""Checking a kernel's arguments against its signature, and for bytes that it is given twice."""

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.kernel import Block, Buffer, Load, PrimFunc, statements
from workbench.ops.backend import Backend
from workbench.ops.storage import StorageView, reinterpret
from workbench.runtime.kernels.lowering import lower
from workbench.runtime.kernels.lowering.descriptors import descriptor
from workbench.runtime.values import Matcher, is_tensor
from workbench.symbolic import Scalar, Symbol
from workbench.tir.accesses import reads, stores


def in_order(
    name: str, params: Sequence[str], args: tuple[Any, ...], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """The arguments of a call from Python, with those that are given by name in their places."""
    remaining = params[len(args) :] if named else ()
    if list(named) == remaining:  # as hundreds of placed weights usually are
        return *args, *named.values()
    if unknown := named.keys() - remaining:
        raise WorkbenchError(f"`{name}` has no parameter {min(unknown)!r} left to give")
    if missing := [param for param in remaining if param not in named]:
        raise WorkbenchError(f"`{name}` is not given {', '.join(missing)}")
    return *args, *(named[param] for param in remaining)


def lowered_arguments(xp: Backend, kernel: PrimFunc, args: Sequence[Any]) -> list[Any]:
    """The arguments of the lowered kernel. A tensor for a handle becomes a flat buffer."""
    _check_count(kernel, args)
    lowered = lower(kernel)
    for position in lowered.described:
        if not is_tensor(args[position]):
            raise WorkbenchError(f"`{kernel.params[position].name}` must be an array")
    given = [*args, *(descriptor(args[position]) for position in lowered.described)]
    for position, (param, buffer, arg) in enumerate(
        zip(kernel.params, lowered.function.params, args, strict=False)
    ):
        if isinstance(param, Symbol) and isinstance(buffer, Buffer) and is_tensor(arg):
            dtype = numpy_dtype(buffer.dtype)
            count, rest = divmod(arg.size * arg.dtype.itemsize, dtype.itemsize)
            if rest:
                raise WorkbenchError(f"the bytes of `{param.name}` are no whole number of {dtype} elements")
            given[position] = reinterpret(xp, arg, (count,), dtype, 0)
    return given


def _check_count(kernel: PrimFunc, args: Sequence[Any]) -> None:
    if len(args) != len(kernel.params):
        raise WorkbenchError(f"the kernel takes {len(kernel.params)} arguments, but {len(args)} are given")


def bind_symbols(kernel: PrimFunc, args: Sequence[Any]) -> dict[Symbol, Scalar]:
    """The values of the scalar parameters and of the sizes in the signature."""
    _check_count(kernel, args)
    matcher = Matcher({})
    for param, struct_info, value in zip(kernel.params, kernel.struct_info.params or (), args, strict=True):
        matcher.match(struct_info, value, param.name)
    matcher.finish()
    return matcher.env


def check_overlaps(
    name: str, kernel: PrimFunc, views: Mapping[Buffer, StorageView], written: Set[Buffer]
) -> None:
    """Kernels run on whole arrays, so an overlap that would corrupt real loops must be refused here."""
    by_storage = defaultdict(list)
    for buffer, view in views.items():
        by_storage[view.storage].append((buffer, view))
    for output in filter(written.__contains__, views):
        for other, view in by_storage[views[output].storage]:
            if other is output or not view.overlaps(views[output]):
                continue
            if view != views[output] or not is_elementwise(kernel, other, output):
                raise WorkbenchError(
                    f"`{name}` writes to `{output.name}`, whose bytes it is also given as `{other.name}`. "
                    "Their storage was reused too early."
                )


def is_elementwise(kernel: PrimFunc, source: Buffer, output: Buffer) -> bool:
    """Whether each element of `source` is read only by the one store to the same element of `output`."""
    writes = [store for store in stores(kernel.body) if store.target.buffer in (source, output)]
    axes = [axis for block in statements(kernel.body) if isinstance(block, Block) for axis in block.axes]
    if len(writes) != 1 or any(axis.kind != "spatial" for axis in axes):
        return False
    element = Load(source, writes[0].target.indices)
    return all(at is writes[0] and x == element for x, at in reads(kernel.body) if x.buffer is source)
