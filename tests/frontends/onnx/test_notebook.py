"""The notebook on ONNX runs from top to bottom in a real kernel, and its results are right."""

import pytest
from test_notebooks import run_with_checks

CHECKS = """
assert np.argsort(-as_imported)[:, 1].tolist() == [1, 0, 3, 2]
assert len(set(mask.sum(axis=1))) > 1

# Not `ru_maxrss`, which starts from the peak of the process that launched the kernel.
from pathlib import Path
if (status := Path("/proc/self/status")).exists():
    assert int(status.read_text().split("VmHWM:")[1].split()[0]) < 1_800_000
"""


@pytest.mark.slow
@pytest.mark.sliced(second=0)  # test_models.py runs the same forms of this model on both versions
def test_each_form_finds_the_same_pairs_of_sentences():
    outputs = run_with_checks("onnx.ipynb", CHECKS)
    for cell in ("fusion", "sharding", "collectives"):
        assert float(outputs[cell][-1].text.split()[-1]) < 1e-4
    assert outputs["collectives"][0].text.startswith("12 all-reduces")
