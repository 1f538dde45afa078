"""Lowering with TVM's own passes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

import workbench as wb
from benchmarks.models import Array

FUSION = ["LegalizeOps", "AnnotateTIROpPattern", "FuseOps", "FuseTIR"]
BEFORE_CODEGEN = ["ComputePrimValue", "VMShapeLower", "AttachGlobalSymbol"]


def passes(names: Sequence[str]) -> Any:
    return tvm.transform.Sequential([getattr(relax.transform, name)() for name in names])


def to_tvm(module: wb.IRModule, weights: Mapping[str, Array] | None = None) -> Any:
    """Weights are bound on the other side, because they would be slow to cross as text."""
    crossed = tvm.script.from_source(module.script())
    return relax.transform.BindParams("main", dict(weights))(crossed) if weights else crossed


def fused(module: wb.IRModule) -> wb.IRModule:
    return wb.parse(passes(FUSION)(to_tvm(module)).script(show_meta=True))


def results_by_stage(module: Any, pipeline: Sequence[str], inputs: Sequence[Array]) -> Iterator[Array]:
    """The result before the pipeline, and after each pass that changes the module."""
    tensors = [tvm.runtime.tensor(array) for array in inputs]

    def result(stage: Any, remaining: Sequence[str]) -> Array:
        executable = tvm.compile(stage, "llvm", relax_pipeline=passes([*remaining, *BEFORE_CODEGEN]))
        array: Array = relax.VirtualMachine(executable, tvm.cpu())["main"](*tensors).numpy()
        return array

    yield result(module, pipeline)
    for done, name in enumerate(pipeline, start=1):
        before, module = module, passes([name])(module)
        if not tvm_ffi.structural_equal(before, module):
            yield result(module, pipeline[done:])
