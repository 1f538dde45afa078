"""The greedy search for a smaller module that still fails."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from workbench.analysis import nested_bindings, structural_key, subexpressions, typed_values, well_formed
from workbench.errors import WorkbenchError
from workbench.ir import Constant, IRModule, PrimFunc, leaves
from workbench.ir.relations import sizes_of
from workbench.progress import Progress
from workbench.symbolic import Dim

Item = TypeVar("Item")
Candidate: TypeAlias = Callable[[], IRModule]
"""Builds a module, or raises if the edit leaves no valid one. Most are never built."""
Reduction: TypeAlias = Callable[[IRModule], Iterator[Candidate]]
"""The edits of one kind, boldest first."""


class Complexity(NamedTuple):
    """Every accepted edit lowers this, so the search ends."""

    statements: int
    tensor_constants: int
    parts: int
    symbolic_sizes: int
    static_sizes: int

    @classmethod
    def of(cls, module: IRModule) -> "Complexity":
        values, functions, sizes = list(typed_values(module)), module.functions.values(), sizes_in(module)
        attributes = len(module.attrs) + sum(len(function.attrs) for function in functions)
        return cls(
            len(functions) + sum(1 for _ in nested_bindings(module)),
            sum(isinstance(value, Constant) and value.data.ndim > 0 for value in values),
            sum(1 for _ in subexpressions(module)) + len(values) + len(sizes) + attributes,
            sum(not isinstance(size, int) for size in sizes),
            sum(size for size in sizes if isinstance(size, int)),
        )


def sizes_in(module: IRModule) -> list[Dim]:
    """Those of every value and of every kernel's parameters, with repeats."""
    types = [value.struct_info for value in typed_values(module)]
    for kernel in module.functions.values():
        types += kernel.struct_info.params or () if isinstance(kernel, PrimFunc) else ()
    return [size for each in types for leaf in leaves(each) for size in sizes_of(leaf) or ()]


def minimized(
    module: IRModule, reductions: list[Reduction], still_fails: Callable[[IRModule], object]
) -> IRModule:
    """Applies each reduction for as long as it helps, and all of them again until none does."""
    tried = {structural_key(module)}

    def first_success(reduction: Reduction) -> IRModule | None:
        for smaller in _simpler_modules(module, reduction):
            if (key := structural_key(smaller)) not in tried:
                tried.add(key)
                progress.done += 1
                if still_fails(smaller):
                    return smaller
        return None

    with Progress("Shrinking") as progress:
        previous = None
        while module is not previous:
            previous = module
            for reduction in reductions:
                while (smaller := first_success(reduction)) is not None:
                    module = smaller
                    progress.step = f"{sum(1 for _ in nested_bindings(module)):,} bindings left"
    return module


def chunks(items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    """The whole, then halves, then quarters and so on, each from the last to the first."""
    size = len(items)
    while size:
        yield from (items[start : start + size] for start in reversed(range(0, len(items), size)))
        size = (size + 1) // 2 if size > 1 else 0


def _simpler_modules(module: IRModule, reduction: Reduction) -> Iterator[IRModule]:
    complexity = Complexity.of(module)
    for build in reduction(module):
        try:
            candidate = build()
        except WorkbenchError:
            continue
        if Complexity.of(candidate) < complexity and well_formed(candidate):
            yield candidate
