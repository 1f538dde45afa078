"""`wb.local_cluster`, and the cluster that it returns."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, Self

from workbench.cluster import worker as remote
from workbench.cluster.job import Job
from workbench.cluster.programs import ClusterFunction, RemoteModule
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import IRModule, as_module
from workbench.runtime.program import Program


class Cluster:
    """Local worker processes. They run until `close`, the end of a `with` block, or this process's exit."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @property
    def timeout(self) -> float | None:
        """The seconds that one call may take, compilation included. It can be changed."""
        return self._job.timeout

    @timeout.setter
    def timeout(self, seconds: float | None) -> None:
        self._job.timeout = _checked_timeout(seconds)

    @property
    def pids(self) -> list[int]:
        return [worker.process.pid for worker in self._job.workers]

    @property
    def logs(self) -> list[str]:
        """What each worker has printed."""
        return [worker.log() for worker in self._job.workers]

    def compile(self, mod: IRModule) -> Program[ClusterFunction]:
        """Compile `mod` as `wb.compile` does, over the devices of all the workers."""
        loaded = RemoteModule(self._job, module := as_module(mod))
        return Program(module, {name: ClusterFunction(loaded, name) for name in module})

    def run(self, function: Callable[..., Any], /, *args: Any, **named: Any) -> list[Any]:
        """Call `function` on every worker at once, and return what each returns."""
        if not callable(function):
            raise WorkbenchError(f"`run` takes a function, not {function!r}. For a file, use `run_script`.")
        return self._job.ask(partial(function, *args, **named))

    def run_script(self, path: str | os.PathLike[str], *args: str) -> None:
        """Run a Python file on every worker at once, as a launcher would on every host."""
        if not os.path.isfile(path):
            raise WorkbenchError(f"there is no script at {path}")
        self.run(remote.run_script, os.path.abspath(path), args)

    def close(self) -> None:
        """Stop the workers, and free all that they hold."""
        self._job.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = "running" if self._job.close.alive else "stopped"
        return f"<cluster of {len(self.pids)} local workers, {state}>"


def local_cluster(processes: int = 2, devices: int = 2, *, timeout: float | None = 600) -> Cluster:
    """Start a `jax.distributed` job of `processes` workers on this machine, each with `devices` CPU devices.

    The calling process stays outside the job. If a worker dies, or a call takes more than `timeout` seconds,
    all workers are ended and the call raises a `WorkbenchError`.
    """
    if os.name != "posix":
        raise UnsupportedError("local workers need Linux or macOS")
    for name, count in {"processes": processes, "devices": devices}.items():
        if not isinstance(count, int) or count < 1:
            raise WorkbenchError(f"`{name}` must be a positive integer, not {count!r}")
    return Cluster(Job(processes, devices, _checked_timeout(timeout)))


def _checked_timeout(seconds: float | None) -> float | None:
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise WorkbenchError(f"`timeout` must be a positive number of seconds or None, not {seconds!r}")
    return seconds
