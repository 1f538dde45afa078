"""On real architectures, the planned peak is within 25% of what XLA needs, or the cause is named."""

from functools import cache
from itertools import product

import pytest
from frontends.torch.full_size import LAYOUTS, MODELS, donated, laid_out

import workbench as wb

CASES = [*product(MODELS, ["float32"], LAYOUTS), *product(MODELS, ["bfloat16"], ["tensor"])]
CAUSES = {
    ("bert", "float32", "whole"): "less, as it fuses",
    ("gpt2", "float32", "fully_sharded"): "do not split evenly",
    ("gpt2", "bfloat16", "tensor"): "another dtype",
    ("mixtral", "float32", "data"): "another layout",
    ("mixtral", "float32", "tensor"): "another layout",
    ("mixtral", "float32", "fully_sharded"): "another layout",
    ("mixtral", "bfloat16", "tensor"): "another layout",
    ("resnet", "float32", "tensor"): "another layout",
    ("resnet", "bfloat16", "tensor"): "another dtype",
}
"""What XLA for the CPU does otherwise in the cases that are further apart."""


@cache
def imported(model, dtype):
    return MODELS[model](dtype)


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize(("model", "dtype", "layout"), CASES)
def test_the_peak_is_xlas_or_the_gap_is_explained(model, dtype, layout):
    module = imported(model, dtype)
    plan = wb.plan(wb.transform.LowerDistIR()(laid_out(module, layout)), donate=donated(module))
    compiled = plan.compiled()
    if cause := CAUSES.get((model, dtype, layout)):
        assert any(cause in gap for gap in compiled.peak_gaps)
    else:
        assert 0.8 <= compiled.peak_bytes / plan.peak_bytes <= 1.25 and not compiled.peak_gaps
