"""Measures each family of rows in a process of its own, and prints the table as it grows."""

import argparse
import re
from pathlib import Path

from benchmarks import table
from benchmarks.measuring import Row, in_fresh_process, rows_of

FAMILIES = ["text", "scaling", "notebook", "execution", "lowered", "search"]
"""Modules of this package, each with a `rows()`."""
PAGE = Path(__file__).parents[1] / "docs" / "performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("families", nargs="*", help=f"any of {', '.join(FAMILIES)}; all by default")
    parser.add_argument("--write", action="store_true", help="replace the table in docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no family is called {', '.join(sorted(unknown))}")
    if options.write and options.families:
        parser.error("the page holds one whole run, so --write takes no families")

    print(table.table([]), flush=True)
    rows: list[Row] = []
    for family in options.families or FAMILIES:
        measured = in_fresh_process(rows_of, family)
        print("\n".join(map(table.line, measured)), flush=True)
        rows += measured
    if options.write:
        between_marks = re.compile(r"(?<=<!-- table -->\n).*(?=\n<!-- end of table -->)", re.DOTALL)
        PAGE.write_text(between_marks.sub(lambda _: table.table(rows), PAGE.read_text("utf-8")), "utf-8")


if __name__ == "__main__":
    main()
