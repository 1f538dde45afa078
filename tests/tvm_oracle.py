"""Real TVM as the oracle of passes. Modules cross in both directions as text."""

import re

import tvm
import tvm_numpy_scalars  # noqa: F401

import workbench as wb


def without_type_parameters(text):
    """`def main[n]` in TVM's other spelling, which Python 3.11 can parse too."""
    symbols = {name for listed in re.findall(r"def \w+\[(.*?)\]\(", text) for name in listed.split(", ")}
    declarations = "".join(f'{name} = TypeVar("{name}")\n' for name in sorted(symbols))
    return re.sub(r"(def \w+)\[.*?\]\(", r"\1(", text).replace("@I.ir_module", declarations + "@I.ir_module")


def to_tvm(module):
    return tvm.script.from_source(module.script())


def from_tvm(module):
    return wb.parse(module.script(show_meta=True))


def after_tvm(module, *passes):
    """What TVM's passes make of a module. A pass is given by name, or as TVM's own object."""
    theirs = to_tvm(module)
    for each in passes:
        theirs = (getattr(tvm.relax.transform, each)() if isinstance(each, str) else each)(theirs)
    return from_tvm(theirs)
