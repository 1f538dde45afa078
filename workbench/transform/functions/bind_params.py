"""Binding some of a function's parameters to constants, such as its weights."""

import os
import re
from collections.abc import Mapping
from itertools import chain, repeat
from numbers import Real
from typing import Any

import numpy as np

from workbench.analysis.kernel_calls import operand_type
from workbench.builder import ModuleBuilder
from workbench.builder.body import stated_and_found
from workbench.builder.substitution import Copier, builder_like
from workbench.errors import WorkbenchError
from workbench.ir import (
    OBJECT,
    Constant,
    DTensorStructInfo,
    Expr,
    Function,
    Handle,
    IRModule,
    Origin,
    PrimStructInfo,
    PrimValue,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    as_expr,
    tensor_of,
)
from workbench.ir.foreign import native
from workbench.ir.relations import contradiction, with_sizes
from workbench.ir.struct_info import as_dims
from workbench.runtime import Shape
from workbench.runtime.weights import Weights, listed, load_weights
from workbench.script.values import const
from workbench.symbolic import Imm, literal
from workbench.transform.functions.arguments import caller_of, pass_arguments, relax_function, sizes_given_by
from workbench.transform.passes import Pass, PassContext


def BindParams(func_name: str, params: Mapping[Any, Any] | str | os.PathLike[str]) -> Pass:
    """Replace parameters, given by name or as variables, with values. Their shapes fix symbols too.

    The values may also be a `.safetensors` file, by its path or from `wb.load_weights`.
    """
    if isinstance(params, str | os.PathLike):
        params = load_weights(params)
    if not isinstance(params, Mapping):
        raise WorkbenchError(f"BindParams takes a dictionary from parameters to values, not {params!r}")
    values = params if isinstance(params, Weights) else {native(k): native(v) for k, v in params.items()}

    def bind(module: IRModule, context: PassContext) -> IRModule:
        function = relax_function(module, func_name)
        given = _from_file(values, function) if isinstance(values, Weights) else values
        if not given:
            return module
        if caller := caller_of(module, func_name):
            raise WorkbenchError(
                f"`{func_name}` cannot lose parameters, because `{caller}` calls it with them"
            )
        arguments = _arguments(function, given)
        builder = builder_like(function, ModuleBuilder(module))
        builder.origin = Origin(pass_name="BindParams")
        copier = Copier(builder, {**sizes_given_by(arguments, arguments.values()), **arguments})
        for param, value in arguments.items():
            wanted = copier.struct_info(param.struct_info)
            if reason := contradiction(wanted, operand_type(value)):
                raise WorkbenchError(
                    f"the value for `{param.name}` does not fit: {reason}\n{stated_and_found(value, wanted)}"
                )
        copier.parameters(function)
        pass_arguments(copier, {param: builder.atom(value) for param, value in arguments.items()})
        return module.with_functions({func_name: copier.finish(function)})

    return Pass("BindParams", bind)


def _from_file(weights: Weights, function: Function) -> dict[str | Var, Any]:
    """Reads the tensors that have a parameter. `fc.weight` also matches `fc_weight`, as it is printed."""
    stored = {name: [name] for name in weights}
    for name in weights:
        if (identifier := re.sub(r"\W", "_", name)) not in weights:
            stored.setdefault(identifier, []).append(name)
    stated = function.attrs.get("num_input")
    num_input = int(stated) if isinstance(stated, int | Imm) else None
    names = [param.name for param in function.params[num_input:]]
    absent = [name for name in names if name not in stored]
    if absent and (num_input is not None or absent == names):
        unused = sorted(set(weights).difference(*(stored.get(name, ()) for name in names)))
        raise WorkbenchError(
            f"{weights.path} has no tensor for {listed(absent)}. Its unused tensors: {listed(unused)}. "
            "Rename them with wb.load_weights(path, names=...)."
        )
    found = {name: stored[name] for name in names if name in stored}
    for name, candidates in found.items():
        if len(candidates) > 1:
            raise WorkbenchError(f"`{name}` could be any of {listed(candidates)} in {weights.path}")
    return {name: Constant.of(weights[key]) for name, (key,) in found.items()}


def _arguments(function: Function, given: Mapping[str | Var, Any]) -> dict[Var, Expr]:
    """The value of each parameter that is given one, in the order of the signature."""
    by_key: dict[Any, Var] = {key: param for param in function.params for key in (param, param.name)}
    found: dict[Var, Expr] = {}
    for key, value in given.items():
        param = by_key.get(key.current() if isinstance(key, Handle) else key)
        if param is None:
            listed = ", ".join(param.name for param in function.params) or "none"
            raise WorkbenchError(
                f"`{getattr(key, 'name', key)}` is not a parameter; the function has {listed}"
            )
        if param in found:
            raise WorkbenchError(f"`{param.name}` is given twice, by name and as a variable")
        try:
            found[param] = _as_value(value, param.struct_info)
        except WorkbenchError as error:
            raise WorkbenchError(f"the value for `{param.name}`: {error.message}") from None
    return {param: _named(found[param], param.name) for param in function.params if param in found}


def _named(value: Expr, name: str) -> Expr:
    """A constant keeps its parameter's name, by which it can be annotated and its layout exported."""
    if isinstance(value, Tuple):
        return Tuple(tuple(_named(field, f"{name}[{index}]") for index, field in enumerate(value.fields)))
    return value.named(name) if isinstance(value, Constant) else value


def _as_value(value: Any, wanted: StructInfo) -> Expr:
    """What a Python value means depends on the parameter: `(2, 3)` may be a shape, a tuple or a tensor."""
    if isinstance(value, Constant):
        return _on_mesh(value, wanted)
    if isinstance(value, Expr):
        return value
    if isinstance(wanted, PrimStructInfo) and isinstance(value, Real | np.bool_):
        return PrimValue(literal(value, wanted.dtype))
    if isinstance(wanted, ShapeStructInfo) or isinstance(value, Shape):
        return ShapeExpr(as_dims(value))
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return _on_mesh(const(value), wanted)
    if tensor := tensor_of(wanted):
        return _on_mesh(const(value, tensor.dtype), wanted)
    if isinstance(value, tuple | list):
        fields = wanted.fields if isinstance(wanted, TupleStructInfo) else ()
        return Tuple(tuple(map(_as_value, value, chain(fields, repeat(OBJECT)))))
    return as_expr(value)


def _on_mesh(constant: Constant, wanted: StructInfo) -> Constant:
    """The constant on the parameter's mesh, so that what is computed from it stays there."""
    if isinstance(wanted, DTensorStructInfo) and not contradiction(wanted, constant.struct_info):
        return constant.retyped(with_sizes(wanted, constant.data.shape))
    return constant
