"""Having XLA compile StableHLO for its figures, here or in a child process. Importing this loads JAX."""

import os
import pickle
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax.extend.backend import get_backend, get_compile_options

from workbench.cluster.processes import ending, python_path
from workbench.errors import WorkbenchError
from workbench.planning.hlo import CompiledCollective, collectives_in
from workbench.runtime.compiler_options import COMPILER_OPTIONS

_CHILD = [sys.executable, "-P", "-c", "from workbench.planning.compiling import main; main()"]
_LOG_LINES = 10


@dataclass(frozen=True, slots=True)
class LoweredProgram:
    stablehlo: str
    device_count: int


@dataclass(frozen=True, slots=True)
class CompiledProgram:
    """One XLA program. The figures are for one device."""

    collectives: tuple[CompiledCollective, ...]
    operations: int
    argument_bytes: int
    result_bytes: int
    temporary_bytes: int
    aliased_bytes: int
    """Of the results that are written over donated arguments."""
    hlo: str = field(repr=False)
    held_bytes: int = 0
    """What stays in memory for other programs while this one runs."""

    @property
    def peak_bytes(self) -> int:
        own = self.argument_bytes + self.result_bytes - self.aliased_bytes + self.temporary_bytes
        return own + self.held_bytes


def compile_here(programs: Sequence[LoweredProgram], platform: str) -> list[CompiledProgram]:
    return [_compiled(program, platform) for program in programs]


def compile_in_child(programs: Sequence[LoweredProgram], platform: str) -> list[CompiledProgram]:
    """For programs that XLA must partition, since it aborts on some reshardings."""
    count = max((program.device_count for program in programs), default=1)
    environment = {
        **os.environ,
        "PYTHONPATH": python_path(),
        "JAX_NUM_CPU_DEVICES": str(count),
        "JAX_USE_SHARDY_PARTITIONER": str(jax.config.values["jax_use_shardy_partitioner"]),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the parent has most of an accelerator's memory
        **({"JAX_PLATFORMS": "cpu"} if platform == "cpu" else {}),
    }
    request = pickle.dumps((programs, platform))
    child = subprocess.run(_CHILD, input=request, capture_output=True, env=environment)
    if child.returncode:
        log = child.stderr.decode(errors="replace").splitlines()
        reason = [line for line in log if not line.lstrip().startswith(("@", "***"))]  # without XLA's stack
        raise WorkbenchError(
            f"XLA could not compile this module: its process {ending(child.returncode)}. `wb.compile` does "
            "not use XLA's partitioner. For the figures of what it runs, plan the result of LowerDistIR.\n"
            + "\n".join(reason[-_LOG_LINES:])
        )
    compiled: list[CompiledProgram] = pickle.loads(child.stdout)
    return compiled


def main() -> None:
    """The child's side."""
    with os.fdopen(os.dup(1), "wb") as answer:
        os.dup2(2, 1)  # whatever XLA prints must not get into the answer
        pickle.dump(compile_here(*pickle.load(sys.stdin.buffer)), answer)


def _compiled(program: LoweredProgram, platform: str) -> CompiledProgram:
    devices = jax.local_devices(backend=platform)[: program.device_count]
    options = get_compile_options(
        num_replicas=1,
        num_partitions=len(devices),
        device_assignment=np.array([devices]),
        env_options_overrides=dict[str, Any](COMPILER_OPTIONS),
    )
    options.executable_build_options.allow_spmd_sharding_propagation_to_output = [True]
    executable = get_backend(platform).compile_and_load(program.stablehlo, devices, options)
    memory, costs = executable.get_compiled_memory_stats(), executable.cost_analysis()
    hlo = executable.hlo_modules()[0].to_string()
    return CompiledProgram(
        tuple(collectives_in(hlo, len(devices))),
        int(costs.get("flops", 0) + costs.get("transcendentals", 0)),
        memory.argument_size_in_bytes,
        memory.output_size_in_bytes,
        memory.temp_size_in_bytes,
        memory.alias_size_in_bytes,
        hlo,
    )
