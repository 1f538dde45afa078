"""Programs give the same numbers on two processes as on one. All these tests share one cluster."""

import os
import subprocess
import sys

import numpy as np
import psutil
import pytest
from corpus_cases import ALL, assert_same
from safetensors.numpy import save_file
from sharding.sharded_programs import draw

import workbench as wb
from workbench.cluster.loopback import free_port
from workbench.script import ir as I, relax as R

pytestmark = pytest.mark.slow

IS_FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
EVERYWHERE, STRADDLING = wb.DeviceMesh((2, 4), [5, 0, 2, 7, 1, 4, 6, 3]), wb.DeviceMesh((2,), [4, 3])
FIRST, SECOND, LONE = wb.DeviceMesh((2,), [1, 0]), wb.DeviceMesh((2,), [4, 5]), wb.DeviceMesh((1,), [6])
HALVES = wb.DeviceMesh((2, 2), [0, 1, 4, 5])
X = np.arange(32, dtype="float32").reshape(8, 4)

on_each_mesh = pytest.mark.parametrize(
    "mesh", [EVERYWHERE, STRADDLING, FIRST, SECOND, LONE], ids=lambda mesh: str(list(mesh.device_ids))
)


@pytest.fixture(scope="module")
def cluster():
    with wb.local_cluster(processes=2, devices=4, timeout=120) as started:
        yield started


def rows(mesh, shape=X.shape, dtype="float32"):
    return R.DTensor(shape, dtype, mesh, wb.Placement([0] * len(mesh.shape)))


def module_of(meshes, body, **params):
    ws = wb.Workspace()
    with ws:
        I.module_global_infos({"mesh": meshes})
    with ws.function("main"):
        R.func_ret_value(body(*(R.arg(name, each) for name, each in params.items())))
    return ws.module


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sliced(first=2, second=2)
def test_random_programs_with_uneven_splits_on_random_meshes(cluster, seed, recwarn):
    drawn = draw(seed)
    expected = wb.interpret(drawn.plain)["main"](*drawn.inputs)
    module = drawn.annotated
    assert_same(cluster.compile(module)["main"](*drawn.inputs), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("case", ALL, ids=str)
@pytest.mark.sliced(first=6, second=4)
def test_the_corpus_gives_its_answers(cluster, case):
    case.check(cluster.compile(wb.parse(case.text())))


@pytest.mark.parametrize("stages", [(FIRST, SECOND), (SECOND, STRADDLING), (STRADDLING, LONE)])
def test_two_meshes_are_pipeline_stages_and_every_process_gets_the_whole_result(cluster, stages):
    def body(x):
        early = R.dist.annotate_sharding(x + x, stages[0], "S[0]")
        late = R.dist.annotate_sharding(R.negative(early), stages[1], "S[1]")
        return early, R.sum(late, [0]), late > R.const(0, "int64")

    x = X.astype("int64") * 2**40 - 2**43
    module = module_of(stages, body, x=R.Tensor(x.shape, "int64"))
    for result in cluster.run(lambda module: wb.compile(module)["main"](x), module):
        assert_same(result, (2 * x, -2 * x.sum(0), x < 0))


def test_a_pipelined_step_accumulates_on_each_stages_own_process(cluster):
    def loss(x, a, b):
        return R.sum(x @ a @ b)

    square, mesh = R.Tensor((4, 4), "float32"), wb.DeviceMesh((2, 2), range(4))
    model = wb.transform.AnnotateSharding(mesh, {"x": "R, S[0]"})(
        module_of([], loss, x=square, a=square, b=square)
    )
    step = wb.training_step(model, trainable=["a", "b"], optimizer="sgd", learning_rate=1, microbatches=2)
    ones = np.ones((4, 4), "float32")
    for result in cluster.run(
        lambda module: wb.compile(module)["main"](ones, ones, ones), wb.transform.Pipeline(mesh, 0)(step)
    ):
        assert_same(result, (np.array(256, "float32"), ones - 16, ones - 16))


BRANCHING = """
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [R.device_mesh({shape}, {ids})]}})

    @R.function(pure=False)
    def main(x: R.Tensor((8, 4), "float32"), plain: R.Tensor((3,), "float32"), k: R.Prim("int64")):
        y = R.dist.annotate_sharding(x * R.const(2.0, "float32"), "mesh[0]", "{placement}")
        is_positive = R.greater(R.sum(y), R.const(0.0, "float32"))
        if is_positive:
            z = R.add(y, y)
        else:
            z = R.negative(y)
        w = R.call_packed("processes.flip", z, sinfo_args=R.Tensor((8, 4), "float32"))
        return (R.add(w, y), R.unique(z), R.exp(plain), k)
"""


@on_each_mesh
def test_branches_host_operators_scalars_and_tensors_with_no_mesh(cluster, mesh):
    wb.register_func("processes.flip", lambda x: x[::-1])
    placement = ", ".join(["S[0]"] * len(mesh.shape))
    text = BRANCHING.format(shape=mesh.shape, ids=list(mesh.device_ids), placement=placement)
    plain = np.ones(3, "float32")
    module = wb.parse(text)
    main = cluster.compile(module)["main"]
    for x, z in ((X, 4 * X), (-X, 2 * X)):
        assert_same(main(x, plain, k=7), (z[::-1] + 2 * x, np.unique(z), np.exp(plain), 7))


@on_each_mesh
def test_errors_come_back_with_the_users_line_and_leave_the_cluster_usable(cluster, mesh):
    def body(x, index):
        return R.take(x, index, axis=1)

    module = module_of([mesh], body, x=rows(mesh), index=R.Tensor((2,), "int64"))
    main = cluster.compile(module)["main"]
    with pytest.raises(wb.WorkbenchError, match="`x` is float64, but must be float32"):
        main(X.astype("float64"), np.array([0, 1]))
    with pytest.raises(wb.WorkbenchError, match="out of") as raised:
        main(X, np.array([0, 4]))
    assert "R.take(x, index, axis=1)" in raised.value.location.text
    assert_same(main(X, np.array([3, 0])), X[:, [3, 0]])


@on_each_mesh
def test_jax_results_stay_in_place_and_can_be_passed_on(cluster, mesh):
    def twice(module):
        main = wb.compile(module, results="jax")["main"]
        result = main(main(X))
        held = [(shard.index, np.asarray(shard.data)) for shard in result.addressable_shards]
        return held, wb.compile(module)["main"](result)

    module = module_of([mesh], lambda x: x + x, x=rows(mesh))
    for rank, (held, whole) in enumerate(cluster.run(twice, module)):
        assert len(held) == sum(device // 4 == rank for device in mesh.device_ids)
        for index, block in held:
            assert len(block) == len(X) // len(mesh.device_ids)
            assert_same(block, 4 * X[index])
        assert_same(whole, 8 * X)


def test_a_mesh_that_is_too_big_is_refused(cluster):
    mesh = wb.DeviceMesh((2,), [0, 8])
    with pytest.raises(wb.WorkbenchError, match="needs 9 cpu devices, and the 2 processes have 8"):
        cluster.compile(module_of([mesh], lambda x: x + x, x=rows(mesh)))


def test_a_warning_of_the_workers_is_shown(cluster):
    main = cluster.compile(module_of([HALVES], lambda x: x + x, x=rows(HALVES, (5, 4))))["main"]
    with pytest.warns(UserWarning, match="does not split evenly"):
        assert_same(main(X[:5]), 2 * X[:5])


DOUBLING = module_of([HALVES], lambda w: w + w, w=R.DTensor(X.shape, "float32", HALVES, "S[0], R"))
UPPER, LOWER = np.s_[0:4, 0:4], np.s_[4:8, 0:4]


@pytest.mark.parametrize("kind", ["function", "memmap", "safetensors"])
def test_each_process_reads_only_its_own_blocks_once(cluster, kind, tmp_path):
    np.save(tmp_path / "w.npy", X)
    save_file({"w": X}, tmp_path / "w.safetensors")

    def load(module):
        from safetensors import safe_open  # it does not survive pickling

        read, stored = [], safe_open(tmp_path / "w.safetensors", "numpy").get_slice("w")

        class Memmap(np.memmap):
            def __getitem__(self, index):
                read.append(index)
                return super().__getitem__(index)

        class Slice:
            get_shape = stored.get_shape

            def __getitem__(self, index):
                read.append(index)
                return stored[index]

        lazy = {
            "function": lambda index: read.append(index) or X[index],
            "memmap": np.load(tmp_path / "w.npy", mmap_mode="r").view(Memmap),
            "safetensors": Slice(),
        }
        main = wb.compile(module)["main"]
        return read, main(**main.place(w=lazy[kind]))

    module = DOUBLING
    reads, results = zip(*cluster.run(load, module), strict=True)
    assert reads == ([UPPER], [LOWER])
    assert_same(results, (2 * X, 2 * X))


def test_the_cluster_sends_each_worker_its_blocks_and_keeps_them_while_they_are_wanted(cluster):
    def count_arrays():
        import gc

        import jax

        gc.collect()
        return len(jax.live_arrays())

    main, read = cluster.compile(DOUBLING)["main"], []
    placed = main.place(w=lambda index: read.append(index) or X[index])
    assert_same(main(**placed), 2 * X)
    assert read in ([UPPER, LOWER], [LOWER, UPPER])
    held = cluster.run(lambda w: np.asarray(w.addressable_shards[0].data), placed["w"])
    assert_same(tuple(held), (X[UPPER], X[LOWER]))
    before = cluster.run(count_arrays)
    del placed
    assert all(now < then for now, then in zip(cluster.run(count_arrays), before, strict=True))


@pytest.mark.parametrize(
    ("named", "complaint"),
    [
        ({"w": lambda index: X}, r"`w\[0:4, 0:4\]` is float32 of shape \(8, 4\)"),
        ({"w": lambda index: X[index].astype("float16")}, "is float16 of shape"),
        ({"w": X[:4]}, "dimension 0 of `w` is 4"),
        ({"v": X}, "no parameter 'v'"),
    ],
)
def test_bad_weights_are_refused(cluster, named, complaint):
    for program in (wb.compile(DOUBLING), cluster.compile(DOUBLING)):
        with pytest.raises(wb.WorkbenchError, match=complaint):
            program["main"].place(**named)


def test_a_function_cannot_stand_for_a_tensor_of_open_shape():
    main = wb.compile(module_of([FIRST], lambda w: w + w, w=rows(FIRST, ("n", 4))))["main"]
    with pytest.raises(wb.WorkbenchError, match="leaves the shape or the dtype of `w` open"):
        main.place(w=X.__getitem__)


def test_the_users_own_exception_comes_with_its_worker_and_traceback(cluster):
    def divide():
        import jax

        return 1 // (1 - jax.process_index())

    with pytest.raises(wb.WorkbenchError, match=r"(?s)worker 1 raised.*in divide.*ZeroDivisionError"):
        cluster.run(divide)
    with pytest.raises(wb.WorkbenchError, match="cannot be sent"):
        cluster.run(lambda: (each for each in ()))
    assert cluster.run(os.getpid) == cluster.pids


def test_workers_listen_on_loopback_only(cluster):
    cluster.compile(DOUBLING)["main"](X)
    listening = [
        [each.laddr.ip for each in psutil.Process(pid).net_connections() if each.status == "LISTEN"]
        for pid in cluster.pids
    ]
    assert len(listening[0]) >= 2 and listening[1]  # gloo on both, and the coordinator on the first
    assert {ip.removeprefix("::ffff:") for ips in listening for ip in ips} == {"127.0.0.1"}


SCRIPT = """
import sys
import jax
import numpy as np
import workbench as wb

folder, address, rank = sys.argv[1:]
jax.distributed.initialize(
    address, 2, int(rank), coordinator_bind_address=address, cluster_detection_method="deactivate"
)
main = wb.compile(wb.parse(open(f"{folder}/module.txt").read()))["main"]
result = main(**main.place(w=np.load(f"{folder}/w.npy", mmap_mode="r")))
np.save(f"{folder}/result{jax.process_index()}.npy", result)
print("finished on", jax.device_count(), "devices")
"""


@pytest.fixture
def script(tmp_path):
    """The user's script. Afterwards both of its processes must have saved the right result."""
    (tmp_path / "script.py").write_text(SCRIPT)
    (tmp_path / "module.txt").write_text(DOUBLING.script())
    np.save(tmp_path / "w.npy", X)
    yield str(tmp_path / "script.py")
    for rank in range(2):
        assert_same(np.load(tmp_path / f"result{rank}.npy"), 2 * X)


def test_a_script_runs_under_the_users_own_launcher(script, tmp_path):
    start = f"from workbench.cluster.loopback import pin_gloo; pin_gloo(); exec(open({script!r}).read())"
    address, env = f"127.0.0.1:{free_port()}", {**os.environ, "JAX_NUM_CPU_DEVICES": "4"}
    env["no_grpc_proxy"] = "127.0.0.1"
    hosts = [
        subprocess.Popen([sys.executable, "-c", start, tmp_path, address, rank], env=env) for rank in "01"
    ]
    try:
        assert [host.wait(120) for host in hosts] == [0, 0]
    finally:
        for host in hosts:
            host.kill()


def test_the_same_script_runs_on_local_workers(cluster, script, tmp_path):
    cluster.run_script(script, str(tmp_path), "127.0.0.1:0", "0")
    assert all(log.endswith("finished on 8 devices\n") for log in cluster.logs)
