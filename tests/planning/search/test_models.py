"""The plans that are found for real models, run on eight devices."""

import json
from pathlib import Path

import numpy as np
import pytest
from frontends.onnx.onnx_models import on_runtime
from ops.harness import FULL_SWEEP

import workbench as wb
from benchmarks import models
from workbench import transform as passes

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:.*does not split evenly", "ignore:the search stopped"),
]

MESH, LINE = wb.DeviceMesh((2, 4), range(8)), wb.DeviceMesh((8,), range(8))


def test_distilgpt2_gives_the_logits_of_pytorch():
    case = json.loads((Path(__file__).parents[2] / "references" / "distilgpt2.json").read_text())["cases"][0]
    ids, weights = np.array(case["ids"] + case["greedy_ids"][:10]), models.distilgpt2_weights()
    module = passes.BindSymbolicVars({"n": len(ids)})(models.distilgpt2(weights))
    limit = wb.plan(module).peak_bytes // 5
    sharded = wb.auto_shard(module, MESH, memory_limit=limit)
    assert wb.plan(sharded).peak_bytes <= limit
    program = wb.compile(sharded)["main"]
    logits = program(ids, **weights)[len(case["ids"]) - 1 :]
    np.testing.assert_allclose(logits[0, case["top5_ids"]], case["top5_logits"], rtol=0, atol=2e-3)
    assert logits.argmax(-1).tolist() == case["greedy_ids"][:11]


@pytest.mark.parametrize("mesh", [LINE, MESH] if FULL_SWEEP else [LINE], ids=lambda mesh: str(mesh.shape))
def test_minilm_gives_the_answers_of_onnx_runtime(mesh):
    path, inputs = models.minilm_path(), models.minilm_inputs(4, 32)
    module = passes.BindSymbolicVars({"batch_size": 4, "sequence_length": 32})(wb.from_onnx(path))
    whole = wb.plan(module)
    sharded = wb.auto_shard(module, mesh, memory_limit=whole.peak_bytes // 3)
    assert wb.plan(sharded).peak_bytes <= whole.peak_bytes // 3
    expected = on_runtime(path, inputs)
    program = wb.compile(sharded)["main"]
    np.testing.assert_allclose(program(*inputs), expected, rtol=0, atol=1e-4)
