"""The notebooks run from top to bottom in a real kernel, and their results are right."""

import json
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent


def run_with_checks(name, checks):
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(checks))
    NotebookClient(notebook, timeout=900, startup_timeout=120, store_widget_state=False).execute()
    return {cell.id: cell.get("outputs") for cell in notebook.cells}


def test_the_tour():
    outputs = run_with_checks(
        "tour.ipynb",
        "np.testing.assert_allclose(result, expected, atol=1e-5)\n"
        "assert len(result.devices()) == 4 and not ws.stale",
    )
    assert "dimension 1 of `hidden` is 256" in outputs["mistake"][0].text
    assert not [
        output for shown in outputs.values() for output in shown or () if output.get("name") == "stderr"
    ]


DISTILGPT2_CHECKS = """
for case in cases:
    last = main(np.array(case["ids"]), **placed)[-1]
    assert np.argsort(-last)[:5].tolist() == case["top5_ids"]
    np.testing.assert_allclose(last[case["top5_ids"]], case["top5_logits"], rtol=0, atol=0.002)
    assert generate(main, placed, case["prompt"]) == case["ids"] + case["greedy_ids"]

split_along = {"wte_weight": 1}
for layer in range(LAYERS):
    for name in ("attn_q", "attn_k", "attn_v", "mlp_c_fc"):
        split_along |= {f"h_{layer}_{name}_weight": 1, f"h_{layer}_{name}_bias": 0}
    split_along |= {f"h_{layer}_attn_c_proj_weight": 0, f"h_{layer}_mlp_c_proj_weight": 0}
for name, axis in split_along.items():
    held = {shard.device.id: shard.data for shard in placed[name].addressable_shards}
    assert sorted(held) == [0, 1, 2, 3]
    for device, quarter in enumerate(np.split(weights[name], 4, axis)):
        np.testing.assert_array_equal(held[device], quarter)

assert str(sharded["main"].params[0].struct_info.shape) == "(n,)"
assert sharded.script().count("redistribute") == 1

assert "redistribute" not in explicit.script() and "R.dist.call_per_device" in explicit.script()
for case in cases:
    assert generate(per_device, placed, case["prompt"]) == case["ids"] + case["greedy_ids"]
assert sequence == cases[0]["ids"] + cases[0]["greedy_ids"]

with wb.local_cluster(processes=2, devices=2) as cluster:
    remote = cluster.compile(sharded)["main"]
    on_workers = remote.place(**weights)
    for case in cases:
        last = remote(np.array(case["ids"]), **on_workers)[-1]
        assert np.argsort(-last)[:5].tolist() == case["top5_ids"]
        np.testing.assert_allclose(last[case["top5_ids"]], case["top5_logits"], rtol=0, atol=0.002)

T = wb.transform
fusion = [T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()]
lowered = T.Sequential([*fusion, T.vm_pipeline()])(ws.module)
assert "fused_" in lowered.script() and "R.vm.alloc_storage" in lowered.script()
main = wb.compile(lowered)["main"]
placed = main.place(**weights)
for case in cases:
    assert generate(main, placed, case["prompt"]) == case["ids"] + case["greedy_ids"]
"""


def test_distilgpt2_gives_the_reference_logits_and_tokens_sharded_lowered_and_on_two_processes():
    cases = json.loads((ROOT / "tests/references/distilgpt2.json").read_text())["cases"]
    outputs = run_with_checks("distilgpt2.ipynb", f"cases = {cases!r}\n{DISTILGPT2_CHECKS}")
    for cell in ("generate", "collectives", "processes"):
        assert cases[0]["greedy_text"] in outputs[cell][0].data["text/plain"]
