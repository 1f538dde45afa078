"""Write the pictures in docs/images, from the notebooks in JupyterLab: `python tools/screenshots.py`."""

import argparse
import sys
from pathlib import Path

import nbformat

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from widgets.lab import THEMES, jupyterlab  # noqa: E402

SCHEDULES = f"""\
import sys
sys.path.append({str(ROOT / "tests")!r})
from gpt import Gpt

cluster = wb.DeviceMesh((4, 8), range(32))
gpt = Gpt(16, 96, 2048, 12288, 96, 32000, mesh=cluster, tensor=1, fused_attention=True)
step = wb.training_step(gpt.module(), trainable=gpt.trainable, compute_dtype="bfloat16", microbatches=8)


def scheduled(**options):
    return wb.plan(wb.transform.Pipeline(cluster, 0, **options)(step), wb.Hardware.named("h100"))


PlanView(scheduled(schedule="gpipe"), scheduled(schedule="1f1b"), labels=["GPipe", "1F1B"])
"""

FUSED = """\
explorer = wb.explore(trace, selection=("main", "hidden1"), sections=["struct_info", "history"])
explorer.stage = trace.modules.index(trace["FuseTIR"].after)
explorer.panes = ["listing", "graph", "inspector"]
explorer
"""

KERNEL = """\
import tvm
from tvm import te
from tvm.s_tir.dlight import gpu
from workbench_widgets import KernelView

a, b = te.placeholder((128, 64), name="A"), te.placeholder((256, 64), name="B")
k = te.reduce_axis((0, 64), "k")
c = te.compute((128, 256), lambda i, j: te.sum(a[i, k] * b[j, k], k), "C")
with tvm.target.Target("nvidia/nvidia-a100") as target:
    schedule = gpu.Matmul().apply(te.create_prim_func([a, b, c]), target, False)
view = KernelView(schedule.mod)
view.iteration = dict.fromkeys(view.iteration, 1)
view
"""

# For each notebook, its pictures. Each is of the cell with that id, or else of that code in a last cell.
PICTURES = {
    "tour": {"overview": "explore", "workspace": "module", "graph": "graph"},
    "shapes": {"struct-info": "symbols"},
    "passes": {"trace": "large", "values": "values"},
    "lowering": {
        "module": "kernels",
        "diff": 'wb.diff(trace["FuseOps"].before, fused)',
        "storage": "storage",
        "kernel": KERNEL,
        "explorer-trace": FUSED,
    },
    "meshes": {"mesh": "placement", "plan": SCHEDULES, "pipeline": "scheduled(interleave=2)"},
    "fit": {"search": "search"},
}


def pose(name, output):
    """Does what a reader would do first."""
    if name == "overview":
        output.locator(".wb-explorer").evaluate("view => view.style.setProperty('--wb-pane-height', '50em')")
        output.get_by_role("button", name="Run and compare").first.click()
        output.get_by_text("Every stage gives").first.wait_for()
    elif name == "module":
        output.locator(".wb-definition").get_by_text("hidden1", exact=True).click()
    elif name == "diff":
        output.locator(".wb-link").first.click()


def photograph(notebook, name, index, folder):
    output = notebook.cell(index).locator(".jp-OutputArea-output").last
    output.locator(".wb-view").first.wait_for()
    output.evaluate("output => output.scrollIntoView({block: 'center'})")
    pose(name, output)
    notebook.page.mouse.move(0, 0)
    notebook.page.wait_for_timeout(2000)  # no event says that a view has had all its answers
    part = output.locator(".wb-gantt") if name == "pipeline" else output
    part.screenshot(path=folder / f"{name}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notebooks", nargs="+", choices=PICTURES, default=PICTURES)
    parser.add_argument("--theme", choices=THEMES, default="light")
    parser.add_argument("--width", type=int, default=1200, help="of the browser window, in pixels")
    parser.add_argument("--output", type=Path, default=ROOT / "docs" / "images")
    options = parser.parse_args()
    sources, positions = [], {}
    for stem in options.notebooks:
        cells = nbformat.read(ROOT / "notebooks" / f"{stem}.ipynb", as_version=4).cells
        code = {cell.id: cell.source for cell in cells if cell.cell_type == "code"}
        code |= {extra: extra for extra in PICTURES[stem].values() if extra not in code}
        positions |= {name: len(sources) + list(code).index(key) for name, key in PICTURES[stem].items()}
        sources += code.values()
    with jupyterlab() as lab, lab.open(sources, width=options.width, height=2000) as notebook:
        notebook.set_theme(options.theme)
        notebook.run_all()
        for name, index in positions.items():
            photograph(notebook, name, index, options.output)


if __name__ == "__main__":
    main()
