"""A worker's side: it calls the functions that it is sent, and keeps values between them."""

import faulthandler
import os
import pickle
import runpy
import signal
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from multiprocessing.connection import Connection
from typing import Any

from workbench import runtime
from workbench.cluster.messages import Done, Failed, ReadRequest, encode
from workbench.errors import WorkbenchError
from workbench.ir import IRModule
from workbench.ops.externs import register_func
from workbench.runtime.sources import BlockIndex

_kept: dict[int, Any] = {}
_requests: Connection
_replies: Connection
_rank: int


def main() -> None:
    global _rank, _requests, _replies
    _rank, *pipes = map(int, sys.argv[1:])
    for pipe in pipes:
        os.set_inheritable(pipe, False)
    _requests, _replies = Connection(pipes[0], writable=False), Connection(pipes[1], readable=False)
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1, all_threads=False)
    while True:
        _replies.send_bytes(_reply_to(_requests.recv_bytes()))


def _reply_to(request: bytes) -> bytes:
    try:
        with warnings.catch_warnings(record=True) as caught:
            value = pickle.loads(request)()
        return encode(Done(value, tuple(str(w.message) for w in caught if w.category is UserWarning)))
    except (Exception, SystemExit) as error:
        return encode(Failed.of(error, f"worker {_rank}"))


def kept(key: int) -> Any:
    if key not in _kept:
        raise WorkbenchError("this value was placed on another cluster")
    return _kept[key]


def release(keys: Iterable[int]) -> None:
    for key in keys:
        _kept.pop(key, None)


def compile(key: int, module: IRModule, externs: Mapping[str, Callable[..., Any]]) -> None:
    for name, function in externs.items():
        register_func(name, function)
    _kept[key] = runtime.compile(module)


def call(program: Any, name: str, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
    result = program[name](*args, **named)
    return result if _rank == 0 else None


def place(program: Any, name: str, keys: Mapping[str, int], named: Mapping[str, Any]) -> None:
    _kept.update((keys[param], value) for param, value in program[name].place(**named).items())


def read(source: int, index: BlockIndex) -> Any:
    """A block of a tensor that the user's process has."""
    _replies.send_bytes(encode(ReadRequest(source, index)))
    reply = _requests.recv()
    if isinstance(reply, Failed):
        raise reply.error
    return reply.value


def run_script(path: str, args: Sequence[str]) -> None:
    """The worker is in its job already, so the script's own calls to join and leave one do nothing."""
    from unittest import mock  # slow to import

    with (
        mock.patch("jax.distributed.initialize"),
        mock.patch("jax.distributed.shutdown"),
        mock.patch("sys.argv", [path, *args]),
        mock.patch("sys.path", [os.path.dirname(path), *sys.path]),
    ):
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
