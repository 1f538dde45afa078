"""Sending a request to all workers, and diagnosing the failure if one does not reply."""

import pickle
import signal
import subprocess
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from workbench.cluster import loopback, worker as remote
from workbench.cluster.messages import Done, Failed, ReadRequest, encode
from workbench.cluster.processes import Group, Worker, ending
from workbench.errors import WorkbenchError
from workbench.interrupts import poll
from workbench.runtime.sources import LazyTensor

_START_SECONDS = 120.0
_GRACE_SECONDS = 5.0
"""After one worker has raised, the least time that the others get to finish too."""
_STACK_SECONDS = 1.0
_LOG_LINES = 20


class Job:
    def __init__(self, processes: int, devices: int, timeout: float | None) -> None:
        self.timeout = timeout
        self.released: list[int] = []
        """The keys of values that the workers may drop."""
        self._group, self._lock = Group(), threading.Lock()
        self.workers = self._group.workers
        self.close = weakref.finalize(self, self._group.kill)
        try:
            port = loopback.free_port()
            for _ in range(processes):
                self._group.start_worker()
            joins = [
                encode(partial(loopback.join, port, rank, processes, devices)) for rank in range(processes)
            ]
            _values(self._exchange(joins, (), timeout and max(timeout, _START_SECONDS)))
        except BaseException:
            self.close()
            raise

    def ask(self, function: Callable[[], Any], sources: Sequence[LazyTensor] = ()) -> list[Any]:
        """What `function` returns on each worker. It may read blocks of `sources`."""
        request = encode(function)
        with self._lock:
            if not self.close.alive:
                raise WorkbenchError("this cluster has stopped. Start another with wb.local_cluster(...).")
            if keys := [self.released.pop() for _ in range(len(self.released))]:
                self._exchange([encode(partial(remote.release, keys))] * len(self.workers), (), self.timeout)
            return _values(self._exchange([request] * len(self.workers), sources, self.timeout))

    def _exchange(
        self, requests: Sequence[bytes], sources: Sequence[LazyTensor], timeout: float | None
    ) -> list[Done | Failed]:
        """Stops the cluster unless all reply, since the others may be stuck in a collective."""
        try:
            for worker, request in zip(self.workers, requests, strict=True):
                worker.send(request)
            return self._replies_of_all(sources, timeout)
        except BaseException:
            self.close()
            raise

    def _replies_of_all(self, sources: Sequence[LazyTensor], timeout: float | None) -> list[Done | Failed]:
        replies: dict[Worker, Done | Failed] = {}
        started = time.monotonic()
        deadline = started + (timeout or float("inf"))
        while waiting := [worker for worker in self.workers if worker not in replies]:
            try:
                worker, data = poll(self._group.inbox.get, deadline)
            except TimeoutError:
                raise _stranded(replies, waiting) or _hung(waiting, timeout) from None
            if data is None:
                raise _died(worker)
            if isinstance(message := _decoded(data), ReadRequest):
                worker.send(_block(sources[message.source], message))
                continue
            replies[worker] = message
            # Workers that read wait for us, not for each other.
            if isinstance(message, Failed) and not sources:
                now = time.monotonic()
                deadline = min(deadline, now + max(_GRACE_SECONDS, now - started))
        return [replies[worker] for worker in self.workers]


def _decoded(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except Exception as error:
        return Failed.of(error, "unpickling a worker's result")


def _block(source: LazyTensor, request: ReadRequest) -> bytes:
    try:
        return encode(Done(source[request.index]))
    except Exception as error:
        return encode(Failed.of(error, f"reading `{source.name}`"))


def _values(replies: Sequence[Done | Failed]) -> list[Any]:
    values, warned = [], set[str]()
    for reply in replies:
        if isinstance(reply, Failed):
            raise reply.error
        values.append(reply.value)
        warned.update(reply.warned)
    for warning in sorted(warned):
        warnings.warn(warning, stacklevel=1)
    return values


def _died(worker: Worker) -> WorkbenchError:
    with suppress(subprocess.TimeoutExpired):
        worker.process.wait(_GRACE_SECONDS)
    code = worker.process.returncode
    how = "closed its pipe" if code is None else ending(code)
    return _stopped(f"{worker} {how}", [worker])


def _stranded(replies: dict[Worker, Done | Failed], waiting: Sequence[Worker]) -> WorkbenchError | None:
    for worker, reply in replies.items():
        if isinstance(reply, Failed):
            return _stopped(f"{reply.error}\nThat was on {worker}, and {_listed(waiting)} went on", [worker])
    return None


def _hung(waiting: Sequence[Worker], timeout: float | None) -> WorkbenchError:
    """Healthy workers wait for a frozen one, but only they can log their stack when signalled."""
    before = {worker: worker.log() for worker in waiting}
    for worker in waiting:
        worker.process.send_signal(signal.SIGUSR1)
    time.sleep(_STACK_SECONDS)
    culprits = [worker for worker in waiting if worker.log() == before[worker]] or waiting
    return _stopped(f"{_listed(culprits)} did not answer within the timeout of {timeout:g} s", culprits)


def _stopped(cause: str, culprits: Sequence[Worker]) -> WorkbenchError:
    lines = [f"{cause}, so the cluster has been stopped."]
    for worker in culprits:
        tail = worker.log().splitlines()[-_LOG_LINES:]
        lines.append(f"The log of worker {worker.rank} {'ends:' if tail else 'is empty.'}")
        lines += [f"  {line}" for line in tail]
    return WorkbenchError("\n".join(lines))


def _listed(workers: Sequence[Worker]) -> str:
    return " and ".join(map(str, workers))
