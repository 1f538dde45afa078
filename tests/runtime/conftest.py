import threading

import jax
import pytest

from workbench.runtime import jitted
from workbench.runtime.recent import Recent


@pytest.fixture
def compilations(monkeypatch):
    """The thread that each of XLA's compilations ran on, starting with no shared program."""
    threads = []

    def listen(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            threads.append(threading.current_thread())

    monkeypatch.setattr(jitted, "shared", Recent(jitted.SHARED_OPERATORS))
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield threads
    jax.monitoring.unregister_event_duration_listener(listen)
