"""Masks that a model spells out, which are imported as attention's own where they hide the same keys."""

import pytest
import torch
from frontends.torch.torch_models import assert_close
from torch.export import Dim

import workbench as wb
from workbench.frontends.torch.families import attention

ROWS, COLUMNS = 70, 75
"""So many that the importer does not fold a mask into a constant."""
MASKS = {
    "top left": (lambda i, j, past: j <= i, ("TopLeft", None)),
    "bottom right": (lambda i, j, past: i + past + 1 > j, ("BottomRight", None)),
    "window": (lambda i, j, past: (j <= i) & (j > i - 5), ("TopLeft", 5)),
    "tril": (lambda i, j, past: torch.ones_like(i + j, dtype=torch.bool).tril(), ("TopLeft", None)),
    "strict": (lambda i, j, past: j < i, None),
    "anticausal": (lambda i, j, past: j >= i, None),
    "half the keys": (lambda i, j, past: (j <= i) & (j < 40), None),
    "twice as steep": (lambda i, j, past: j <= i + i, None),
}


class Masked(torch.nn.Module):
    def forward(self, q, k):
        rows, columns = q.shape[2], k.shape[2] + q.shape[2]
        k, i, j = torch.cat([k, q], 2), torch.arange(rows)[:, None], torch.arange(columns)[None]
        attend = torch.nn.functional.scaled_dot_product_attention
        return [attend(q, k, k, mask(i, j, columns - rows)[None, None]) for mask, _ in MASKS.values()]


@pytest.mark.parametrize("shapes", [None, ({2: Dim("n")}, {2: Dim("past")})], ids=["static", "dynamic"])
def test_only_a_causal_mask_is_taken_for_one(shapes, monkeypatch):
    monkeypatch.setattr(attention, "_LARGE_MASK", 0)
    inputs = torch.randn(1, 2, ROWS, 4), torch.randn(1, 2, COLUMNS - ROWS, 4)
    module = wb.from_torch(Masked(), inputs, shapes)
    calls = [x.value for x in module["main"].body.bindings if "causal_mask" in getattr(x.value, "attrs", ())]
    found = [None if call.args[3:] else (call.attrs.causal_mask, call.attrs.window_size) for call in calls]
    assert found == [expected for _, expected in MASKS.values()]
    assert "R.tril" not in module.script()
    assert_close(wb.interpret(module)["main"](*(x.numpy() for x in inputs)), Masked()(*inputs), 1e-5)
