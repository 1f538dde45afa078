"""How far loading and running distilgpt2 raises an idle JAX process's memory. Each is for a fresh process."""

from collections.abc import Callable
from pathlib import Path

import jax

from benchmarks.peak_memory import peak_growth


def above_idle(work: Callable[[], object]) -> int:
    jax.config.update("jax_num_cpu_devices", 8)
    jax.jit(lambda x: x + 1)(1).block_until_ready()
    with peak_growth() as growth:
        work()
    return growth.bytes


def from_a_checkpoint() -> None:
    import workbench as wb
    from benchmarks import models

    weights = models.distilgpt2_weights()
    wb.compile(models.distilgpt2(weights))["main"](models.distilgpt2_ids(), **weights)


def beside_the_users_own_copy() -> None:
    from safetensors.numpy import load_file

    import workbench as wb
    from benchmarks import models

    weights = models.distilgpt2_weights(load_file)
    bound = wb.transform.BindParams("main", weights)(models.distilgpt2(weights))
    wb.compile(bound)["main"](models.distilgpt2_ids())


def on_a_mesh() -> None:
    import workbench as wb
    from benchmarks import models

    weights = models.distilgpt2_weights()
    main = wb.compile(models.distilgpt2(weights, wb.DeviceMesh((2, 2), range(4))))["main"]
    weights = main.place(**weights)  # which lets go of the NumPy arrays
    main(models.distilgpt2_ids(), **weights)


def from_a_saved_module(path: Path) -> None:
    import workbench as wb
    from benchmarks import models

    wb.compile(wb.load(path))["main"](models.distilgpt2_ids())
