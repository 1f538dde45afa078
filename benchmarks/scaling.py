"""Each step from building to planning, at 100,000 bindings beside itself at 10,000.

Passes are chained, each on the result of the last. The figures of every pass go to stderr.
"""

import inspect
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

import workbench as wb
from benchmarks.measuring import Row, in_fresh_process
from benchmarks.peak_memory import peak_growth
from benchmarks.stacks import BATCH, WIDTH, stack, transformer_layer
from benchmarks.steady_clock import Effort, steady_clock
from workbench import transform
from workbench.script import relax as R

SMALL, LARGE = 10_000, 100_000
TARGET = 15
MESH = wb.DeviceMesh((4,), range(4))
_WARM_UP = 200
_LEAST_BYTES = 1_000_000
"""Below this, resident memory says more about the allocator than about the work."""

_Result = TypeVar("_Result")


class Cost(NamedTuple):
    seconds: float
    bytes: int


class Meter:
    def __init__(self) -> None:
        self.efforts: dict[str, Effort] = {}
        self.bytes: dict[str, int] = {}

    def measure(self, name: str, work: Callable[[], _Result]) -> _Result:
        with peak_growth() as growth, steady_clock() as effort:
            result = work()
        self.efforts[name], self.bytes[name] = effort, max(growth.bytes, _LEAST_BYTES)
        return result

    def costs_at(self, speed: float) -> dict[str, Cost]:
        return {name: Cost(each.seconds_at(speed), self.bytes[name]) for name, each in self.efforts.items()}

    def run(self, module: wb.IRModule, *passes: transform.Pass) -> wb.IRModule:
        for each in passes:
            module = self._run(module, each)
        return module

    def _run(self, module: wb.IRModule, the_pass: transform.Pass) -> wb.IRModule:
        result = self.measure(the_pass.name, lambda: the_pass(module))
        assert result.functions != module.functions, f"{the_pass.name} had nothing to do"
        return result


def rows() -> Iterator[Row]:
    meters = [in_fresh_process(metered, size) for size in (SMALL, LARGE)]
    usual_speed = statistics.median(effort.speed for meter in meters for effort in meter.efforts.values())
    small, large = (meter.costs_at(usual_speed) for meter in meters)
    passes = all_passes()
    assert passes <= small.keys(), f"not measured: {', '.join(passes - small.keys())}"
    for name in small:
        print(_figures(name, small[name], large[name]), file=sys.stderr)

    def row(name: str, unit: Literal["seconds", "bytes"], title: str) -> Row:
        work = f"{title} at {LARGE:,} bindings, {'time' if unit == 'seconds' else 'peak memory'}"
        ours, theirs = getattr(large[name], unit), getattr(small[name], unit)
        return Row(work, f"itself at {SMALL:,}", ours, theirs, TARGET, unit)

    units: Iterable[Literal["seconds", "bytes"]] = "seconds", "bytes"
    for unit in units:
        yield from (row(name, unit, name) for name in small if name not in passes)
        by_pass = (row(name, unit, f"The worst of {len(passes)} passes, {name},") for name in sorted(passes))
        yield max(by_pass, key=lambda each: each.ratio)


def all_passes() -> set[str]:
    """By TVM's convention, the functions with capitalised names."""
    return {
        name
        for name in transform.__all__
        if name[0].isupper() and inspect.isfunction(getattr(transform, name))
    }


def _figures(name: str, small: Cost, large: Cost) -> str:
    return (
        f"{name:28}{small.seconds:7.3f} s{large.seconds:7.2f} s{large.seconds / small.seconds:6.1f}"
        f"{small.bytes / 1e6:9.1f} MB{large.bytes / 1e6:7.1f} MB{large.bytes / small.bytes:6.1f}"
    )


def metered(bindings: int) -> Meter:
    meter = Meter()
    for size in _WARM_UP, bindings:  # imports and tables that are made once would flatter the ratio
        for chain in CHAINS:
            chain(meter, size)
    return meter


def _lowering(meter: Meter, bindings: int) -> None:
    module = meter.measure("Build", lambda: stack(bindings))
    text = meter.measure("Print", module.script)
    meter.measure("Parse", lambda: wb.parse(text))
    kernels = meter.run(module, transform.LegalizeOps())
    meter.measure("Diff", lambda: wb.diff(module, kernels))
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
    meter.measure("Plan", lambda: wb.plan(sharded))
    meter.run(sharded, transform.LowerDistIR())
    legal = meter.run(sharded, transform.LegalizeRedistribute())
    meter.run(transform.LegalizeOps()(legal), transform.LowerGlobalViewToLocalView())


def _with_redistribution(x: Any, layer: int) -> Any:
    x = transformer_layer(x, layer)
    if layer % 4 == 0:
        x = R.dist.annotate_sharding(R.dist.annotate_sharding(x, MESH, "R") * R.const(2.0), MESH, "R")
        x = R.dist.annotate_sharding(x, MESH, "S[1]")
    return x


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


CHAINS = _lowering, _sharding, _cleaning
