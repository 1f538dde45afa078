"""`runtime.disco.*`, which TVM's `LegalizeOps` makes of `R.ccl`. They are those operators, with destinations.

Inside a per-device function the workers are the devices of its mesh, as one group. Elsewhere there is one.
"""

import math
from collections.abc import Callable
from typing import Any

from workbench.ops import ccl, memory
from workbench.ops.backend import Backend
from workbench.ops.collectives import Exchange
from workbench.ops.declaration import Operator
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import (
    AnyTensor,
    Destination,
    DestinationOrValue,
    builtin,
    require,
    store,
)
from workbench.runtime.values import Shape, contents

_REDUCE_KINDS = ("sum", "prod", "min", "max", "avg")


@builtin("runtime.disco.world_size")
def _world_size(*, xp: Backend) -> int:
    return 1 if xp.mesh is None else len(xp.mesh.device_ids)


def _rank(xp: Backend) -> Any:
    return 0 if xp.mesh is None else xp.index_along(range(len(xp.mesh.shape)))


@builtin("runtime.disco.worker_rank", on_host=True)
def _worker_rank(*, xp: Backend) -> int:
    """A Python integer, which differs between workers. JAX traces one program for them all."""
    return int(_rank(xp))


@builtin("runtime.disco.worker_id", on_host=True)
def _worker_id(*, xp: Backend) -> Shape:
    return Shape([_worker_rank(xp=xp)])


def _collective(xp: Backend, op: Operator, send: Any, then: Callable[[Any], None], *options: Any) -> Any:
    """Runs `op` on the elements of `send`, since these functions see memory and not shapes."""
    flat = xp.ravel(contents(xp, send))
    result = flat if xp.mesh is None else op.run(xp, flat, *options)
    return result.then(then) if isinstance(result, Exchange) else then(result)


def _into(
    xp: Backend, recv: StorageView, send: Any, sent: int = 1, received: int = 1
) -> Callable[[Any], None]:
    """Fills `recv`, which must have `received` elements for each `sent` of `send`."""
    require(send.dtype == recv.dtype, f"{send.dtype} is sent, but {recv.dtype} is received")
    require(
        math.prod(send.shape) * received == recv.size * sent,
        f"a tensor of shape {tuple(send.shape)} cannot become one of shape {recv.shape}, "
        f"with {_world_size(xp=xp)} worker(s). Give the module a mesh that says how many there are.",
    )
    return lambda flat: store(recv, flat.reshape(recv.shape), "recv")


@builtin("runtime.disco.allreduce")
def _allreduce(send: AnyTensor, kind: Shape, in_group: bool, recv: Destination, *, xp: Backend) -> Any:
    require(len(kind) == 1 and 0 <= kind[0] < len(_REDUCE_KINDS), f"Unknown ReduceKind: {list(kind)}")
    return _collective(xp, ccl.allreduce, send, _into(xp, recv, send), _REDUCE_KINDS[kind[0]])


@builtin("runtime.disco.cuda_ipc.custom_allreduce")
def _custom_allreduce(send: AnyTensor, strategy: int, recv: Destination, *, xp: Backend) -> Any:
    return _collective(xp, ccl.allreduce, send, _into(xp, recv, send), "sum")


@builtin("runtime.disco.cuda_ipc.alloc_storage")
def _alloc_ipc_storage(shape: Shape, dtype: str, *, xp: Backend) -> Any:
    return memory.vm_alloc_storage.implementation(xp, shape, 0, dtype)


@builtin("runtime.disco.allgather")
def _allgather(send: AnyTensor, in_group: bool, recv: Destination, *, xp: Backend) -> Any:
    workers = _world_size(xp=xp)
    return _collective(xp, ccl.allgather, send, _into(xp, recv, send, received=workers), workers)


@builtin("runtime.disco.broadcast_from_worker0")
def _broadcast_from_worker0(send: AnyTensor, in_group: bool, recv: Destination, *, xp: Backend) -> Any:
    return _collective(xp, ccl.broadcast_from_worker0, send, _into(xp, recv, send))


@builtin("runtime.disco.scatter_from_worker0")
def _scatter_from_worker0(send: AnyTensor, in_group: bool, recv: Destination, *, xp: Backend) -> Any:
    workers = _world_size(xp=xp)
    return _collective(xp, ccl.scatter_from_worker0, send, _into(xp, recv, send, sent=workers), workers)


@builtin("runtime.disco.gather_to_worker0")
def _gather_to_worker0(send: AnyTensor, in_group: bool, recv: DestinationOrValue, *, xp: Backend) -> Any:
    """The other workers' `recv` stays as it was, and may be None."""
    workers = _world_size(xp=xp)
    if not isinstance(recv, StorageView):
        return _collective(xp, ccl.allgather, send, lambda gathered: None, workers)
    fill, before = _into(xp, recv, send, received=workers), xp.ravel(recv.read(xp))
    return _collective(
        xp, ccl.allgather, send, lambda flat: fill(xp.where(_rank(xp) == 0, flat, before)), workers
    )
