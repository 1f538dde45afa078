"""Reading bindings lazily gives what Python's tree of the whole text gives, errors and origins included."""

import ast
import os
import random
import re

import pytest

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.script import outline, source

SEEDS = 6000 if os.environ.get("WORKBENCH_SWEEP") == "full" else 80
TEXT = """# from tvm.script import relax as R
n = TypeVar("n")
@I.ir_module
class Module:
    @R.function(private=True)
    def twice(a: R.Tensor((n, 4), dtype="float32")) -> R.Tensor((n, 4), dtype="float32"):
        gv: R.Tensor((n, 4), dtype="float32") = R.add(a, a)
        return gv

    @R.function
    def main(x: R.Tensor((n, 4), dtype="float32"), w: R.Tensor((4, 4), "float32"), c: R.Prim("bool")):
        cls = Module
        with R.dataflow():
            lv1: R.Tensor((n, 4), dtype="float32") = R.matmul(x, w, out_dtype=None)
            lv2: R.Tensor((n, 4), dtype="float32") = cls.twice(lv1)
            lv3 = R.split(lv2, indices_or_sections=2, axis=1)
            lv4: R.Tensor((n, 2), dtype="float32") = lv3[0]
            lv5: R.Tuple(R.Tensor((n, 2), dtype="float32"), R.Tensor((n, 4), dtype="float32")) = (lv4, x)
            lv6: R.Tuple(R.Shape([2]), R.Tensor((n, 2), dtype="float32")) = R.shape([2]), lv4
            gv: R.Tensor((n, 2), dtype="float32") = R.multiply(lv4, R.const(0.5, "float32"))
            R.output(gv)
        k: T.int64 = R.call_pure_packed("count", gv, ty_args=R.Prim("int64"))
        filled: R.Tensor((k,), dtype="int8") = R.call_pure_packed("f", ty_args=R.Tensor((k,), dtype="int8"))
        if c:
            e: R.Tensor((n, 2), dtype="float32") = R.exp(gv)
            r: R.Tensor((n, 2), dtype="float32") = R.exp(e)
        else:
            r: R.Tensor((n, 2), dtype="float32") = gv
        return r
"""
BINDING = 'z: R.Tensor((n, 4), dtype="float32") = R.exp(x)'
INSERTIONS = [
    *"()[],.:;=#\\\"' \t\n\r\f\0\ufeff\xe9*019_",
    *(
        " = ",
        ": ",
        ":=",
        "\\\n",
        "\r\n",
        '"""',
        "# note\n",
        "0b",
        "if ",
        " for x in x",
        "lambda: ",
        "R.",
        ", x",
    ),
    *(f"{quote}\n{' ' * 12}{BINDING}\n{' ' * 12}pass\n{quote}" for quote in ('"""', "'''", "")),
]
FORMS = {
    "plain": lambda text: text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace("    ", "\t"),
    "comments": lambda text: text.replace("None)\n", "None)  # a = (b\n# c\n"),
    "continued": lambda text: text.replace(" = cls", " = \\\n  cls").replace("(x, w", "(x,\nw"),
    "string": lambda text: text.replace(
        "cls = Module", f'"""\n        {BINDING}\n        """\n        cls = Module'
    ),
    "type parameters": lambda text: text.replace("def main(", "def main[n]("),
}


def outcome(text):
    try:
        module = wb.parse(text)
    except wb.WorkbenchError as error:
        return type(error), re.sub(r" at 0x\w+", "", error.message), error.location
    return module.script(), [binding.origin.location for binding in nested_bindings(module)]


def assert_read_as_whole(text, monkeypatch):
    lazily = outcome(text)
    with monkeypatch.context() as patch:
        patch.setattr(source, "outline", lambda *_: None)
        assert lazily == outcome(text), text
    return lazily


def mutated(text, rng):
    for _ in range(rng.randint(1, 2)):
        ends = [at + side for at, character in enumerate(text) if character == "\n" for side in (0, 1)]
        at = rng.choice(ends) if rng.random() < 0.3 else rng.randrange(len(text))
        text = text[:at] + rng.choice(["", *INSERTIONS]) + text[at + rng.choice([0, 0, 1, 4]) :]
    return text


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_text_gives_the_same_module(form, monkeypatch):
    monkeypatch.setattr(outline, "_BATCH", 4)
    assert assert_read_as_whole(FORMS[form](TEXT), monkeypatch)[0] == wb.parse(TEXT).script()


def test_damaged_texts_give_the_same_errors(monkeypatch):
    for rng in map(random.Random, range(SEEDS)):
        assert_read_as_whole(mutated(rng.choice(list(FORMS.values()))(TEXT), rng), monkeypatch)


def test_a_late_syntax_error_comes_before_an_early_mistake(monkeypatch):
    text = TEXT.replace("R.add(a, a)", "R.add(a, b)").replace("R.exp(gv)", "R.exp(axis=1, gv)")
    _, message, location = assert_read_as_whole(text, monkeypatch)
    assert (message, location.line) == ("syntax error: positional argument follows keyword argument", 25)


def test_the_tree_does_not_grow_with_the_bindings():
    def nodes(count):
        text = TEXT.replace("            lv3 =", f"            {BINDING}\n" * count + "            lv3 =")
        return len(list(ast.walk(source.Source("the text", text).tree)))

    assert nodes(300) == nodes(1)


def test_parameters_with_one_annotation_keep_their_own_new_sizes():
    stated = 'R.Tensor((T.int64(),), "float32")'
    a, b = wb.parse(f"@R.function\ndef f(a: {stated}, b: {stated}):\n    return a").params
    assert a.struct_info.shape[0] is not b.struct_info.shape[0]
