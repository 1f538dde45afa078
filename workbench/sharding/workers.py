"""Launching SPMD programs that are written for one worker, with TVM's `R.ccl` or `runtime.disco`."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.analysis import nested_bindings
from workbench.analysis.caching import once_per_module
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    Attrs,
    Binding,
    BindingBlock,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    Placement,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.module import as_module
from workbench.ir.relations import block_type, map_leaves
from workbench.ops import Operator
from workbench.ops.calls import packed_callee
from workbench.ops.per_device import call_per_device
from workbench.ops.reshaping import expand_dims, squeeze
from workbench.sharding.spmd_lowering import per_device
from workbench.sharding.trees import map_fields
from workbench.symbolic import product, same_size

_DISCO = "runtime.disco."
_MOST_INFERRED = 256
"""Counts are tried up to this one, because a quotient of symbolic sizes may not simplify."""


def with_workers(module: IRModule) -> tuple[IRModule, dict[str, str]]:
    """A runnable module, and the name of the entry point for each function of `module`.

    TVM's local view mixes DTensors with per-device operators, so it is lowered first. A function that TVM has
    lowered gets a launcher, which runs it on every worker with the same arguments and returns the first
    worker's result.
    """
    own = _all_per_device_bindings(module)
    entries = {name: name for name in module}
    if not own:
        return module, entries
    if any(isinstance(leaf, DTensorStructInfo) for b in own for leaf in leaves(b.var.struct_info)):
        module = per_device(module)
    launchers = {}
    for name, function in module.relax_functions().items():
        is_entry = not function.is_private or name == "main"
        needs_launcher = is_entry and any(_per_device_bindings(module, name, set()))
        if needs_launcher and (mesh := _worker_mesh(module, name)):
            entries[name] = f"{name} on every worker"
            launchers[entries[name]] = _launcher(module.get_global_var(name), function, mesh)
    return module.with_functions(launchers), entries


@once_per_module
def _all_per_device_bindings(module: IRModule) -> tuple[Binding, ...]:
    names = set(module)
    return tuple(binding for name in module for binding in _per_device_bindings(module, name, names))


def _per_device_bindings(module: IRModule, name: str, seen: set[str]) -> Iterator[Binding]:
    """The calls of per-device operators in a function, and in its callees that are not `seen` yet."""
    seen.add(name)
    for binding in nested_bindings(module[name]):
        match binding.value:
            case Call(op=Operator(per_device=True)):
                yield binding
            case Call() as call if (packed_callee(call) or "").startswith(_DISCO):
                yield binding
            case Call(op=GlobalVar(name=callee)) if callee not in seen:
                yield from _per_device_bindings(module, callee, seen)


def _worker_mesh(module: IRModule, name: str, count: int | None = None) -> DeviceMesh | None:
    """The mesh that a function's operators name, or else the module's, if that has as many workers."""
    bindings = list(_per_device_bindings(module, name, set()))
    attrs = [getattr(binding.value, "attrs", Attrs()) for binding in bindings]
    if count is None:
        count = next(filter(None, map(_stated_workers, bindings)), None)
    elif count < 1:
        raise WorkbenchError(f"there must be at least one worker, not {count}")
    meshes = [
        *(each.device_mesh for each in attrs if "device_mesh" in each),
        *(info for infos in module.global_infos.values() for info in infos if isinstance(info, DeviceMesh)),
        *([DeviceMesh((count,), range(count))] if count else []),
    ]
    return next((mesh for mesh in meshes if count in (None, len(mesh.device_ids))), None)


def _stated_workers(binding: Binding) -> int | None:
    """An operator has the number as an attribute. Once TVM has legalised it, only the sizes tell."""
    call = binding.value
    assert isinstance(call, Call)
    if packed_callee(call) not in (f"{_DISCO}allgather", f"{_DISCO}scatter_from_worker0"):
        count: int | None = call.attrs.get("num_workers")
        return count
    tensors = [
        x for each in (*call.args, call) for leaf in leaves(each.struct_info) if (x := tensor_of(leaf))
    ]
    if len(tensors) != 2 or tensors[0].dims is None or tensors[1].dims is None:
        return None
    sent, received = (product(tensor.dims or ()) for tensor in tensors)
    whole, part = (received, sent) if packed_callee(call) == f"{_DISCO}allgather" else (sent, received)
    return next((count for count in range(1, _MOST_INFERRED + 1) if same_size(whole, part * count)), None)


def _launcher(callee: GlobalVar, function: Function, mesh: DeviceMesh) -> Function:
    result = Var("result", function.ret_struct_info)
    call = call_per_device.call(callee, Tuple(function.params), result.struct_info, mesh)
    body = SeqExpr((BindingBlock((Binding(result, call),)),), result, result.struct_info)
    return replace(function, body=body, attrs=Attrs())


def per_worker(mod: IRModule, name: str = "main", num_workers: int | None = None) -> IRModule:
    """`mod` with one more function, `<name>_per_worker`, in which every worker runs `name`.

    Each tensor that it takes or returns has a new first dimension, with one entry for each worker.
    `num_workers` is needed only if neither the module nor its operators say how many there are.
    """
    module = as_module(mod)
    function = module[name]
    if not isinstance(function, Function) or not function.is_pure:
        raise WorkbenchError(f"`{name}` must be a pure Relax function")
    mesh = _worker_mesh(module, name, num_workers)
    if mesh is None:
        raise WorkbenchError(f"nothing says how many workers run `{name}`. Give num_workers.")
    builder = ModuleBuilder(module, strict=False)
    builder.functions[f"{name}_one_worker"] = _one_worker(builder, name, function, mesh)
    launcher = FunctionBuilder(builder, Header(), strict=False)
    params = [launcher.add_param(param.name, _stacked(param.struct_info, mesh)) for param in function.params]
    callee, stated = builder.global_var(f"{name}_one_worker"), _stacked(function.ret_struct_info, mesh)
    launcher.set_result(launcher.emit(call_per_device.call(callee, Tuple(tuple(params)), stated, mesh)))
    builder.add(f"{name}_per_worker", launcher.finish())
    return builder.finish()


def _one_worker(module: ModuleBuilder, name: str, function: Function, mesh: DeviceMesh) -> Function:
    """A wrapper of `function` for one worker's slice of the stacked tensors."""
    builder = FunctionBuilder(module, Header(is_private=True), strict=False)
    params = [builder.add_param(p.name, block_type(_stacked(p.struct_info, mesh))) for p in function.params]
    args = (_map_tensors(param, lambda x: squeeze.call(x, [0])) for param in params)
    result = builder.emit(module.global_var(name)(*args), "result")
    builder.set_result(_map_tensors(result, lambda x: expand_dims.call(x, [0])))
    return builder.finish()


def _map_tensors(value: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if isinstance(value.struct_info, TupleStructInfo):
        return map_fields(value, lambda _, field: _map_tensors(field, change))
    return change(value) if isinstance(value.struct_info, TensorStructInfo) else value


def _stacked(struct_info: StructInfo, mesh: DeviceMesh) -> StructInfo:
    def stack(leaf: StructInfo) -> StructInfo:
        if isinstance(leaf, DTensorStructInfo):
            raise WorkbenchError("a function of DTensors takes global tensors, and not one for each worker")
        if not isinstance(leaf, TensorStructInfo):
            return leaf
        if leaf.dims is None:
            raise UnsupportedError(f"the workers' tensors need shapes to be stacked, and one is {leaf}")
        tensor = TensorStructInfo((len(mesh.device_ids), *leaf.dims), leaf.dtype)
        return DTensorStructInfo(tensor, mesh, Placement([0] * len(mesh.shape)))

    return map_leaves(struct_info, stack)
