"""Keeps the figures in the manual and the README as they were last measured."""

import re
from collections import defaultdict

from benchmarks.families import ROOT

PAGE, README = ROOT / "docs" / "performance.md", ROOT / "README.md"


def write(family: str, tables: str) -> None:
    PAGE.write_text(with_tables(PAGE.read_text("utf-8"), family, tables), "utf-8")
    README.write_text(with_current_headlines(README.read_text("utf-8")), "utf-8")


def with_tables(page: str, family: str, tables: str) -> str:
    return _marked(family).sub(lambda _: f"{tables}\n", page, count=1)


def with_current_headlines(readme: str) -> str:
    """The README names a row by its work and its peer, and gets that row's ratio for each version of JAX."""
    ratios = defaultdict(list)
    for work, _, peer, _, ratio, _ in re.findall(
        rf"^\|{' (.*?) [|]' * 6}$", PAGE.read_text("utf-8"), re.MULTILINE
    ):
        ratios[work, peer].append(ratio.strip("*"))

    def line(row: re.Match[str]) -> str:
        return f"| {row[1]} | {row[2]} | {', '.join(ratios[row[1], row[2]]) or 'unmeasured'} |"

    rows = re.compile(r"^\| (?!Work )(.*?) \| (.*?) \| .* \|$", re.MULTILINE)
    return _marked("headlines").sub(lambda table: rows.sub(line, table[0]), readme)


def _marked(name: str) -> re.Pattern[str]:
    return re.compile(rf"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)
