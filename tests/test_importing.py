"""`import workbench` loads nothing until it is used, and the layers load in any order."""

import ast
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

import workbench as wb


def printed_by(program):
    return subprocess.check_output([sys.executable, "-c", program], text=True).split()


def test_the_stub_exports_what_it_imports():
    stub = ast.parse(Path(wb.__file__).with_suffix(".pyi").read_text())
    exported = {each.asname for line in stub.body if isinstance(line, ast.ImportFrom) for each in line.names}
    assert exported == {*wb.__all__, "CompiledFunction", "CompiledModule"}
    assert all(name in dir(wb) and hasattr(wb, name) for name in exported)
    with pytest.raises(AttributeError, match="no attribute 'prase'"):
        _ = wb.prase


def test_no_submodule_hides_a_public_function():
    submodules = {each.name for each in pkgutil.iter_modules(wb.__path__)}
    assert submodules & set(wb.__all__) == {"extend", "tir", "transform"}


def test_libraries_wait_until_they_are_needed():
    assert printed_by("""
import sys, workbench as wb
print("numpy" in sys.modules)
from workbench import *
wb.script.relax.Tensor((2,), "float16")
print("ml_dtypes" in sys.modules)
wb.script.relax.Tensor((2,), "bfloat16")
print(sys.modules["numpy"].dtype("bfloat16").itemsize)
""") == ["False", "False", "2"]


@pytest.mark.parametrize("layer", [each.name for each in pkgutil.iter_modules(wb.__path__) if each.ispkg])
def test_any_layer_can_be_the_first(layer):
    assert printed_by(f"import workbench.{layer}; print('done')") == ["done"]


def test_values_have_their_operators_before_any_builder_is_loaded():
    program = "import workbench as wb; x = wb.Var('x', wb.TensorStructInfo([2])); print((x + x).op)"
    assert printed_by(program) == ["R.add"]


def test_a_layer_that_loads_inside_a_frame_binds_nothing():
    assert printed_by("""
import workbench as wb
from workbench.script import relax as R
ws = wb.Workspace()
with ws.function("main"):
    from workbench import *
    R.func_ret_value(R.arg("x", R.Tensor((2,), "float32")))
print(len(ws.module["main"].body.bindings))
""") == ["0"]
