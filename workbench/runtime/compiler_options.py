"""The XLA options for every program. They keep the operators' numerics exact."""

from typing import Any

COMPILER_OPTIONS: dict[str, Any] = {
    # XLA would skip the rounding between two bfloat16 operators.
    "xla_allow_excess_precision": False,
    # XLA would take subnormal numbers for zero on the CPU. That of JAX 0.10 does so whatever it is told.
    "xla_cpu_ftz": False,
}
