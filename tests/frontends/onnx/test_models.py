"""A real exported transformer, against ONNX Runtime."""

import os

import numpy as np
import pytest
from frontends.onnx.onnx_models import on_runtime
from huggingface_hub import hf_hub_download

import workbench as wb
from workbench import transform as T

SIZES = [(4, 9), (3, 20), *([(1, 1), (2, 512)] if os.environ.get("WORKBENCH_SWEEP") == "full" else [])]
SPLITS = {"input_ids": "S[0], R", "*query_Add": "S[0], S[2]", "*intermediate_dense_Add": "S[0], S[2]"}

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*does not split evenly")]


@pytest.fixture(scope="module")
def path():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


@pytest.fixture(scope="module")
def module(path):
    return wb.from_onnx(path)


@pytest.fixture(scope="module")
def sharded(module):
    return T.PropagateSharding()(T.AnnotateSharding(wb.DeviceMesh((2, 2), range(4)), SPLITS)(module))


@pytest.fixture(scope="module")
def cases(path):
    """Batches whose later sentences are padded, each with ONNX Runtime's answer."""
    rng, found = np.random.default_rng(0), []
    for batch, length in SIZES:
        mask = (np.arange(length) < np.linspace(length, 1, batch)[:, None]).astype("int64")
        inputs = [rng.integers(30522, size=mask.shape) * mask, mask, rng.integers(2, size=mask.shape)]
        found.append((inputs, on_runtime(path, inputs)))
    return found


def check(program, cases, **weights):
    for inputs, expected in cases:
        np.testing.assert_allclose(program["main"](*inputs, **weights), expected, rtol=0, atol=1e-4)


def test_it_imports_as_a_clean_module(module):
    wb.check_well_formed(module)
    (block,) = module["main"].body.blocks
    assert isinstance(block, wb.DataflowBlock)
    assert str(module["main"].ret_struct_info.shape) == "(batch_size, sequence_length, 384)"
    calls = [binding.value for binding in block.bindings if not isinstance(binding, wb.MatchCast)]
    assert len(block.bindings) - len(calls) == 1  # that the sentences fit the table of positions
    assert not [call.op for call in calls if call.op.on_host or "shape_" in call.op.name]
    assert repr(module).count("TypeVar(") == 2


def test_as_imported(module, cases):
    check(wb.compile(module), cases)


def test_with_weights_as_parameters(path, cases):
    check(wb.interpret(wb.from_onnx(path, weights="parameters")), cases, **wb.onnx_weights(path))


def test_a_sentence_longer_than_the_table_of_positions_is_refused(module):
    with pytest.raises(wb.WorkbenchError, match="512"):
        wb.interpret(module)["main"](*np.ones((3, 1, 513), "int64"))


def test_fused_and_lowered(module, cases):
    fusion = [T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()]
    lowered = T.Sequential([*fusion, T.vm_pipeline()])(module)
    assert "fused_" in repr(lowered) and "R.vm.alloc_storage" in repr(lowered)
    check(wb.compile(lowered), cases)


def test_sharded_over_four_devices(sharded, cases):
    assert "redistribute" not in repr(sharded)
    check(wb.compile(sharded), cases)


def test_with_explicit_collectives(sharded, cases):
    explicit = T.LowerDistIR()(sharded)
    assert repr(explicit).count("R.dist.all_reduce") == 12 and "all_gather" not in repr(explicit)
    check(wb.compile(explicit), cases)
