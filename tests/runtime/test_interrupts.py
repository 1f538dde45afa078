"""Long work can be interrupted, and what it was working on stays usable."""

import signal
import threading

import jax
import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb
from workbench import progress
from workbench.runtime.executable import Executable
from workbench.script import relax as R

SHARDED = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), [0, 1])]})

    @R.function
    def main(x: R.DTensor((4,), "int64", "mesh[0]", "S[0]")):
        return R.sum(R.add(x, x))
"""
CALLS_PYTHON = """
@R.function(pure=False)
def main(x: R.Tensor((4,), "int64")):
    y = R.call_packed("test.interrupts", R.add(x, x), sinfo_args=R.Tensor((4,), "int64"))
    return R.sum(y)
"""
X = np.arange(4) + 2**40


def interrupt():
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.fixture(autouse=True)
def interrupts_raise():
    """A process that was started in the background ignores them."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_a_segment_compiles_once_on_another_thread_and_a_warm_call_reports_nothing(compilations, monkeypatch):
    main = wb.compile(wb.parse(SHARDED), platform="cpu")["main"]
    assert_same(main(X), np.array(2 * X.sum()))
    monkeypatch.setattr(progress.Progress, "__enter__", None)
    assert_same(main(-X), np.array(-2 * X.sum()))
    assert len(compilations) == 1 and compilations[0] is not threading.main_thread()


def test_an_interrupt_does_not_wait_for_xla_and_the_next_call_is_right(compilations, monkeypatch):
    main, released = wb.compile(wb.parse(SHARDED), platform="cpu")["main"], threading.Event()
    compile_it = jax.stages.Lowered.compile

    def slowly(lowered, options):
        interrupt()
        released.wait()
        return compile_it(lowered, options)

    monkeypatch.setattr(jax.stages.Lowered, "compile", slowly)
    try:
        with pytest.raises(KeyboardInterrupt):
            main(X)
        assert compilations == []
    finally:
        released.set()
    monkeypatch.undo()
    assert_same(main(X), np.array(2 * X.sum()))
    assert threading.main_thread() not in compilations


def test_an_interrupt_waits_for_a_program_on_several_devices(monkeypatch):
    executable = Executable(jax.jit(lambda x: -x).lower(np.float32(2)), is_multi_device=True)
    executable.wait()
    finished = []
    monkeypatch.setattr(
        "workbench.runtime.executable._ready", lambda result: (interrupt(), finished.append(result))
    )
    with pytest.raises(KeyboardInterrupt):
        executable(np.float32(2))
    assert finished == [-2] and signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.fixture
def pending():
    """While this list has an item, the registered function takes it and is interrupted."""
    interrupts = []

    @wb.register_func("test.interrupts")
    def identity(x):
        if interrupts:
            raise interrupts.pop()
        return x

    return interrupts


def test_an_interrupted_function_leaves_a_compiled_module_and_a_trace_usable(pending):
    module = wb.parse(CALLS_PYTHON)
    main, traced = wb.compile(module)["main"], wb.trace([wb.transform.LegalizeOps()], module)
    for work in lambda: main(X), lambda: traced.first_divergence, lambda: wb.values(module, [X]):
        pending.append(KeyboardInterrupt)
        with pytest.raises(KeyboardInterrupt):
            work()
    assert_same(main(X), np.array(2 * X.sum()))
    assert not traced.is_checked and traced.first_divergence is None and not traced.unchecked


def test_an_interrupted_pass_ends_its_progress_and_leaves_the_workspace_usable(monkeypatch):
    class Unseen:
        show = close = lambda *_: None

    @wb.transform.module_pass(opt_level=0)
    def interrupted(mod, context):
        assert [(each.done, each.total) for each in progress._reporter._running] == [(1, 2)]
        raise KeyboardInterrupt

    monkeypatch.setattr(progress, "_view_class", lambda: Unseen)
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor((4,), "int64"))
    with pytest.raises(KeyboardInterrupt) as kept_as_a_notebook_keeps_it:
        wb.trace([wb.transform.DeadCodeElimination(), interrupted], ws.upto(x))
    assert kept_as_a_notebook_keeps_it.tb and progress._reporter._running == []
    with ws.function("main"):
        R.func_ret_value(x + x)
    assert_same(wb.interpret(ws.module)["main"](X), 2 * X)
