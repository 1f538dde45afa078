"""One step of a trace."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.analysis import nested_bindings, structural_equal
from workbench.ir import IRModule
from workbench.ir.node import Savable
from workbench.tracing.diffs import Diff


class Counts(NamedTuple):
    functions: int
    kernels: int
    bindings: int

    @classmethod
    def of(cls, module: IRModule) -> "Counts":
        functions = module.relax_functions().values()
        bindings = sum(1 for function in functions for _ in nested_bindings(function))
        return cls(len(functions), len(module.functions) - len(functions), bindings)


@dataclass(frozen=True, eq=False, repr=False)
class Step(Savable):
    """One pass of a trace: the modules `before` and `after` it, which share all that it left alone."""

    pass_name: str
    before: IRModule
    after: IRModule
    seconds: float | None = None
    """How long the pass took. It is None if the pass ran elsewhere."""
    parents: tuple[str, ...] = ()
    """The names of the passes that this one ran inside, outermost first."""
    unread: str | None = None
    """Why the pass's result could not be read, if so. `after` is then the same module as `before`."""

    @cached_property
    def changed(self) -> bool:
        """Whether the pass changed the module, apart from names."""
        # Function by function, so that those which the pass shared cost nothing to compare.
        before, after = self.before, self.after
        old, new = ((sorted(module), module.attrs, module.global_infos) for module in (before, after))
        return not (
            Counts.of(before) == self.counts
            and structural_equal(old, new)
            and all(structural_equal(before[name], after[name]) for name in before)
        )

    @cached_property
    def counts(self) -> Counts:
        """The numbers of functions, kernels and bindings after the pass."""
        return Counts.of(self.after)

    @cached_property
    def diff(self) -> Diff:
        """What the pass changed, as `wb.diff(step.before, step.after)` gives it."""
        return Diff(self.before, self.after)

    def __repr__(self) -> str:
        return f"<step {self.pass_name}: {self.diff.summary()}>"
