"""TVMScript as it is copied from terminals, logs and pages."""

import html
import re
import textwrap

import numpy as np
import pytest
from pygments import highlight
from pygments.formatters import Terminal256Formatter
from pygments.lexers import PythonLexer

import workbench as wb

TEXT = """\
@I.ir_module
class Module:
    I.module_attrs({"note": ">>> 12: [5m] ``` \\x1b[32m \xa0 \u201c"})

    @T.prim_func(s_tir=True)
    def double(a: T.Buffer((3,), "float32"), b: T.Buffer((3,), "float32")):
        for i in range(3):
            b[i] = a[i] * T.float32(2)

    @R.function
    def main(x: R.Tensor(("n", 3), "float32")):
        with R.dataflow():
            y = R.add(x, R.const([1, 2, 3], "float32"))
            z = R.exp(y)
            R.output(z)
        return z
"""
PLAIN = re.sub(r'"note": ".*"', '"note": 1', TEXT)


def on_each_line(prefix):
    return lambda text: "".join(
        (prefix.format(n=n) + line).rstrip() + "\n" for n, line in enumerate(text.splitlines(), 1)
    )


def coloured(text):
    return highlight(text, PythonLexer(), Terminal256Formatter())


def typed(first, further):
    return lambda text: first + text.replace("\n", f"\n{further}")


KEEP_STRINGS = {
    "fence": lambda text: f"Try `R.exp(x)`:\n\n```python\n{text}```\nThen:\n```\nmod = f(Module)\n```\n",
    "fence in a list": lambda text: "1. Paste:\n" + textwrap.indent(f"~~~\n{text}~~~\n", "   "),
    "log around": lambda text: f"[12:00:01] /src/transform.cc:120: PrintIR():\n{text}[12:00:02] took 3 s\n",
    "logged": lambda text: f"2026-01-01 10:00:00,123 INFO build: {text}INFO:root:done\n",
    "headings that are Python": lambda text: f"python\n{text}INFO: done\n",
    "traceback after": lambda text: f'{text}Traceback (most recent call last):\n  File "a.py"\n    f()\nOops',
    "times": on_each_line("2026-01-01T10:00:{n:02}.123Z "),
    "workers": on_each_line("(Worker pid=4242) [rank0]: "),
    "quoted": on_each_line("> "),
    "pytest": on_each_line("E       "),
    "added in a diff": on_each_line("+"),
    "cat -n": on_each_line("{n:6}\t"),
    "grep -n": on_each_line("{n}:"),
    "numbers": on_each_line("{n} "),
    "numbers at the left": on_each_line("{n:<5}"),
    "numbers and a rule": on_each_line("{n:4} \u2502 "),
    "printed at a prompt": lambda text: f">>> mod = make(\n...     3)\n>>> print(mod)\n{text}>>> ",
    "printed by IPython": lambda text: f"In [3]: mod\nOut[3]: \n{text}\nIn [4]: ",
    "printed in a shell": lambda text: f"$ python show.py\n{text}ada@host:~$ ",
    "typed at a prompt": typed(">>> ", "... "),
    "typed in IPython": typed("In [7]: ", "   ...: "),
    "no-break spaces": lambda text: re.sub(r"(?m)^ +", lambda found: "\xa0" * len(found[0]), text),
    "first indent lost": lambda text: textwrap.indent(text, "    ").lstrip(),
}
FORMS = KEEP_STRINGS | {
    "colours": coloured,
    "colours in a pager": lambda text: coloured(text).replace("\x1b", "^["),
    "colours in a log": lambda text: on_each_line("\x1b[2m10:00:{n:02}\x1b[0m ")(coloured(text)),
    "curly quotes": lambda text: text.replace('"float32")', "\u201cfloat32\u201d)"),
    "entities": html.escape,
}


@pytest.mark.parametrize("form", FORMS)
def test_pasted_text_is_the_module(form, tmp_path):
    written = TEXT if form in KEEP_STRINGS else PLAIN
    module = wb.parse(written)
    for text in written, f"{module.script()}\n":
        wb.assert_structural_equal(wb.parse(FORMS[form](text)), module)
    (path := tmp_path / "pasted.log").write_text(FORMS[form](written), "utf-8")
    x = np.zeros((1, 3), "float32")
    np.testing.assert_allclose(wb.interpret(wb.load(path))["main"](x), np.exp([[1, 2, 3]]), rtol=1e-6)


@pytest.mark.parametrize("fault", ["R.exp(unknown)", "R.exp(unknown) 1"])
@pytest.mark.parametrize("form", FORMS)
def test_an_error_names_the_line_as_it_was_pasted(form, fault):
    text = FORMS[form](PLAIN.replace("R.exp(y)", fault))
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.parse(text)
    assert caught.value.location.line == text[: text.index("unknown")].count("\n") + 1


def test_strings_of_a_clean_text_stay_as_they_are():
    note = "a\n>>> b\n```\n12: \x1b[32m\xa0@R.function\ndef f():"
    assert wb.parse(PLAIN.replace('"note": 1', f'"note": """{note}"""')).attrs["note"] == note


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"Before:\n{PLAIN}\nAfter FuseOps:\n{PLAIN}", "this is a second"),
        (f"{PLAIN}... and 300 more characters", "cut short"),
        (f"{PLAIN}[Output truncated at 16 lines]", "cut short"),
        (PLAIN.replace("        for", "[12:00:01] a warning\n        for"), "a log's"),
        (repr(PLAIN)[1:-1], "line breaks"),
        (PLAIN.replace("class", "clas"), "syntax error"),
        (wb.parse(PLAIN).script().replace("metadata =", "meta data ="), "syntax error"),
    ],
    ids=range(7),
)
def test_nothing_that_may_be_part_of_the_module_is_dropped(text, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.parse(text)
