"""The `Gradient` pass."""

from collections.abc import Sequence
from typing import Any

from workbench.analysis.training import ADJOINT, GRADIENT
from workbench.errors import WorkbenchError
from workbench.ir import (
    Expr,
    Function,
    Handle,
    IRModule,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.dtypes import is_float
from workbench.ops.gradients import R, dtype_of
from workbench.sharding.propagation import propagate
from workbench.transform.autodiff.activity import Path, leaves_of, part_of
from workbench.transform.autodiff.functions import Differentiator
from workbench.transform.autodiff.merging import merged
from workbench.transform.autodiff.preparation import has_dtensors, prepared
from workbench.transform.autodiff.sweep import ReverseSweep
from workbench.transform.cleanup.dead_code import without_unreachable
from workbench.transform.distributed.pipeline import pipeline_pass
from workbench.transform.distributed.pipeline.joining import joined, pipeline_options
from workbench.transform.functions.arguments import relax_function
from workbench.transform.passes import Pass, PassContext


def Gradient(
    func_name: str, require_grads: Var | str | Sequence[Var | str] | None = None, target_index: int = 0
) -> Pass:
    """Add `<func_name>_adjoint`, which returns the function's result and a tuple of gradients.

    They are those of a scalar: the result, or its field `target_index`. `require_grads` lists parameters or
    other variables of the function, or their names. By default every parameter gets a gradient.
    """
    if not isinstance(func_name, str):
        raise WorkbenchError('Gradient takes the name of a function, as in Gradient("main")(mod)')
    is_one = isinstance(require_grads, str | Expr) or not isinstance(require_grads, Sequence | None)
    wanted: Any = [require_grads] if is_one else require_grads

    def differentiate(module: IRModule, context: PassContext) -> IRModule:
        original = relax_function(module, func_name)
        names = None if wanted is None else _names_in(original, func_name, wanted)
        if (stages := pipeline_options(module, func_name)) is None:
            return _with_adjoint(module, func_name, names, target_index)
        # Each chunk's backward pass is to be a task of its own, so the adjoint is cut anew.
        whole = _with_adjoint(joined(module, func_name, stages), func_name, names, target_index)
        name = func_name + ADJOINT
        return merged(module, pipeline_pass(name, stages)(without_unreachable(whole, [name])), name)

    return Pass(GRADIENT, differentiate)


def scalar_target(function: Function, name: str, index: int) -> Path:
    """Where in the function's result the scalar to differentiate is."""
    result = function.body.body
    count = len(result.struct_info.fields) if isinstance(result.struct_info, TupleStructInfo) else None
    if not isinstance(index, int) or not 0 <= index < (1 if count is None else count):
        raise WorkbenchError(
            f"`{name}` has {1 if count is None else count} results, so none has the index {index!r}"
        )
    path = () if count is None else (index,)
    stated = part_of(result, path).struct_info
    tensor = tensor_of(stated)
    if tensor is None or tensor.ndim != 0 or not is_float(tensor.dtype or ""):
        which = "the result" if count is None else f"result {index}"
        raise WorkbenchError(
            f"only a float scalar can be differentiated, and {which} of `{name}` is {stated}. "
            "Reduce it, as with R.sum or R.mean."
        )
    return path


def name_of(given: object) -> str | None:
    """The name of a variable, which may be a workspace's or TVM's. A string is its own."""
    var = given.current() if isinstance(given, Handle) else given
    name = var if isinstance(var, str) else getattr(var, "name", None)
    return name if isinstance(name, str) else None


def _variables(function: Function) -> list[Var]:
    return [*function.params, *(binding.var for binding in function.body.bindings)]


def _names_in(function: Function, name: str, wanted: Sequence[Any]) -> list[str]:
    variables, names = {var.name: var for var in reversed(_variables(function))}, []
    for each in wanted:
        given = name_of(each)
        if given is None or given not in variables:
            raise WorkbenchError(f"`{name}` has no parameter or variable `{given or each}`")
        if given in names:
            raise WorkbenchError(f"require_grads lists `{given}` twice")
        if not leaves_of(variables[given]) or not all(map(tensor_of, leaves(variables[given].struct_info))):
            raise WorkbenchError(
                f"only floats have a gradient, and `{given}` is {variables[given].struct_info}"
            )
        names.append(given)
    return names


def _with_adjoint(module: IRModule, name: str, names: list[str] | None, target_index: int) -> IRModule:
    adjoint_name, plain = name + ADJOINT, prepared(module, name)
    function = relax_function(plain, name)
    target = scalar_target(function, name, target_index)
    variables = {var.name: var for var in reversed(_variables(function))}
    chosen = function.params if names is None else [variables[each] for each in names]
    inputs = {leaf for var in chosen for leaf in leaves_of(var) if tensor_of(part_of(*leaf).struct_info)}
    differentiator = Differentiator(plain)
    seed = R.ones((), dtype_of(part_of(function.body.body, target)))
    sweep = differentiator.sweep(function, inputs, {target: seed})
    result = Tuple((function.body.body, Tuple(tuple(_gradient(sweep, var) for var in chosen))))
    attrs = function.attrs.updated({"global_symbol": adjoint_name})
    differentiator.module.functions[adjoint_name] = differentiator.joined(function, sweep, result, attrs)
    made = without_unreachable(differentiator.module.finish(), [adjoint_name])
    if has_dtensors(without_unreachable(module, [name])):
        made = propagate(made)
    return merged(module, made, adjoint_name)


def _gradient(sweep: ReverseSweep, var: Var, path: Path = ()) -> Expr:
    """Nested as the variable is. What is no tensor keeps its place with an empty tuple."""
    part = part_of(var, path)
    if isinstance(part.struct_info, TupleStructInfo):
        return Tuple(tuple(_gradient(sweep, var, (*path, at)) for at in range(len(part.struct_info.fields))))
    return sweep.gradient_or_zeros((var, path)) if tensor_of(part.struct_info) else Tuple(())
