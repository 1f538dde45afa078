"""The array programs against the scalar reference, on random loop nests."""

from collections import Counter

import numpy as np
import pytest
from ops.harness import JAX_VERSION, sample
from runtime.kernels.running import FULL_SWEEP, assert_agrees, on_jax, on_numpy
from tir.nests import SHAPES, Nests

import workbench as wb
from workbench.runtime.kernels import planner

BATCH = 25


def arguments(seed):
    generator = np.random.default_rng(seed)
    return [
        generator.integers(*((0, 6) if name == "K" else (-4, 5)), shape).astype("int32")
        for name, shape in SHAPES.items()
    ]


@pytest.mark.parametrize(
    ("run", "batch"),
    [
        *((on_numpy, batch) for batch in range(240 if FULL_SWEEP else 6)),
        *((on_jax, batch) for batch in range(1000, 1020 if FULL_SWEEP else 1002)),
    ],
)
def test_array_programs_agree_with_the_reference(run, batch, monkeypatch):
    if batch % 2:  # a budget of five elements, so that lanes are split, with and without a remainder
        monkeypatch.setattr(planner, "_max_elements", lambda kernel: 5)
    seeds = range(batch * BATCH, (batch + 1) * BATCH)
    for seed in sample(seeds, 6, JAX_VERSION) if run is on_jax else seeds:
        text = Nests(seed).kernel()
        try:
            assert_agrees(run, wb.parse(text), arguments(seed))
        except BaseException as error:
            error.add_note(f"seed {seed}:\n{text}")
            raise


def test_the_nests_reach_every_tier():
    tiers = Counter(
        row.tier for seed in range(150) for row in wb.kernel_tiers(wb.parse(Nests(seed).kernel()))
    )
    assert min(tiers[tier] for tier in ("view", "gather", "dot", "reduce", "loop")) >= 3


def test_the_nests_round_trip():
    for seed in range(60):
        kernel = wb.parse(Nests(seed).kernel())
        again = wb.parse(kernel.script())
        wb.assert_structural_equal(again, kernel)
        assert again.script() == kernel.script()
