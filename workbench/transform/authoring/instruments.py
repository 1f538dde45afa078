"""Instruments to give a `PassContext`, and the decorator that makes more."""

import os
import re
import time
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.filesystem import save_text
from workbench.ir import IRModule
from workbench.transform.context import PassInfo, PassInstrument

_DUMP = re.compile(r"\d{3,}_.+\.py")


def pass_instrument(pi_cls: type) -> type:
    """Make an instrument of a class that has any of the methods of `PassInstrument`."""
    if not isinstance(pi_cls, type):
        raise WorkbenchError(f"@pass_instrument goes on a class, not on {pi_cls!r}")
    if issubclass(pi_cls, PassInstrument):
        return pi_cls
    described = {"__module__": pi_cls.__module__, "__doc__": pi_cls.__doc__}
    return type(pi_cls.__name__, (pi_cls, PassInstrument), described)


class PassTimingInstrument(PassInstrument):
    """Times each pass. `timings` holds each one's depth, name and seconds, in order of starting."""

    def __init__(self) -> None:
        self._finished: dict[int, tuple[int, str, float]] = {}
        self._running: list[tuple[PassInfo, int, float]] = []
        self._started = 0

    @property
    def timings(self) -> list[tuple[int, str, float]]:
        return [self._finished[number] for number in sorted(self._finished)]

    def exit_pass_ctx(self) -> None:
        self._running.clear()

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        self._started += 1
        self._running.append((info, self._started, time.perf_counter()))

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        while self._running[-1][0] is not info:  # a pass that raised never finishes
            self._running.pop()
        _, number, start = self._running.pop()
        self._finished[number] = len(self._running), info.name, time.perf_counter() - start

    def render(self) -> str:
        return "\n".join(f"{'  ' * depth}{name}: {1000 * took:.1f} ms" for depth, name, took in self.timings)


class PrintBeforeAll(PassInstrument):
    """Prints the module before each pass."""

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"# Before {info.name}\n{mod!r}")


class PrintAfterAll(PassInstrument):
    """Prints the module after each pass."""

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        print(f"# After {info.name}\n{mod!r}")


class DumpIR(PassInstrument):
    """Writes `000_original.py`, then a numbered script after each pass: a folder that `wb.trace` reads.

    With `refresh`, the numbered scripts that are there already are removed first.
    """

    def __init__(self, dump_dir: str | os.PathLike[str], refresh: bool = False) -> None:
        self.dump_dir = Path(dump_dir)
        if self.dump_dir.is_file():
            raise WorkbenchError(f"DumpIR needs a folder, and {self.dump_dir} is a file")
        try:
            self.dump_dir.mkdir(parents=True, exist_ok=True)
            for path in self.dump_dir.iterdir() if refresh else ():
                if _DUMP.fullmatch(path.name):
                    path.unlink()
        except OSError as error:
            raise WorkbenchError(f"DumpIR cannot write to {self.dump_dir}: {error.strerror}") from None
        self._count = 0
        self._just_written: IRModule | None = None

    def run_before_pass(self, mod: IRModule, info: PassInfo) -> None:
        if not self._count:
            self._write(mod, "original")
        self._just_written = None

    def run_after_pass(self, mod: IRModule, info: PassInfo) -> None:
        if mod is not self._just_written:  # a Sequential has nothing to add to its last pass
            self._write(mod, info.name)

    def _write(self, module: IRModule, name: str) -> None:
        stem = re.sub(r"[^\w.-]", "_", name)
        save_text(self.dump_dir / f"{self._count:03}_{stem}.py", module.script())
        self._count, self._just_written = self._count + 1, module
