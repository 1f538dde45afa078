"""The cost of one call of an operator, a kernel or a builtin: its step of the plan, and its memory."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.analysis import typed_values
from workbench.analysis.kernel_calls import KernelCall, callee_name, kernel_call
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
from workbench.ops.collectives import partial_dtype
from workbench.ops.memory import vm_alloc_storage
from workbench.ops.per_device import send
from workbench.ops.scatter import scatter_nd
from workbench.planning.frames import Argument, CallFrame
from workbench.planning.hardware import Hardware
from workbench.planning.kernels import Work, kernel_work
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
from workbench.sharding.trees import tensors_in
from workbench.symbolic import Dim, product, simplify


class Charges:
    def __init__(
        self, module: IRModule, causes: Mapping[Var, Cause], sites: Sites, hardware: Hardware
    ) -> None:
        self._module, self._causes, self._sites, self._hardware = module, causes, sites, hardware
        devices = {device_of(leaf) for value in typed_values(module) for leaf in leaves(value.struct_info)}
        self._devices = DeviceInference(module, devices)
        self.ledger = Ledger()

    def call(
        self, binding: Binding, call: Call, given: Sequence[Argument], site: Site, frame: CallFrame
    ) -> Any:
        """The call's value."""
        op, operands = call.op, tuple(value for value, _ in given)
        builtin = BUILTINS.get(op.global_symbol) if isinstance(op, ExternFunc) else None
        result, assigned = frame.type_of(binding.var), self._devices.note(binding)
        stated = (*map(device_of, leaves(result)), frame.mesh, assigned and assigned.device)
        device = next(filter(None, stated), None)
        match "view" if builtin and builtin.is_view else getattr(op, "memory", None):
            case "view":
                return operands[0]
            case "kills":
                self.ledger.keep(operands)
                return ()
            case "allocates":
                return self._allocated(binding.var.name, call, given, result, site, device)
        if op is send or getattr(op, "collective", None):
            value = self.ledger.tensors(site, binding.var.name, "value", result, device)
            self.ledger.take(
                self._collective(binding, call, given[0].struct_info, frame), device, operands, value
            )
            return value
        found = kernel_call(self._module.functions, call)
        if op is scatter_nd and operands[0] in self.ledger.stacks and operands[0].role == "value":
            value, new = operands[0], [given[2].struct_info]
        else:
            value, new = self._results(binding.var, found, operands, result, site, device)
        inputs = list(leaves(TupleStructInfo(struct_info for _, struct_info in given)))
        if found:
            work = kernel_work(found.kernel, [*inputs, *new])
        else:
            work = Work(
                self._operations(call, binding.var.struct_info, frame), _bytes(inputs), total(_bytes(new))
            )
            is_opaque = op.on_host if isinstance(op, Operator) else not builtin or builtin.on_host
            if is_opaque and (result != VOID or not isinstance(op, Operator)):
                self.ledger.note(
                    site, f"{_title(call)} is opaque, so only its operands and results are counted"
                )
        if work.operations is None:
            self.ledger.note(site, f"the work of {_title(call)} is not known, so it counts as none")
        if work.scratch != 0:
            self.ledger.allocate(site, _title(call).strip("`"), "scratch", work.scratch, device)
        counts = total([work.operations]), work.touched_bytes
        step = Computation(
            site.function, site.binding, site.location, _title(call), device, *counts, self._hardware
        )
        self.ledger.take(step, device, operands, value)
        return value

    def _operations(self, call: Call, result: StructInfo, frame: CallFrame) -> "Dim | None":
        if not isinstance(call.op, Operator) or call.op.on_host or not any(tensors_in(result)):
            return 0
        if (count := call.op.operations(call, result)) is not None:
            return bound(count, frame.sizes)
        # Some counts, such as a sort's logarithm, have no symbolic form and need this call's sizes.
        args = tuple(Var("operand", frame.type_of(arg)) for arg in call.args)
        return call.op.operations(replace(call, args=args), frame.sized(result))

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
            return Collective(*at, kind, source or target, (), nbytes, cause, self._hardware, target)
        assert isinstance(call.op, Operator) and call.op.collective
        if call.op.collective in ("all_reduce", "reduce_scatter") and (block := tensor_of(operand)):
            dtype = partial_dtype(block.dtype, call.attrs.get("op_type", "sum"))
            nbytes = total([bytes_of(TensorStructInfo(block.shape, dtype, ndim=block.ndim))])
        mesh = call.attrs.get("device_mesh", frame.mesh)
        if mesh is None:
            self.ledger.note(site, "the number of workers is not known, so the operand counts as sent once")
        axes = tuple(call.attrs.get("mesh_axes", range(len(mesh.shape) if mesh else 0)))
        cause = cause or "the program asks for it"
        return Collective(*at, call.op.collective, mesh, axes, nbytes, cause, self._hardware)


def _bytes(types: Sequence[StructInfo]) -> list[Dim]:
    return [nbytes for nbytes in map(bytes_of, types) if nbytes is not None]


def _title(call: Call) -> str:
    if name := next(filter(None, map(callee_name, (*call.args[:1], call.op))), None):
        return name
    return repr(call.op) if isinstance(call.op, Operator) else getattr(call.op, "name", "a function")
