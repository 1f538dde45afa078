import re
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from workbench.extend import Float, Tensor, like_input, operator, pointwise
from workbench.ir import Op

GUIDE = Path(__file__).parents[1] / "docs" / "writing-passes.md"
SHARDED = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @R.function
    def main(x: R.Tensor((4, 6), "float32")):
        rows = R.dist.annotate_sharding(x, "mesh[0]", "S[1]")
        scaled = R.my.scale(rows, by=3)
        return scaled
"""


@pytest.fixture(autouse=True)
def forget_new_operators(monkeypatch):
    monkeypatch.setattr(Op, "registry", dict(Op.registry))


def scale(xp, data: Tensor, by: Float = 2.0):
    return xp.multiply(data, by)


def test_the_guides_examples_run():
    namespace = {}
    for example in re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.DOTALL):
        exec(example, namespace)
    np.testing.assert_allclose(namespace["result"], np.full((2, 4), 9 / (1 + np.exp(-1.702 * 9))), rtol=1e-6)


@pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
def test_an_operator_prints_parses_shards_and_runs(executor):
    operator("my.scale", infer=like_input, factors=pointwise)(scale)
    module = wb.transform.PropagateSharding()(wb.parse(SHARDED))
    wb.assert_structural_equal(wb.parse(module.script()), module)
    assert module["main"].ret_struct_info.placement == wb.Placement("S[1]")
    x = np.arange(24, dtype="float32").reshape(4, 6)
    np.testing.assert_array_equal(executor(module)["main"](x), 3 * x)


@pytest.mark.parametrize(
    ("name", "implementation", "message"),
    [
        ("add", scale, "already declared"),
        ("const", scale, "clash with R.const"),
        ("nn", scale, "clash with R.nn."),
        ("add.more", scale, "clash with R.add"),
        ("my scale", scale, "needs a name"),
        ("my.scale", lambda xp, data: data, "annotate `data`"),
        ("my.scale", lambda: None, "must be `xp`"),
    ],
)
def test_a_bad_declaration_is_explained(name, implementation, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        operator(name, infer=like_input)(implementation)
