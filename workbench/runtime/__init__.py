"""Execution of a module: the NumPy interpreter, and the JAX compiler driver. JAX is imported on first use.

machine, operators, builtins/, kernels/  The interpreter. The JAX driver and the tracer are subclasses of it.
values, memory, lockstep                 Run-time values, explicit memory, and SPMD simulated on NumPy.
stacking, control_flow                   Loops: their outputs on the host, and their forms in JAX.
program, compiled                        What `wb.interpret` and `wb.compile` return.
partition, driver, single_program        Cutting a function into XLA programs, and running them from the host.
replay, recompilation                    Repeated calls: their fast path, and the hint when each one compiles.
tracer, shard_map, jax_transforms        Tracing a segment, an SPMD function, or a call under `jit` or `grad`.
jax_backend, rearranged                  The operators' `xp` under JAX, and how its products avoid copies.
donation, in_place                       Donated arrays: who still needs them, and overwriting them in XLA.
jitted, structure, code_space            The cache of compiled programs: its lookup, its key and its eviction.
devices, transfers, sources, weights     JAX devices, resharding between calls, and loading arrays by shard.
"""

from typing import TYPE_CHECKING

from workbench.analysis.donation import Donate
from workbench.analysis.missing_data import require_data
from workbench.errors import WorkbenchError
from workbench.ir import IRModule, as_module
from workbench.runtime.builtins import get_global_func
from workbench.runtime.program import interpret
from workbench.runtime.values import Shape

if TYPE_CHECKING:
    from workbench.runtime.compiled import CompiledModule

__all__ = ["Shape", "compile", "get_global_func", "interpret", "set_cpu_devices"]


def compile(
    mod: IRModule,
    *,
    platform: str | None = None,
    results: str = "numpy",
    precision: str | None = None,
    donate: Donate = None,
) -> "CompiledModule":
    """Run a module on JAX. Each function is compiled when it is first called with a new set of shapes.

    `platform` is "cpu", "gpu" or "tpu". Without it the module runs on JAX's default platform if that has
    enough devices, and otherwise on the virtual CPU devices. With `results="jax"`, results stay on their
    devices. A `precision` of "high" or "default" lets an accelerator round the inputs of matrix products.
    Without one it is "highest", unless you have set JAX's `jax_default_matmul_precision`.
    A sharded module runs as the per-device program that `LowerDistIR` gives, and that `wb.plan` describes.
    `donate` names the parameters whose arrays a call may overwrite, such as `["k*", "v*"]` for a cache. A JAX
    array is gone after that call, and a NumPy array is left as it was.
    """
    from workbench.runtime.compiled import CompiledModule

    options = {
        "results": (results, ("numpy", "jax")),
        "precision": ("highest" if precision is None else precision, ("highest", "high", "default")),
    }
    for option, (given, choices) in options.items():
        if given not in choices:
            raise WorkbenchError(f"`{option}` is one of {', '.join(choices)}; not {given!r}")
    module = as_module(mod)
    require_data(module)
    return CompiledModule(module, platform, results, precision, donate)


def set_cpu_devices(count: int) -> None:
    """Set the number of virtual CPU devices, before anything has run on JAX. It is 8 by default."""
    from workbench.runtime import devices

    devices.set_cpu_devices(count)
