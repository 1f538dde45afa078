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

LISTED = Path(__file__).with_name("free_of_jax.txt").read_text().splitlines()
FREE_OF_JAX = {f"tests/{line}" for line in LISTED if not line.startswith("#")}


def pytest_addoption(parser):
    parser.addoption("--only-jax", action="store_true", help="run only the tests that execute on JAX")


def pytest_configure():
    # Some tests use JAX before the workbench does, which would start it with one device.
    wb.set_cpu_devices(8)


def is_free_of_jax(item):
    return any(item.nodeid.partition(separator)[0] in FREE_OF_JAX for separator in ("::", "["))


def beyond_the_slices(items, is_second):
    """The cases of each `sliced` test that this run leaves to the whole sweep."""
    sweeps = defaultdict(list)
    for item in items:
        if marker := item.get_closest_marker("sliced"):
            count = marker.kwargs.get("second" if is_second else "first")
            sweeps[item.path, item.originalname, count].append(item)
    for (_, name, count), cases in sweeps.items():
        yield from set(cases) - set(sample(cases, count or len(cases), f"{name} {JAX_VERSION}"))


@pytest.hookimpl(trylast=True)  # after `-k`, so that a case asked for by name runs
def pytest_collection_modifyitems(config, items):
    only_jax = config.getoption("only_jax")
    in_browser = {item.path for item in items if "lab" in item.fixturenames}
    left_out = set(beyond_the_slices(items, only_jax))
    if only_jax:
        left_out |= {item for item in items if is_free_of_jax(item) or item.path in in_browser}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
    # JupyterLab's processes and Playwright's event loop stay until the end, where no other test meets them.
    items.sort(key=lambda item: item.path in in_browser)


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
    monkeypatch.setattr(jitted, "shared", code_space.program_cache(jitted.SHARED_OPERATORS))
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
