"""The light vision models that ship in the `onnx` package, with random weights, against ONNX Runtime."""

import os
from functools import cache

import numpy as np
import pytest
from frontends.onnx.light_models import randomised
from frontends.onnx.onnx_models import on_runtime

import workbench as wb
from workbench import transform as T

pytestmark = pytest.mark.slow

FULL = os.environ.get("WORKBENCH_SWEEP") == "full"
MODELS = ["resnet50", "densenet121", "shufflenet", "inception_v1", "inception_v2"]


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


@cache
def case(name):
    """The module, an image, and the scores for it, followed by their softmax if the model takes one."""
    model = randomised(name)
    image = np.random.default_rng(1).standard_normal((1, 3, 224, 224), "float32")
    return wb.from_onnx(model), image, as_tuple(on_runtime(model, [image]))


def check(program, image, expected):
    assert 0.1 < expected[0].std() < 10, "the scores should be neither alike nor saturated"
    for result, wanted in zip(as_tuple(program["main"](image)), expected, strict=True):
        np.testing.assert_allclose(
            np.asarray(result), wanted, rtol=1e-4, atol=1e-4 * wanted.std(), strict=True
        )


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("executor", [wb.interpret, wb.compile] if FULL else [wb.interpret])
@pytest.mark.sliced(second=1)
def test_as_imported(name, executor):
    module, image, expected = case(name)
    check(executor(module), image, expected)


@pytest.mark.parametrize("name", ["resnet50", "shufflenet"] if FULL else ["shufflenet"])
def test_fused_and_lowered(name):
    module, image, expected = case(name)
    fusion = [T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()]
    lowered = T.Sequential([*fusion, T.vm_pipeline()])(module)
    assert "fused_" in repr(lowered) and "R.nn." not in repr(lowered)
    check(wb.compile(lowered), image, expected)
