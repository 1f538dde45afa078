"""All that TVM prints of a kernel opens, prints, diffs and saves, and TVM reads back the same kernel."""

import pickle

import numpy as np
import pytest
import tvm
from script.kernel_samples import SAMPLES, sample
from tvm import s_tir, te, tirx, topi
from tvm.s_tir import dlight

import workbench as wb
from workbench import tir
from workbench.script import tir as T
from workbench.script.ir_builder import IRBuilder


def read_by_tvm(text):
    return tvm.script.from_source(text, check_well_formed=False)


def assert_survives(subject, folder):
    """Printing, pickling, saving and renewing its names all leave `subject` as it is."""
    module = subject if isinstance(subject, wb.IRModule) else wb.IRModule({"f": subject})
    wb.save(module, folder / "saved.wb")
    renewed = module.with_functions({name: tir.renew_defs(module[name]) for name in module})
    text = module.script()
    for copy in (wb.parse(text), pickle.loads(pickle.dumps(module)), wb.load(folder / "saved.wb"), renewed):
        wb.assert_structural_equal(copy, module)
        assert copy.script() == text


@pytest.mark.parametrize("name", SAMPLES)
def test_tvm_reads_what_is_printed_as_the_kernel_that_it_wrote(name, tmp_path):
    theirs = read_by_tvm(sample(name))
    for text in (sample(name), theirs.script()):
        ours = wb.parse(text)
        assert ours.unparsed is None
        tvm.ir.assert_structural_equal(read_by_tvm(ours.script()), read_by_tvm(text), True)
        assert_survives(ours, tmp_path)


@pytest.mark.parametrize("name", ["vectors", "jumps and variables", "calls"])
def test_a_kernel_that_is_not_schedulable_stays_so(name):
    text = read_by_tvm(sample(name, "private=True")).script()
    tvm.ir.assert_structural_equal(read_by_tvm(wb.parse(text).script()), read_by_tvm(text), True)


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("let", "T.likely(i < 3)", "i < 3"),
        ("let", "A[i] * T.float32(2)", "A[i]"),
        ("strides", "(s, 1)", "(s, 2)"),
        ("vectors", "[0, 1, 4, 5]", "[0, 1, 4, 6]"),
        ("aliases", "elem_offset=1", "elem_offset=2"),
        ("threads", "x + y", "x * y"),
        ("threads", "tvm_warp_shuffle", "tvm_warp_shuffle_up"),
        ("threads", '"pragma_unroll_explicit": 1', '"pragma_unroll_explicit": 0'),
        ("wmma", "row_major", "col_major"),
        ("calls", "cbrtf", "sqrtf"),
        ("calls", "ValueError", "TypeError"),
        ("jumps and variables", "continue", "break"),
    ],
)
def test_each_part_counts_in_equality(name, old, new):
    assert not wb.structural_equal(wb.parse(sample(name)), wb.parse(sample(name).replace(old, new)))


def _lone(*tensors):
    return tvm.IRModule({"main": te.create_prim_func(list(tensors)).with_attr("global_symbol", "main")})


def _softmax():
    x = te.placeholder((tirx.Var("n", "int64"), tirx.IntImm("int64", 64)), "float32", "x")
    return dlight.ApplyDefaultSchedule(dlight.gpu.GeneralReduction())(_lone(x, topi.nn.softmax(x)))


def _vectorized():
    x = te.placeholder((8, 16), "bfloat16", "x")
    schedule = s_tir.Schedule(_lone(x, te.compute(x.shape, lambda i, j: x[i, 15 - j] * x[i, 0], "y")))
    rows, columns = schedule.get_loops(schedule.get_sblock("y"))
    schedule.parallel(rows)
    schedule.vectorize(schedule.split(columns, [None, 4])[1])
    return schedule.mod


def _sort():
    x = te.placeholder((2, 8), "float32", "x")
    return _lone(x, topi.sort(x))


def build_stages(make, kind):
    """The text of each stage that differs from the last, as TVM builds the kernel that `make` returns."""
    texts = []

    @tvm.instrument.pass_instrument
    class Recorder:
        def run_after_pass(self, module, info):
            texts.extend([module.script(show_meta=True)] * bool(module.functions))

    limits = {"arch": "sm_80", "max_shared_memory_per_block": 49152, "max_threads_per_block": 1024}
    with tvm.target.Target({"kind": kind, **(limits if kind == "cuda" else {})}, host="llvm") as target:
        module = tirx.transform.BindTarget(target)(make())
        pipeline, finish_host, finish_device = tirx.get_tir_pipeline("s_tir")
        with tvm.transform.PassContext(instruments=[Recorder()]):
            module = pipeline(module)
            for finish, is_host in ((finish_host, True), (finish_device, False)):
                part = tirx.transform.Filter(
                    lambda f, x=is_host: (f.attrs["target"].kind.name == "llvm") == x
                )
                finish()(part(module))
    return list(dict.fromkeys(texts))


@pytest.mark.sliced(first=1, second=1)
@pytest.mark.parametrize(("make", "kind"), [(_softmax, "cuda"), (_vectorized, "llvm"), (_sort, "llvm")])
def test_every_stage_of_a_kernel_build_opens(make, kind, tmp_path):
    texts = build_stages(make, kind)
    stages = [wb.parse(text) for text in texts]
    assert any("tvm_struct_get" in text for text in texts)
    assert not any(stage[name].unparsed for stage in stages for name in stage)
    for text, stage in list(zip(texts, stages, strict=True))[::3]:
        if "tvm_struct_get" not in text:  # TVM cannot read its own text from MakePackedAPI on
            tvm.ir.assert_structural_equal(read_by_tvm(stage.script()), read_by_tvm(text), True)
        else:
            read_by_tvm(stage.script())
    for stage in stages[-2:]:
        assert_survives(stage, tmp_path)
    assert wb.diff(stages[0], stages[-1])


def test_a_fragment_that_is_allocated_inside_its_attributes_outlives_them():
    kernel = wb.parse("""
@T.prim_func(s_tir=True)
def f():
    C = T.Buffer((256,), "float16", scope="wmma.accumulator")
    with T.attr(C, "fragment_layout", "row_major"):
        T.attr(C, "fragment_shape", "16, 16, 16")
        C = T.alloc_buffer((256,), "float16", scope="wmma.accumulator")
    T.tvm_fill_fragment(C.data, 16, 16, 16, 0, T.float32(0.0))
""")
    allocation, attribute, fill = kernel.body
    assert allocation.buffer is attribute.node is fill.value.args[0].buffer


def test_tvm_reads_an_atomic_addition_that_it_prints_but_cannot_read():
    theirs = read_by_tvm("""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((2,), "int32")):
    with T.sblock("", no_realize=True):
        T.reads()
        T.writes()
        T.evaluate(T.call_intrin("int32", "tirx.atomic_add", T.address_of(A[0]), A[1]))
""")
    printed = wb.parse(theirs.script()).script()
    tvm.ir.assert_structural_equal(read_by_tvm(printed), theirs)
    assert wb.parse(printed).script() == printed


def test_a_thread_may_be_named_by_an_attribute_before_its_launch(tmp_path):
    kernel = wb.parse("""
@T.prim_func(s_tir=True)
def f(A: T.Buffer((10,), "int64")):
    blockIdx_y = T.int64()
    T.attr(blockIdx_y, "pragma_auto_unroll_max_step", 256)
    T.launch_thread(blockIdx_y, T.int64(10))
    A[blockIdx_y] = blockIdx_y
""")
    assert kernel.body[0].body[0].thread == "blockIdx.y"
    assert read_by_tvm(kernel.script()).body.body.node.thread_tag == "blockIdx.y"
    assert_survives(kernel, tmp_path)


def test_axis_separators_of_older_releases_are_kept():
    kernel = wb.parse('@T.prim_func\ndef f(A: T.Buffer((2, 2), "int32", axis_separators=[1])):\n A[1, 0] = 7')
    assert wb.parse(kernel.script()).params[0].axis_separators == (1,)


def test_frames_write_the_same_kernel_as_text():
    with IRBuilder() as builder, T.prim_func():
        T.func_name("f")
        A = T.arg("A", T.Buffer((4, 8), "float32"))
        T.func_ret(T.int32)
        Flat = T.decl_buffer((32,), "float32", data=A.data)
        with T.launch_thread("threadIdx.x", 8) as tx, T.attr(0, "hint", 1):
            x = T.float32()
            T.buffer_store(Flat, T.Let(x * x, where=[(x, Flat[tx])]), [tx])
            T.tvm_storage_sync("shared")
            T.buffer_store(Flat, Flat[T.Ramp(tx * 4, 1, 4)] * 2.0, [slice(tx * 4, tx * 4 + 4)])
            T.evaluate(T.call_extern("int32", "log", T.address_of(Flat[tx])))
        T.Return(0)
    text = """
@T.prim_func(s_tir=True)
def f(A: T.Buffer((4, 8), "float32")) -> T.int32:
    Flat = T.decl_buffer((32,), "float32", data=A.data)
    with T.launch_thread("threadIdx.x", 8) as tx:
        T.attr(0, "hint", 1)
        x = T.float32()
        Flat[tx] = T.Let(x * x, where={x: Flat[tx]})
        T.tvm_storage_sync("shared")
        Flat[tx * 4 : tx * 4 + 4] = Flat[tx * 4 : tx * 4 + 4] * T.Broadcast(T.float32(2), 4)
        T.call_extern("int32", "log", T.address_of(Flat[tx]))
    return 0
"""
    wb.assert_structural_equal(builder.get(), wb.parse(text))


# Macros


def run(kernel, *arrays):
    wb.interpret(wb.IRModule({"f": kernel}))["f"](*arrays)


def test_macros_are_expanded_where_they_are_called():
    kernel = wb.parse("""
@T.macro
def fill(buffer, value=3, twice=False):
    for i in range(buffer.shape[0]):
        buffer[i] = value
        if twice:
            buffer[i] *= 2

@T.prim_func(s_tir=True)
def f(A: T.Buffer((2,), "int32"), B: T.Buffer((3,), "int32")):
    count: T.int32 = 0

    @T.inline
    def add(amount):
        count = count + amount

    add(2)
    add(3)
    fill(A)
    fill(B, count, twice=True)
""")
    run(kernel, a := np.zeros(2, "int32"), b := np.zeros(3, "int32"))
    assert (a.tolist(), b.tolist()) == ([3, 3], [10, 10, 10])


def test_a_decorated_macro_sees_the_names_around_its_definition():
    step = 5

    @T.inline
    def bump(scalar):
        scalar += step

    @T.macro(hygienic=False)
    def store_total():
        A[0] = total  # noqa: F821

    @T.prim_func(s_tir=True)
    def f(A: T.Buffer((1,), "int32")):
        total: T.int32 = 1
        step: T.let = 100  # noqa: F841
        bump(total)
        store_total()

    run(f, a := np.zeros(1, "int32"))
    assert a.tolist() == [6]


def test_the_frames_of_a_workspace_can_call_a_macro():
    @T.macro
    def count(buffer):
        for i in range(buffer.shape[0]):
            buffer[i] = i

    ws = wb.Workspace()
    with ws, T.prim_func():
        T.func_name("f")
        count(T.arg("A", T.Buffer((3,), "int32")))
    run(ws.module["f"], a := np.zeros(3, "int32"))
    assert a.tolist() == [0, 1, 2]


def test_macros_that_call_each_other_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(wb.limits, "REPEATED_ITEMS", wb.limits.Limit("the number of repeats", 2000))
    doubling = "".join(f"@T.macro\ndef m{n + 1}():\n m{n}()\n m{n}()\n" for n in range(40))
    with pytest.raises(wb.WorkbenchError, match="past the limit"):
        wb.parse(f"@T.macro\ndef m0():\n pass\n{doubling}@T.prim_func\ndef f():\n m40()")


# Mistakes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("A[0] = T.expp(A[1])", "Did you mean T.exp"),
        ('T.tvm_storage_synch("shared")', "Did you mean T.tvm_storage_sync"),
        ("A[0] = T.my_intrinsic(missing)", "`missing` is not defined"),
        ("break", "must be inside a loop"),
        ("A[0:4] = A[0:2]", "cannot stand for a float32x4"),
        ('A[0] = T.reinterpret("float16", A[1])', "not as wide as float16"),
        ("A[0] = T.Shuffle([A[0:2]], [2])", "only 2 lanes"),
        ('B = T.decl_buffer((2,), "float32", data=A[0])', "is a pointer"),
        ("B = T.alloc_buffer((2, 2), strides=(1,))", "needs 2 strides"),
        ("T.launch_thread(A, 4)", "needs a thread"),
        ("T.attr(0)", "a node, a key and a value"),
    ],
)
def test_mistakes_are_shown_at_their_line(line, message):
    with pytest.raises(wb.WorkbenchError, match=message) as raised:
        wb.parse(f'@T.prim_func\ndef f(A: T.Buffer((8,), "float32")):\n    A[0] = 0\n    {line}')
    assert raised.value.location.line == 4
