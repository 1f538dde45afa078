"""The programs that the explorer's tests look at, as text for a notebook cell and as its result."""

SOURCE = """\
import numpy as np

import workbench as wb
from workbench.script import ir as I, relax as R

ws = wb.Workspace()
with ws.cell("mesh"):
    I.module_global_infos({"mesh": [R.device_mesh((2, 2), I.Range(0, 4))]})
with ws.function("main", key="layer"):
    x = R.arg("x", R.Tensor(("n", 16), "float32"))
    w_in = R.arg("w_in", R.Tensor((16, 32), "float32"))
    w_out = R.arg("w_out", R.Tensor((32, 16), "float32"))
    wide = x @ w_in
    hidden = R.nn.relu(wide)
    R.dist.annotate_sharding(hidden, "mesh[0]", "S[0], S[1]")
    out = hidden @ w_out
    R.func_ret_value(out)

plain = wb.Workspace()
with plain.function("main", key="layer"):
    x = R.arg("x", R.Tensor(("n", 16), "float32"))
    w_in = R.arg("w_in", R.Tensor((16, 32), "float32"))
    w_out = R.arg("w_out", R.Tensor((32, 16), "float32"))
    with R.dataflow():
        wide = x @ w_in
        hidden = R.nn.relu(wide)
        unused = R.exp(x)
        out = hidden @ w_out
        R.output(out)
    R.func_ret_value(out)

inputs = [np.full(shape, 0.5, "float32") for shape in [(8, 16), (16, 32), (32, 16)]]
names = ["DeadCodeElimination", "LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]
passes = [getattr(wb.transform, name)() for name in names]
"""


def explored():
    exec(SOURCE, namespace := {})
    return namespace
