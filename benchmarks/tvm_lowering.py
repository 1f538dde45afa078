"""Lowering with TVM's own passes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import relax

import workbench as wb
from benchmarks.models import Array
from workbench.frontends.tvm.numpy_scalars import keep_sizes_as_integers

keep_sizes_as_integers()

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


def machines_by_stage(module: Any, pipeline: Sequence[Any], finishing: Sequence[Any] = ()) -> Iterator[Any]:
    """TVM's VM for the module before the pipeline, and after each pass that changes it."""

    def machine(stage: Any, remaining: Sequence[Any]) -> Any:
        lowering = tvm.transform.Sequential([*remaining, *finishing])
        return relax.VirtualMachine(tvm.compile(stage.clone(), "llvm", relax_pipeline=lowering), tvm.cpu())

    yield machine(module, pipeline)
    for done, each in enumerate(pipeline, start=1):
        before, module = module, each(module.clone())
        if not tvm_ffi.structural_equal(before, module):
            yield machine(module, pipeline[done:])
