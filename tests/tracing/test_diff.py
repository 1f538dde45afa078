import random
import re
from itertools import pairwise

import pytest
import tvm
from corpus_cases import SUPPORTED, Case

import workbench as wb
from workbench.script import relax as R

TEXT = """
@R.function
def main(x: R.Tensor(("n", 4), "float32")):
    a = R.exp(x)
    b = R.sin(a)
    c = R.nn.softmax(b, axis=1)
    return c
"""


def summary(difference):
    return [
        [change.name for change in part]
        for part in (difference.added, difference.removed, difference.changed)
    ]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("axis=1", "axis=0", [[], [], ["c"]]),
        ("R.sin", "R.cos", [[], [], ["b"]]),
        ("b = R.sin(a)", "extra = R.abs(a)\n    b = R.sin(extra)", [["extra"], [], ["b"]]),
        ("b = R.sin(a)\n    c = R.nn.softmax(b", "c = R.nn.softmax(a", [[], ["b"], ["c"]]),
        ("float32", "float16", [[], [], ["a", "b", "c"]]),
        ("return c", "return b", [[], [], []]),
    ],
)
def test_pasted_modules_align_by_structure(old, new, expected):
    difference = wb.diff(wb.parse(TEXT), wb.parse(TEXT.replace(old, new)))
    assert difference
    assert summary(difference) == expected
    assert any(row.kind != "same" for row in difference.rows)


def test_a_rename_is_no_difference():
    renamed = (
        TEXT.replace("a = ", "first = ")
        .replace("(a)", "(first)")
        .replace("(x", "(y")
        .replace('"n"', '"rows"')
    )
    difference = wb.diff(wb.parse(TEXT), wb.parse(renamed))
    assert not difference
    assert summary(difference) == [[], [], []]
    assert repr(difference) == "no differences"


def test_the_rows_hold_both_listings_whole():
    module = wb.parse(Case("sharded/megatron_mlp_annotated").text())
    difference = wb.diff(module, wb.transform.PropagateSharding()(module))
    assert summary(difference)[:2] == [[], ["columns", "rows"]]
    assert [row.before for row in difference.rows if row.before] == difference.listings[0].lines
    assert [row.after for row in difference.rows if row.after] == difference.listings[1].lines
    assert "\n-         columns: " in repr(difference)


NESTED = """
@I.ir_module
class Module:
    I.module_attrs({"level": 1})
    I.module_global_infos({"vdevice": [I.vdevice("llvm")]})

    @T.prim_func(private=True)
    def double(A: T.Buffer((4,), "float32"), B: T.Buffer((4,), "float32")):
        for i in range(4):
            B[i] = A[i] * T.float32(2)

    @R.function(private=True)
    def inner(t: R.Tensor((4,), "float32")) -> R.Tensor((4,), "float32"):
        twice = R.call_tir(Module.double, (t,), R.Tensor((4,), "float32"))
        return twice

    @R.function(private=True)
    def outer(u: R.Tensor((4,), "float32")) -> R.Tensor((4,), "float32"):
        again = Module.inner(u)
        return again

    @R.function
    def main(x: R.Tensor(("n", 4), "float32"), v: R.Tensor((4,), "float32"), flag: R.Tensor((), "bool")):
        R.func_attr({"num_input": 1})
        m = T.int64()
        with R.dataflow():
            bias = Module.outer(v)
            shifted = R.add(x, bias)
            scaled = R.multiply(shifted, R.const([1, 2, 3, 4], "float32"))
            R.output(scaled)

        @R.function
        def local(p: R.Tensor((4,), "float32")):
            wave = R.sin(p)
            return wave

        if flag:
            left = R.exp(scaled)
            picked = R.nn.softmax(left, axis=1)
        else:
            right = R.exp(scaled)
            picked = R.tanh(right)
        called = local(v)
        distinct = R.unique(called)
        sized = R.match_cast(distinct, R.Tensor((m,), "float32"))
        return (picked, sized)
"""


def edited(*edits, text=NESTED):
    new = text
    for pattern, replacement in edits:
        new, count = re.subn(pattern, replacement, new)
        assert count
    return wb.diff(wb.parse(text), wb.parse(new))


def marked(difference):
    return [(row.kind, (row.after or row.before).text) for row in difference.rows if row.kind != "same"]


RENAMES = ["x", "n", "m", "p", "scaled", "left", "picked", "local", "inner", "outer", "double", "A"]


@pytest.mark.parametrize("names", [*([name] for name in RENAMES), RENAMES], ids=" ".join)
def test_no_kind_of_rename_shows(names):
    renames = [(rf"\b{name}\b", f"z_{name}") for name in names]
    difference = edited(*renames)
    assert not difference and not difference.details and not marked(difference)
    beside_a_change = edited(*renames, (r"R\.sin", "R.cos"))
    assert summary(beside_a_change) == [[], [], ["wave"]]
    assert [text.split(":")[0] for _, text in marked(beside_a_change) if text] == ["wave"]


def test_swapping_two_names_is_no_change():
    assert not edited((r"\b(left|right)\b", lambda name: {"left": "right", "right": "left"}[name[0]]))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("axis=1", "axis=0", ("call attribute", "the call attribute `axis` changed from 1 to 0")),
        (r"R\.sin", "R.cos", ("operator", "main.wave: R.sin became R.cos")),
        (
            r"\[1, 2, 3, 4\]",
            "[1, 2, 0, 0]",
            ("constant", "main.scaled: 2 of a constant's 4 elements changed"),
        ),
        (r"R\.add\(x, bias", "R.add(x, v", ("operands", "main.shifted: an operand changed from bias to v")),
        (r"float32\(2\)", "float32(3)", ("kernel", "double: the kernel's buffers or loops changed")),
        ('"level": 1', '"level": 2', ("module attribute", "`level` changed from 1 to 2")),
        ('"num_input": 1', '"num_input": 2', ("function attribute", "`num_input` changed from 1 to 2")),
        ('"llvm"', '"cuda"', ("global infos", "`vdevice` changed")),
        ("flag: R", "w: R.Object, flag: R", ("signature", "main: the parameter `w` was added")),
        (r"output\(scaled", "output(bias, scaled", ("layout", "a block's outputs")),
    ],
)
def test_each_difference_is_told_in_words(old, new, expected):
    difference = edited((old, new))
    [detail] = difference.details
    assert difference and detail.kind == expected[0] and expected[1] in repr(detail)
    assert repr(detail) in str(difference)
    assert [kind for kind, _ in marked(difference)] in (["changed"], ["removed", "added"])


def test_the_text_form():
    assert str(edited(("R.sin", "R.cos"), text=TEXT)).splitlines()[:3] == [
        "1 changed",
        "  * main.b: R.sin became R.cos",
        "@@ main @@",
    ]


@pytest.mark.parametrize("case", SUPPORTED, ids=str)
def test_one_edit_of_a_printed_module_is_one_change(case):
    module = wb.parse(case.text())
    text = module.script()
    assert not wb.diff(module, wb.parse(text))
    if " = R.add(" in text:
        difference = wb.diff(module, wb.parse(text.replace(" = R.add(", " = R.subtract(", 1)))
        assert (difference.added, difference.removed) == ([], [])
        [change] = difference.changed
        assert (change.before.value.op, change.after.value.op) == (R.add, R.subtract)
        assert difference.counterparts(change.after) == [change.before]


@pytest.mark.parametrize("seed", range(200))
def test_a_diff_is_false_exactly_when_modules_are_equal(seed):
    def program(shape, naming):
        names = ["x", "y", *naming.sample("abcdef", 3)]
        lines = [
            f"{names[i]} = R.{shape.choice(['exp', 'sin'])}({names[shape.randrange(i)]})" for i in (2, 3, 4)
        ]
        head = "@R.function\ndef main(x: R.Tensor((2,), 'float32'), y: R.Tensor((2,), 'float32')):"
        return wb.parse("\n    ".join([head, *lines, f"return {shape.choice(names)}"]))

    naming = random.Random(seed)
    a, b = (program(random.Random(seed + naming.randrange(2)), naming) for _ in range(2))
    difference = wb.diff(a, b)
    assert bool(difference) == (not wb.structural_equal(a, b)) == bool(marked(difference))


LAYER = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 4), "float32"), w: R.Tensor((4, 4), "float32")):
        with R.dataflow():
            first = R.exp(x)
            second = R.exp(x)
            total = R.add(first, second)
            out = R.matmul(total, w)
            R.output(out)
        return out
"""


def lowered(module, *names, passes=wb.transform):
    for name in names:
        module = getattr(passes, name)()(module)
    return module


def names_in(links):
    return [tuple([b.var.name for b in side] for side in (link.before, link.after)) for link in links]


def test_merging_is_many_to_one():
    module = wb.parse(LAYER)
    result = lowered(module, "EliminateCommonSubexpr", "CanonicalizeBindings", "DeadCodeElimination")
    for difference in wb.diff(module, result), wb.diff(module, wb.parse(result.script())):
        assert names_in(difference.merged) == [(["first", "second"], ["first"])]


def test_fusion_is_many_to_one_and_moves_bindings():
    module = lowered(wb.parse(LAYER), "LegalizeOps", "AnnotateTIROpPattern")
    difference = wb.diff(module, lowered(module, "FuseOps"))
    [(fused, [call])] = names_in(difference.merged)
    assert (sorted(fused), call) == (["first", "second", "total"], "total")
    assert [old.var.name for old in difference.counterparts(difference.merged[0].after[0])] == ["total"]
    assert sorted(old for [old], _ in names_in(difference.moved)) == ["first", "second", "total"]


def test_lowering_is_one_to_many():
    module = lowered(wb.parse(LAYER), "LegalizeOps", "ToNonDataflow", "RemovePurityChecking")
    difference = wb.diff(module, lowered(module, "CallTIRRewrite"))
    assert [link.before[0] for link in difference.split] == module["main"].body.bindings
    for link in difference.split:
        assert [difference.counterparts(new) for new in link.after] == [[], [], list(link.before)]
        assert all(difference.sources(new) == list(link.before) for new in link.after)


def test_tvms_dumps_align():
    steps = ["LegalizeOps", "ToNonDataflow", "RemovePurityChecking", "CallTIRRewrite"]
    dumps = [
        wb.parse(lowered(tvm.script.from_source(LAYER), *steps[:count], passes=tvm.relax.transform).script())
        for count in range(len(steps) + 1)
    ]
    for before, after in pairwise(dumps):
        difference = wb.diff(before, after)
        assert not difference.removed
        assert all(change.before.var.name == change.name for change in difference.changed)
    assert [link.before[0].var.name for link in difference.split] == ["first", "second", "total", "out"]


def test_tvms_fusion_is_traced_to_the_group_that_each_binding_went_into():
    text = LAYER.replace(
        "out = R.matmul(total, w)", "wide = R.matmul(total, w)\n            out = R.nn.relu(wide)"
    )
    before = lowered(
        tvm.script.from_source(text), "LegalizeOps", "AnnotateTIROpPattern", passes=tvm.relax.transform
    )
    difference = wb.diff(
        *(wb.parse(each.script()) for each in (before, tvm.relax.transform.FuseOps()(before)))
    )
    groups = [difference.sources(call) for call in difference.after["main"].body.bindings]
    assert [[group[0].var.name, *sorted(old.var.name for old in group[1:])] for group in groups] == [
        ["total", "first", "second"],
        ["out", "wide"],
    ]


def test_a_numbered_call_is_paired_with_the_name_of_the_output_that_tvm_allocates_for_it():
    text = LAYER.replace("first", "lv").replace("second", "lv1").replace("total", "lv2")
    names = "LegalizeOps", "ToNonDataflow", "RemovePurityChecking"
    before = lowered(tvm.script.from_source(text), *names, passes=tvm.relax.transform)
    after = tvm.relax.transform.CallTIRRewrite()(before)
    difference = wb.diff(wb.parse(before.script()), wb.parse(after.script()))
    assert (difference.removed, difference.merged) == ([], [])
    assert [link.before[0].var.name for link in difference.split] == ["lv", "lv1", "lv2", "out"]


def test_a_binding_of_another_module_is_refused():
    module = wb.parse(TEXT)
    with pytest.raises(wb.WorkbenchError, match="second module"):
        wb.diff(module, wb.parse(TEXT)).sources(module.body.bindings[0])


def test_a_pasted_inlining_pairs_the_call_with_the_callees_result():
    inlined = edited((r"b = R.sin\(a\)", "p = R.abs(a)\n    q = R.cos(p)"), (r"\(b,", "(q,"), text=TEXT)
    assert summary(inlined) == [["p"], [], ["q"]]
    assert names_in(inlined.split) == [(["b"], ["p", "q"])]
    assert inlined.counterparts(inlined.added[0].after) == []


def test_bindings_of_one_origin_that_change_one_for_one_are_neither_merged_nor_split():
    module = wb.parse(TEXT.replace("R.nn.softmax(b, axis=1)", "R.add(a, b)").replace('"n"', "4"))
    steps = wb.trace(wb.transform.vm_pipeline(), module).steps
    [difference] = [step.diff for step in steps if step.pass_name == "LowerRuntimeBuiltin"]
    kills = [each.before for each in difference.changed if each.before.value.op is R.memory.kill_tensor]
    assert [first.origin is second.origin for first, second in pairwise(kills)] == [True]
    assert (difference.merged, difference.split) == ([], [])
