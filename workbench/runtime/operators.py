"""Running one operator."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ir import Call, Expr, PrimStructInfo, PrimValue, StructInfo, Tuple, Var, leaves, tensor_of
from workbench.ir.dtypes import DTYPES, numpy_dtype
from workbench.ir.relations import sizes_of, substitute_symbols
from workbench.ops import Operator
from workbench.ops.backend import Backend
from workbench.ops.parameters import Operand
from workbench.runtime.values import Environment, describe, is_tensor
from workbench.symbolic import literal


def run_operator(xp: Backend, op: Operator, call: Call, values: Sequence[Any], env: Environment) -> Any:
    if op.per_device and (xp.mesh is None or call.attrs.get("device_mesh", xp.mesh) != xp.mesh):
        raise WorkbenchError(
            f"{op!r} needs to know its workers. Give the module a mesh with I.module_global_infos, "
            "or call this function with R.dist.call_per_device on the mesh that it names."
        )
    keywords = dict(call.attrs)
    if op.types:
        results = keywords[op.types.name] = tuple(substitute_symbols(each, env) for each in call.sinfo_args)
    elif all(_is_static(arg.struct_info) for arg in call.args):
        results = (call.struct_info,)
    else:
        # The rule let through what it could not decide. Asked again with the real sizes, it checks the rest.
        results = (op.infer(replace(call, args=tuple(map(_as_it_is, call.args, values)))),)
    for result in results:
        _require_room(result)
    positional = []
    for (parameter, operand), given in zip(op.by_parameter(call.args), values, strict=True):
        assert isinstance(parameter.kind, Operand)
        value = parameter.kind.receive(given, operand)
        if op.needs_keyword(parameter):
            keywords[parameter.name] = value
        else:
            positional.append(value)
    return op.run(xp, *positional, **keywords)


def _require_room(result: StructInfo) -> None:
    """Asked for far too much, XLA may abort the process where NumPy would raise."""
    for tensor in filter(None, map(tensor_of, leaves(result))):
        if tensor.dtype in DTYPES and _is_static(tensor):
            elements = math.prod(map(int, tensor.dims or ()))
            limits.TENSOR_BYTES.check(elements * numpy_dtype(tensor.dtype).itemsize)


def _is_static(struct_info: StructInfo) -> bool:
    for leaf in leaves(struct_info):
        sizes, tensor = sizes_of(leaf), tensor_of(leaf)
        if (
            sizes is None
            or not all(isinstance(size, int) for size in sizes)
            or (tensor and tensor.dtype is None)
        ):
            return False
    return True


def _as_it_is(operand: Expr, value: Any) -> Expr:
    """A stand-in for an operand, with all the struct info of its value."""
    if isinstance(operand, Tuple):
        return Tuple(tuple(map(_as_it_is, operand.fields, value)))
    if isinstance(struct_info := operand.struct_info, PrimStructInfo):
        return PrimValue(literal(value, struct_info.dtype))
    if isinstance(value, tuple) or is_tensor(value):
        return Var(operand.name if isinstance(operand, Var) else "", describe(value))
    return operand
