"""Writes the list of operators at the end of docs/onnx.md, from the converters."""

import textwrap
from pathlib import Path

from workbench.frontends.onnx.lookup import converts

PAGE = Path(__file__).parent.parent / "docs" / "onnx.md"
LAST_WRITTEN_BY_HAND = "`workbench/frontends/onnx/families/`.\n\n"


def page() -> str:
    introduction = PAGE.read_text(encoding="utf-8").partition(LAST_WRITTEN_BY_HAND)[0]
    names = ", ".join(f"`{name}`" for name in sorted(converts.by_operator))
    return f"{introduction}{LAST_WRITTEN_BY_HAND}{textwrap.fill(names, 120)}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
