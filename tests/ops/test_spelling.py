"""Each operator is written as TVM writes it."""

import inspect

import pytest
import tvm
from ops.dialects import Ours, Theirs, names_in_tvm
from ops.harness import sample, tables

import workbench as wb


def parameters(function: object) -> list[tuple[str, object]]:
    return [(p.name, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("name", names_in_tvm())
def test_parameters_have_tvms_names_order_and_defaults(name: str) -> None:
    assert parameters(Ours().function(name)) == parameters(Theirs().function(name))


@pytest.mark.parametrize("name", names_in_tvm())
def test_each_side_reads_what_the_other_prints(name: str) -> None:
    cases = [case.typed() for case in tables().cases[name] if not (case.mistyped or case.lossy_text)]
    cases = sample(cases, 2, name)
    ours, theirs = Ours.module(cases), Theirs.module(cases)
    wb.assert_structural_equal(wb.parse(ours.script()), ours)
    wb.assert_structural_equal(wb.parse(theirs.script()), ours)
    tvm.ir.assert_structural_equal(tvm.script.from_source(ours.script()), theirs)
