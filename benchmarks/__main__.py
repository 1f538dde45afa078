"""Measures families of rows, and prints their tables as they grow."""

import argparse
import sys

from benchmarks import pages, table
from benchmarks.families import FAMILIES, ON_JAX, measured


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)}; all by default")
    parser.add_argument("--also", metavar="PYTHON", help="run what executes on JAX in this environment too")
    parser.add_argument(
        "--write", action="store_true", help="replace the figures in the manual and the README"
    )
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no family is called {', '.join(sorted(unknown))}")

    for family in options.families or FAMILIES:
        pythons = [sys.executable, options.also] if options.also and family in ON_JAX else [sys.executable]
        tables = [_table(family, python) for python in pythons]
        if options.write:
            pages.write(family, "\n\n".join(tables))


def _table(family: str, python: str) -> str:
    lines = [table.machine(python), "", table.HEAD]
    print("", *lines, sep="\n", flush=True)
    for row in measured(family, python):
        lines.append(table.line(row))
        print(lines[-1], flush=True)
    return "\n".join(lines)


if __name__ == "__main__":
    main()
