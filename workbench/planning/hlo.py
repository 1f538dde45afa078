"""Reading the collectives out of the text of a compiled XLA program."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.errors import UnsupportedError
from workbench.planning.hardware import bytes_sent
from workbench.symbolic import Dim

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%[\w.-]+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(.*)$", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_KINDS = {
    "all-reduce": "all_reduce",
    "all-gather": "all_gather",
    "reduce-scatter": "reduce_scatter",
    "all-to-all": "all_to_all",
    "collective-permute": "permute",
    "collective-broadcast": "broadcast",
}


@dataclass(frozen=True, slots=True)
class CompiledCollective:
    kind: str
    bytes: int
    """One device's operand."""
    devices: int
    """The size of each replica group."""

    @property
    def bytes_sent(self) -> Dim:
        return bytes_sent(self.kind, self.bytes, self.devices)


def collectives_in(text: str, device_count: int) -> Iterator[CompiledCollective]:
    """A collective that XLA has combined from several is listed as several."""
    types: dict[str, str] = {}
    for name, result, opcode, operands, attributes in _INSTRUCTION.findall(text):
        types[name] = result
        if kind := _KINDS.get(opcode.removesuffix("-start")):
            sizes = [_bytes(types[operand]) for operand in re.findall(r"%[\w.-]+", operands)]
            devices = 2 if kind == "permute" else _group_size(attributes) or device_count
            # An all-to-all takes one operand for each device.
            for nbytes in [sum(sizes)] if kind == "all_to_all" else sizes:
                yield CompiledCollective(kind, nbytes, devices)


def _bytes(types: str) -> int:
    return sum(
        math.prod(int(size) for size in dims.split(",") if size) * max(int(bits or 8) // 8, 1)
        for bits, dims in _ARRAY.findall(types)
    )


def _group_size(attributes: str) -> int:
    """Zero if the group is every device. XLA has three ways to write it."""
    if listed := re.search(r"replica_groups=\{\{?([\d,]*)\}", attributes):
        return len(re.findall(r"\d+", listed[1]))
    if counted := re.search(r"replica_groups=\[\d+,(\d+)\]", attributes):
        return int(counted[1])
    if named := re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", attributes):
        sizes = dict(re.findall(r"'(\w+)'=(\d+)", named[1]))
        axes = re.findall(r"'(\w+)'(?::\(\d+\)(\d+))?", named[2])
        return math.prod(int(part or sizes[axis]) for axis, part in axes)
    raise UnsupportedError(f"cannot read which devices take part in XLA's collective:{attributes[:200]}")
