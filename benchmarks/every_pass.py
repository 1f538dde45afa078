"""Every pass of `wb.transform`, on a model that gives it work. Each runs on the result of the last."""

import inspect
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.meter import Meter
from benchmarks.stacks import BATCH, BINDINGS_A_LAYER, WIDTH, stack, transformer_layer
from workbench import transform
from workbench.script import relax as R

MESH = wb.DeviceMesh((4,), range(4))


def every_pass(meter: Meter, bindings: int) -> None:
    for chain in _lowering, _sharding, _training, _cleaning:
        chain(meter, bindings)
    missing = all_passes() - meter.efforts.keys()
    assert not missing, f"not measured: {', '.join(sorted(missing))}"


def all_passes() -> set[str]:
    """By TVM's convention, the functions with capitalised names."""
    return {
        name
        for name in transform.__all__
        if name[0].isupper() and inspect.isfunction(getattr(transform, name))
    }


def _lowering(meter: Meter, bindings: int) -> None:
    kernels = meter.run(stack(bindings), transform.LegalizeOps())
    meter.run(kernels, transform.RewriteDataflowReshape())  # fusion would leave it no reshape
    meter.run(
        kernels,
        transform.AnnotateTIROpPattern(),
        transform.FuseOps(),
        transform.FuseTIR(),
        transform.ToNonDataflow(),
        transform.RemovePurityChecking(),
        transform.CallTIRRewrite(),
        transform.StaticPlanBlockMemory(),
        transform.LowerAllocTensor(),
        transform.KillAfterLastUse(),
        transform.LowerRuntimeBuiltin(),
    )


def _sharding(meter: Meter, bindings: int) -> None:
    megatron = {"[qkv][0-9]*": "S[1]", "up*": "S[1]", "down*": "S[0]", "x": "R"}
    sharded = meter.run(
        stack(bindings, _with_redistribution),
        transform.AnnotateSharding(MESH, megatron),
        transform.PropagateSharding(),
    )
    meter.measure("the plan", lambda: wb.plan(sharded))
    meter.run(sharded, transform.LowerDistIR())
    meter.run(sharded, transform.ChangePlacement("q0", "R"))
    legal = meter.run(sharded, transform.LegalizeRedistribute())
    meter.run(transform.LegalizeOps()(legal), transform.LowerGlobalViewToLocalView())


def _with_redistribution(x: Any, layer: int) -> Any:
    x = transformer_layer(x, layer)
    if layer % 4 == 0:
        x = R.dist.annotate_sharding(R.dist.annotate_sharding(x, MESH, "R") * R.const(2.0), MESH, "R")
        x = R.dist.annotate_sharding(x, MESH, "S[1]")
    return x


def _training(meter: Meter, bindings: int) -> None:
    """A quarter as many layers, since a backward pass is about three times as long as the forward pass."""
    last = bindings // 4 // BINDINGS_A_LAYER - 1

    def layer(x: Any, index: int) -> Any:
        x = transformer_layer(x, index)
        return R.mean(x) if index == last else x

    loss = stack(bindings // 4, layer)
    meter.run(loss, transform.Gradient("main"))
    meter.run(loss, transform.Pipeline(MESH, 0))


def _cleaning(meter: Meter, bindings: int) -> None:
    module = wb.parse(_untidy(bindings))
    scales = {p.name: np.ones(WIDTH, "float32") for p in module["main"].params if p.name.startswith("scale")}
    meter.run(
        module,
        transform.LambdaLift(),
        transform.InlinePrivateFunctions(),
        transform.ConvertToDataflow(),
        transform.BindSymbolicVars({"n": BATCH}),
        transform.BindParams("main", scales),
        transform.DecomposeOpsForInference(),
        transform.FoldConstant(),
        transform.CanonicalizeBindings(),
        transform.EliminateCommonSubexpr(),
        transform.DeadCodeElimination(),
        transform.RealizeVDevice(),
        transform.UpdateVDevice(wb.VDevice("cuda", 1), 1),
    )


_UNTIDY_LAYER = """\
        @R.function
        def activate{i}(a: R.Tensor((16, 64), "float32")):
            return R.nn.gelu(a)

        doubled{i} = R.add(scale{i}, scale{i})
        position{i} = activate{i}(table)
        normed{i} = R.nn.batch_norm(x{i}, doubled{i}, scale{i}, scale{i}, scale{i}, axis=2)
        first{i} = normed{i}[0]
        alias{i} = first{i}
        placed{i} = R.add(alias{i}, position{i})
        up{i} = R.matmul(placed{i}, w{i})
        again{i} = R.matmul(placed{i}, w{i})
        unused{i} = R.exp(up{i})
        gate{i} = R.sigmoid(again{i})
        gated{i} = R.multiply(up{i}, gate{i})
        swapped{i} = R.permute_dims(gated{i}, [0, 2, 1])
        scores{i} = R.matmul(gated{i}, swapped{i})
        shares{i} = R.nn.softmax(scores{i})
        mixed{i} = R.matmul(shares{i}, gated{i})
        total{i} = R.add(mixed{i}, x{i})
        hinted{i} = R.hint_on_device(total{i}, R.device(device_type=2, index=0))
        x{next} = R.tanh(hinted{i})
"""


def _untidy(bindings: int) -> str:
    """As a front end leaves a model: with closures, hints, aliases, and repeated, constant and dead code."""
    layers = range(bindings // 20)
    weights = "".join(
        f', w{i}: R.Tensor((64, 64), "float32"), scale{i}: R.Tensor((64,), "float32")' for i in layers
    )
    body = "".join(_UNTIDY_LAYER.format(i=i, next=i + 1) for i in layers)
    return f"""\
@I.ir_module
class Module:
    I.module_global_infos({{"vdevice": [I.vdevice("llvm"), I.vdevice("cuda")]}})

    @R.function
    def main(x0: R.Tensor(("n", 16, 64), "float32"), table: R.Tensor((16, 64), "float32"){weights}):
{body}
        return x{len(layers)}
"""
