"""Which of the user's JAX settings a call follows, and which it overrides.

A call follows the settings for the device, the precision and NaN reports. It overrides those that restrict
how JAX code is written, such as rank promotion, since the operators' code is not the user's.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import product
from operator import attrgetter
from typing import Any

import jax
import numpy as np
from jax._src import config as private_config

from workbench.ops.numerics import holds_floats
from workbench.runtime.transfers import fetched
from workbench.runtime.values import tensors_in

_config: Any = jax.config  # its settings are attributes that mypy cannot see


@contextmanager
def tracing(precision: str) -> Iterator[None]:
    """The settings for tracing operators. They are safe to apply inside the user's own trace."""
    with (
        jax.disable_jit(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.check_tracer_leaks(False),
        jax.transfer_guard("allow"),
        jax.default_matmul_precision(precision),
        # JAX has no public way to switch these off for one thread.
        private_config.eager_constant_folding(False),
        private_config.error_checking_behavior_nan("ignore"),
        private_config.error_checking_behavior_oob("ignore"),
        private_config.error_checking_behavior_divide("ignore"),
    ):
        yield


@contextmanager
def running(precision: str) -> Iterator[None]:
    """The settings for a call from the host: true 64-bit types, and no trace or mesh of the user's."""
    with (
        jax.core.eval_context(),
        outside_mesh(),
        jax.enable_x64(True),
        # A mask of infinities may pass from one program to the next. `check_results` checks the results.
        jax.debug_nans(False),
        jax.debug_infs(False),
        tracing(precision),
    ):
        yield


def outside_mesh() -> AbstractContextManager[Any]:
    """Leaves the user's `jax.set_mesh`. Unlike `jax.set_mesh(None)`, it works inside a trace too."""
    if jax.sharding.get_abstract_mesh().empty:
        return nullcontext()
    with jax.core.eval_context():
        return jax.set_mesh(None)


def default_device() -> Any:
    """A device, the name of a platform, or None."""
    return _config.jax_default_device


def matmul_precision() -> str:
    return str(_config.jax_default_matmul_precision or "highest")


def precision_on(platform: str) -> AbstractContextManager[Any]:
    """Asks for no precision on the CPU, which never rounds the operands of a product.

    There the request would only keep XLA from its fast loops for products of one row.
    """
    is_moot = platform == "cpu" and matmul_precision() in ("highest", "high", "float32", "tensorfloat32")
    return jax.default_matmul_precision("default") if is_moot else nullcontext()


def allows_direct_calls() -> bool:
    """Whether an executable can be called without entering `running`, which would slow a tiny call."""
    return not (
        _config.jax_disable_jit
        or _config.jax_debug_nans
        or _config.jax_debug_infs
        or _config.jax_transfer_guard_host_to_device
        or _config.jax_transfer_guard_device_to_device
        or _config.jax_transfer_guard_device_to_host
    )


_FOLLOWED = (
    private_config.default_device,
    private_config.default_matmul_precision,
    private_config.disable_jit,
    private_config.debug_nans,
    private_config.debug_infs,
    private_config.transfer_guard_host_to_device,
    private_config.transfer_guard_device_to_device,
    private_config.transfer_guard_device_to_host,
)
_value = attrgetter("value")


def snapshot() -> tuple[Any, ...]:
    """All that `default_device`, `matmul_precision` and `allows_direct_calls` read, in one cheap step."""
    return (*map(_value, _FOLLOWED),)


def check_results(name: str, results: Any) -> None:
    """Raises as `jax.jit` does under `jax_debug_nans` and `jax_debug_infs`."""
    checks = {"nan": (_config.jax_debug_nans, np.isnan), "inf": (_config.jax_debug_infs, np.isinf)}
    with jax.transfer_guard("allow"):
        for tensor, (kind, (is_wanted, finds)) in product(tensors_in(results), checks.items()):
            if is_wanted and holds_floats(tensor) and finds(np.asarray(fetched(tensor))).any():
                raise FloatingPointError(f"invalid value ({kind}) in a result of `{name}`")
