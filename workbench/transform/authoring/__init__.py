"""What users write passes with."""

from workbench.transform.authoring.instruments import (
    DumpIR,
    PassTimingInstrument,
    PrintAfterAll,
    PrintBeforeAll,
    pass_instrument,
)
from workbench.transform.authoring.pattern_rewriting import pattern_pass, rewrite_call
from workbench.transform.authoring.patterns import (
    DFPattern,
    is_call_tir,
    is_const,
    is_gv,
    is_op,
    is_tuple,
    is_tuple_get_item,
    wildcard,
)
from workbench.transform.authoring.visitors import Mutator, Visitor
from workbench.transform.context import PassInfo, PassInstrument

__all__ = [
    "DFPattern",
    "DumpIR",
    "Mutator",
    "PassInfo",
    "PassInstrument",
    "PassTimingInstrument",
    "PrintAfterAll",
    "PrintBeforeAll",
    "Visitor",
    "is_call_tir",
    "is_const",
    "is_gv",
    "is_op",
    "is_tuple",
    "is_tuple_get_item",
    "pass_instrument",
    "pattern_pass",
    "rewrite_call",
    "wildcard",
]
