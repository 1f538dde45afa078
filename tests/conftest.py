import os
import sys
import threading

import pytest

import workbench as wb

# JAX must never look for a cluster to join, or for hardware that a test did not ask for.
os.environ.setdefault("JAX_PLATFORMS", "cpu")


def pytest_configure():
    # Some tests use JAX before the workbench does, which would start it with one device.
    wb.set_cpu_devices(8)


@pytest.fixture
def compilations(monkeypatch):
    """The thread that each of XLA's compilations ran on, starting with no shared program."""
    import jax  # late, because it reads the environment

    from workbench.runtime import code_space, jitted

    threads = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            threads.append(threading.current_thread())

    # What earlier tests compiled must not crowd out the programs that this one counts.
    code_space.make_room()
    monkeypatch.setattr(code_space, "_most_mappings", lambda: sys.maxsize)
    monkeypatch.setattr(jitted, "shared", code_space.program_cache(jitted.SHARED_OPERATORS))
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield threads
    jax.monitoring.unregister_event_duration_listener(listen)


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
