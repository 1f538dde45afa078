"""From an ONNX file to a first result. Each is for a fresh process, and first loads its libraries."""

import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.models import Array


def with_the_workbench(path: Path, inputs: Sequence[Array]) -> tuple[float, Array]:
    import workbench as wb
    import workbench.frontends.onnx.model
    import workbench.runtime.compiled

    start = time.perf_counter()
    result = wb.compile(wb.from_onnx(path))["main"](*inputs)
    return time.perf_counter() - start, result


def with_tvm(path: Path, inputs: Sequence[Array]) -> tuple[float, Array]:
    import onnx
    import tvm
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    start = time.perf_counter()
    model = onnx.load(path)
    shapes = {each.name: list(array.shape) for each, array in zip(model.graph.input, inputs, strict=True)}
    machine = relax.VirtualMachine(tvm.compile(from_onnx(model, shapes), "llvm"), tvm.cpu())
    result = machine["main"](*map(tvm.runtime.tensor, inputs)).numpy()
    return time.perf_counter() - start, result
