"""Architectures of `transformers`, tiny with random weights and as real checkpoints, against PyTorch."""

import pytest
import torch
import transformers
from frontends.torch.tiny_architectures import (
    ARCHITECTURES,
    assert_runs_alike,
    example_inputs,
    tiny_model,
)
from ops.harness import FULL_SWEEP
from torch.export import Dim

import workbench as wb

CHECKPOINTS = {
    "google-bert/bert-base-uncased": "AutoModelForMaskedLM",
    "google-t5/t5-small": "AutoModelForSeq2SeqLM",
    "openai/whisper-tiny": "AutoModelForSpeechSeq2Seq",
    "google/vit-base-patch16-224": "AutoModelForImageClassification",
    "microsoft/resnet-50": "AutoModelForImageClassification",
}


def check_tiny(kind):
    model = tiny_model(kind, **ARCHITECTURES.get(kind, {}))
    inputs = example_inputs(model)
    model(**inputs)  # RWKV rescales its weights in its first call
    assert_runs_alike(model, wb.from_torch(model, kwargs=inputs), inputs)


@pytest.mark.sliced(first=2)
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_architecture(kind):
    check_tiny(kind)


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_checkpoint(name):
    """Outside the full sweep, a tiny model of its architecture stands in for it."""
    if not FULL_SWEEP:
        check_tiny(name.partition("/")[2].partition("-")[0])
        return
    torch.manual_seed(0)
    model = getattr(transformers, CHECKPOINTS[name]).from_pretrained(name).eval()
    inputs = example_inputs(model, batch=1)
    assert_runs_alike(model, wb.from_torch(model, kwargs=inputs), inputs, 1e-3, wb.compile)


if FULL_SWEEP:

    @pytest.mark.parametrize("kind", ["gemma2", "mixtral", "deberta-v2", "t5"])
    def test_symbolic_batch_and_length(kind):
        model = tiny_model(kind)
        inputs, axes = example_inputs(model), {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
        module = wb.from_torch(model, kwargs=inputs, dynamic_shapes=dict.fromkeys(inputs, axes))
        assert_runs_alike(model, module, example_inputs(model, batch=3, tokens=10))
