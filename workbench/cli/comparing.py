"""`workbench trace` and `workbench diff`."""

import argparse
from pathlib import Path
from typing import Any

import workbench as wb
from workbench.cli.options import add_sizes, loaded_module
from workbench.errors import WorkbenchError

_STATUS = {"same": 0, "different": 1, "unchecked": 3}


def add_commands(commands: Any) -> None:
    trace = commands.add_parser(
        "trace",
        help="find the pass that changed a model's results",
        description="Run every stage of a pipeline on the same inputs, and name the first that differs.",
        epilog="Exit status: 0 same, 1 different, 2 bad usage or input, 3 some stage could not be checked.",
    )
    trace.add_argument("dumps", metavar="DUMPS", type=Path, help="a folder of dumps, a log, or a saved trace")
    trace.add_argument("--original", metavar="FILE", type=Path, help="the module before the first dump")
    trace.add_argument("--function", metavar="NAME", help="check only this function")
    trace.add_argument("--inputs", metavar="NPZ", type=Path, help="its arguments, by parameter name")
    add_sizes(trace)
    trace.add_argument("--rtol", type=float, help="a fixed relative tolerance")
    trace.add_argument("--atol", type=float, help="a fixed absolute tolerance")
    trace.add_argument(
        "--html", metavar="FILE", type=Path, help="also write the trace as an interactive page"
    )
    trace.add_argument("--save", metavar="FILE", type=Path, help="also save the trace, for wb.load")
    trace.add_argument("--confirm", action="store_true", help="run a divergence on TVM's VM too")
    trace.set_defaults(run=_trace)

    diff = commands.add_parser(
        "diff",
        help="show how two modules differ",
        description="Compare two modules binding by binding. Each is a file of TVMScript or a saved module.",
        epilog="Exit status: 0 same but for names, 1 different, 2 bad usage or input.",
    )
    diff.add_argument("before", metavar="A", type=Path)
    diff.add_argument("after", metavar="B", type=Path)
    diff.add_argument("--html", metavar="FILE", type=Path, help="also write the diff as an interactive page")
    diff.set_defaults(run=_diff)


def _trace(options: argparse.Namespace) -> int:
    _refuse_overwriting([options.html, options.save], [options.dumps, options.original, options.inputs])
    original = options.original and loaded_module(options.original)
    settings = {"function": options.function, "rtol": options.rtol, "atol": options.atol}
    trace = wb.trace(options.dumps, original, sizes=dict(options.size), **settings)
    if not trace.steps and not trace.error:
        raise WorkbenchError(
            f"{options.dumps} has one module and nothing to compare it with. Give --original."
        )
    if options.inputs:
        from workbench.cli.arguments import with_inputs

        trace = with_inputs(trace, options.inputs)
    verdict = trace.verdict
    print(trace)
    if options.html:
        trace.save_html(options.html)
    if options.save:
        wb.save(trace, options.save)
    if options.confirm and trace.first_divergence:
        print(f"\n{_confirmation(trace)}")
    return _STATUS[verdict]


def _confirmation(trace: "wb.Trace") -> str:
    try:
        return str(trace.confirm())
    except WorkbenchError as error:  # the verdict stands without it
        return f"Not confirmed: {error}"


def _diff(options: argparse.Namespace) -> int:
    _refuse_overwriting([options.html], [options.before, options.after])
    diff = wb.diff(loaded_module(options.before), loaded_module(options.after))
    print(diff)
    if options.html:
        diff.save_html(options.html)
    return _STATUS["different" if diff else "same"]


def _refuse_overwriting(outputs: list[Path | None], inputs: list[Path | None]) -> None:
    for output in filter(None, outputs):
        if any(output.resolve() == each.resolve() for each in filter(None, inputs)):
            raise WorkbenchError(f"{output} is one of the inputs, so it is not overwritten")
