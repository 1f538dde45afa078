"""The XLA options for every program. They keep the operators' numerics exact, and the memory as planned."""

from typing import Any

COMPILER_OPTIONS: dict[str, Any] = {
    # XLA would skip the rounding between two bfloat16 operators.
    "xla_allow_excess_precision": False,
    # XLA would take subnormal numbers for zero on the CPU. That of JAX 0.10 does so whatever it is told.
    "xla_cpu_ftz": False,
    # On the CPU, XLA would start each step as early as it can, and so gather all sharded weights at once.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}
