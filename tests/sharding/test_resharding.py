"""Routes between shardings are the cheapest that there are, and are found without a search of them all."""

import math
import random

import pytest
from ops.harness import FULL_SWEEP

import workbench as wb
from workbench.sharding import resharding
from workbench.sharding.resharding import plan_resharding


def draw(seed, axis_count):
    rng = random.Random(seed)
    shape = [rng.choice([2, 2, 2, 3, 4, 8]) for _ in range(axis_count)] if seed % 2 else [2] * axis_count
    devices, rank = math.prod(shape), rng.randint(1, axis_count + 1)
    source, target = (
        [rng.choice([*range(rank), *range(rank), *others]) for _ in shape]
        for others in ([None, "partial"], [None])
    )

    def axes(placement, dim):
        return tuple(axis for axis, each in enumerate(placement) if each == dim)

    shardings = [tuple(axes(each, dim) for dim in range(rank)) for each in (source, target)]
    dims = [rng.choice([devices, devices, devices, 4, 7]) for _ in range(rank)]
    mesh = wb.DeviceMesh(shape, range(devices))
    return mesh, dims, *shardings, axes(source, "partial"), rng.choice(["sum", "max"])


@pytest.mark.parametrize("axis_count", [2, 3, 4, *([5] if FULL_SWEEP else [])])
def test_the_lower_bound_loses_no_route(axis_count, monkeypatch):
    cases = [draw(seed, axis_count) for seed in range(200 if FULL_SWEEP else 25)]
    guided = [plan_resharding(*case).cost for case in cases]
    monkeypatch.setattr(resharding, "_cheapest", resharding._cheapest.__wrapped__)
    monkeypatch.setattr(resharding._Search, "_least_cost", lambda *_, must_permute: 0)
    assert guided == pytest.approx([plan_resharding(*case).cost for case in cases], abs=1e-10)


def test_few_of_the_shardings_over_five_axes_are_visited(monkeypatch):
    visited, hops = [], resharding._Search._hops
    monkeypatch.setattr(resharding._Search, "_hops", lambda *args: visited.append(args) or hops(*args))
    for seed in range(2000 if FULL_SWEEP else 30):
        visited.clear()
        _, _, source, target, *_ = case = draw(seed, 5)
        route = plan_resharding(*case).hops
        assert [source, *(hop.after for hop in route)] == [*(hop.before for hop in route), target]
        assert len(visited) < 3000
