"""Running one operator call: checking its run-time shapes, and passing its operands to its implementation."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from workbench import limits
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Call, Expr, PrimStructInfo, PrimValue, StructInfo, Tuple, Var, leaves, tensor_of
from workbench.ir.dtypes import DTYPES, numpy_dtype
from workbench.ir.relations import map_leaves, sizes_of, with_sizes
from workbench.ops import Operator
from workbench.ops.backend import Backend
from workbench.ops.parameters import Operand
from workbench.runtime.numpy_backend import NUMPY_RANK
from workbench.runtime.values import Environment, describe, is_tensor
from workbench.symbolic import evaluate, literal, symbols_in


def run_operator(xp: Backend, op: Operator, call: Call, values: Sequence[Any], env: Environment) -> Any:
    if op.per_device and (xp.mesh is None or call.attrs.get("device_mesh", xp.mesh) != xp.mesh):
        raise WorkbenchError(
            f"{op!r} needs to know its workers. Give the module a mesh with I.module_global_infos, "
            "or call this function with R.dist.call_per_device on the mesh that it names."
        )
    keywords = dict(call.attrs)
    if op.types:
        results = keywords[op.types.name] = tuple(_with_sizes_computed(each, env) for each in call.sinfo_args)
    elif all(_is_static(arg.struct_info) for arg in call.args):
        results = (call.struct_info,)
    else:
        # Inference accepted what it could not decide statically. With the real sizes, it checks the rest.
        results = (op.infer(replace(call, args=tuple(map(_with_runtime_type, call.args, values)))),)
    for result in results:
        _check_size_limit(result)
    positional = []
    for (parameter, operand), given in zip(op.by_parameter(call.args), values, strict=True):
        assert isinstance(parameter.kind, Operand)
        value = parameter.kind.receive(given, operand)
        if op.needs_keyword(parameter):
            keywords[parameter.name] = value
        else:
            positional.append(value)
    try:
        return op.run(xp, *positional, **keywords)
    except (IndexError, RuntimeError, ValueError) as error:
        types = (*results, *map(describe, values))
        rank = max((x.ndim for each in types for x in map(tensor_of, leaves(each)) if x), default=0)
        if isinstance(error, WorkbenchError) or rank < NUMPY_RANK:  # an operator may add an axis as it works
            raise
        library = "NumPy" if xp.lax is None else "JAX"
        raise UnsupportedError(
            f"{library} cannot compute {op!r} on tensors of rank {rank}. Reshape them to fewer dimensions."
        ) from error


def _with_sizes_computed(struct_info: StructInfo, env: Environment) -> StructInfo:
    """Evaluates each size whose symbols are bound. Simplifying would leave selects and casts."""

    def computed(leaf: StructInfo) -> StructInfo:
        sizes = sizes_of(leaf)
        if sizes is None or isinstance(leaf, PrimStructInfo) or all(isinstance(size, int) for size in sizes):
            return leaf
        return with_sizes(
            leaf, [evaluate(n, env) if all(s in env for s in symbols_in(n)) else n for n in sizes]
        )

    return map_leaves(struct_info, computed)


def _check_size_limit(result: StructInfo) -> None:
    """XLA may abort the process on a huge allocation, where NumPy would raise."""
    for tensor in filter(None, map(tensor_of, leaves(result))):
        if tensor.dtype in DTYPES and _is_static(tensor):
            elements = math.prod(map(int, tensor.dims or ()))
            limits.TENSOR_BYTES.check(elements * numpy_dtype(tensor.dtype).itemsize)


def _is_static(struct_info: StructInfo) -> bool:
    for leaf in leaves(struct_info):
        sizes, tensor = sizes_of(leaf), tensor_of(leaf)
        has_dtype = tensor is None or tensor.dtype is not None
        if sizes is None or not has_dtype or not all(isinstance(size, int) for size in sizes):
            return False
    return True


def _with_runtime_type(operand: Expr, value: Any) -> Expr:
    """A placeholder for `operand` that has the exact struct info of its run-time value."""
    if isinstance(operand, Tuple):
        return Tuple(tuple(map(_with_runtime_type, operand.fields, value)))
    if isinstance(struct_info := operand.struct_info, PrimStructInfo):
        return PrimValue(literal(value, struct_info.dtype))
    if isinstance(value, tuple) or is_tensor(value):
        return Var(operand.name if isinstance(operand, Var) else "", describe(value))
    return operand
