"""Bulk work puts off full collections, and leaves the collector as the user had it."""

import gc
import threading

import pytest

import workbench as wb
from workbench.builder.site import user_frame
from workbench.collector import bulk_work
from workbench.script import relax as R
from workbench.script.ir_builder import IRBuilder

USERS = (100, 2, 3)


@pytest.fixture(autouse=True)
def users_thresholds():
    before = gc.get_threshold()
    gc.set_threshold(*USERS)
    yield
    gc.set_threshold(*before)


def collections_while_the_heap_doubles():
    before = [each["collections"] for each in gc.get_stats()]
    kept = [[] for _ in gc.get_objects()]
    assert kept
    return [each["collections"] - count for each, count in zip(gc.get_stats(), before, strict=True)]


def test_only_full_collections_wait():
    with bulk_work():
        young, _, full = collections_while_the_heap_doubles()
    assert young > 0 and full == 0
    assert collections_while_the_heap_doubles()[2] > 0


def test_the_outermost_context_restores_even_after_an_interruption():
    with pytest.raises(KeyboardInterrupt), bulk_work():
        with bulk_work():
            pass
        assert gc.get_threshold() != USERS
        raise KeyboardInterrupt
    assert gc.get_threshold() == USERS


def test_thresholds_that_the_work_sets_are_kept():
    with bulk_work():
        gc.set_threshold(500, 6, 7)
    assert gc.get_threshold() == (500, 6, 7)


def test_a_thread_may_outlast_the_work_that_was_running_when_it_began():
    entered, may_leave = threading.Event(), threading.Event()

    @bulk_work()
    def work():
        entered.set()
        may_leave.wait()

    thread = threading.Thread(target=work)
    with bulk_work():
        thread.start()
        entered.wait()
    may_leave.set()
    thread.join()
    assert gc.get_threshold() == USERS


def test_frames_and_failed_parses_restore():
    with IRBuilder(), R.function():
        assert gc.get_threshold() != USERS
        R.func_ret_value(R.arg("x", R.Tensor((2,), "float32")))
    with wb.Workspace().function("main"):
        R.func_ret_value(R.arg("x", R.Tensor((2,), "float32")))
    with pytest.raises(wb.WorkbenchError):
        wb.parse("class")
    assert gc.get_threshold() == USERS


def test_a_context_that_is_dropped_while_open_restores():
    context = bulk_work()
    context.__enter__()
    assert gc.get_threshold() != USERS
    del context
    assert gc.get_threshold() == USERS


def test_a_decorated_function_still_finds_the_users_line():
    assert bulk_work()(user_frame)().f_code.co_filename == __file__
