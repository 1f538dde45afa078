"""Which results of a plan take the memory of an older tensor. That needs every last use, so it comes last.

A scatter updates its operand in place if nothing else needs that, and copies it otherwise. The memory of a
donated parameter passes from one update or elementwise kernel to the next, and ends up holding a result.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from workbench.ir import Function, StructInfo, Var
from workbench.planning.ledger import Ledger
from workbench.planning.memory import Allocation
from workbench.planning.sizes import total
from workbench.planning.steps import Computation
from workbench.sharding.trees import tensors_in


def reusable(
    ledger: Ledger, function: Function, donated: Iterable[tuple[Var, Sequence[Allocation]]]
) -> list[Allocation]:
    """The donated tensors for which there is a result of the same type. XLA cannot use any other."""
    wanted: Counter[StructInfo] = Counter(tensors_in(function.ret_struct_info))
    found = []
    for param, allocations in donated:
        for struct_info, allocation in zip(tensors_in(param.struct_info), allocations, strict=True):
            if wanted[struct_info]:
                wanted[struct_info] -= 1
                found.append(allocation)
            else:
                reason = "no result of its shape, dtype and placement is left to take its memory"
                ledger.note(allocation.site, f"`{allocation.name}` is donated in vain: {reason}")
    return found


def share_memory(ledger: Ledger, donated: Collection[Allocation], results: Collection[Allocation]) -> None:
    """Call this before parameters and results are kept to the end."""
    holders = {each: each for each in donated}
    """For each donated tensor, the latest that is in its memory."""
    needed = set(results)
    for new in ledger.allocations:
        free = (x for x in new.overwrites if x.last == new.first and x not in needed)
        old = next((x for x in free if holders.get(x.storage or x) is x or _is_updated(x, new)), None)
        if old is None:
            if new.is_update and isinstance(step := ledger.steps[new.first], Computation):
                copy = total([step.touched_bytes, new.bytes, new.bytes])
                ledger.steps[new.first] = replace(step, touched_bytes=copy)
        elif (owner := old.storage or old) in holders:
            new.storage, holders[owner] = owner, new
        else:
            old.last -= 1
    _fill_vacant({owner: latest for owner, latest in holders.items() if latest not in needed}, results)


def _is_updated(old: Allocation, new: Allocation) -> bool:
    return new.is_update and old.role == "value" and old.storage is None and old.first < new.first


def _fill_vacant(holders: dict[Allocation, Allocation], results: Collection[Allocation]) -> None:
    """A result may also be written to donated memory that has fallen out of use before it is computed."""
    vacant: dict[object, list[Allocation]] = {}
    for owner in sorted(holders, key=lambda each: -holders[each].last):
        vacant.setdefault((owner.bytes, owner.device), []).append(owner)
    for result in sorted(set(results), key=lambda each: each.first):
        if result.role == "value" and result.storage is None:
            owners = vacant.get((result.bytes, result.device))
            if owners and holders[owners[-1]].last < result.first:
                result.storage = owners.pop()
