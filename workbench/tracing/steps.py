"""One step of a trace."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.analysis import nested_bindings, structural_equal
from workbench.ir import IRModule, PrimFunc
from workbench.ir.node import Savable
from workbench.tracing.diffs import Diff
from workbench.transform import Pass
from workbench.transform.stages import IndexMap


class Counts(NamedTuple):
    functions: int
    kernels: int
    bindings: int

    @classmethod
    def of(cls, module: IRModule) -> "Counts":
        functions = module.relax_functions().values()
        bindings = sum(1 for function in functions for _ in nested_bindings(function))
        kernels = sum(isinstance(each, PrimFunc) for each in module.functions.values())
        return cls(len(functions), kernels, bindings)


def are_alike(before: IRModule, after: IRModule) -> bool:
    """`structural_equal`, function by function, so that those which the two share cost nothing to compare."""
    old, new = ((sorted(module), module.attrs, module.global_infos) for module in (before, after))
    return structural_equal(old, new) and all(structural_equal(before[name], after[name]) for name in before)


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
    made_by: Pass | None = None
    """A pass that repeats the step, if one is at hand. A saved or copied trace does not keep it."""
    index_map: IndexMap | None = None
    """What a schedule's `transform_layout` was asked to do. That is not kept either."""

    @classmethod
    def enclosing(cls, name: str, steps: Sequence["Step"]) -> "Step":
        """The consecutive steps inside the pass `name`, as one."""
        first, last = steps[0], steps[-1]
        times = [step.seconds for step in steps if step.seconds is not None]
        parents = first.parents[: first.parents.index(name)]
        after = first.before if last.unread else last.after
        return cls(name, first.before, after, sum(times) if times else None, parents, last.unread)

    @cached_property
    def changed(self) -> bool:
        """Whether the pass changed the module, apart from names."""
        return not are_alike(self.before, self.after)

    @cached_property
    def counts(self) -> Counts:
        """The numbers of functions, kernels and bindings after the pass."""
        return Counts.of(self.after)

    @cached_property
    def diff(self) -> Diff:
        """What the pass changed, as `wb.diff(step.before, step.after)` gives it."""
        return Diff(self.before, self.after)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"made_by": None, "index_map": None}  # they are code, which seldom pickles

    def __repr__(self) -> str:
        return f"<step {self.pass_name}: {self.unread or self.diff.summary()}>"
