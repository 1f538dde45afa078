"""Real TVM as the oracle of passes."""

import re

import tvm

import workbench as wb
from workbench import from_tvm


def without_type_parameters(text):
    """`def main[n]` in TVM's other spelling, which Python 3.11 can parse too."""
    symbols = {name for listed in re.findall(r"def \w+\[(.*?)\]\(", text) for name in listed.split(", ")}
    declarations = "".join(f'{name} = TypeVar("{name}")\n' for name in sorted(symbols))
    return re.sub(r"(def \w+)\[.*?\]\(", r"\1(", text).replace("@I.ir_module", declarations + "@I.ir_module")


def to_tvm(module):
    """`wb.to_tvm`, and the checks of TVM's parser that it leaves out."""
    theirs = wb.to_tvm(module)
    whole = theirs if isinstance(theirs, tvm.IRModule) else tvm.IRModule.from_expr(theirs)
    assert tvm.relax.analysis.check_well_formed(whole)
    tvm.s_tir.analysis.verify_well_formed(whole)
    return theirs


def after_tvm(module, *passes):
    """What TVM's passes make of a module. A pass is given by name, or as TVM's own object."""
    theirs = to_tvm(module)
    for each in passes:
        theirs = (getattr(tvm.relax.transform, each)() if isinstance(each, str) else each)(theirs)
    return from_tvm(theirs)
