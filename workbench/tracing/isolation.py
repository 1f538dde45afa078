"""Running TVM's passes in a child process, for callers that try them on many odd programs.

TVM can crash or hang, which must not take the notebook's kernel with it. The child is a fork, because a pass
of TVM's cannot be pickled.
"""

import faulthandler
import multiprocessing
import os
import signal
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from workbench.cluster.processes import ending
from workbench.errors import WorkbenchError
from workbench.ir import IRModule
from workbench.tracing.steps import Counts
from workbench.transform import Pass, PassContext, Sequential

CPU_SECONDS = 5.0
"""What a pass may take on the smallest module. Unlike the clock's time, it does not depend on other work."""
_CPU_SECONDS_PER_BINDING, _CPU_SECONDS_PER_KERNEL = 0.05, 2.0
_WAITING_FACTOR = 20
"""How much longer to wait for a child that is stuck without computing."""


class Hang(WorkbenchError):
    """A pass did not finish."""


@contextmanager
def isolated(a_pass: Pass) -> Iterator[Pass]:
    """A pass that does the same, and raises where TVM would crash or hang. One of ours is left as it is."""
    if not _enters_tvm(a_pass):
        yield a_pass
        return
    with closing(_Child(a_pass)) as child:
        yield Pass(a_pass.name, child.apply)


def _enters_tvm(a_pass: Pass) -> bool:
    inner = a_pass.passes if isinstance(a_pass, Sequential) else ()
    return hasattr(a_pass, "theirs") or any(map(_enters_tvm, inner))


class _Child:
    """It starts at the first call, and again at the call after a crash."""

    def __init__(self, a_pass: Pass) -> None:
        self._pass = a_pass
        self._running: tuple[BaseProcess, Connection] | None = None

    def apply(self, module: IRModule, context: PassContext) -> IRModule:
        process, pipe = self._running = self._running or self._start()
        counts = Counts.of(module)
        seconds = (
            CPU_SECONDS
            + counts.bindings * _CPU_SECONDS_PER_BINDING
            + counts.kernels * _CPU_SECONDS_PER_KERNEL
        )
        hang = Hang(f"it did not finish in {seconds:.0f} seconds")
        try:
            pipe.send((module, seconds))
            if not pipe.poll(seconds * _WAITING_FACTOR):
                self.close()
                raise hang
            reply: IRModule | WorkbenchError | None = pipe.recv()
        except (EOFError, OSError):
            process.join()
            self.close()
            if process.exitcode == -signal.SIGPROF:
                raise hang from None
            raise WorkbenchError(f"its process {ending(process.exitcode or 0)}") from None
        if isinstance(reply, WorkbenchError):
            raise reply
        return module if reply is None else reply

    def _start(self) -> tuple[BaseProcess, Connection]:
        forking = multiprocessing.get_context("fork")
        ours, theirs = forking.Pipe()
        process = forking.Process(target=_serve, args=(self._pass, theirs, ours), daemon=True)
        # JAX and Python warn of the threads that a fork leaves behind. The child needs none of them.
        with theirs, warnings.catch_warnings(action="ignore"):
            process.start()
        return process, ours

    def close(self) -> None:
        if self._running:
            (process, pipe), self._running = self._running, None
            process.kill()
            process.join()
            pipe.close()


def _serve(a_pass: Pass, pipe: Connection, parents_end: Connection) -> None:
    parents_end.close()  # so that the child ends with its parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    faulthandler.disable()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # TVM logs warnings and stack traces there
    while True:
        module, seconds = pipe.recv()
        signal.setitimer(signal.ITIMER_PROF, seconds)  # the signal ends the process
        try:
            result = a_pass(module)
            pipe.send(None if result is module else result)
        except WorkbenchError as error:
            pipe.send(error)
