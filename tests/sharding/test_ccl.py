"""Programs that are written for one worker, with TVM's collectives, run on both executors."""

import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb

EXECUTORS = (wb.interpret, wb.compile)
MESHES = {
    "line": 'I.module_global_infos({"mesh": [R.device_mesh((4,), I.Range(0, 4))]})',
    "permuted square": 'I.module_global_infos({"mesh": [R.device_mesh((2, 2), [2, 0, 3, 1])]})',
    "none": "",
}
STACKED = np.random.default_rng(0).normal(size=(4, 8, 4)).astype("float32")


def module_of(body, mesh="line", params='x: R.Tensor((8, 4), "float32")', others=""):
    lines = "".join(f"        {line}\n" for line in body.splitlines())
    return wb.parse(
        f"@I.ir_module\nclass M:\n    {MESHES[mesh]}\n{others}\n"
        f"    @R.function\n    def main({params}):\n{lines}"
    )


def on_each(executor, module, *args):
    stacked = wb.per_worker(module, num_workers=4)
    wb.check_well_formed(stacked)
    return executor(wb.parse(stacked.script()))["main_per_worker"](*args)


OPERATORS = {
    'R.ccl.allreduce(x, "sum")': lambda x: [x.sum(0)] * 4,
    'R.ccl.allreduce(x, "prod")': lambda x: [x.prod(0)] * 4,
    'R.ccl.allreduce(x, "min")': lambda x: [x.min(0)] * 4,
    'R.ccl.allreduce(x, "max", in_group=False)': lambda x: [x.max(0)] * 4,
    'R.ccl.allreduce(x, "avg")': lambda x: [x.mean(0)] * 4,
    "R.ccl.allgather(x, 4)": lambda x: [np.concatenate(x)] * 4,
    "R.ccl.broadcast_from_worker0(x)": lambda x: [x[0]] * 4,
    "R.ccl.scatter_from_worker0(x, 4)": lambda x: np.split(x[0], 4),
    "R.ccl.scatter_from_worker0(x, 4, axis=1)": lambda x: np.split(x[0], 4, 1),
    "R.dist.redistribute_replica_to_shard(x, 4, 0)": lambda x: [np.split(x[n], 4)[n] for n in range(4)],
}


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("mesh", MESHES)
def test_each_worker_gets_what_numpy_says(mesh, executor):
    module = module_of(f"return ({', '.join(OPERATORS)})", mesh)
    expected = tuple(np.stack(each(STACKED)) for each in OPERATORS.values())
    assert_same(on_each(executor, module, STACKED), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("mesh", MESHES)
def test_by_default_all_workers_get_the_arguments_and_the_first_answers(mesh, executor):
    module, x = module_of(f"return ({', '.join(OPERATORS)})", mesh), STACKED[0]
    expected = tuple(each(np.stack([x] * 4))[0] for each in OPERATORS.values())
    assert_same(executor(module)["main"](x), expected, rtol=1e-5, atol=1e-6)


HELPERS = """
    @T.prim_func(private=True)
    def double(A: T.Buffer(("m", 4), "float32"), B: T.Buffer(("m", 4), "float32")):
        m = T.int64()
        for i, j in T.grid(m, 4):
            B[i, j] = A[i, j] * 2

    @R.function(private=True)
    def total(x: R.Tensor(("n", 4), "float32")) -> R.Tensor(("n", 4), "float32"):
        return R.ccl.allreduce(x, "sum")
"""
BRANCHING = """n = T.int64()
twice = R.call_tir(M.double, (pair[0],), R.Tensor((n, 4), "float32"))
if R.ccl.allreduce(R.sum(pair[1]), "sum") > R.const(0.0):
    y = M.total(twice)
else:
    y = R.ccl.broadcast_from_worker0(twice)
return y + pair[1]"""


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("sign", [1, -1])
def test_branches_calls_kernels_tuples_and_symbols(sign, executor):
    params = 'pair: R.Tuple(R.Tensor(("n", 4), "float32"), R.Tensor(("n", 4), "float32"))'
    other = sign * np.abs(STACKED)
    got = on_each(executor, module_of(BRANCHING, params=params, others=HELPERS), (STACKED, other))
    assert_same(got, 2 * (STACKED.sum(0) if sign > 0 else STACKED[0]) + other, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_program_that_does_not_count_its_workers_is_refused(executor):
    module = module_of('return R.ccl.allreduce(x, "sum")', "none")
    with pytest.raises(wb.WorkbenchError, match="mesh"):
        executor(module)["main"](STACKED[0])
    with pytest.raises(wb.WorkbenchError, match="Give num_workers"):
        wb.per_worker(module)


def test_a_wrong_number_of_workers_is_refused():
    with pytest.raises(wb.WorkbenchError, match="for 2 workers, but 4 run it"):
        on_each(wb.interpret, module_of("return R.ccl.allgather(x, 2)"), STACKED)
    with pytest.raises(wb.WorkbenchError, match="at least one worker"):
        wb.per_worker(module_of("return x"), num_workers=0)
