"""The notebooks run in a real kernel, within Binder's memory, and their results are right."""

import json
import re
import threading
from contextlib import suppress
from pathlib import Path

import nbformat
import psutil
import pytest
from nbclient import NotebookClient
from ops.harness import FULL_SWEEP

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
MEMORY_LIMIT = 1.8e9
COURSE = re.findall(r"\| \[\w+\]\(\.\./notebooks/(\w+\.ipynb)\)", (ROOT / "docs/notebooks.md").read_text())


class MemoryWatch(threading.Thread):
    """Samples what a process and its descendants hold together."""

    def __init__(self, pid):
        super().__init__(daemon=True)
        self._process, self._stopped, self._peak = psutil.Process(pid), threading.Event(), 0

    def run(self):
        while not self._stopped.wait(0.05):
            with suppress(psutil.Error):  # a worker has just ended
                self._peak = max(self._peak, self._held())

    def _held(self):
        # Workers map the same libraries as the kernel, so only the pages that are their own are added.
        workers = self._process.children(recursive=True)
        return self._process.memory_info().rss + sum(worker.memory_full_info().uss for worker in workers)

    def stop(self):
        self._stopped.set()
        self.join()
        return self._peak


def run_with_checks(name, checks):
    """Runs a notebook and then `checks`, whose memory does not count. Returns the outputs by cell id."""
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    client = NotebookClient(notebook, timeout=900, startup_timeout=120, store_widget_state=False)
    with client.setup_kernel():
        watch = MemoryWatch(client.km.provisioner.pid)
        watch.start()
        try:
            for index, cell in enumerate(notebook.cells):
                client.execute_cell(cell, index)
        finally:
            peak = watch.stop()
        print(f"{name} peaked at {peak / 1e9:.2f} GB")
        notebook.cells.append(nbformat.v4.new_code_cell(checks))
        client.execute_cell(notebook.cells[-1], len(notebook.cells) - 1)
    assert 0 < peak < MEMORY_LIMIT
    return {cell.id: cell.get("outputs") for cell in notebook.cells}


def assert_shows(outputs, cells):
    """These cells ended in a view, and no cell warned."""
    for cell in cells:
        assert "wb-static" in outputs[cell][0].data.get("text/html", ""), cell
    assert not [out for shown in outputs.values() for out in shown or () if out.get("name") == "stderr"]


def test_the_manual_and_the_tour_list_the_same_course():
    assert sorted(COURSE) == sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
    listed = nbformat.read(ROOT / "notebooks" / COURSE[0], as_version=4).cells[-1].source
    assert re.findall(r"^\d+\. .*\]\((\w+\.ipynb)\)", listed, re.MULTILINE) == COURSE[1:]


@pytest.mark.parametrize(("number", "name"), list(enumerate(COURSE, 1)), ids=COURSE)
def test_a_lesson_is_committed_clean_and_says_where_it_stands(number, name):
    notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
    assert "widgets" not in notebook.metadata
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    first, last = notebook.cells[0].source, notebook.cells[-1].source
    assert f"Lesson {number} of the course" in first and f"That was lesson {number}" in last
    assert number == 1 or f"]({COURSE[number - 2]})" in first
    assert number == len(COURSE) or f"]({COURSE[number]})" in last.partition("Next: ")[2]


def test_the_tour():
    outputs = run_with_checks(
        "tour.ipynb",
        "np.testing.assert_allclose(result, expected, atol=1e-5)\n"
        "assert len(result.devices()) == 4 and not ws.stale",
    )
    assert outputs["tiny-result"][0].data["text/plain"] == "36.0"
    assert "dimension 1 of `hidden` is 256" in outputs["mistake"][0].text
    assert_shows(outputs, ["explore", "hidden", "module", "propagate", "graph", "diff"])


# The answers to the exercises.
BASICS_CHECKS = """
np.testing.assert_array_equal(filled, data @ weights)
np.testing.assert_array_equal(wb.interpret(ByHand)["main"](data, weights), filled)
sums = wb.values(ws.module, inputs)["shifted"].value
assert sums.min() == sums[-1, 2] == -8
touched = KernelView(ByHand["matmul"], iteration={"i": 0, "j": 3, "k": 1}).footprints
assert np.argwhere(touched["W"].reads.mask()).tolist() == [[1, 3]]
mended = wb.parse(RowSums.script().replace("T.float32(1.0)", "T.float32(0.0)"))
np.testing.assert_array_equal(wb.interpret(mended)["main"](data), data.sum(axis=1))
assert [trace.modules[stage].script().count("R.call_tir(") for stage in (1, 4)] == [3, 1]
"""


@pytest.mark.sliced(second=0)
def test_from_numpy_to_relax_and_tensorir():
    outputs = run_with_checks("basics.ipynb", BASICS_CHECKS)
    assert "dimension 1 of `w` is 4" in outputs["mistake"][0].text
    assert outputs["row-sums"][0].text == "False\n" and outputs["compile"][0].data["text/plain"] == "True"
    assert_shows(outputs, ["relax", "struct-info", "explore", "kernel", "passes"])


SHAPES_CHECKS = """
np.testing.assert_array_equal(used, weights[[1, 2, 3, 4, 9]])
np.testing.assert_allclose(means, weights[np.array(tokens)].mean(axis=1), atol=1e-6)
assert tuple(count) == (5,) and not ws.stale
assert str(flat.struct_info.shape) == "(batch * length,)" and found.struct_info.shape is None
assert ws.module["main"].ret_struct_info.fields[1].shape is None
assert "batch" not in single.script()
"""


@pytest.mark.sliced(second=0)
def test_dynamic_shapes():
    outputs = run_with_checks("shapes.ipynb", SHAPES_CHECKS)
    assert "`ids`" in outputs["mismatch"][0].text
    assert_shows(outputs, ["symbols", "arithmetic", "unknown", "cast", "bind"])


PASSES_CHECKS = """
assert (found.pass_name, found.binding) == ("ExpandSoftmax", "weights")
assert np.isinf(run["powers"].value).any(axis=1).nonzero()[0].tolist() == [5]
assert not mended.unchecked
"""


def test_a_pass_and_its_bug():
    outputs = run_with_checks("passes.ipynb", PASSES_CHECKS)
    assert outputs["small"][0].text.strip() == outputs["fix"][0].text.strip() == "None"
    assert_shows(outputs, ["pass", "large", "values"])


LOWERING_CHECKS = """
np.testing.assert_allclose(result, expected, atol=1e-4)
assert "dot" in {block.tier for block in wb.kernel_tiers(fused)}
assert [len(storage.tensors) for storage in plan.storages] == [2, 1, 1]
assert "R.vm.alloc_storage" in trace.module.script() and trace.first_divergence is None
"""


@pytest.mark.sliced(second=0)
def test_from_operators_to_builtins():
    outputs = run_with_checks("lowering.ipynb", LOWERING_CHECKS)
    assert_shows(outputs, ["setup", "trace", "kernels", "allocate", "storage", "builtins"])


TVM_CHECKS = """
assert trace.first_divergence.pass_name == "ExpandMatmulOfSum" and confirmation.outcome == "confirmed"
assert mended.verdict == "same" and len(mended.steps) > 15
assert small.steps[0].counts.bindings <= 3 and len(found.original["main"].body.bindings) <= 3
"""


@pytest.mark.sliced(second=0)  # nothing in it runs on JAX
def test_from_a_tvm_pipeline_to_a_bug_report():
    outputs = run_with_checks("tvm.ipynb", TVM_CHECKS)
    assert "relax.transform.ExpandMatmulOfSum()" in outputs["shrink"][0].data["text/html"]
    assert_shows(outputs, ["model", "trace", "shrink", "check"])


MESHES_CHECKS = """
assert [[collective.kind for collective in plan.collectives] for plan in plans] == [[], ["all_reduce"]]
assert plans[1].peak_bytes < plans[0].peak_bytes / 2
partial_sums = [run.on_device(device)["out_partial"] for device in range(4)]
np.testing.assert_allclose(sum(partial_sums), expected, atol=1e-4)
"""


@pytest.mark.sliced(second=0)
def test_meshes_and_layouts():
    outputs = run_with_checks("meshes.ipynb", MESHES_CHECKS)
    assert "the annotation `split`" in outputs["why"][0].text
    differences = [line.split()[-1] for output in outputs["run"] for line in output.text.strip().splitlines()]
    assert len(differences) == 3 and max(map(float, differences)) < 1e-4
    assert_shows(outputs, ["placement", "layouts", "plans", "collectives", "values"])


FIT_CHECKS = """
import math

sizes = [math.prod(param.struct_info.dims) for param in model["main"].params if param.name != "tokens"]
assert sum(sizes) == 68_976_648_192
assert not alone.fits and by_hand.fits and best.plan.fits and reproduced.fits and constrained.fits
assert [collective.kind for collective in by_hand.collectives] == ["all_reduce"] * 160
assert reproduced.seconds < 0.8 * by_hand.seconds
placements = {str(each.struct_info.placement) for each in constrained.layouts if each.names[0] == "wo"}
assert placements == {"R, S[0]"}
# On a busy machine the search may stop early, with a slower plan.
if not any(each.timed_out for each in search.candidates):
    assert math.isclose(reproduced.seconds, best.plan.seconds, rel_tol=1e-3)
    assert math.isclose(wb.plan(best.annotations.module, hardware).seconds, best.plan.seconds, rel_tol=1e-3)
"""


@pytest.mark.sliced(first=0)  # frontends/torch/test_llama_layouts.py searches such a model
def test_fitting_seventy_billion_parameters_on_a_cluster():
    outputs = run_with_checks("fit.ipynb", FIT_CHECKS)
    assert "fits in 40 GiB a device" in outputs["small"][0].text and "79 like it" in outputs["small"][0].text
    assert "AnnotateSharding" in outputs["annotations"][-1].data["text/plain"]
    outputs["pin"] = [each for each in outputs["pin"] if "its time limit" not in each.get("text", "")]
    assert_shows(outputs, ["hardware", "megatron", "search", "reproduce", "pin"])


TRAINING_CHECKS = """
assert best.plan.fits and 0.3 < best.plan.utilisation < 0.7
assert search.timed_out or best.plan.seconds <= 1.05 * usual.plan.seconds
"""


@pytest.mark.sliced(first=0, second=0)  # planning/test_degrees.py tests the search on smaller models
def test_training_seventy_billion_parameters():
    outputs = run_with_checks("training.ipynb", TRAINING_CHECKS)
    for cell in ("plan", "usual"):  # text may come first
        assert any("wb-static" in each.get("data", {}).get("text/html", "") for each in outputs[cell])


DISTILGPT2_CHECKS = """
def assert_continues(main, placed, case):
    # Each length is a compilation, and one call on the whole text gives the choice after every prefix.
    scores = np.asarray(main(np.array(case["ids"] + case["greedy_ids"][:-1]), **placed))
    assert scores[len(case["ids"]) - 1 :].argmax(-1).tolist() == case["greedy_ids"]
    if is_sweep:
        assert generate(main, placed, case["prompt"]) == case["ids"] + case["greedy_ids"]

sliced = cases if is_sweep else cases[:1]
for case in cases:
    last = main(np.array(case["ids"]), **placed)[-1]
    assert np.argsort(-last)[:5].tolist() == case["top5_ids"]
    np.testing.assert_allclose(last[case["top5_ids"]], case["top5_logits"], rtol=0, atol=0.002)
    assert_continues(main, placed, case)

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
kinds = [collective.kind for collective in wb.plan(sharded).collectives]
assert kinds == ["all_gather", *["all_reduce"] * (2 * LAYERS + 1)]

assert "redistribute" not in explicit.script() and "R.dist.call_per_device" in explicit.script()
per_device = wb.compile(explicit, platform="cpu")["main"]
for case in sliced:
    assert_continues(per_device, placed, case)
assert sequence == cases[0]["ids"] + cases[0]["greedy_ids"]

with wb.local_cluster(processes=2, devices=2) as cluster:
    remote = cluster.compile(sharded)["main"]
    on_workers = remote.place(**weights)
    for case in sliced:
        last = remote(np.array(case["ids"]), **on_workers)[-1]
        assert np.argsort(-last)[:5].tolist() == case["top5_ids"]
        np.testing.assert_allclose(last[case["top5_ids"]], case["top5_logits"], rtol=0, atol=0.002)

T = wb.transform
fusion = [T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FuseOps(), T.FuseTIR()]
lowered = T.Sequential([*fusion, T.vm_pipeline()])(ws.module)
assert "fused_" in lowered.script() and "R.vm.alloc_storage" in lowered.script()
main = wb.compile(lowered)["main"]
placed = main.place(**weights)
for case in sliced:
    assert_continues(main, placed, case)
"""


@pytest.mark.sliced(second=0)  # planning/search/test_models.py runs this model on both versions
def test_distilgpt2_gives_the_reference_logits_and_tokens_sharded_lowered_and_on_two_processes():
    cases = json.loads((ROOT / "tests/references/distilgpt2.json").read_text())["cases"]
    outputs = run_with_checks(
        "distilgpt2.ipynb", f"cases = {cases!r}\nis_sweep = {FULL_SWEEP}\n{DISTILGPT2_CHECKS}"
    )
    for cell in ("processes", "generate"):
        assert cases[0]["greedy_text"] in outputs[cell][-1].data["text/plain"]
