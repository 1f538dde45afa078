"""Every example in the manual runs, and every link leads somewhere.

A page's `python` blocks run in order, in one namespace and an empty folder. A `text` block directly after one
is what it must print, where `...` stands for any text.
"""

import contextlib
import io
import re
import tempfile
import textwrap
from pathlib import Path
from unittest import mock

import jax
import pytest

from workbench.ir import Op
from workbench.ops import externs

ROOT = Path(__file__).parent.parent
PAGES = [path.relative_to(ROOT).as_posix() for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])]
FENCED = re.compile(r"^( *)```(?P<language>\w*)\n(?P<body>.*?)^\1```$", re.DOTALL | re.MULTILINE)


def examples(text):
    """The first line, the code and the shown output (or None) of each example."""
    blocks = list(FENCED.finditer(text))
    for block, after in zip(blocks, [*blocks[1:], None], strict=False):
        if block["language"] == "python":
            is_output = after and after["language"] == "text" and text[block.end() : after.start()].isspace()
            shown = textwrap.dedent(after["body"]) if is_output else None
            yield text.count("\n", 0, block.start("body")) + 1, textwrap.dedent(block["body"]), shown


def matches(shown, printed):
    shown, printed = (re.sub(r" +$", "", text, flags=re.MULTILINE).strip() for text in (shown, printed))
    return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.DOTALL) is not None


def run_examples(page):
    """Returns the page's variables, and forgets the operators and functions that it registered."""
    namespace, settings = {"__name__": "__main__"}, dict(jax.config.values)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(Op.registry),
        mock.patch.dict(externs._registered),
    ):
        for line, code, shown in examples((ROOT / page).read_text("utf-8")):
            # Decorators and origins read the source, so each example needs a file.
            source = Path(folder, f"example_at_line_{line}.py")
            source.write_text(code, "utf-8")
            with contextlib.redirect_stdout(io.StringIO()) as output:
                exec(compile(code, source, "exec"), namespace)
            printed = output.getvalue()
            assert shown is None or matches(shown, printed), f"{page}, line {line} printed:\n{printed}"
    changed = [name for name, value in settings.items() if jax.config.values[name] != value]
    assert not changed, f"{page} must change JAX's settings only in a `with` block"
    return namespace


def slice_of(page):
    """The second environment has no PyTorch."""
    code = "".join(code for _, code, _ in examples((ROOT / page).read_text("utf-8")))
    return pytest.mark.sliced(second=0 if re.search("import (torch|transformers)|from_torch", code) else 8)


@pytest.mark.filterwarnings("ignore::workbench.StaleWarning")  # docs/workspace.md shows one
@pytest.mark.parametrize("page", [pytest.param(page, marks=slice_of(page)) for page in PAGES])
def test_the_examples_run_and_print_what_is_shown(page):
    languages = {block["language"] for block in FENCED.finditer((ROOT / page).read_text("utf-8"))}
    assert languages <= {"python", "text", "sh", "json"}, "mark Python as `python`, so that it runs"
    run_examples(page)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("```python\nprint(12)\n```\n\n```text\n1\n```\n", AssertionError),
        ("```python\nprint(12)\n```\n\n```text\n2...\n```\n", AssertionError),
        ("- In a list:\n\n  ```python\n  wb.parse\n  ```\n", NameError),
    ],
)
def test_a_wrong_example_is_noticed(text, error, tmp_path):
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(error):
        run_examples(tmp_path / "page.md")


def prose(path):
    return FENCED.sub("", path.read_text("utf-8"))


def anchors(path):
    """The anchors that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)$", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    def exists(link):
        name, _, anchor = link.partition("#")
        target = (ROOT / page).parent / name if name else ROOT / page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(ROOT / page)))
    assert [link for link in links if not exists(link)] == []
