"""The cost of one call of an operator, a kernel or a builtin: its step of the plan, and its memory."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from workbench.analysis import typed_values
from workbench.analysis.kernel_calls import KernelCall, callee_name, kernel_call
from workbench.analysis.training import phase_of
from workbench.ir import (
    VOID,
    Binding,
    Call,
    DataTypeImm,
    DTensorStructInfo,
    ExternFunc,
    IRModule,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import sizes_of
from workbench.ops import Operator
from workbench.ops.collectives import realign, sent_dtype
from workbench.ops.memory import vm_alloc_storage
from workbench.ops.per_device import send
from workbench.planning.arithmetic import Arithmetic, arithmetic_of
from workbench.planning.frames import Argument, CallFrame
from workbench.planning.fusion import Fusion
from workbench.planning.fusion_graph import is_bitcast
from workbench.planning.hardware import Hardware
from workbench.planning.kernels import Work, kernel_work, operator_work
from workbench.planning.ledger import Ledger
from workbench.planning.memory import Allocation
from workbench.planning.sites import Sites
from workbench.planning.sizes import bound, bytes_of, total
from workbench.planning.steps import Collective, Computation, Site
from workbench.runtime.builtins import BUILTINS
from workbench.runtime.device_inference import DeviceInference
from workbench.runtime.device_spec import DeviceSpec, device_of
from workbench.sharding.resharding import sharding_of
from workbench.sharding.shards import Cause
from workbench.sharding.trees import flatten, tensors_in
from workbench.symbolic import Dim, product, simplify


class _Cost(NamedTuple):
    work: Work
    operations: Dim
    arithmetic: Arithmetic


class Charges:
    def __init__(
        self, module: IRModule, fusion: Fusion, causes: Mapping[Var, Cause], sites: Sites, hardware: Hardware
    ) -> None:
        self._module, self._causes, self._sites, self._hardware = module, causes, sites, hardware
        typed = typed_values(module) if module.global_infos.get("vdevice") else ()
        devices = {device_of(leaf) for value in typed for leaf in leaves(value.struct_info)}
        self._devices = DeviceInference(module, devices)
        self._fusion, self._costs = fusion, dict[Hashable, _Cost]()
        self.ledger = Ledger()
        self.is_recomputing = False
        """Whether the calls are within a function that repeats forward work for a gradient."""

    def call(
        self, binding: Binding, call: Call, given: Sequence[Argument], site: Site, frame: CallFrame
    ) -> Any:
        """The call's value."""
        op, operands = call.op, tuple(value for value, _ in given)
        builtin = BUILTINS.get(op.global_symbol) if isinstance(op, ExternFunc) else None
        result, assigned = frame.type_of(binding.var), self._devices.note(binding)
        stated = (*map(device_of, leaves(result)), frame.mesh, assigned and assigned.device)
        device = next(filter(None, stated), None)
        is_aligned = op is realign and result == given[0].struct_info
        match (
            "view"
            if is_aligned or is_bitcast(call) or (builtin and builtin.is_view)
            else getattr(op, "memory", None)
        ):
            case "view":
                return operands[0]
            case "kills":
                self.ledger.keep(operands)
                return ()
            case "allocates":
                return self._allocated(binding.var.name, call, given, result, site, device)
        if builtin and not (builtin.on_host or builtin.has_destinations or any(tensors_in(result))):
            self.ledger.keep(operands)  # it reads only shapes, as the checks of arguments do
            return self.ledger.tensors(site, binding.var.name, "value", result, device)
        if op is send or getattr(op, "collective", None):
            value = self.ledger.tensors(site, binding.var.name, "value", result, device)
            self.ledger.take(
                self._collective(binding, call, given[0].struct_info, frame), device, operands, value
            )
            return value
        return self._computed(binding, call, given, result, site, frame, device)

    def _computed(
        self,
        binding: Binding,
        call: Call,
        given: Sequence[Argument],
        result: StructInfo,
        site: Site,
        frame: CallFrame,
        device: DeviceSpec,
    ) -> Any:
        var, (operands, types) = binding.var, zip(*given, strict=True) if given else ((), ())
        fused = self._fusion.of(var)
        found, title = kernel_call(self._module.functions, call), _title(call)
        if fused and not fused.is_stored:
            value, new = None, list(tensors_in(result))
        else:
            value, new = self._results(var, found, operands, result, site, device)
        key = found.kernel if found else call.op, call.attrs, types, result, *(new if found else ())
        if (cost := self._costs.get(key)) is None:
            cost = self._costs[key] = _cost_of(call, found, types, result, new)
        work = cost.work
        if not found and _runs_on_host(call) and (result != VOID or not isinstance(call.op, Operator)):
            self.ledger.note(site, f"{title} is opaque, so only its operands and results are counted")
        if work.operations is None:
            self.ledger.note(site, f"the work of {title} is not known, so it counts as none")
        if work.scratch != 0:
            self.ledger.allocate(site, title.strip("`"), "scratch", work.scratch, device)
        if fused:
            operands += tuple(map(frame.value_at, fused.sources))
        if fused and isinstance(value, Allocation):
            value.overwrites = list(flatten(tuple(map(frame.value_at, fused.overwrites)), Allocation))
            value.is_update = getattr(call.op, "fusion", None) == "update"
        useful_on = 1
        if cost.arithmetic.product:
            useful_on = frame.distinct.get(var, len(frame.mesh.device_ids) if frame.mesh else 1)
            if self.is_recomputing or phase_of(binding.origin) == "recomputed":
                useful_on = 0
        step = Computation(
            *(site.function, site.binding, site.location, title, device, cost.operations),
            bound(fused.touched_bytes, frame.sizes) if fused else work.touched_bytes,
            self._hardware,
            arithmetic=cost.arithmetic,
            is_fused=bool(fused and fused.is_fused),
            useful_on=useful_on,
        )
        self.ledger.take(step, device, operands, value)
        return value

    def _results(
        self,
        var: Var,
        call: KernelCall | None,
        operands: tuple[Any, ...],
        result: StructInfo,
        site: Site,
        device: DeviceSpec,
    ) -> tuple[Any, list[StructInfo]]:
        """The value, and the types of those of its tensors that overwrite no operand."""
        if call is None or call.form != "inplace":
            return self.ledger.tensors(site, var.name, "value", result, device), list(tensors_in(result))
        outputs = list(zip(call.inplace_indices, leaves(result), strict=True))
        values = tuple(
            self.ledger.tensors(site, var.name, "value", leaf, device) if index == -1 else operands[1][index]
            for index, leaf in outputs
        )
        new = [leaf for index, leaf in outputs if index == -1]
        return values if isinstance(result, TupleStructInfo) else values[0], new

    def _allocated(
        self,
        name: str,
        call: Call,
        given: Sequence[Argument],
        result: StructInfo,
        site: Site,
        device: DeviceSpec,
    ) -> Allocation:
        """A storage, a tensor within one, or a tensor with a storage of its own."""
        first, first_type = given[0]
        if not tensor_of(result):
            dtype = next((arg.value for arg in call.args if isinstance(arg, DataTypeImm)), None)
            element = numpy_dtype(dtype).itemsize if call.op is vm_alloc_storage and dtype else 1
            shape = sizes_of(first_type)
            nbytes = None if shape is None else product([*shape, element])
            return self.ledger.allocate(site, name, "storage", nbytes, device)
        tensor = self.ledger.allocate(site, name, "value", bytes_of(result), device)
        if isinstance(first, Allocation):
            tensor.storage, tensor.offset = first, simplify((sizes_of(given[1].struct_info) or (0,))[0])
        else:
            tensor.storage = self.ledger.allocate(site, name, "storage", tensor.bytes, device)
        tensor.storage.tensors.append(tensor)
        return tensor

    def _collective(self, binding: Binding, call: Call, operand: StructInfo, frame: CallFrame) -> Collective:
        blamed, cause = self._causes.get(binding.var) or (binding, binding.origin.reason)
        site = self._sites.of(blamed, frame.function)
        at, nbytes = (site.function, site.binding, site.location), total([bytes_of(operand)])
        if call.op is send:
            target = call.attrs.device_mesh
            source = operand.mesh if isinstance(operand, DTensorStructInfo) else None
            is_split = any(sharding_of(binding.var.struct_info))
            kind = (
                "permute"
                if source and source.shape == target.shape
                else "scatter"
                if is_split
                else "broadcast"
            )
            cause = cause or f"`{getattr(call.args[0], 'name', 'a constant')}` is needed on another mesh"
            step = Collective(*at, kind, source or target, (), nbytes, cause, self._hardware, target)
            if kind != "permute":
                return step
            split = {
                axis for each in (operand, binding.var.struct_info) for x in sharding_of(each) for axis in x
            }
            return replace(step, replicated_along=tuple(sorted(set(range(len(target.shape))) - split)))
        assert isinstance(call.op, Operator) and call.op.collective
        if (block := tensor_of(operand)) and (dtype := sent_dtype(call)) != block.dtype:
            nbytes = total([bytes_of(TensorStructInfo(block.shape, dtype, ndim=block.ndim))])
        mesh = call.attrs.get("device_mesh", frame.mesh)
        if mesh is None:
            self.ledger.note(site, "the number of workers is not known, so the operand counts as sent once")
        axes = tuple(call.attrs.get("mesh_axes", range(len(mesh.shape) if mesh else 0)))
        cause = cause or "the program asks for it"
        return Collective(*at, call.op.collective, mesh, axes, nbytes, cause, self._hardware)


def _cost_of(
    call: Call,
    found: KernelCall | None,
    operands: Sequence[StructInfo],
    result: StructInfo,
    new: Sequence[StructInfo],
) -> _Cost:
    inputs = list(leaves(TupleStructInfo(operands)))
    work = kernel_work(found.kernel, [*inputs, *new]) if found else operator_work(call, operands, result)
    operations = total([work.operations])
    return _Cost(work, operations, arithmetic_of(operations, inputs, new))


def _runs_on_host(call: Call) -> bool:
    if isinstance(call.op, Operator):
        return call.op.on_host
    builtin = BUILTINS.get(call.op.global_symbol) if isinstance(call.op, ExternFunc) else None
    return not builtin or builtin.on_host


def _title(call: Call) -> str:
    if name := next(filter(None, map(callee_name, (*call.args[:1], call.op))), None):
        return name
    return repr(call.op) if isinstance(call.op, Operator) else getattr(call.op, "name", "a function")
