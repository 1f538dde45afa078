"""The model of a search, and its training step for any degrees."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

from workbench.ir import IRModule
from workbench.planning.degrees.layers import Layers, find_layers
from workbench.planning.degrees.space import Degrees
from workbench.planning.degrees.tensor_layouts import on_mesh
from workbench.transform.distributed.pipeline import Pipeline
from workbench.transform.functions.arguments import relax_function
from workbench.transform.training.step import training_step

PROFILED_LAYERS = 2
"""The fewest in which a repeat can be seen."""


@dataclass(frozen=True)
class Model:
    module: IRModule
    """Annotated for a mesh of data x tensor."""
    function: str
    batch: Sequence[str]
    weights: Sequence[str]
    samples: int
    options: Mapping[str, Any]
    """For `training_step`."""

    @cached_property
    def layers(self) -> Layers | None:
        return find_layers(self.module, self.function, self.batch)

    @cached_property
    def shortened(self) -> Self:
        if not self.layers:
            return self
        module = self.layers.shortened(self.module, self.function, PROFILED_LAYERS)
        left = {param.name for param in relax_function(module, self.function).params}
        batch, weights = ([name for name in names if name in left] for names in (self.batch, self.weights))
        return replace(self, module=module, batch=batch, weights=weights)

    def step(self, degrees: Degrees, cuts: Sequence[str] | None) -> IRModule:
        """`cuts` ends each chunk but the last. Without it, `Pipeline` balances them."""
        mesh = degrees.stage_mesh()
        zero: dict[str, Any] = {"zero": degrees.zero, "mesh": mesh, "data_axis": 0} if degrees.zero else {}
        step = training_step(
            on_mesh(self.module, mesh),
            function=self.function,
            trainable=self.weights,
            batch=self.batch,
            microbatches=degrees.microbatches(self.samples),
            recompute=degrees.recompute,  # type: ignore[arg-type]
            **zero,
            **self.options,
        )
        if degrees.pipeline == 1:
            return step
        return Pipeline(degrees.mesh, 0, stages=cuts, interleave=degrees.interleave)(step)
