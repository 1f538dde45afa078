"""The cost of what a partition rule writes for one device, found by planning it."""

from collections.abc import Mapping
from typing import NamedTuple

from workbench.ir import BindingBlock, Function, IRModule, SeqExpr
from workbench.planning.charges import Charges
from workbench.planning.fusion import Fusion
from workbench.planning.hardware import Hardware
from workbench.planning.interpreter import AbstractInterpreter
from workbench.planning.sites import Sites
from workbench.planning.sizes import symbol_names, total, typical
from workbench.planning.steps import Collective
from workbench.sharding.partition_rules import LocalProgram
from workbench.symbolic import Dim, Symbol

_NAME = "partition_rule"


class MemoryPhase(NamedTuple):
    """The memory during one step of a call, such as a cast of an operand or the computation itself."""

    nbytes: int
    """Not counting the operands."""
    freed: Mapping[int, int]
    """The bytes of each operand that the call no longer reads, by position."""


def rule_cost(
    program: LocalProgram, sizes: Mapping[Symbol, Dim], hardware: Hardware, *, is_in_place: bool
) -> tuple[float, list[MemoryPhase]]:
    """The seconds and the memory. With `is_in_place`, the first operand may be overwritten."""
    result = program.result.struct_info
    body = SeqExpr((BindingBlock(tuple(program.bindings)),), program.result, result)
    function = Function(tuple(program.operands), body, result)
    module = IRModule({_NAME: function, **program.functions})
    charges = Charges(module, Fusion(module, _NAME), {}, Sites(module), hardware)
    donated = [operand.name for operand in program.operands[:is_in_place]]
    AbstractInterpreter(module, module, Sites(module), charges, {}, {}).run(_NAME, function, donated, sizes)
    ledger = charges.ledger
    operands = [each for each in ledger.allocations if each.role == "parameter"]
    made = [each for each in ledger.allocations if each.role in ("value", "scratch") and not each.storage]
    last_reads = {each: step for step, access in enumerate(ledger.accesses) for each in access.reads}
    phases = [
        MemoryPhase(
            typical(total(each.bytes for each in made if each.first <= step <= each.last)),
            {at: typical(total([x.bytes])) for at, x in enumerate(operands) if last_reads.get(x, -1) < step},
        )
        for step in range(len(ledger.steps))
    ]
    counts = (
        [x.bytes] if isinstance(x, Collective) else [x.operations, x.touched_bytes] for x in ledger.steps
    )
    known = (step for step, each in zip(ledger.steps, counts, strict=True) if not symbol_names(each))
    return sum((step.seconds for step in known), 0.0), phases
