"""XLA aborts a process that runs out of memory mappings, so cached programs must give way before that."""

import gc

import numpy as np
import pytest

import workbench as wb
from workbench.runtime import code_space
from workbench.script import relax as R

pytestmark = pytest.mark.slow

LAYERS = 3


def compiled_model():
    """Each layer has another width, and so kernels of its own."""
    ws = wb.Workspace()
    with ws.function("main"):
        x = R.arg("x", R.Tensor((4, "n"), "float32"))
        for _ in range(LAYERS):
            x = R.nn.softmax(R.concat([x, x], axis=1))
        R.func_ret_value(x)
    return wb.compile(ws.module)["main"]


def check(model, width):
    np.testing.assert_allclose(model(np.ones((4, width), "float32")), 1 / (width * 2**LAYERS), rtol=1e-5)


@pytest.mark.parametrize("keeps_model", [True, False], ids=["one model", "a new model each time"])
@pytest.mark.sliced(second=1)
@pytest.mark.filterwarnings("ignore:.*keeps growing")
def test_many_shapes_do_not_use_up_the_mappings(compilations, monkeypatch, keeps_model):
    model = compiled_model()
    check(model, 1)
    gc.collect()
    before = code_space._mappings()
    check(model, 2)
    a_program = code_space._mappings() - before
    assert a_program >= LAYERS

    monkeypatch.setattr(code_space, "_most_mappings", lambda: 0)
    for width in range(3, 9):
        check(model if keeps_model else compiled_model(), width)
    assert code_space._mappings() < before + 5 * a_program

    count = len(compilations)
    check(model if keeps_model else compiled_model(), 8)
    assert len(compilations) == count, "the latest program stays"
    check(model, 3)
    assert len(compilations) == count + 1, "an older one is compiled again"
