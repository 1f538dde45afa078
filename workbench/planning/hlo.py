"""Reading the collectives and the buffers out of the text of a compiled XLA program."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from workbench.errors import UnsupportedError
from workbench.planning.hardware import bytes_sent
from workbench.symbolic import Dim

_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?(%[\w.-]+) = (.*?) ([a-z][a-z-]*)\((.*?)\)(.*)$", re.MULTILINE)
_ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)\]")
_NAME = re.compile(r"%[\w.-]+")
_COMPUTATION = re.compile(r"^(ENTRY )?(%[\w.-]+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_VIEWS = frozenset(("bitcast", "while", "opt-barrier"))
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
            sizes = [_bytes(types[operand]) for operand in _NAME.findall(operands)]
            devices = 2 if kind == "permute" else _group_size(attributes) or device_count
            # An all-to-all takes one operand for each device.
            for nbytes in [sum(sizes)] if kind == "all_to_all" else sizes:
                yield CompiledCollective(kind, nbytes, devices)


class Buffer(NamedTuple):
    type: str
    nbytes: int
    opcodes: frozenset[str]
    """Of the instruction that writes it, or of all that are fused into that."""


def buffers_at_peak(text: str) -> list[Buffer]:
    """Those that are live together where a scheduled program needs most, besides its arguments' memory."""
    found = _COMPUTATION.findall(text)
    bodies = {name: body for _, name, body in found}
    instructions = _INSTRUCTION.findall(next(body for is_entry, _, body in found if is_entry))
    buffers: dict[int, Buffer] = {}
    last_uses: dict[int, int] = {}
    held: dict[str, list[list[int]]] = {}
    """For each field of an instruction's value, the positions of the instructions whose buffers it is in."""
    for position, (name, result, opcode, operands, attributes) in enumerate(instructions):
        given = [held.get(operand, []) for operand in _NAME.findall(operands)]
        last_uses.update((at, position) for fields in given for field in fields for at in field)
        if opcode == "tuple":
            held[name] = [[at for field in fields for at in field] for fields in given]
        elif opcode == "get-tuple-element" and (index := re.search(r"index=(\d+)", attributes)):
            held[name] = given[0][int(index[1]) :][:1] or given[0]
        elif opcode in _VIEWS:
            held[name] = given[0]
        elif opcode not in ("parameter", "constant"):
            fused = re.search(r"calls=(%[\w.-]+)", attributes)
            opcodes = [each[2] for each in _INSTRUCTION.findall(bodies[fused[1]])] if fused else [opcode]
            buffers[position] = Buffer(
                result.partition("{")[0].lstrip("("), _bytes(result), frozenset(opcodes)
            )
            held[name], last_uses[position] = [[position]], position
    results = held.get(instructions[-1][0], [])
    for index in re.findall(r"\{(\d*)\}: \(\d+, \{\}", text.partition("\n")[0]):  # those that were donated
        for position in (at for field in results[int(index or 0) :][:1] for at in field):
            buffers.pop(position, None)
    changes = [0] * (len(instructions) + 1)
    for position, buffer in buffers.items():
        changes[position] += buffer.nbytes
        changes[last_uses[position] + 1] -= buffer.nbytes
    live = list(accumulate(changes))
    peak = live.index(max(live))
    return [buffer for position, buffer in buffers.items() if position <= peak <= last_uses[position]]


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
