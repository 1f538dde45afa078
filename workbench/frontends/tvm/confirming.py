"""Asking TVM's own VM whether a divergence is real. It runs in a child process, because TVM can crash."""

import pickle
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Literal, TypeAlias

from workbench.cluster.processes import ending
from workbench.frontends.tvm.reproducer import Script
from workbench.frontends.tvm.spelling import arrays_in
from workbench.progress import Progress
from workbench.tracing.failures import Failure
from workbench.tracing.traces import Trace

Outcome: TypeAlias = Literal["confirmed", "not reproduced", "inconclusive"]
PATIENCE_SECONDS = 600
_LONGEST_CAUSE = 300
_LOADING = 'import pickle, pathlib\nglobals().update(pickle.loads(pathlib.Path("inputs").read_bytes()))'


@dataclass(frozen=True, slots=True)
class Confirmation:
    """What TVM made of a divergence. It is true only if `outcome` is "confirmed"."""

    outcome: Outcome
    reason: str
    before: Any = None
    after: Any = None
    """TVM's results on each side of the pass, as lists of arrays, where it gave any."""

    def __bool__(self) -> bool:
        return self.outcome == "confirmed"

    def __repr__(self) -> str:
        return f"{self.outcome.capitalize()}: {self.reason}"


def confirm(trace: Trace) -> Confirmation:
    failure = Failure.of(trace)
    script, name = Script(failure), failure.divergence.pass_name
    if failure.after is None:
        reached, cause = _run(
            script, {}, script.making_before(), _keeping("before", "None"), script.making_after()
        )
        if "before" not in reached:
            return Confirmation("inconclusive", f"TVM cannot read the module before {name}: {cause}")
        if cause:
            return Confirmation("confirmed", f"{name} fails in TVM alone: {cause}")
        return Confirmation("not reproduced", f"{name} does not fail in TVM alone.")
    runs, arrays = script.runs
    reached, cause = _run(
        script,
        arrays,
        *(_LOADING, runs, script.making_before(), _keeping("before", "run(before)")),
        *(script.making_after(), _keeping("after", script.running_after)),
    )
    if "before" not in reached:
        return Confirmation("inconclusive", f"TVM's llvm build cannot run the module before {name}: {cause}")
    if "after" not in reached:
        # A module that is scheduled for a GPU fails there too, however right it is.
        reason = f"TVM's llvm build runs the module before {name}, and fails on the one after it: {cause}"
        outcome: Outcome = "confirmed" if failure.witness.fails_after else "inconclusive"
        return Confirmation(outcome, reason, reached["before"])
    return _compared(failure, reached["before"], reached["after"])


def _compared(failure: Failure, before: list[Any], after: list[Any]) -> Confirmation:
    def difference(expected: list[Any], actual: list[Any]) -> str | None:
        pair = (each[0] if len(each) == 1 else tuple(each) for each in (expected, actual))
        return failure.trace.tolerance.difference(*pair)

    name = failure.divergence.pass_name
    if found := difference(before, after):
        return Confirmation("confirmed", f"on TVM's VM, {name} changes the result: {found}", before, after)
    ours = arrays_in(failure.witness.before)
    if ours and (found := difference(ours, before)):
        reason = (
            "TVM's VM gives one result on both sides, and it is not the workbench's result before the pass: "
            f"{found}. That is so if TVM's build runs {name} itself."
        )
        return Confirmation("inconclusive", reason, before, after)
    reason = (
        "TVM's VM gives the same result on both sides. A race or a read of unwritten memory may not show."
    )
    return Confirmation("not reproduced", reason, before, after)


def _keeping(name: str, value: str) -> str:
    return f'import pickle, pathlib\npathlib.Path("{name}.result").write_bytes(pickle.dumps({value}))'


def _run(script: Script, arrays: dict[str, Any], *parts: str) -> tuple[dict[str, Any], str | None]:
    """The results that the child kept, and why it stopped if it did not finish."""
    with TemporaryDirectory() as name, Progress("Building and running with TVM"):
        folder = Path(name)
        (folder / "inputs").write_bytes(pickle.dumps(arrays))
        # TVM's own handler of exceptions hides the message.
        (folder / "child.py").write_text(
            script.assembled("import sys\nsys.excepthook = sys.__excepthook__", *parts), "utf-8"
        )
        try:
            child = subprocess.run(
                [sys.executable, "child.py"],
                cwd=folder,
                capture_output=True,
                timeout=PATIENCE_SECONDS,
                check=False,
            )
            cause = _cause(child) if child.returncode else None
        except subprocess.TimeoutExpired:
            cause = f"it did not finish in {PATIENCE_SECONDS} seconds"
        return {path.stem: pickle.loads(path.read_bytes()) for path in folder.glob("*.result")}, cause


def _cause(child: subprocess.CompletedProcess[bytes]) -> str:
    lines = child.stderr.decode(errors="replace").splitlines()
    raised = [line for line in lines if line.partition(":")[0].replace(".", "").endswith("Error")]
    return (
        raised[-1][:_LONGEST_CAUSE] if raised and child.returncode > 0 else f"it {ending(child.returncode)}"
    )
