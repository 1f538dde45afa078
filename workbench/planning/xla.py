"""What XLA compiles for a module, found from shapes alone. Importing this loads JAX.

DTensors are left to XLA's own partitioner here, and only here, to set its choices beside the plan.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax

from workbench.analysis import typed_values, uses
from workbench.analysis.liveness import Liveness
from workbench.errors import UnsupportedError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    Function,
    If,
    IRModule,
    MatchCast,
    ShapeStructInfo,
    StructInfo,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import defined_symbols, sizes_of
from workbench.planning.compiling import CompiledProgram, LoweredProgram, compile_here, compile_in_child
from workbench.planning.hlo import CompiledCollective
from workbench.planning.plans import Plan
from workbench.planning.sizes import bound, numbers, total
from workbench.planning.text import in_bytes, table
from workbench.runtime import settings
from workbench.runtime.device_spec import DeviceSpec
from workbench.runtime.devices import Devices
from workbench.runtime.machine import complete
from workbench.runtime.packing import pack, unpack
from workbench.runtime.partition import Partitioner, Segment, devices_in
from workbench.runtime.tracer import Tracer, with_declared_shardings
from workbench.runtime.values import Shape, contents
from workbench.sharding import lower, propagate, with_workers
from workbench.symbolic import Dim, Symbol, symbols_in


@dataclass(frozen=True, slots=True, repr=False)
class Compiled:
    plan: Plan
    platform: str
    programs: tuple[CompiledProgram, ...]
    """One for each segment that the executor cuts the function into."""
    left_out: tuple[str, ...]
    """The branches and calls that the host runs between the programs."""

    @property
    def collectives(self) -> list[CompiledCollective]:
        return [each for program in self.programs for each in program.collectives]

    @property
    def bytes_sent(self) -> Dim:
        return total(each.bytes_sent for each in self.collectives)

    @property
    def operations(self) -> int:
        return sum(program.operations for program in self.programs)

    @property
    def peak_bytes(self) -> int:
        """Of the largest program."""
        return max((p.argument_bytes + p.result_bytes + p.temporary_bytes for p in self.programs), default=0)

    def __repr__(self) -> str:
        sides = self.plan, self
        counts = [Counter(each.kind for each in side.collectives) for side in sides]
        rows = [
            *([kind, *(str(count[kind]) for count in counts)] for kind in counts[0] + counts[1]),
            ["sent", *(in_bytes(side.bytes_sent) for side in sides)],
            ["operations", *(f"{side.operations:,}" for side in sides)],
            ["peak", *(in_bytes(side.peak_bytes) for side in sides)],
        ]
        lines = table(rows, "one device", "planned", f"XLA ({self.platform})")
        return "\n".join(
            lines + [f"XLA's figures leave out {', '.join(self.left_out)}."] * bool(self.left_out)
        )


def compiled(plan: Plan) -> Compiled:
    numbers("what XLA compiles", *(x.bytes for group in plan.devices for x in group.tensors))
    module, entries = with_workers(propagate(plan.module, only_annotated=True))
    function = module[entries[plan.function]]
    assert isinstance(function, Function)
    compiler = _Compiler(module, plan.sizes)
    programs, left_out, liveness = [], [], Liveness(function.body.bindings, function.body.body)
    with settings.running(settings.matmul_precision()):
        for step in compiler.partitioner.partition(function.body):
            if isinstance(step, Segment):
                outputs = [b.var for b in step.bindings if liveness.is_live_after(b.var, step.bindings[-1])]
                programs.append(compiler.program(step, outputs))
            elif isinstance(step.value, Call | If):
                left_out.append(step.var.name)
    platform = compiler.devices.platform
    compile_all = compile_here if lower(module).module is module else compile_in_child
    return Compiled(plan, platform, tuple(compile_all(programs, platform)), tuple(left_out))


class _PartitioningTracer(Tracer):
    def laid_out(self, binding: Binding, value: Any) -> Any:
        return with_declared_shardings(self._devices, binding.var.struct_info, value)


class _Compiler:
    def __init__(self, module: IRModule, sizes: Mapping[str, int]) -> None:
        values = (value for each in module.relax_functions().values() for value in typed_values(each))
        specs = {device for value in values for device in devices_in(value.struct_info)}
        self._module, self._sizes = module, sizes
        self.devices, self.partitioner = Devices(specs, None), Partitioner(module, specs)

    def program(self, segment: Segment, outputs: Sequence[Var]) -> LoweredProgram:
        found = (each for b in segment.bindings for each in self.partitioner.constants(b.value))
        constants = list(dict.fromkeys(found))
        own = {binding.var for binding in segment.bindings}
        used = dict.fromkeys(use for binding in segment.bindings for use in uses(binding) if use not in own)
        inputs = [use for use in used if isinstance(use, Var)]
        casts = (binding.var.struct_info for binding in segment.bindings if isinstance(binding, MatchCast))
        defined = {symbol for struct_info in casts for symbol in defined_symbols(struct_info)}
        symbols = [
            use for use in used if isinstance(use, Symbol) and (use.name in self._sizes or use not in defined)
        ]
        sizes = dict(zip(symbols, self._numbers(symbols), strict=True))

        def trace(given: Any, arrays: Any) -> Any:
            tracer = _PartitioningTracer(
                self._module, self.devices, dict(zip(constants, unpack(arrays), strict=True))
            )
            env: dict[Any, Any] = {**sizes, **dict(zip(inputs, unpack(given), strict=True))}
            for binding in segment.bindings:
                complete(tracer.execute(binding, env))
            return pack(contents(tracer.xp, tuple(env[var] for var in outputs)))

        def abstract(values: Sequence[Var | Constant]) -> Any:
            return pack(tuple(self._abstract(value.struct_info, segment.device) for value in values))

        lowered = jax.jit(trace, keep_unused=True).lower(abstract(inputs), abstract(constants))
        count = len(segment.device.device_ids) if isinstance(segment.device, DeviceMesh) else 1
        return LoweredProgram(lowered.as_text(), count)

    def _abstract(self, struct_info: StructInfo, device: DeviceSpec) -> Any:
        if isinstance(struct_info, TupleStructInfo):
            return tuple(self._abstract(field, device) for field in struct_info.fields)
        sizes, tensor = sizes_of(struct_info), tensor_of(struct_info)
        if sizes is None or (tensor and not tensor.dtype):
            raise UnsupportedError(f"XLA cannot compile for {struct_info} without being given a value")
        shape = self._numbers(sizes)
        if tensor and tensor.dtype:
            sharding = self.devices.sharding_for(struct_info, shape, device)
            return jax.ShapeDtypeStruct(shape, numpy_dtype(tensor.dtype), sharding=sharding)
        return Shape(shape) if isinstance(struct_info, ShapeStructInfo) else shape[0]

    def _numbers(self, sizes: Sequence[Dim]) -> list[int]:
        symbols = (symbol for size in sizes for symbol in symbols_in(size))
        values = {symbol: self._sizes.get(symbol.name, symbol) for symbol in symbols}
        return numbers("what XLA compiles", *(bound(size, values) for size in sizes))
