import numpy as np
import pytest
import tvm
from corpus_cases import SUPPORTED
from tvm.relax import dpl

import workbench as wb
from workbench import transform
from workbench.script import relax as R
from workbench.transform import Mutator, is_op, rewrite_call, wildcard

SQUARE = 'R.Tensor((2, 2), "float32")'


def text_of(*lines, pure=True):
    head = f"def main(x: {SQUARE}, y: {SQUARE}, c: R.Tensor((), 'bool')):"
    return f"@R.function(pure={pure})\n" + "\n    ".join([head, *lines])


def names(function):
    return [binding.var.name for binding in function.body.bindings]


def fuse(function, patterns=transform, ops=R):
    a, b, c = (patterns.wildcard() for _ in range(3))
    pattern = patterns.is_op("relax.add")(patterns.is_op("relax.multiply")(a, b), c)
    return patterns.rewrite_call(
        pattern, lambda _, found: ops.ewise_fma(found[a], found[b], found[c]), function
    )


@pytest.mark.parametrize(
    "lines",
    [
        ["p = R.multiply(x, y)", "out = R.add(p, x)"],
        ["p = R.multiply(x, y)", "out = R.add(x, p)"],
        ["p = R.multiply(x, y)", "q = R.add(p, x)", "out = R.subtract(q, p)"],
        ["p = R.multiply(x, y)", "q = R.add(p, x)", "r = R.multiply(q, q)", "out = R.add(r, q)"],
        ["p = R.divide(x, y)", "out = R.add(p, x)"],
    ],
    ids="; ".join,
)
def test_rewrite_call_agrees_with_tvm(lines):
    text = text_of("with R.dataflow():", *(f"    {line}" for line in [*lines, "R.output(out)"]), "return out")
    theirs = fuse(tvm.script.from_source(text), dpl, tvm.relax.op)
    wb.assert_structural_equal(fuse(wb.parse(text)), wb.parse(theirs.script()))


def test_only_what_was_absorbed_is_removed():
    function = wb.parse(text_of("dead = R.exp(x)", "p = x * y", "q = p + x", "return q"))
    assert names(fuse(function)) == ["dead", "q"]
    [link] = wb.diff(function, fuse(function)).merged
    assert repr(link) == "q + p -> q"


@pytest.mark.parametrize(("other_arm", "kept"), [("R.exp(x)", ["r"]), ("R.exp(p)", ["p", "r"])])
def test_a_match_reaches_out_of_a_branch(other_arm, kept):
    function = wb.parse(
        text_of("p = x * y", "if c:", "    r = p + x", "else:", f"    r = {other_arm}", "return r")
    )
    result = fuse(function)
    wb.check_well_formed(result)
    assert names(result) == kept and "ewise_fma" in result.script()


def test_work_is_not_moved_past_a_side_effect():
    overwrite = "R.call_packed('overwrite', x, sinfo_args=R.Tuple())"
    function = wb.parse(text_of("p = x * y", overwrite, "q = p + x", "return q", pure=False))
    assert fuse(function) is function


def test_a_rewrite_that_matches_its_own_result_ends():
    a = wildcard()
    function = wb.parse(text_of("p = R.exp(x)", "return p"))
    assert len(names(rewrite_call(is_op(R.exp)(a), lambda _, found: R.exp(R.exp(found[a])), function))) == 2


ANY = wildcard()


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        (is_op("relax.add")(ANY, ANY), ["twice"]),
        (is_op("relax.add")(transform.is_const(), wildcard()), ["shifted"]),
        ((is_op("relax.sum") | is_op("relax.split"))(ANY), ["parts", "total"]),
        (is_op("relax.sum")(ANY).has_attr({"axis": [1]}), ["total"]),
        (is_op("relax.sum")(ANY).has_attr({"axis": [0]}), []),
        (wildcard().has_shape((1, 2)), ["top", "bottom"]),
        (wildcard().has_dtype("int8"), ["small"]),
        (is_op("relax.split")(ANY)[1], ["bottom"]),
        (is_op("relax.concat")(transform.is_tuple([ANY[1], ANY[0]])), ["swapped"]),
        (is_op("relax.concat")(transform.is_tuple([ANY[0], ANY[1]])), []),
    ],
)
def test_what_patterns_match(pattern, expected):
    lines = (
        "twice = x + x; shifted = x + R.const(1.0); parts = R.split(x, 2); top = parts[0]; bottom = parts[1]"
    )
    lines += "; swapped = R.concat((bottom, top)); total = R.sum(y, axis=1); small = R.astype(x, 'int8')"
    function, found = wb.parse(text_of(*lines.split("; "), "return x")), []
    assert rewrite_call(pattern, lambda expr, _: found.append(expr), function) is function
    assert [binding.var.name for binding in function.body.bindings if binding.value in found] == expected


def test_a_kernel_call_is_matched_in_a_function_apart_from_its_module():
    module = transform.LegalizeOps()(wb.parse(text_of("p = R.exp(x)", "q = R.sin(p)", "return q")))
    a = wildcard()
    result = rewrite_call(
        transform.is_call_tir("tir_exp", [a]), lambda _, found: R.abs(found[a]), module["main"]
    )
    assert [binding.value.op for binding in result.body.bindings] == [R.abs, R.call_tir]


@transform.function_pass
class AddBySubtracting(Mutator):
    def visit_call(self, call):
        if call.op is R.add and all(getattr(arg.struct_info, "dtype", "") == "float32" for arg in call.args):
            return R.subtract(call.args[0], self.emit(R.negative(call.args[1]), "negated"))
        return None


@pytest.mark.parametrize("case", SUPPORTED, ids=str)
def test_a_mutator_keeps_the_answers_and_shares_the_rest(case, apply_pass):
    module = wb.parse(case.text())
    assert Mutator().rewrite(module) is module
    case.check(wb.interpret(apply_pass(AddBySubtracting(), module)))


def test_a_mutator_looks_up_absorbs_and_adds_functions():
    helper = wb.parse(f"@R.function(private=True)\ndef same(t: {SQUARE}):\n    return t")

    class CancelNegations(Mutator):
        def visit_call(self, call):
            inner = self.lookup_binding(call.args[0])
            if call.op is R.negative and isinstance(inner, wb.Call) and inner.op is R.negative:
                self.absorb(call.args[0])
                return self.add_func(helper, "same")(inner.args[0])
            return None

    main = wb.parse(text_of("p = -x", "q = -p", "r = -q", "s = -r", "return s"))
    result = CancelNegations().rewrite(wb.IRModule({"main": main}))
    assert (list(result), names(result["main"])) == (["main", "same"], ["q", "s"])
    assert result["main"].body.bindings[0].origin.pass_name == "CancelNegations"
    x = np.eye(2, dtype="float32")
    np.testing.assert_array_equal(wb.interpret(result)["main"](x, x, np.array(True)), x)
    with pytest.raises(wb.WorkbenchError, match="whole module"):
        CancelNegations().rewrite(main)


def test_a_visitor_sees_every_depth():
    class Calls(transform.Visitor):
        def __init__(self):
            self.seen = []

        def visit_call(self, call):
            self.seen.append((call.op, getattr(self.lookup_binding(call.args[0]), "op", None)))

    calls = Calls()
    calls.visit(
        wb.parse(text_of("p = -x", "if c:", "    r = R.exp(p)", "else:", "    r = R.sin(y)", "return r"))
    )
    assert calls.seen == [(R.negative, None), (R.exp, R.negative), (R.sin, None)]
