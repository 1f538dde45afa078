"""Joining a `jax.distributed` job that nothing outside this machine can reach."""

import importlib
import socket
from typing import Any

from workbench.errors import UnsupportedError

LOOPBACK = "127.0.0.1"
_GLOO_HOOK = "make_gloo_tcp_collectives"
_NEVER_SECONDS = 30 * 24 * 3600


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


def join(port: int, rank: int, processes: int, devices: int) -> None:
    import jax

    pinned = pin_gloo()
    settings = {
        "jax_platforms": "cpu",
        "jax_num_cpu_devices": devices,
        "jax_cpu_collectives_implementation": "gloo",
        "jax_cross_host_transfer_socket_address": "",
        "jax_enable_preemption_service": False,  # it would swallow SIGTERM
    }
    for name, value in settings.items():
        jax.config.update(name, value)
    jax.distributed.initialize(
        coordinator_address=f"{LOOPBACK}:{port}",
        coordinator_bind_address=f"{LOOPBACK}:{port}",
        num_processes=processes,
        process_id=rank,
        cluster_detection_method="deactivate",
        # JAX answers a missed heartbeat by aborting the healthy workers, which would then get the blame.
        heartbeat_timeout_seconds=_NEVER_SECONDS,
    )
    jax.devices()
    if not pinned:
        raise _cannot_pin()


def pin_gloo() -> list[Any]:
    """Make gloo listen on loopback, not on the host name's address. The list gets what JAX then makes.

    JAX has no setting for this, so a private function of jaxlib is wrapped.
    """
    try:
        extension = importlib.import_module("jaxlib._jax")
        make = getattr(extension, _GLOO_HOOK)
    except (ImportError, AttributeError):
        raise _cannot_pin() from None
    made: list[Any] = []

    def make_on_loopback(*args: Any, **named: Any) -> Any:
        made.append(make(*args, **{**named, "hostname": LOOPBACK}))
        return made[-1]

    setattr(extension, _GLOO_HOOK, make_on_loopback)
    return made


def _cannot_pin() -> UnsupportedError:
    return UnsupportedError(
        f"this version of JAX does not use jaxlib._jax.{_GLOO_HOOK}, without which local workers "
        "would listen to the network. Install a version that the workbench lists as supported."
    )
