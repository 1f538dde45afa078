"""Giving each worker of an `R.ccl` program its own arguments, and reading each one's result."""

from collections.abc import Callable

from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Function,
    IRModule,
    Placement,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
)
from workbench.ir.module import as_module
from workbench.ir.relations import block_type, map_leaves
from workbench.ops.per_device import call_per_device
from workbench.ops.reshaping import expand_dims, squeeze
from workbench.sharding.workers import workers_of


def per_worker(mod: IRModule, name: str = "main", num_workers: int | None = None) -> IRModule:
    """`mod` with one more function, `<name>_per_worker`, in which every worker runs `name`.

    Each tensor that it takes or returns has a new first dimension, with one entry for each worker.
    `num_workers` is needed only if neither the module nor its operators say how many there are.
    """
    module = as_module(mod)
    function = module[name]
    if not isinstance(function, Function) or not function.is_pure:
        raise WorkbenchError(f"`{name}` must be a pure Relax function")
    mesh = workers_of(module, name, num_workers)
    if mesh is None:
        raise WorkbenchError(f"nothing says how many workers run `{name}`. Give num_workers.")
    builder = ModuleBuilder(module, strict=False)
    builder.functions[f"{name}_one_worker"] = _of_one_entry(builder, name, function, mesh)
    launcher = FunctionBuilder(builder, Header(), strict=False)
    params = [launcher.add_param(param.name, _stacked(param.struct_info, mesh)) for param in function.params]
    callee, stated = builder.global_var(f"{name}_one_worker"), _stacked(function.ret_struct_info, mesh)
    launcher.set_result(launcher.emit(call_per_device.call(callee, Tuple(tuple(params)), stated, mesh)))
    builder.add(f"{name}_per_worker", launcher.finish())
    return builder.finish()


def _of_one_entry(module: ModuleBuilder, name: str, function: Function, mesh: DeviceMesh) -> Function:
    builder = FunctionBuilder(module, Header(is_private=True), strict=False)
    params = [builder.add_param(p.name, block_type(_stacked(p.struct_info, mesh))) for p in function.params]
    args = (_on_tensors(param, lambda x: squeeze.call(x, [0])) for param in params)
    result = builder.emit(module.global_var(name)(*args), "result")
    builder.set_result(_on_tensors(result, lambda x: expand_dims.call(x, [0])))
    return builder.finish()


def _on_tensors(value: Expr, change: Callable[[Expr], Expr]) -> Expr:
    if isinstance(struct_info := value.struct_info, TupleStructInfo):
        fields = (TupleGetItem(value, index) for index in range(len(struct_info.fields)))
        return Tuple(tuple(_on_tensors(field, change) for field in fields))
    return change(value) if isinstance(struct_info, TensorStructInfo) else value


def _stacked(struct_info: StructInfo, mesh: DeviceMesh) -> StructInfo:
    def stack(leaf: StructInfo) -> StructInfo:
        if isinstance(leaf, DTensorStructInfo):
            raise WorkbenchError("a function of DTensors takes whole tensors, and not one for each worker")
        if not isinstance(leaf, TensorStructInfo):
            return leaf
        if leaf.dims is None:
            raise UnsupportedError(f"the workers' tensors need shapes to be stacked, and one is {leaf}")
        tensor = TensorStructInfo((len(mesh.device_ids), *leaf.dims), leaf.dtype)
        return DTensorStructInfo(tensor, mesh, Placement([0] * len(mesh.shape)))

    return map_leaves(struct_info, stack)
