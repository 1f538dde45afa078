"""Models as kernels beside their operators."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import workbench as wb
from benchmarks import models
from benchmarks.measuring import Row, side_by_side
from benchmarks.models import Array
from workbench import transform as T
from workbench.script import relax as R

FUSION = T.Sequential([T.LegalizeOps(), T.AnnotateTIROpPattern(), T.FoldConstant(), T.FuseOps(), T.FuseTIR()])
OPERATORS: Mapping[str, tuple[Callable[..., Any], Sequence[tuple[int, ...]]]] = {
    "conv2d, 64 channels of 56 x 56": (partial(R.nn.conv2d, padding=1), [(1, 64, 56, 56), (64, 64, 3, 3)]),
    "conv2d in 32 groups": (partial(R.nn.conv2d, padding=1, groups=32), [(1, 128, 56, 56), (128, 4, 3, 3)]),
    "max_pool2d": (partial(R.nn.max_pool2d, pool_size=3, strides=2, padding=1), [(8, 64, 112, 112)]),
    "attention, 12 heads of 512 tokens": (R.nn.attention, [(1, 512, 12, 64)] * 3),
}


def rows() -> Iterator[Row]:
    yield from model_rows("MiniLM, 8 x 128 tokens", models.minilm_path(), models.minilm_inputs(8))
    with models.resnet50_file() as path:
        yield from model_rows("ResNet-50, one image", path, models.resnet50_inputs())
    for name, (operator, shapes) in OPERATORS.items():
        yield operator_row(name, operator, shapes)


def model_rows(model: str, path: Path, inputs: Sequence[Array]) -> Iterator[Row]:
    from benchmarks.tvm_lowering import fused  # late, so that importing this module loads no TVM

    module, weights = wb.from_onnx(path, weights="parameters"), wb.onnx_weights(path)
    bound = T.BindParams("main", weights)
    forms = {
        "as fused kernels": (FUSION(bound(module)), 1.5),
        "after `vm_pipeline()`": (T.vm_pipeline()(bound(module)), 2),
        "as kernels that TVM wrote and fused": (bound(fused(sized_for(inputs, module))), None),
    }
    operators, *lowered = warm_seconds([bound(module), *(form for form, _ in forms.values())], inputs)
    for (form, (_, target)), seconds in zip(forms.items(), lowered, strict=True):
        yield Row(f"{model}, {form}", "its operators", seconds, operators, target)


def operator_row(name: str, operator: Callable[..., Any], shapes: Sequence[tuple[int, ...]]) -> Row:
    from benchmarks.tvm_lowering import fused

    ws, rng = wb.Workspace(), np.random.default_rng(0)
    with ws.function("main"):
        R.func_ret_value(operator(*(R.arg(f"x{i}", R.Tensor(s, "float32")) for i, s in enumerate(shapes))))
    inputs = [rng.standard_normal(shape, "float32") for shape in shapes]
    kernel, plain = warm_seconds([fused(ws.module), ws.module], inputs)
    return Row(f"TVM's kernel for {name}", "the operator", kernel, plain)


def sized_for(inputs: Sequence[Array], module: wb.IRModule) -> wb.IRModule:
    """TVM crashes on MiniLM if its sizes are symbolic."""
    main: Any = module["main"]
    sizes = zip(main.params[0].struct_info.shape, inputs[0].shape, strict=True)
    return T.BindSymbolicVars({str(size): n for size, n in sizes if not isinstance(size, int)})(module)


def warm_seconds(modules: Sequence[wb.IRModule], inputs: Sequence[Array]) -> list[float]:
    calls = [partial(wb.compile(module)["main"], *inputs) for module in modules]
    first, *others = (call() for call in calls)
    for result in others:
        assert_close(result, first)
    return side_by_side(*calls, rounds=11)


def assert_close(actual: Any, expected: Any) -> None:
    pairs = zip(actual, expected, strict=True) if isinstance(expected, tuple) else [(actual, expected)]
    for pair in pairs:
        np.testing.assert_allclose(*pair, rtol=1e-3, atol=1e-3)
