"""Making a module ready to run, whichever stage of sharding it is at."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.analysis import nested_bindings
from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    Binding,
    BindingBlock,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Function,
    GlobalVar,
    IRModule,
    SeqExpr,
    Tuple,
    Var,
    leaves,
)
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device
from workbench.sharding.lowering import lower


def per_device(module: IRModule) -> IRModule:
    """The module lowered, with every function that it had."""
    lowered = lower(module).module
    return module if lowered is module else module.with_functions(lowered.functions)


def with_workers(module: IRModule) -> tuple[IRModule, dict[str, str]]:
    """A module that runs, and for each function of the given one, the function to start it by.

    TVM's local view mixes DTensors with the operators of one device, so it is lowered. What TVM has lowered
    is run by every worker on the same arguments, and gives the result of the first.
    """
    own = [binding for name in module for binding in _per_device_bindings(module, name, set(module))]
    entries = {name: name for name in module}
    if not own:
        return module, entries
    if any(isinstance(leaf, DTensorStructInfo) for b in own for leaf in leaves(b.var.struct_info)):
        module = per_device(module)
    launchers = {}
    for name, function in module.relax_functions().items():
        is_entry = not function.is_private or name == "main"
        if is_entry and _needs_workers(module, name) and (mesh := workers_of(module, name)):
            entries[name] = f"{name} on every worker"
            launchers[entries[name]] = _launcher(module.get_global_var(name), function, mesh)
    return module.with_functions(launchers), entries


def _per_device_bindings(module: IRModule, name: str, seen: set[str]) -> Iterator[Binding]:
    """Those of a function, and of the functions that it calls and that are not `seen` yet."""
    seen.add(name)
    for binding in nested_bindings(module[name]):
        match binding.value:
            case Call(op=Operator(per_device=True)):
                yield binding
            case Call(op=GlobalVar(name=callee)) if callee not in seen:
                yield from _per_device_bindings(module, callee, seen)


def _needs_workers(module: IRModule, name: str) -> bool:
    return any(_per_device_bindings(module, name, set()))


def workers_of(module: IRModule, name: str, count: int | None = None) -> DeviceMesh | None:
    """The mesh that a function's operators name, or else the module's, if that has as many workers."""
    attrs = [getattr(b.value, "attrs", Attrs()) for b in _per_device_bindings(module, name, set())]
    if count is None:
        count = next((each.num_workers for each in attrs if "num_workers" in each), None)
    elif count < 1:
        raise WorkbenchError(f"there must be at least one worker, not {count}")
    meshes = [
        *(each.device_mesh for each in attrs if "device_mesh" in each),
        *(info for infos in module.global_infos.values() for info in infos if isinstance(info, DeviceMesh)),
        *([DeviceMesh((count,), range(count))] if count else []),
    ]
    return next((mesh for mesh in meshes if count in (None, len(mesh.device_ids))), None)


def _launcher(callee: GlobalVar, function: Function, mesh: DeviceMesh) -> Function:
    result = Var("result", function.ret_struct_info)
    call = call_per_device.call(callee, Tuple(function.params), result.struct_info, mesh)
    body = SeqExpr((BindingBlock((Binding(result, call),)),), result, result.struct_info)
    return replace(function, body=body, attrs=Attrs())
