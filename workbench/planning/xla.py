"""What XLA compiles for a module, found from shapes alone. Importing this loads JAX.

DTensors are left to XLA's own partitioner here, and only here, to set its choices beside the plan.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax

from workbench.analysis import typed_values, uses
from workbench.analysis.aliasing import Aliases, Location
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
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import defined_symbols, sizes_of
from workbench.planning.compiling import CompiledProgram, LoweredProgram, compile_here, compile_in_child
from workbench.planning.hlo import CompiledCollective
from workbench.planning.memory import devices_of
from workbench.planning.peak_gaps import peak_gaps
from workbench.planning.plans import Plan
from workbench.planning.sizes import bound, bytes_of, numbers, total
from workbench.planning.text import in_bytes, table
from workbench.planning.uneven import held_whole
from workbench.runtime import settings
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.runtime.devices import Devices
from workbench.runtime.in_place import InPlaceProgram, result_shardings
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
        """During the program that needs most."""
        return max((program.peak_bytes for program in self.programs), default=0)

    @property
    def peak_gaps(self) -> list[str]:
        """Why the peak is not the plan's, with the largest cause first. Empty if they are within 25%."""
        if not self.programs:
            return []
        program = max(self.programs, key=lambda each: each.peak_bytes)
        group = max(self.plan.devices, key=lambda each: each.peak_bytes)
        values = total(x.bytes for x in group.live_at_peak if x.role not in ("parameter", "constant"))
        uneven = held_whole(self.plan.module.relax_functions()[self.plan.function])
        sizes = numbers("the peak of memory", values, sum(uneven.values()))
        return list(peak_gaps(program, self.plan.peak_bytes, *sizes))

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
        if self.left_out:
            lines.append(f"XLA's figures leave out {', '.join(self.left_out)}.")
        if gaps := self.peak_gaps:
            lines += ["At its peak, XLA needs", *(f"- {gap}" for gap in gaps)]
        return "\n".join(lines)


def compiled(plan: Plan) -> Compiled:
    numbers("what XLA compiles", *(x.bytes for group in plan.devices for x in group.tensors))
    module, entries = with_workers(propagate(plan.module, only_annotated=True))
    function = module[entries[plan.function]]
    assert isinstance(function, Function)
    compiler = _Compiler(module, plan.sizes)
    programs, held, left_out = [], [], []
    memory = _Residents(module, function, plan.donated)
    with settings.running(settings.matmul_precision()):
        for step in compiler.partitioner.partition(function.body):
            if isinstance(step, Segment):
                outputs = memory.outputs(step)
                programs.append(compiler.program(step, outputs, memory.donated(step, outputs)))
                held.append(compiler.bytes_on(step.device, memory.bystanders(step)))
            elif isinstance(step.value, Call | If):
                left_out.append(step.var.name)
    platform = compiler.devices.platform
    compile_all = compile_here if lower(module).module is module else compile_in_child
    found = (replace(x, held_bytes=n) for x, n in zip(compile_all(programs, platform), held, strict=True))
    return Compiled(plan, platform, tuple(found), tuple(left_out))


class _Residents:
    """The tensors that the host keeps on the devices between the programs of a function."""

    def __init__(self, module: IRModule, function: Function, donated: Collection[str]) -> None:
        bindings = function.body.bindings
        self._liveness, self._aliases = Liveness(bindings, function.body.body), Aliases(module, bindings)
        self._owned = set(self._aliases.locations(*(x for x in function.params if x.name in donated)))
        self._types: dict[Location, StructInfo] = {}
        self._ranges: dict[Location, tuple[int, float]] = {}
        for start, var in (*((-1, x) for x in function.params), *enumerate(x.var for x in bindings)):
            for location, leaf in self._tensors(var):
                self._types.setdefault(location, leaf)
                first, last = self._ranges.get(location, (start, -1))
                is_kept = start == -1 and location not in self._owned
                end = math.inf if is_kept else self._liveness.ends.get(var, -1)
                self._ranges[location] = first, max(last, end)

    def outputs(self, segment: Segment) -> list[Var]:
        return [x.var for x in segment.bindings if self._liveness.is_live_after(x.var, segment.bindings[-1])]

    def donated(self, segment: Segment, outputs: Sequence[Var]) -> set[tuple[Var, int]]:
        """The tensors of its inputs that it may overwrite. Ask in order: their successors inherit that."""
        end = self._liveness.positions[segment.bindings[-1]]
        taken = {x: (var, at) for var in _inputs(segment) for at, (x, _) in enumerate(self._tensors(var))}
        given = [x for x in taken if x in self._owned and self._ranges[x][1] <= end]
        kinds = {self._types[x] for x in given}
        self._owned.update(x for var in outputs for x, leaf in self._tensors(var) if leaf in kinds)
        return {taken[x] for x in given}

    def bystanders(self, segment: Segment) -> list[StructInfo]:
        start, taken = (
            self._liveness.positions[segment.bindings[0]],
            set(self._aliases.locations(*_inputs(segment))),
        )
        live = (x for x, (first, last) in self._ranges.items() if first < start <= last)
        return [self._types[x] for x in live if x not in taken]

    def _tensors(self, var: Var) -> list[tuple[Location, StructInfo]]:
        types = list(leaves(var.struct_info))
        if not all(map(tensor_of, types)):
            return []
        return list(zip(self._aliases.locations(var), types, strict=False))


def _inputs(segment: Segment) -> list[Var]:
    own = {binding.var for binding in segment.bindings}
    used = dict.fromkeys(use for binding in segment.bindings for use in uses(binding))
    return [use for use in used if isinstance(use, Var) and use not in own]


class _PartitioningTracer(Tracer):
    def laid_out(self, binding: Binding, value: Any) -> Any:
        return with_declared_shardings(self._devices, binding.var.struct_info, value)


class _Compiler:
    def __init__(self, module: IRModule, sizes: Mapping[str, int]) -> None:
        values = (value for each in module.relax_functions().values() for value in typed_values(each))
        specs = {device for value in values for device in devices_in(value.struct_info)}
        self._module, self._sizes = module, sizes
        self.devices, self.partitioner = Devices(specs, None), Partitioner(module, specs)

    def program(
        self, segment: Segment, outputs: Sequence[Var], donated: Collection[tuple[Var, int]]
    ) -> LoweredProgram:
        found = (each for b in segment.bindings for each in self.partitioner.constants(b.value))
        constants = list(dict.fromkeys(found))
        used = dict.fromkeys(use for binding in segment.bindings for use in uses(binding))
        inputs = _inputs(segment)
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
            return pack(contents(tracer.xp, tuple(env[var] for var in outputs))), []

        def abstract(values: Sequence[Var | Constant]) -> Any:
            return pack(tuple(self._abstract(value.struct_info, segment.device) for value in values))

        given = abstract(inputs)
        fields = (
            (var, at) for var, x in zip(inputs, given, strict=True) for at in range(len(jax.tree.leaves(x)))
        )
        positions = [position for position, each in enumerate(fields) if each in donated]
        results = TupleStructInfo(var.struct_info for var in outputs)
        shardings = partial(result_shardings, self.devices, segment.device, results)
        lowered = InPlaceProgram(trace, (given, abstract(constants)), positions, shardings).lower()
        count = len(segment.device.device_ids) if isinstance(segment.device, DeviceMesh) else 1
        return LoweredProgram(lowered.as_text(), count)

    def bytes_on(self, device: DeviceSpec, tensors: Iterable[StructInfo]) -> int:
        """What each of these devices holds of the tensors, at most."""
        own = set(devices_of(device))
        here = (x for x in tensors if not own.isdisjoint(devices_of(device_of(x))))
        return sum(self._numbers([total([bytes_of(x)]) for x in here]))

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
