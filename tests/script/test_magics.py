"""Decorators find their source in a cell that a magic of IPython runs."""

import pytest
from builder.workspace.kernels import new_shell

import workbench as wb

MODULE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((size,), "float32")):
        return R.exp(x)
made.append(Module["main"])
"""
FUNCTION = """\
@R.function
def main(x: R.Tensor((size,), "float32")):
    return R.exp(x)
made.append(main)
"""


@pytest.fixture
def shell(tmp_path):
    with new_shell(tmp_path) as shell:
        shell.run_cell("from workbench.script import ir as I, relax as R\nmade, size = [], 3").raise_error()
        yield shell


@pytest.mark.parametrize("cell", [MODULE, FUNCTION], ids=["module", "function"])
@pytest.mark.parametrize("magic", ["%%time", "%%timeit -n1 -r1", "%%capture", "%%capture\n%%time"])
def test_a_definition_under_a_cell_magic(shell, magic, cell):
    shell.run_cell(f"{magic}\n{cell}").raise_error()
    wb.assert_structural_equal(
        shell.user_ns["made"][-1], wb.parse(FUNCTION.split("made")[0].replace("size", "3"))
    )


def test_a_line_magic_can_call_a_function_that_decorates(shell):
    shell.run_cell("def build():\n" + "".join(f"    {line}\n" for line in MODULE.splitlines())).raise_error()
    shell.run_cell("%time build()").raise_error()
    assert "R.exp(x)" in shell.user_ns["made"][-1].script()


def test_an_error_names_the_line_of_the_cell(shell):
    with pytest.raises(wb.WorkbenchError, match=r"line 7\n +return R.exp\(y\)"):
        shell.run_cell_magic("timeit", "-n1 -r1", MODULE.replace("exp(x)", "exp(y)"))
