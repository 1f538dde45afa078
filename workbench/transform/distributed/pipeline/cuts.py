"""Where to cut the forward pass of a pipeline into chunks. A cut is the position of the binding after it."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from itertools import accumulate
from typing import TypeAlias

from workbench.analysis import nested_bindings
from workbench.analysis.liveness import Liveness
from workbench.errors import WorkbenchError
from workbench.ir import Binding, Call, Function, IRModule, StructInfo, Tuple, TupleGetItem, leaves, tensor_of
from workbench.ops import Operator
from workbench.ops.microbatches import direct_callee
from workbench.ops.placement import redistribute
from workbench.sharding.strategy import typical_elements, typical_size

Cutter: TypeAlias = Callable[[IRModule, Sequence[Binding]], list[int]]

IMBALANCE_ALLOWED = 1.2
"""How much more work than is necessary the fullest chunk may get, so that the cuts cross fewer bytes."""


def named_cuts(module: IRModule, forward: Sequence[Binding], *, names: Sequence[str]) -> list[int]:
    """After the last binding that has each name, or that ran in the PyTorch module of that name."""
    ends = {name: at + 1 for at, binding in enumerate(forward) for name in _names_of(binding)}
    allowed, cuts = [*_allowed_cuts(forward), len(forward)], [0]
    for name in names:
        if name not in ends:
            hints = "".join(f" Did you mean `{each}`?" for each in get_close_matches(name, ends, 1))
            raise WorkbenchError(f"the forward pass computes nothing called `{name}` to cut after.{hints}")
        cuts.append(allowed[bisect_left(allowed, ends[name])])
        if not cuts[-2] < cuts[-1] < len(forward):
            raise WorkbenchError(
                f"a cut after `{name}` leaves a chunk empty. List the cuts in the order that they run in.",
                forward[ends[name] - 1].origin.location,
            )
    return cuts[1:]


def _names_of(binding: Binding) -> list[str]:
    path = binding.origin.location.module_path if binding.origin.location else ""
    return [binding.var.name, *accumulate(path.split(".") if path else (), "{}.{}".format)]


def balanced_cuts(module: IRModule, forward: Sequence[Binding], *, chunks: int) -> list[int]:
    """The narrowest cuts, as between the layers of a transformer, that give the chunks about equal work."""
    allowed, widths = _allowed_cuts(forward), _widths(forward)
    if len(allowed) < chunks - 1 or not forward:
        pieces = len(allowed) + bool(forward)
        raise WorkbenchError(
            f"the function has {pieces} calls to divide, which is too few for {chunks} chunks"
        )
    work = Work(module)
    done = [0, *accumulate(map(work.of_binding, forward))]

    def narrower(width: int) -> list[int]:
        return [0, *(cut for cut in allowed if widths[cut] <= width), len(forward)]

    def fullest(width: int) -> float:
        return _least_maximum([done[cut] for cut in narrower(width)], chunks)

    limits = sorted({0, *(widths[cut] for cut in allowed)})
    enough = fullest(limits[-1]) * IMBALANCE_ALLOWED
    limit = limits[bisect_left(limits, True, key=lambda width: fullest(width) <= enough)]
    cuts = narrower(limit)
    return [cuts[at] for at in _even_parts([done[cut] for cut in cuts], chunks, fullest(limit))]


def _allowed_cuts(forward: Sequence[Binding]) -> list[int]:
    """A tuple's fields stay with it, and so does a reshard, which may complete a partial sum."""

    def belongs_with(binding: Binding, before: Binding) -> bool:
        if isinstance(value := binding.value, Call):
            return value.op is redistribute and value.args[0] is before.var
        return isinstance(value, TupleGetItem | Tuple)

    return [at for at in range(1, len(forward)) if not belongs_with(forward[at], forward[at - 1])]


def _widths(forward: Sequence[Binding]) -> list[int]:
    """For each cut, the number of elements that are computed before it and used after it."""
    ends, changes = Liveness(forward, Tuple(())).ends, [0] * (len(forward) + 1)
    for at, binding in enumerate(forward):
        changes[at + 1] += (size := elements_in(binding.var.struct_info))
        changes[int(ends[binding.var]) + 1] -= size
    return list(accumulate(changes))


def elements_in(struct_info: StructInfo) -> int:
    return sum(typical_elements(tensor) for leaf in leaves(struct_info) if (tensor := tensor_of(leaf)))


class Work:
    """An estimate from global shapes: a call's operations, or the elements that it moves if more."""

    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._functions: dict[str, int] = {}

    def of_binding(self, binding: Binding) -> int:
        value, callee = binding.value, direct_callee(binding.value)
        if callee and isinstance(function := self._module[callee], Function):
            if callee.name not in self._functions:
                self._functions[callee.name] = 0  # what a recursive call finds
                self._functions[callee.name] = sum(map(self.of_binding, nested_bindings(function)))
            return self._functions[callee.name]
        if not isinstance(value, Call):
            return 0
        count = value.op.operations(value, value.struct_info) if isinstance(value.op, Operator) else None
        if count is None:  # as for a kernel
            return elements_in(Tuple(value.args).struct_info)
        return max(typical_size(count), elements_in(binding.var.struct_info))


def _least_maximum(marks: Sequence[int], parts: int) -> float:
    """The least work of the fullest part. `marks` has the work before each cut, and before the two ends."""
    if len(marks) <= parts:
        return math.inf

    def suffices(most: int) -> bool:
        at = 0
        for _ in range(parts):
            at = bisect_right(marks, marks[at] + most) - 1
        return at == len(marks) - 1

    return bisect_left(range(marks[-1] + 1), True, key=suffices)


def _even_parts(marks: Sequence[int], parts: int, most: float) -> list[int]:
    """Which marks to cut at so that no part exceeds `most`, each as near as it can be to an equal share."""
    earliest = [len(marks) - 1]
    for _ in range(parts - 1):
        earliest.append(bisect_left(marks, marks[earliest[-1]] - most))
    cuts = [0]
    for left in range(parts - 1, 0, -1):
        start = marks[cuts[-1]]
        latest = min(bisect_right(marks, start + most) - 1, len(marks) - 1 - left)
        ideal = start + (marks[-1] - start) / (left + 1)
        first = min(max(earliest[left], cuts[-1] + 1), latest)
        cuts.append(min(range(first, latest + 1), key=lambda at: abs(marks[at] - ideal)))
    return cuts[1:]
