import gc
import os
import sys
import threading
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path

import pytest
from ops.harness import JAX_VERSION, sample

import workbench as wb

# JAX must never look for a cluster to join, or for hardware that a test did not ask for.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
# Workers and kernels do not get pytest's filters. This one takes the messages that begin with "jax".
os.environ.setdefault("PYTHONWARNINGS", "error:jax:DeprecationWarning")

BROWSER = Path(__file__).parent / "widgets" / "browser"
LISTED = Path(__file__).with_name("free_of_jax.txt").read_text().splitlines()
FREE_OF_JAX = {f"tests/{line}" for line in LISTED if not line.startswith("#")}


def pytest_addoption(parser):
    parser.addoption("--only-jax", action="store_true", help="run only the tests that execute on JAX")
    parser.addoption("--quick", action="store_true", help="run one case of each test that is not `slow`")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: starts processes or loads a real model; not in `make quick`")
    # Some tests use JAX before the workbench does, which would start it with one device.
    wb.set_cpu_devices(8)


def pytest_ignore_collect(collection_path, config):
    """The second environment lacks PyTorch, which a file that is free of JAX may import."""
    is_listed = os.path.relpath(collection_path, config.rootpath) in FREE_OF_JAX
    return (config.getoption("only_jax") and is_listed) or None


def is_free_of_jax(item):
    return any(item.nodeid.partition(separator)[0] in FREE_OF_JAX for separator in ("::", "["))


def cases_to_run(item, config):
    """How many cases of this item's test the run takes. None stands for all."""
    if config.getoption("quick"):
        return 0 if item.get_closest_marker("slow") else 1
    only_jax = config.getoption("only_jax")
    marker = item.get_closest_marker("sliced")
    return marker and marker.kwargs.get("second" if only_jax else "first")


@pytest.hookimpl(trylast=True)  # after `-k`, so that a case asked for by name runs
def pytest_collection_modifyitems(config, items):
    tests = defaultdict(list)
    for item in items:
        if not (config.getoption("only_jax") and (is_free_of_jax(item) or BROWSER in item.path.parents)):
            tests[item.path, item.originalname, cases_to_run(item, config)].append(item)
    kept = {
        item
        for (_, name, count), cases in tests.items()
        for item in (cases if count is None else sample(cases, count, f"{name} {JAX_VERSION}"))
    }
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    # An idle worker steals from the end of the other's queue, so the workers finish together if the slow
    # tests come first. The browser's come first of all, so that one worker runs them in one JupyterLab.
    items[:] = sorted(
        (item for item in items if item in kept),
        key=lambda item: (BROWSER not in item.path.parents, not item.get_closest_marker("slow")),
    )


def pytest_itemcollected(item):
    if BROWSER in item.path.parents:
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    # The modules and the tables of cases never die, so no later collection need walk them.
    gc.collect()
    gc.freeze()
    gc.collect()  # the collector schedules full collections by the size of the last


@contextmanager
def threads_that_report(stage):
    """The thread of each time that JAX finishes this stage of building a program."""
    import jax  # late, because it reads the environment

    threads = []

    def listen(event, *_, **__):
        if event.endswith(f"{stage}_duration"):
            threads.append(threading.current_thread())

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield threads
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not is_free_of_jax(item):
        return (yield)
    # Not compilations, since one that an earlier test interrupted may still be under way.
    with threads_that_report("jaxpr_trace") as traces:
        result = yield
    assert not traces, "this test executes on JAX, so take it out of tests/free_of_jax.txt"
    return result


@pytest.fixture
def compilations(monkeypatch):
    """The thread that each of XLA's compilations ran on, starting with no shared program."""
    from workbench.runtime import code_space, jitted  # late, because JAX reads the environment

    # What earlier tests compiled must not crowd out the programs that this one counts.
    code_space.make_room()
    monkeypatch.setattr(code_space, "_most_mappings", lambda: sys.maxsize)
    monkeypatch.setattr(jitted, "shared", code_space.ProgramCache(jitted.SHARED_OPERATORS))
    with threads_that_report("backend_compile") as threads:
        yield threads


@pytest.fixture
def apply_pass():
    """Runs a pass, and checks for an untouched input and a well-formed result that prints."""

    def apply(each, module):
        text = module.script()
        result = each(module)
        assert module.script() == text
        wb.check_well_formed(result)
        wb.assert_structural_equal(wb.parse(result.script()), result)
        wb.assert_structural_equal(each(result), result)
        return result

    return apply
