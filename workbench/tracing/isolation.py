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
from workbench.transform import Pass, PassContext, Sequential

PATIENCE_SECONDS = 60.0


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
        try:
            pipe.send(module)
            if not pipe.poll(PATIENCE_SECONDS):
                self.close()
                raise WorkbenchError(f"it did not finish in {PATIENCE_SECONDS:g} seconds")
            reply: IRModule | WorkbenchError | None = pipe.recv()
        except (EOFError, OSError):
            process.join()
            self.close()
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
        module = pipe.recv()
        try:
            result = a_pass(module)
            pipe.send(None if result is module else result)
        except WorkbenchError as error:
            pipe.send(error)
