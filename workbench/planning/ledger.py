"""The steps, allocations and gaps of a plan, as they are recorded while the program is followed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from workbench.ir import Constant, StructInfo, TupleStructInfo, tensor_of
from workbench.ir.relations import block_type
from workbench.planning.dependences import Access
from workbench.planning.memory import Allocation
from workbench.planning.sizes import bytes_of, total
from workbench.planning.steps import Gap, Site, Step
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.sharding.trees import flatten
from workbench.symbolic import Dim, maximum, simplify


class CallSpan(NamedTuple):
    """One call of a Relax function, and the positions of the steps that it takes."""

    site: Site
    steps: range


class Ledger:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.accesses: list[Access] = []
        """One for each step."""
        self.calls: list[CallSpan] = []
        self.allocations: list[Allocation] = []
        self.notes: dict[Gap, None] = {}
        self.constants: dict[tuple[int, StructInfo, DeviceSpec], Allocation] = {}

    @property
    def gaps(self) -> tuple[Gap, ...]:
        """A size is only given up on at the end, since a `match_cast` may yet tell it."""
        unsized = (
            _gap(each.site, f"the size of `{each.name}` is not known, so it counts as empty")
            for each in self.allocations
            if each.bytes is None
        )
        return tuple(dict.fromkeys([*self.notes, *unsized]))

    def note(self, site: Site, reason: str) -> None:
        self.notes[_gap(site, reason)] = None

    def take(self, step: Step, device: DeviceSpec, operands: Any, results: Any) -> None:
        """Add a step, during which its operands and its results are in memory."""
        reads, writes = tuple(flatten(operands, Allocation)), tuple(flatten(results, Allocation))
        # With explicit memory, a kernel has its outputs among its operands.
        self.accesses.append(Access(reads, writes or tuple(each for each in reads if each.storage)))
        for allocation in (*reads, *writes):
            allocation.use(len(self.steps))
            allocation.bring_to(device)
        self.steps.append(step)

    def repeat(self, first: int, count: Dim) -> None:
        """Have the steps from `first` on run `count` times."""
        self.steps[first:] = [
            replace(step, repeats=simplify(step.repeats * count)) for step in self.steps[first:]
        ]

    def keep(self, value: Any) -> None:
        """Hold `value` in memory through the latest step."""
        for allocation in flatten(value, Allocation):
            allocation.use(len(self.steps) - 1)

    def allocate(
        self, site: Site, name: str, role: str, nbytes: "Dim | None", device: DeviceSpec
    ) -> Allocation:
        """Memory that is taken from the next step on."""
        first = 0 if role in ("parameter", "constant") else len(self.steps)
        self.allocations.append(Allocation(site, name, role, nbytes, device, first, first))
        return self.allocations[-1]

    def tensors(self, site: Site, name: str, role: str, struct_info: StructInfo, device: DeviceSpec) -> Any:
        """New memory for each tensor of a value."""
        if isinstance(struct_info, TupleStructInfo):
            return tuple(
                self.tensors(site, f"{name}[{index}]", role, field, device)
                for index, field in enumerate(struct_info.fields)
            )
        if not tensor_of(struct_info):
            return None
        return self.allocate(site, name, role, bytes_of(struct_info), device_of(struct_info) or device)

    def constant(self, site: Site, constant: Constant, device: DeviceSpec) -> Allocation:
        key = id(constant.data), block_type(constant.struct_info), device_of(constant.struct_info) or device
        if key not in self.constants:
            name = f"a constant of {site.binding}"
            self.constants[key] = self.tensors(site, name, "constant", constant.struct_info, device)
        return self.constants[key]

    def either(self, site: Site, first: Any, second: Any) -> Any:
        """Room for whichever of two values a branch gives."""
        if isinstance(first, tuple) and isinstance(second, tuple):
            return tuple(self.either(site, *pair) for pair in zip(first, second, strict=False))
        if first is second or not (isinstance(first, Allocation) and isinstance(second, Allocation)):
            return first if first is second else None
        left, right = first.bytes, second.bytes
        nbytes = None if left is None or right is None else simplify(maximum(left, right))
        return self.allocate(site, site.binding, "value", nbytes, first.device)

    def close(self, results: Iterable[Any]) -> None:
        """The caller holds the parameters and the results, and the module its constants."""
        self.keep((*results, *(each for each in self.allocations if each.role in ("parameter", "constant"))))


def _gap(site: Site, reason: str) -> Gap:
    return Gap(site.function, site.binding, site.location, reason)


@dataclass(frozen=True, slots=True)
class Attribution:
    """What leads from a step back to the program. A step in a fused function is sited in the callee."""

    calls: Sequence[CallSpan]
    """In the order in which they return, so a call comes before those around it."""
    filled_bytes: Sequence[Dim]
    """For each step, the size on one device of the tensors that it is the first to write."""

    @classmethod
    def of(cls, ledger: Ledger) -> Self:
        filled: list[Dim] = []
        seen: set[Allocation] = set()
        for access in ledger.accesses:
            new = {each for each in access.writes if each not in seen and each.role != "parameter"}
            filled.append(total(each.bytes for each in new))
            seen |= new
        return cls(tuple(ledger.calls), filled)
