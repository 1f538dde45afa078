"""Decoders come out as their well-known layouts, and the lowering moves only what is shown."""

from collections import Counter
from dataclasses import replace

import pytest
from corpus_cases import assert_same
from ops.harness import FULL_SWEEP
from sharding.decoders import LAYOUTS, LLAMA_70B, Decoder, Layout
from sharding.sharded_programs import covering, draw

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.ops.placement import redistribute
from workbench.sharding import lower
from workbench.transform import LegalizeOps, LowerDistIR, PropagateSharding

MODELS = {
    "gpt": Decoder(),
    "written out": Decoder(attention="matmul"),
    "fused": Decoder(qkv="by_head"),
    "llama": Decoder(style="llama", heads=8, kv_heads=4),
    "symbolic": Decoder(style="llama", heads=8, kv_heads=4, attention="matmul", batch="b", length="s"),
}


def collectives(module):
    lowered = LowerDistIR()(module)
    calls = (b.value for function in lowered.relax_functions().values() for b in nested_bindings(function))
    return Counter(filter(None, (getattr(getattr(call, "op", None), "collective", None) for call in calls)))


def placements(module):
    return {param.name: str(param.struct_info.placement) for param in module["main"].params}


@pytest.mark.parametrize(("name", "layout"), covering(MODELS, LAYOUTS))
def test_each_layout_has_its_textbook_collectives_and_the_same_numbers(name, layout):
    model = MODELS[name]
    sharded, kinds = PropagateSharding()(model.laid_out(layout)), LAYOUTS[layout][1]
    matrices = sum(p.struct_info.ndim == 2 and p.name != "mask" for p in sharded["main"].params)
    expected = Counter(all_gather=matrices if kinds.weights else 0)
    if kinds.tensor:
        expected.update(["all_gather", "reduce_scatter"] * 4 if kinds.sequence else ["all_reduce"] * 4)
    assert collectives(sharded) == expected
    inputs = model.inputs()
    found = wb.interpret(LowerDistIR()(sharded))["main"](*inputs)
    assert_same(found, wb.interpret(model.module())["main"](*inputs), 1e-3, 1e-4)


@pytest.mark.parametrize("layout", ["tensor", "sequence"])
def test_the_weights_are_split_as_megatron_splits_them(layout):
    found = placements(PropagateSharding()(Decoder(layers=1).laid_out(layout)))
    by_column = ["q0", "k0", "v0", "up0"]
    assert {name: each for name, each in found.items() if each != "R" and name != "x"} == {
        **dict.fromkeys(by_column, "S[1]"),
        **dict.fromkeys(["out0", "down0", *(f"{name}_bias" for name in by_column)], "S[0]"),
    }


def test_kernels_are_laid_out_as_their_operators_are():
    module = Decoder(attention="matmul").laid_out("data_tensor")
    sharded = PropagateSharding()(LegalizeOps()(module))
    assert placements(sharded) == placements(PropagateSharding()(module))
    assert collectives(sharded) == {"all_reduce": 4}


def test_columns_grouped_by_role_stay_whole_and_cost_no_more_collectives():
    assert collectives(Decoder(qkv="by_role").laid_out("tensor")) == {"all_reduce": 4}


def test_seventy_billion_parameters_on_4096_devices():
    mesh = wb.DeviceMesh((512, 8), range(4096))
    sharded = PropagateSharding()(LLAMA_70B.module(mesh, Layout(data=(0,), tensor=(1,))))
    found = placements(sharded)
    assert (found["tokens"], found["k79"], found["down79"]) == ("S[0], R", "R, S[1]", "R, S[0]")
    assert "redistribute" not in sharded.script()


def test_two_mesh_axes_can_share_the_heads():
    model = replace(Decoder(), heads=8)
    sharded = PropagateSharding()(model.module(wb.DeviceMesh((2, 4), range(8)), Layout(tensor=(0, 1))))
    assert placements(sharded)["out1"] == "S[0], S[0]"
    assert collectives(sharded) == {"all_reduce": 4}


@pytest.mark.parametrize("seed", range(600 if FULL_SWEEP else 25))
def test_only_all_reduces_are_hidden(seed, recwarn):
    sharded = PropagateSharding()(draw(seed).annotated)
    moves = [b for b in nested_bindings(sharded["main"]) if getattr(b.value, "op", None) is redistribute]
    assert all(binding.origin.reason for binding in moves)
    lowered = lower(sharded)
    for function in lowered.module.relax_functions().values():
        for binding in nested_bindings(function):
            kind = getattr(getattr(binding.value, "op", None), "collective", None)
            if kind not in (None, "all_reduce", "reduce_scatter"):
                assert lowered.causes[binding.var].binding.value.op is redistribute
