"""Programs with explicit memory: storage aliases, kills end variables, and the builtins run."""

import random

import jax
import numpy as np
import pytest
from corpus_cases import Case, assert_same

import workbench as wb
from workbench.runtime import partition

TEMPLATE = """
@I.ir_module
class Module:
    I.module_global_infos({"vdevice": [I.vdevice("llvm", 0), I.vdevice("llvm", 5)]})

    @T.prim_func(private=True)
    def double(a: T.Buffer((4,), "float32"), out: T.Buffer((4,), "float32")):
        for i in range(4):
            out[i] = a[i] * T.float32(2)

    @T.prim_func(private=True)
    def reverse(a: T.Buffer((4,), "float32"), out: T.Buffer((4,), "float32")):
        for i in range(4):
            out[i] = a[3 - i]

    @R.function(pure=False, private=True)
    def double_in_place(t: R.Tensor((4,), "float32")):
        Module.double(t, t)
        return R.tuple()

    @R.function(pure=False)
    def main(x: R.Tensor((4,), "float32"), flag: R.Tensor((), "bool")):
        cls = Module
        storage = R.memory.alloc_storage(R.shape([24]), 0, "global", "float32")
        a = R.memory.alloc_tensor(storage, 0, R.shape([4]), "float32")
%s
"""
X = np.array([1, 2, 3, 4], "float32")


@pytest.fixture(params=["numpy", "jax", "jax, cut everywhere"])
def run(request, monkeypatch):
    if "cut" in request.param:
        monkeypatch.setattr(partition, "MAX_SEGMENT_BINDINGS", 0)
    executor = wb.interpret if request.param == "numpy" else wb.compile
    return lambda *lines, flag=True: executor(module_of(*lines))["main"](X, np.array(flag))


def module_of(*lines):
    return wb.parse(TEMPLATE % "\n".join(" " * 8 + line for line in lines))


def tensor(name, offset=0, size=4, dtype="float32"):
    return f'{name} = R.memory.alloc_tensor(storage, {offset}, R.shape([{size}]), "{dtype}")'


def test_reusing_storage_under_a_live_view_changes_its_numbers(run):
    result = run(
        "cls.double(x, a)", "view = R.reshape(a, (2, 2))", tensor("b"), "cls.reverse(x, b)", "return view"
    )
    assert_same(result, X[::-1].reshape(2, 2))


def test_a_write_is_seen_through_tuples_casts_branches_calls_and_closures(run):
    result = run(
        "pair = (a, x)",
        'cast = R.match_cast(pair[0], R.Tensor(("n",), "float32"))',
        "if flag:",
        "    chosen = cast",
        "else:",
        "    chosen = x",
        "cls.double(x, a)",
        'bound = R.call_packed("vm.builtin.make_closure", cls.double_in_place, a, ty_args=R.Object)',
        'R.call_builtin_with_ctx("vm.builtin.invoke_closure", (bound,), ty_args=R.Object)',
        "cls.double_in_place(a)",
        "return R.negative(chosen)",
    )
    assert_same(result, -8 * X)


def test_writing_to_an_argument_leaves_the_callers_array_alone(run):
    assert_same(run("alias = R.reshape(x, (4, 1))", "cls.double(x, x)", "return alias"), 2 * X[:, None])
    assert X.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(4))
def test_overlapping_tensors_read_the_bytes_that_numpy_would(run, seed):
    rng, memory, lines = random.Random(seed), np.zeros(24, "uint8"), []
    for step, kernel in enumerate(rng.choices(["double", "reverse"], k=3)):
        offset = rng.choice([0, 4, 8])
        lines += [tensor(f"t{step}", offset), f"cls.{kernel}(x, t{step})"]
        memory[offset : offset + 16] = (2 * X if kernel == "double" else X[::-1].copy()).view("uint8")
    dtype = rng.choice(["int16", "uint8", "int64"])
    lines += [tensor("whole", 0, 24 // np.dtype(dtype).itemsize, dtype), "return whole"]
    assert_same(run(*lines), memory.view(dtype))


@pytest.mark.parametrize(("kernel", "offset"), [("reverse", 0), ("double", 4)])
def test_a_kernel_whose_output_overlaps_its_input_is_refused(run, kernel, offset):
    with pytest.raises(wb.WorkbenchError, match=rf"`{kernel}` writes to `out`.* also given as `a`"):
        run("cls.double(x, a)", tensor("b", offset), f"cls.{kernel}(a, b)", "return b")


def test_a_tensor_must_fit_its_storage(run):
    with pytest.raises(wb.WorkbenchError, match="needs bytes 12 to 28, but its storage has 24"):
        run(tensor("b", 12), "return b")


def test_a_use_after_a_kill_names_both_bindings(run):
    with pytest.raises(
        wb.WorkbenchError, match=r"`a` is used after `end` .*line 27.* in `late = R.exp\(a\)`"
    ):
        run("cls.double(x, a)", "end = R.memory.kill_tensor(a)", "late = R.exp(a)", "return late")
    with pytest.raises(wb.WorkbenchError, match="`storage` is used after"):
        run("R.vm.kill_object(storage)", tensor("b"), "return b")
    with pytest.raises(wb.WorkbenchError, match="`a` is used after"):
        run("R.vm.kill_object(a)", "return a")


def test_a_kill_in_a_branch_counts_only_if_the_branch_is_taken(run):
    lines = ("if flag:", "    R.vm.kill_object(a)", "    y = x", "else:", "    y = x", "return R.add(a, y)")
    assert_same(run(*lines, flag=False), X)
    with pytest.raises(wb.WorkbenchError, match="`a` is used after"):
        run(*lines)


def test_a_packed_function_writes_only_to_allocated_tensors(run):
    assert_same(run('R.call_packed("corpus.copy_plus_one", x, a, ty_args=R.Tuple)', "return a"), X + 1)
    with pytest.raises(ValueError, match="read-only"):
        run('R.call_packed("corpus.copy_plus_one", a, x, ty_args=R.Tuple)', "return x")


def test_to_device_moves_data_and_kernels_run_where_their_storage_is():
    module = module_of(
        'far = R.call_packed("vm.builtin.to_device", x, 1, 5, R.str("global"), ty_args=R.Tensor((4,)))',
        'b = R.builtin.alloc_tensor(R.shape([4]), "float32", 1)',
        "cls.double(x, b)",
        "return (far, b)",
    )
    results = wb.compile(module, results="jax")["main"](X, np.array(True))
    assert [result.devices() for result in results] == [{jax.devices("cpu")[5]}] * 2
    assert_same(tuple(map(np.array, results)), (X, 2 * X))


def test_a_planned_function_is_one_xla_program_and_can_be_differentiated():
    case = Case("lowered/storage_reuse")
    module, args = wb.parse(case.text()), [case.value(arg) for arg in case.spec["calls"][0]["args"]]
    assert len(partition.Partitioner(module, ()).partition(module["main"].body)) == 1

    def formula(x, w1, w2, w3):
        return jax.nn.relu(jax.numpy.tanh(jax.numpy.cos(x) @ w1) @ w2) @ w3 - jax.numpy.cos(x)

    ours, theirs = (
        jax.grad(lambda *a, f=f: f(*a).sum())(*args) for f in (wb.compile(module)["main"], formula)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
