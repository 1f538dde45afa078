"""Small inputs that stand for enormous ones are refused by name, and what is just inside a limit works."""

import re
import textwrap
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench import limits
from workbench.script import relax as R

PARAMS = 'x: R.Tensor((2,), "float32"), y: R.Tensor(("n",), "float32"), c: R.Tensor((), "bool")'


def function(body, before="", params=PARAMS):
    body = textwrap.indent(f"{body}\nreturn x", "    ")
    return f"{before}\n@R.function\ndef main({params}):\n{body}\n"


def kernel(body):
    return f"@T.prim_func\ndef k(A: T.Buffer((4,), 'int32')):\n{textwrap.indent(body, '    ')}\n"


def branches(depth):
    return function("if c:\n    x = x + x\n" + "elif c:\n    x = x + x\n" * (depth - 1) + "else:\n    x = -x")


def loops(depth):
    return kernel(f"for {', '.join(f'i{n}' for n in range(depth))} in T.grid({'1, ' * depth}):\n    A[0] = 1")


def tuples(depth):
    return function("x = (x,)\n" * depth)


def sums(depth):
    return function("z = R.prim_value(a)", "a = TypeVar('n')\n" + "a = a + 1\n" * depth)


def indices(depth):
    return kernel("a = T.meta_var(0)\n" + "a = T.meta_var(A[a])\n" * depth + "A[0] = a")


def ranks(rank):
    return function(f"z = R.zeros({(1,) * rank}, 'int8')")


def past(limit):
    return pytest.raises(
        wb.WorkbenchError, match=re.escape(f"{limit.what} is past the limit of {limit.most:,}")
    )


def test_the_documented_table_is_true():
    text = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    documented = re.findall(r"^\| (.*?) \| ([\d,]+) \|$", text, re.MULTILINE)
    stated = [each for each in vars(limits).values() if isinstance(each, limits.Limit)]
    assert documented == [(each.what[0].upper() + each.what[1:], f"{each.most:,}") for each in stated]


@pytest.mark.parametrize(
    ("limit", "text_of"),
    [
        (limits.SCOPE_DEPTH, branches),
        (limits.SCOPE_DEPTH, loops),
        (limits.TUPLE_DEPTH, tuples),
        (limits.SCALAR_DEPTH, sums),
        (limits.INDEX_DEPTH, indices),
        (limits.RANK, ranks),
    ],
)
def test_a_limit_is_exact(limit, text_of, tmp_path):
    most = limit.most - (text_of is tuples)  # the function's own type is a level
    parsed = wb.parse(text_of(most))
    wb.check_well_formed(parsed)
    wb.assert_structural_equal(wb.parse(parsed.script()), parsed)
    wb.save(parsed, tmp_path / "deep")
    assert wb.load(tmp_path / "deep").script()
    with past(limit):
        wb.parse(text_of(limit.most + 1))


def test_the_deepest_branches_run():
    program = wb.interpret(wb.parse(branches(limits.SCOPE_DEPTH.most)))
    ones = np.ones(2, "float32")
    np.testing.assert_array_equal(program["main"](ones, ones, np.array(False)), -ones)


BOMBS = {
    "a tower of powers": (limits.INTEGER_BITS, function("z = R.prim_value(2 ** 10 ** 10)")),
    "a shift": (limits.INTEGER_BITS, function("z = R.prim_value(1 << 10 ** 10)")),
    "squared numbers": (limits.INTEGER_BITS, function("pass", "a = 3\n" + "a = a * a\n" * 50)),
    "a long literal": (limits.INTEGER_BITS, function(f"z = R.prim_value(0x{'f' * 10_000})")),
    "doubled lists": (limits.REPEATED_ITEMS, function("z = R.const(a)", "a = 1\n" + "a = [a, a]\n" * 50)),
    "doubled calls": (
        limits.REPEATED_ITEMS,
        function("z = a", "a = R.const(1)\n" + "a = R.add(a, a)\n" * 50),
    ),
    "doubled tuples": (limits.TYPE_PARTS, function("x = (x, x)\n" * 50)),
    "doubled types": (
        limits.TYPE_PARTS,
        function("pass", "a = R.Tensor\n" + "a = R.Callable((a,), a)\n" * 50),
    ),
    "doubled sums": (limits.SCALAR_PARTS, function("pass", "a = TypeVar('n')\n" + "a = a + a\n" * 50)),
    "doubled operands": (limits.SCALAR_PARTS, kernel(f"A[0] = {'T.abs(' * 50}A[0]{')' * 50}")),
    "halved sizes": (limits.SIZE_PARTS, function("y = R.split(y, 2)[1]\n" * 50)),
    "squared sizes": (limits.SIZE, function("x = R.flatten(R.outer(x, x))\n" * 50)),
    "squared symbols": (limits.SCALAR_DEPTH, function("y = R.flatten(R.outer(y, y))\n" * 50)),
    "squared sums": (
        limits.SIZE_TERMS,
        function("z = R.flatten(R.zeros((a,), 'int8'))", "a = TypeVar('n') + 1\n" + "a = a * a\n" * 10),
    ),
    "a rank": (limits.RANK, function("z = R.match_cast(x, R.Tensor(ndim=10 ** 9))")),
    "an inferred rank": (limits.RANK, function("z = R.tensor_to_shape(R.zeros((10 ** 9,), 'int64'))")),
    "a split": (limits.SPLIT_PARTS, function("z = R.split(y, 10 ** 9)")),
    "a range": (limits.MESH_DEVICES, function("z = R.const(I.Range(10 ** 12))")),
    "a mesh": (limits.MESH_DEVICES, function("pass", "mesh = R.device_mesh((10 ** 6, 10 ** 6), [0])")),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_text_cannot_stand_for_a_huge_one(name):
    limit, text = BOMBS[name]
    with past(limit):
        wb.parse(text)


REFUSED = {
    "a repeated list": ("not on this list", function("z = R.const([0] * 10 ** 9)")),
    "an endless lambda": ("cannot call a lambda", function("z = f(f)", "f = lambda g: g(g)")),
    "a buffer as a list": ("not iterable", kernel("T.Buffer((1,), strides=A)")),
    "a type as a list": ("not iterable", kernel("T.Buffer((1,), strides=T.let)")),
    "a device in a target": (
        "target's options",
        function("pass", "a = T.target({'kind': 'c', 'a': I.vdevice()})"),
    ),
    "a function without a name": ("name is a string", function("z = R.ExternFunc(x)")),
    "brackets": ("too many nested", function(f"z = {'(' * 1000}x{')' * 1000}")),
    "a long sum": ("nested too deeply", function(f"z = {' + '.join('x' * 1000)}")),
    "signs": ("nested too deeply|too complex", function(f"z = {'-' * 100_000}x")),
    "signs in a size": ("as a size", function(f"z = R.zeros(('{'-' * 100_000}n',), 'int8')")),
    "nested metadata": ("metadata is damaged", function("pass", f"a = tvm.ir.load_json('{'[' * 100_000}')")),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_would_never_end_or_print_is_refused(name):
    complaint, text = REFUSED[name]
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.parse(text)


def test_constants_do_not_count_as_code(monkeypatch, tmp_path):
    weights = np.random.default_rng(0).normal(size=10_000).round(2).tolist()
    text = wb.parse(function(f"z = R.const({weights})")).script()
    monkeypatch.setattr(limits, "CODE_LENGTH", replace(limits.CODE_LENGTH, most=5000))
    assert wb.parse(text).script() == text
    with past(limits.CODE_LENGTH):
        wb.parse(function("x = x + x\n" * 1000))

    monkeypatch.setattr(limits, "TEXT_LENGTH", replace(limits.TEXT_LENGTH, most=len(text) - 1))
    (tmp_path / "long.py").write_text(text)
    for read, given in ((wb.parse, text), (wb.load, tmp_path / "long.py")):
        with past(limits.TEXT_LENGTH):
            read(given)


@pytest.mark.parametrize("runner", [wb.interpret, wb.compile])
@pytest.mark.parametrize("shape", ["(2 ** 25, 2 ** 25)", "(n * 2 ** 24, 2 ** 25)"])
def test_a_petabyte_is_not_allocated(runner, shape):
    text = function(f"x = R.sum(R.ones({shape}, 'float32'))", params='x: R.Tensor(("n",), "float32")')
    with past(limits.TENSOR_BYTES):
        runner(wb.parse(text))["main"](np.ones(2, "float32"))


@pytest.mark.parametrize("runner", [wb.interpret, wb.compile])
def test_memory_that_runs_out_is_our_error(runner):
    text = f"""
    @I.ir_module
    class Module:
        @T.prim_func
        def k(A: T.Buffer((2,), "int64"), B: T.Buffer((2,), "float32")):
            scratch = T.alloc_buffer((T.int64({2**55}),), "float32")
            for i in range(2):
                scratch[A[i]] = 1.0
            for i in range(2):
                B[i] = scratch[A[i] + 1]

        @R.function
        def main(x: R.Tensor((2,), "int64")):
            return R.call_tir(Module.k, (x,), out_ty=R.Tensor((2,), "float32"))
    """
    with pytest.raises(wb.WorkbenchError, match="ran out of memory"):
        runner(wb.parse(text))["main"](np.arange(2))


def test_a_huge_mesh_is_not_simulated():
    count = 2 * limits.SIMULATED_DEVICES.most
    module = wb.parse(f"""
    @I.ir_module
    class Module:
        I.module_global_infos({{"mesh": [R.device_mesh(({count},), I.Range({count}))]}})

        @R.function
        def main(x: R.DTensor(({count},), "float32", "mesh[0]", "S[0]")):
            return R.exp(x)
    """)
    with past(limits.SIMULATED_DEVICES):
        wb.interpret(wb.transform.LowerDistIR()(module))["main"](np.ones(count, "float32"))
    with pytest.raises(wb.WorkbenchError, match="devices"):
        wb.compile(module)["main"](np.ones(count, "float32"))


def test_endless_recursion_ends(monkeypatch):
    monkeypatch.setattr(limits, "CALL_DEPTH", replace(limits.CALL_DEPTH, most=2000))
    module = wb.parse("""
    @I.ir_module
    class Module:
        @R.function
        def main(x: R.Tensor) -> R.Tensor:
            return Module.main(x)
    """)
    with past(limits.CALL_DEPTH):
        wb.interpret(module)["main"](np.ones(1))


@pytest.mark.parametrize(
    "call",
    [
        f"R.ones(({limits.FOLDED_ELEMENTS.most + 1},), 'int8')",
        f"R.tile(R.const([1], 'int8'), {limits.FOLDED_BYTES.most + 1})",
        "R.broadcast_to(R.const(1), (10 ** 9, 10 ** 9))",
    ],
)
def test_a_large_result_is_left_unfolded(call):
    module = wb.IRModule({"main": wb.parse(function(f"x = {call}"))})
    wb.assert_structural_equal(wb.transform.FoldConstant()(module), module)


@pytest.mark.parametrize(("limit", "width", "depth"), [("SAVED_DEPTH", 1, 5000), ("SAVED_NODES", 2, 50)])
def test_a_file_cannot_stand_for_a_huge_module(limit, width, depth, tmp_path, monkeypatch):
    main, value = wb.parse(function("pass")), R.const(1)
    for _ in range(depth):
        value = wb.Tuple((value,) * width)
    module = wb.IRModule({"main": main.with_attr("huge", value)})
    with monkeypatch.context() as lifted:
        lifted.setattr(limits, limit, replace(getattr(limits, limit), most=2**100))
        wb.save(module, tmp_path / "huge")
    with past(getattr(limits, limit)):
        wb.load(tmp_path / "huge")
