"""The workers as processes of the operating system: starting them, their pipes and logs, and their end."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import TypeAlias

from workbench.cluster.loopback import LOOPBACK

Inbox: TypeAlias = SimpleQueue[tuple["Worker", bytes | None]]
"""Each message with its sender. None says that the sender has closed its pipe."""

# It kills its process group when its input closes, which the system sees to however we end. A thread in
# each worker could not do that while the worker is stopped, or is stuck holding the interpreter's lock.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP; read line; kill -s KILL 0"]
_WORKER = [sys.executable, "-u", "-P", "-c", "from workbench.cluster.worker import main; main()"]


class Worker:
    """Threads do its reading and writing, so that a worker that is stuck cannot block the caller."""

    def __init__(self, rank: int, group: int, inbox: Inbox) -> None:
        self.rank = rank
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lasts as long as the worker)
        self._last_log = ""
        self._outbox: SimpleQueue[bytes | None] = SimpleQueue()
        (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
        threading.Thread(target=self._write, args=[Connection(requests, readable=False)], daemon=True).start()
        threading.Thread(
            target=self._read, args=[Connection(replies, writable=False), inbox], daemon=True
        ).start()
        try:
            self.process = subprocess.Popen(
                [*_WORKER, *map(str, (rank, their_input, their_output))],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(their_input, their_output),
                process_group=group,
                env=_environment(),
            )
        finally:
            os.close(their_input)
            os.close(their_output)

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    def log(self) -> str:
        """All that the worker has printed."""
        if not self._log.closed:
            file = self._log.fileno()
            self._last_log = os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")
        return self._last_log

    def reap(self) -> None:
        self.process.kill()
        self.process.wait()
        self._outbox.put(None)
        self.log()
        self._log.close()

    def _write(self, pipe: Connection) -> None:
        with pipe, suppress(OSError):
            for message in iter(self._outbox.get, None):
                pipe.send_bytes(message)

    def _read(self, pipe: Connection, inbox: Inbox) -> None:
        with pipe, suppress(EOFError, OSError):
            while True:
                inbox.put((self, pipe.recv_bytes()))
        inbox.put((self, None))

    def __str__(self) -> str:
        return f"worker {self.rank} (pid {self.process.pid})"


class Group:
    """Workers in a process group of their own, which an interrupt of the user's code does not reach."""

    def __init__(self) -> None:
        self.workers: list[Worker] = []
        self.inbox: Inbox = SimpleQueue()
        self._owner = os.getpid()
        self._watchdog = subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, process_group=0)

    def start_worker(self) -> None:
        self.workers.append(Worker(len(self.workers), self._watchdog.pid, self.inbox))

    def kill(self) -> None:
        if os.getpid() != self._owner:  # a fork of the user's process is exiting
            return
        with suppress(ProcessLookupError, PermissionError):  # what systems say of a group of dead processes
            os.killpg(self._watchdog.pid, signal.SIGKILL)
        self._watchdog.communicate()
        for worker in self.workers:
            worker.reap()


def python_path() -> str:
    """A PYTHONPATH with which a child process imports what this process does."""
    return os.pathsep.join(map(os.path.abspath, sys.path))


def ending(code: int) -> str:
    """How a process with this return code ended."""
    return f"died of signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with status {code}"


def _environment() -> dict[str, str]:
    return {
        **os.environ,
        "PYTHONPATH": python_path(),
        "JAX_PLATFORMS": "cpu",
        "no_grpc_proxy": LOOPBACK,
    }
