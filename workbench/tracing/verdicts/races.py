"""Data races that a step brings into its kernels. The interpreter's results never show one."""

from collections.abc import Hashable, Iterator

from workbench.ir import PrimFunc
from workbench.runtime.kernels import Race
from workbench.tracing.divergence import Divergence
from workbench.tracing.steps import Step
from workbench.tracing.verdicts.kernel_cache import KernelCache
from workbench.tracing.verdicts.runs import Runs


class Races:
    """Checks each kernel once for each set of shapes, whichever stage it is first seen in."""

    def __init__(self, kernels: KernelCache) -> None:
        self._kernels = kernels
        self._known: dict[Hashable, Race | None] = {}

    def among(self, runs: Runs, earlier: dict[str, PrimFunc]) -> Iterator[tuple[str, Race]]:
        """The kernels that race in these runs. `earlier` has their versions in the stage before."""
        for (name, shapes), (kernel, args) in runs.runner.kernel_runs.items():
            if (key := (kernel.function, shapes)) not in self._known:
                self._known[key] = kernel.race(args, earlier.get(name))
            if race := self._known[key]:
                yield name, race

    def introduced(self, step: Step, before: Runs, after: Runs) -> Divergence | None:
        old, new = self._kernels.kernels(step.before), self._kernels.kernels(step.after)
        for name, race in self.among(after, old):
            racing = {name for name, _ in self.among(before, {})}
            # A kernel that raced already may have been renamed, or fused into this one.
            if name not in racing and (name in old or racing <= new.keys()):
                return Divergence(step.pass_name, None, race.message, name, race.location, step)
        return None
