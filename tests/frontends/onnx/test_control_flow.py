"""Loop, Scan, sequences and optionals against ONNX Runtime."""

import numpy as np
import pytest
from corpus_cases import assert_same
from frontends.onnx.onnx_models import model_of, on_runtime
from ops.harness import FULL_SWEEP
from tvm_oracle import to_tvm

import workbench as wb

X = np.float32([[1, 2, 3], [4, 5, 6]])
CONSTANTS = " ".join(
    f"c{n} = Constant<value_int = {n}>() v{n} = Constant<value_ints = [{n}]>()" for n in range(4)
)


def graph(body, outputs="y", inputs=""):
    return model_of(f"g (float[n, 3] x{inputs}) => ({outputs}) {{ {CONSTANTS} {body} }}", 21)


def check(model, *input_lists, on_jax=False):
    module = wb.from_onnx(model)
    wb.check_well_formed(module)
    programs = [wb.interpret(wb.parse(module.script())), *[wb.compile(module)] * (on_jax or FULL_SWEEP)]
    for inputs in input_lists or [[X]]:
        for program in programs:
            assert_same(program["main"](*inputs), on_runtime(model, inputs))
    to_tvm(module)
    return module


def doubling(limit="count", start="go", again="Identity(on)"):
    return graph(
        f"""y, all = Loop({limit}, {start}, x)
        <body = step (int64 i, bool on, float[n, 3] h) => (bool next, new, out) {{
            new = Add(h, x)  f = Cast<to = 1>(i)  out = Mul(h, f)
            most = ReduceMax<keepdims = 0>(new)  bound = Constant<value_float = 20.0>()
            next = {again}
        }}>""",
        "y, all",
        ", int64 count, bool go",
    )


@pytest.mark.sliced(first=3, second=1)
@pytest.mark.parametrize(
    ("limit", "start", "again"),
    [
        ("count", "go", "Identity(on)"),
        ("c3", '""', "Constant<value = bool {1}>()"),
        ("count", "go", "Less(most, bound)"),
        ('""', "go", "Less(most, bound)"),
        ("count", '""', "Less(most, bound)"),
    ],
)
def test_loops_end_by_count_or_by_condition(limit, start, again):
    calls = ([X, np.array(count), np.array(True)] for count in (2, 7))
    check(doubling(limit, start, again), *calls, on_jax=limit == '""')


@pytest.mark.parametrize(("count", "go"), [(0, True), (-1, True), (3, False)])
def test_a_loop_of_no_steps(count, go):
    y, stacked = wb.interpret(wb.from_onnx(doubling()))["main"](X, np.array(count), np.array(go))
    assert (y.tolist(), stacked.shape) == (X.tolist(), (0, 2, 3))


def test_a_carried_value_grows_and_an_outputs_shape_comes_from_data():
    body = """y, all = Loop(c3, "", x) <body = step (int64 i, bool on, h) => (bool next, new, column) {
        next = Identity(on)  from = Unsqueeze(i, v0)  to = Add(from, v1)
        column = Slice(x, from, to, v1)  new = Concat<axis = 1>(h, column)
    }>"""
    check(graph(body, "y, all"), on_jax=True)


def test_scan_along_any_axis_in_either_direction():
    body = """start = ReduceSum<keepdims = 0>(x, v1)
    y, a, b = Scan(start, x, x) <
        num_scan_inputs = 2, scan_input_axes = [1, -1], scan_input_directions = [0, 1],
        scan_output_axes = [-1, 0], scan_output_directions = [1, 0],
        body = step (float[n] h, float[n] p, float[n] q) => (float[n] new, float[n] u, float[n] w) {
            u = Mul(h, p)  new = Sub(u, q)  w = Neg(new)
        }>"""
    check(graph(body, "y, a, b"))


@pytest.mark.sliced(first=2, second=0)
@pytest.mark.parametrize("start", ["SequenceEmpty()", "SequenceConstruct(first)"])
@pytest.mark.parametrize("options", ["axis = -1", "axis = 1, new_axis = 1"])
def test_a_list_that_a_loop_appends_to(start, options):
    body = f"""rows = SplitToSequence(x)  count = SequenceLength(rows)
    first = SequenceAt(rows, c0)  empty = {start}
    full = Loop(count, "", empty)
    <body = step (int64 i, bool on, seq(float) old) => (bool next, seq(float) new) {{
        next = Identity(on)  row = SequenceAt(rows, i)  twice = Add(row, row)
        new = SequenceInsert(old, twice)
    }}>
    longer = SequenceInsert(full, first)
    y = ConcatFromSequence<{options}>(longer)"""
    check(graph(body), [X], [X[:1]])


def test_sequences_through_branches_maps_and_optionals():
    body = """parts = SplitToSequence<axis = 1>(x, c2)  more = SequenceInsert(parts, x, c1)
    negated = SequenceMap(more) <body = each (float[] a) => (float[] b) { b = Neg(a) }>
    chosen = If(go) <
        then_branch = yes () => (seq(float) p) { p = SequenceErase(more, c0) },
        else_branch = no () => (seq(float) q) { q = SequenceErase(negated) }>
    held = Optional(chosen)  back = OptionalGetElement(held)  y = ConcatFromSequence<axis = 1>(back)
    nothing = Optional<type = float[2]>()  has = OptionalHasElement(nothing)"""
    check(graph(body, "y, has", ", bool go"), [X, np.array(True)], [X, np.array(False)])


def test_a_sequence_is_returned_as_a_tuple():
    module = wb.from_onnx(graph("y = SplitToSequence<axis = 1, keepdims = 0>(x)"))
    assert_same(wb.interpret(module)["main"](X), tuple(X.T))


@pytest.mark.parametrize(
    ("body", "says"),
    [
        ("y = SplitToSequence(x)", "length of this sequence must be known"),
        ("s = SequenceConstruct(x) y = Relu(s)", "must be a tensor"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, c1)", "length 1 has no position 1"),
        (
            """s = SequenceConstruct(x, x)
            y = Loop(c1, "", s)
            <body = b (int64 i, bool on, old) => (on, new) { new = SequenceErase(old) }>""",
            "the length of a sequence",
        ),
    ],
)
def test_refusals(body, says):
    with pytest.raises(wb.WorkbenchError, match=says):
        wb.from_onnx(graph(body))


def test_a_refusal_inside_a_loop_has_no_knock_on_errors():
    body = 'z = Loop(c1, "", x) <body = b (int64 i, bool on, h) => (on, new) { new = Odd(h) }> y = Relu(z)'
    with pytest.raises(wb.UnsupportedError) as caught:
        wb.from_onnx(graph(body))
    assert caught.value.message.splitlines()[1:] == ["  Odd: the operator is not supported (Odd_0)"]
