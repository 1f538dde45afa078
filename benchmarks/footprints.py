"""How far loading and running distilgpt2 raises an idle JAX process's memory. Each is for a fresh process."""

from collections.abc import Callable

import jax

from benchmarks.peak_memory import peak_growth


def above_idle(work: Callable[..., object], *args: object) -> int:
    jax.config.update("jax_num_cpu_devices", 8)
    jax.jit(lambda x: x + 1)(1).block_until_ready()
    with peak_growth() as growth:
        work(*args)
    return growth.bytes


def from_a_checkpoint(mesh_shape: tuple[int, int] | None) -> None:
    """The NumPy weights stay alive beside the placed ones, as they would in a notebook."""
    import workbench as wb
    from benchmarks import models

    weights = models.distilgpt2_weights()
    main = wb.compile(models.distilgpt2(weights, mesh_shape and wb.DeviceMesh(mesh_shape, range(4))))["main"]
    main(models.distilgpt2_ids(), **main.place(**weights))


def from_a_saved_module(path: str) -> None:
    import workbench as wb
    from benchmarks import models

    wb.compile(wb.load(path))["main"](models.distilgpt2_ids())
