"""No operator of TVM's is missing, no array operator goes untested, and each has a cost and a docstring."""

import pydoc
import re

import tvm
from ops.harness import tables

from workbench.ir import Op
from workbench.ops import Operator
from workbench.ops.declaration import composites

PLUMBING = re.compile(
    r"call_|.*closure|print|assert_op|null_value|to_vdevice|hint_on_device|(builtin|memory|vm|inspect|dist|ccl)\."
)
"""These call, place and allocate rather than compute, so they are tested inside whole programs."""


def declared() -> set[str]:
    """The package's own operators. Other tests declare some of theirs."""
    return {
        name
        for name, op in Op.registry.items()
        if isinstance(op, Operator) and op.implementation.__module__.startswith("workbench.")
    }


def test_every_operator_of_tvm_is_declared() -> None:
    registered = {
        name.removeprefix("relax.") for name in tvm.ir.Op.list_op_names() if name.startswith("relax.")
    }
    assert registered - declared() == set()


def test_every_array_operator_has_a_case() -> None:
    assert {name for name in declared() if not PLUMBING.match(name)} == tables().cases.keys()


def test_every_operator_states_its_cost() -> None:
    assert [name for name in declared() if Op.registry[name].flops_rule is None] == []


def test_help_shows_each_signature_and_summary() -> None:
    assert all(function.__doc__ for function in composites.values())
    for op in map(Op.registry.get, declared()):
        page = pydoc.plain(pydoc.render_doc(op))
        assert op.__doc__.splitlines()[0] in page
        assert f"{op.__name__}(" in page and all(parameter.name in page for parameter in op.parameters)
