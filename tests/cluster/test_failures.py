"""However a cluster ends, the user's process lives and gets an error, and no worker is left."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import psutil
import pytest

import workbench as wb

pytestmark = pytest.mark.slow

MODULE = wb.parse("""
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @R.function(pure=False)
    def main(x: R.Tensor(("n",), "float32")):
        y = R.call_packed("processes.midway", R.exp(x), sinfo_args=R.Tensor(("n",), "float32"))
        return R.sum(R.dist.annotate_sharding(y, "mesh[0]", "S[0]"))
""")
X = np.ones(4, "float32")


@contextmanager
def leaving_no_process():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.fixture
def cluster():
    """The failure itself must end the workers, before `close` does."""
    with leaving_no_process(), wb.local_cluster(processes=2, devices=1) as started:
        yield started
        assert not any(map(psutil.pid_exists, started.pids))
        with pytest.raises(wb.WorkbenchError, match="this cluster has stopped"):
            started.run(os.getpid)


def interrupted(cluster, rank, action):
    """A function in the middle of which one worker does `action`, while the other goes on to a collective."""
    victim = cluster.pids[rank]

    def midway(x):
        if os.getpid() == victim and x[0] != 1:
            print("last words")
            action()
        return x

    wb.register_func("processes.midway", midway)
    main = cluster.compile(MODULE)["main"]
    assert main(np.zeros_like(X)) == len(X)  # so the workers are connected, and have nothing left to compile
    return main


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.sliced(first=1, second=1)
def test_a_worker_is_killed_mid_run(cluster, rank):
    main = interrupted(cluster, rank, lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(
        wb.WorkbenchError, match=rf"(?s)^worker {rank} \(pid \d+\) died of signal 9.*last words"
    ):
        main(X)


def test_a_worker_hangs_mid_run(cluster):
    main = interrupted(cluster, 1, lambda: os.kill(os.getpid(), signal.SIGSTOP))
    cluster.timeout = 4
    with pytest.raises(
        wb.WorkbenchError, match=r"(?s)^worker 1 \(pid \d+\) did not answer.* 4 s.*last words"
    ):
        main(X)


def test_a_worker_hangs_before_it_has_read_a_large_argument(cluster):
    os.kill(cluster.pids[0], signal.SIGSTOP)
    cluster.timeout = 2
    with pytest.raises(wb.WorkbenchError, match=r"^worker 0 \(pid \d+\) did not answer"):
        cluster.run(len, bytes(10**7))


def test_one_worker_raises_while_the_other_waits_for_it(cluster):
    main = interrupted(cluster, 1, lambda: 1 / 0)
    with pytest.raises(wb.WorkbenchError, match=r"(?s)^worker 1 raised.*ZeroDivisionError.*has been stopped"):
        main(X)


def test_the_user_interrupts_a_run(cluster):
    def interrupt():
        os.kill(os.getppid(), signal.SIGINT)
        signal.pause()

    main = interrupted(cluster, 1, interrupt)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    try:
        with pytest.raises(KeyboardInterrupt):
            main(X)
    finally:
        signal.signal(signal.SIGINT, previous)


PARENT = """
import os, signal, sys
import workbench as wb

cluster = wb.local_cluster(2, 1)
cluster.compile(wb.parse(sys.argv[1]))
os.kill(cluster.pids[1], signal.SIGSTOP)
print("jax" in sys.modules, flush=True)
signal.pause()
"""


def test_the_users_process_stays_out_of_jax_and_takes_its_workers_along_when_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT, MODULE.script()], stdout=subprocess.PIPE) as parent:
        try:
            assert parent.stdout.readline() == b"False\n"
            children = psutil.Process(parent.pid).children(recursive=True)
        finally:
            parent.kill()
    assert len(children) >= 2
    for _ in range(300):
        children = psutil.wait_procs(children, timeout=0.1)[1]
        if not any(map(is_alive, children)):
            return
    pytest.fail(f"{children} outlived their parent")


def is_alive(process):
    """In a container, nothing may be there to collect an orphan that has died."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_workers_refuse_to_start_if_gloo_cannot_be_kept_on_loopback(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "from jaxlib import _jax\ndel _jax.make_gloo_tcp_collectives\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with leaving_no_process(), pytest.raises(wb.UnsupportedError, match="would listen to the network"):
        wb.local_cluster(2, 1)


@pytest.mark.parametrize("named", [{"processes": 0}, {"devices": 1.5}, {"timeout": -1}])
def test_bad_options_are_refused(named):
    with pytest.raises(wb.WorkbenchError, match=f"`{min(named)}` must be a positive"):
        wb.local_cluster(**named)
