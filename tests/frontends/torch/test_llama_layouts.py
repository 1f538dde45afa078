"""Llama 3 at its real width, in an expert's layouts and in the search's."""

from collections import Counter
from functools import cache

import pytest

from benchmarks import llamas

pytestmark = pytest.mark.slow

LAYERS = 2
imported = cache(llamas.imported)


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize("devices", llamas.DEVICES)
@pytest.mark.parametrize("work", llamas.ACROSS_NODES)
@pytest.mark.parametrize("size", llamas.SHAPES)
def test_only_what_an_expert_would_send_is_sent_and_the_search_does_as_well(size, work, devices):
    module = imported(size, work, LAYERS)
    plan, nodes = llamas.by_hand(module, work, devices), devices // llamas.NODE
    # The embedding, and each attention and MLP.
    expected = {("all_reduce", (1,)): 1 + 2 * LAYERS}
    if work == "prefill" and nodes > 1:
        # The keys and the values, the queries that balance the causal work, and the last token.
        expected |= {("all_gather", (0,)): 2 * LAYERS, ("permute", (0,)): 2 * LAYERS, ("all_reduce", (0,)): 1}
    assert Counter((each.kind, each.mesh_axes) for each in plan.collectives) == expected
    one_head = llamas.CONTEXT // nodes * llamas.HEAD_SIZE * 2
    assert all(each.bytes == one_head for each in plan.collectives if each.kind == "all_gather")
    assert plan.fits and not plan.unplanned
    assert llamas.searched(module, work, devices).seconds <= plan.seconds * (1 + 1e-9)
