"""Pricing a function once: the record of one call, which is then replayed for every call like it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, TypeAlias

from workbench.analysis import reachable
from workbench.ir import DeviceMesh, IRModule, StructInfo, tensor_of
from workbench.ir.relations import map_leaves
from workbench.planning.dependences import Access
from workbench.planning.frames import Argument
from workbench.planning.ledger import CallSpan, Ledger
from workbench.planning.memory import Allocation
from workbench.planning.sites import Sites
from workbench.planning.steps import Computation, Site, Step
from workbench.sharding.trees import flatten, map_tree
from workbench.sharding.twins import Twin, is_self_contained

_Renaming: TypeAlias = Callable[[str], str]
"""For a function that a recorded call names, the copy of it that a twin runs."""
_UNUSED = -2
"""Before any step. A call that only keeps an argument does so through step -1, the latest before it."""


class CallSummaries:
    """A function's first call is simply followed, since most functions have no other."""

    def __init__(self, module: IRModule, twins: Mapping[str, Twin], sites: Sites) -> None:
        self._sites = sites
        self._twins, self._called = twins, set[str]()
        self._summaries: dict[Hashable, _Summary] = {}
        self._can_replay = cache(
            lambda name: all(is_self_contained(module[each]) for each in reachable(module, [name]))
        )

    def original_of(self, name: str) -> tuple[str, Twin | None]:
        twin = self._twins.get(name)
        return twin.original if twin else name, twin

    def call(
        self,
        ledger: Ledger,
        name: str,
        twin: Twin | None,
        given: Sequence[Argument],
        context: Hashable,
        follow: Callable[[Ledger, Sequence[Argument]], Any],
    ) -> Any:
        """The result of `follow(ledger, given)`, which may depend on `context` and the arguments' types."""
        values = tuple(value for value, _ in given)
        tensors = list(dict.fromkeys(flatten(values, Allocation)))
        is_first, is_explicit = name not in self._called, any(each.storage for each in tensors)
        self._called.add(name)
        if not twin and (is_first or is_explicit or not self._can_replay(name)):
            return follow(ledger, given)
        stand_ins = {each: _stand_in(each, twin) for each in tensors}
        # The same tensor may be passed twice.
        described = {each: (at, each.bytes, stand_ins[each].device) for at, each in enumerate(tensors)}
        types = tuple(map_leaves(struct_info, _without_mesh) for _, struct_info in given)
        key = name, context, types, map_tree(values, Allocation, described.get)
        if key not in self._summaries:
            arguments = [Argument(map_tree(value, Allocation, stand_ins.get), each) for value, each in given]
            result = follow(own := Ledger(), arguments)
            self._summaries[key] = _Summary(own, list(stand_ins.values()), result)
        renamed = cache(partial(self._sites.copy_on, twin.mesh)) if twin else str
        return self._summaries[key].replay(ledger, tensors, twin, renamed)


def _without_mesh(leaf: StructInfo) -> StructInfo:
    return tensor_of(leaf) or leaf


def _stand_in(argument: Allocation, twin: Twin | None) -> Allocation:
    """What a recorded call gets in place of an argument."""
    device = twin.original_mesh if twin and argument.device == twin.mesh else argument.device
    return Allocation(argument.site, argument.name, argument.role, argument.bytes, device, _UNUSED, _UNUSED)


@dataclass
class _Summary:
    ledger: Ledger
    """Of the call alone."""
    stand_ins: Sequence[Allocation]
    result: Any
    _moved_steps: dict[DeviceMesh, list[Step]] = field(default_factory=dict)

    def replay(
        self, ledger: Ledger, arguments: Sequence[Allocation], twin: Twin | None, renamed: _Renaming
    ) -> Any:
        """Add the call to `ledger`, on the devices of the `twin` if there is one, and give its result."""
        offset, moved = len(ledger.steps), dict[Any, Any]({twin.original_mesh: twin.mesh} if twin else {})
        actual = dict(zip(self.stand_ins, arguments, strict=True))
        for (data, struct_info, device), own in self.ledger.constants.items():
            if (key := (data, struct_info, moved.get(device, device))) not in ledger.constants:
                at = own.site, own.name, own.role, own.bytes, moved.get(own.device, own.device)
                ledger.constants[key] = ledger.allocate(*at)
            actual[own] = ledger.constants[key]
        for own, shared in actual.items():
            shared.bytes = own.bytes
            if own.last != _UNUSED:
                shared.use(offset + own.last)
            for device in own.used_on:
                shared.bring_to(moved.get(device, device))
        made = {x: _shifted(x, offset, moved, renamed) for x in self.ledger.allocations if x not in actual}
        actual |= made
        for each in made.values():
            each.storage = each.storage and actual[each.storage]
            each.tensors = [actual[tensor] for tensor in each.tensors]
            each.overwrites = [actual[operand] for operand in each.overwrites]
        ledger.allocations += made.values()
        ledger.steps += self._steps(twin, moved, renamed)
        ledger.accesses += (
            Access(tuple(map(actual.__getitem__, reads)), tuple(map(actual.__getitem__, writes)))
            for reads, writes in self.ledger.accesses
        )
        for site, steps in self.ledger.calls:
            shifted = range(steps.start + offset, steps.stop + offset)
            ledger.calls.append(CallSpan(replace(site, function=renamed(site.function)), shifted))
        ledger.notes |= self.ledger.notes
        return map_tree(self.result, Allocation, actual.__getitem__)

    def _steps(self, twin: Twin | None, moved: Mapping[Any, Any], renamed: _Renaming) -> list[Step]:
        if twin and twin.mesh not in self._moved_steps:
            self._moved_steps[twin.mesh] = [
                replace(step, function=renamed(step.function), device=moved.get(step.device, step.device))
                if isinstance(step, Computation)
                else replace(step, function=renamed(step.function), mesh=moved.get(step.mesh, step.mesh))
                for step in self.ledger.steps
            ]
        return self._moved_steps[twin.mesh] if twin else self.ledger.steps


def _shifted(own: Allocation, offset: int, moved: Mapping[Any, Any], renamed: _Renaming) -> Allocation:
    each = copy(own)
    if (function := renamed(own.site.function)) != own.site.function:
        each.site = Site(function, own.site.binding, own.site.location)
    each.first, each.last = own.first + offset, own.last + offset
    each.device = moved.get(own.device, own.device)
    each.used_on = {moved.get(device, device) for device in own.used_on}
    return each
