"""The `workbench` command."""

import argparse
import sys
import traceback
from collections.abc import Sequence

from workbench.cli import comparing, lab, planning
from workbench.errors import WorkbenchError

_TROUBLE = 2


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="workbench", description="A notebook workbench for TVM's Relax IR.")
    commands = parser.add_subparsers(dest="command", required=True)
    lab.add_command(commands)
    comparing.add_commands(commands)
    planning.add_command(commands)
    options, others = parser.parse_known_args(arguments)
    if others and "passed_on" not in options:
        commands.choices[options.command].error(f"unrecognized arguments: {' '.join(others)}")
    options.passed_on = others
    try:
        return int(options.run(options))
    except WorkbenchError as error:
        print(f"workbench {options.command}: error: {error}", file=sys.stderr)
    except Exception:  # Python's own status would be 1, which CI would read as a difference
        traceback.print_exc()
    return _TROUBLE
