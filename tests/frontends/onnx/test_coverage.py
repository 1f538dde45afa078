"""The table of converters, and the list of it in the docs."""

import runpy
from pathlib import Path

import onnx

from workbench.frontends.onnx.converters import on_sizes
from workbench.frontends.onnx.lookup import converts


def test_the_docs_list_the_operators_that_have_converters():
    tool = runpy.run_path(str(Path(__file__).parents[3] / "tools" / "onnx_coverage.py"))
    assert tool["PAGE"].read_text(encoding="utf-8") == tool["page"](), "run tools/onnx_coverage.py"


def test_each_converter_starts_at_a_version_of_its_operator_that_no_other_has():
    versions = {(schema.name, schema.since_version) for schema in onnx.defs.get_all_schemas_with_history()}
    for table in (converts, on_sizes):
        declared = [(name, each.since) for name, found in table.by_operator.items() for each in found]
        assert len(set(declared)) == len(declared)
        assert not [(name, since) for name, since in declared if since > 1 and (name, since) not in versions]
