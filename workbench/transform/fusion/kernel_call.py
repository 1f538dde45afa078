"""The calls of kernels that fusion can see through."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from workbench.ir import (
    Call,
    Expr,
    GlobalVar,
    IRModule,
    PrimFunc,
    PrimStructInfo,
    PrimValue,
    StructInfo,
    Tuple,
    leaves,
    tensor_of,
)
from workbench.ir.kernel import Buffer, written_buffers
from workbench.ir.relations import sizes_of
from workbench.ops.kernel_calls import call_tir, call_tir_inplace
from workbench.symbolic import Dim, Symbol, as_prim, same_size, substitute


@dataclass(frozen=True, slots=True, eq=False)
class KernelCall:
    """A call that provably fits its kernel, so that nothing is lost with the checks of its arguments."""

    name: str
    kernel: PrimFunc
    args: tuple[Expr, ...]
    outputs: tuple[tuple[int, StructInfo], ...]
    """Each result, and which of the kernel's parameters holds it."""
    symbols: Mapping[Symbol, Dim]
    """The kernel's sizes and scalar parameters, in the caller's terms."""


def kernel_call(module: IRModule, expr: Expr) -> KernelCall | None:
    if not isinstance(expr, Call) or expr.op not in (call_tir, call_tir_inplace):
        return None
    callee, args, *tir_vars = expr.args
    assert isinstance(callee, GlobalVar)
    kernel, sizes = module[callee], sizes_of(tir_vars[0].struct_info) if tir_vars else ()
    if not isinstance(kernel, PrimFunc) or not isinstance(args, Tuple) or sizes is None:
        return None
    given, outputs = list(map(operand_type, args.fields)), []
    results = list(leaves(expr.struct_info))
    for result, index in zip(results, expr.attrs.get("inplace_indices", [-1] * len(results)), strict=True):
        outputs.append((len(given) if index == -1 else index, result))
        given += [result] * (index == -1)
    given += [PrimStructInfo("int64", as_prim(size)) for size in sizes]
    symbols = _fitting_symbols(kernel, tuple(given), tuple(position for position, _ in outputs))
    return None if symbols is None else KernelCall(callee.name, kernel, args.fields, tuple(outputs), symbols)


@lru_cache(maxsize=512)  # layers repeat
def _fitting_symbols(
    kernel: PrimFunc, given: tuple[StructInfo, ...], outputs: tuple[int, ...]
) -> Mapping[Symbol, Dim] | None:
    """None unless the arguments fit, and the kernel writes only to those at `outputs`."""
    symbols = symbol_values(kernel.struct_info.params or (), given)
    inputs = set(kernel.params) - {kernel.params[position] for position in outputs}
    fits = all(_fits(param, found, symbols) for param, found in zip(kernel.params, given, strict=True))
    return symbols if fits and not inputs & written_buffers(kernel.body) else None


def operand_type(operand: Expr) -> StructInfo:
    """Its struct info, which for a scalar includes the value."""
    if isinstance(operand, PrimValue):
        return PrimStructInfo(operand.value.dtype, operand.value)
    return operand.struct_info


def symbol_values(params: Iterable[StructInfo], arguments: Iterable[StructInfo]) -> dict[Symbol, Dim]:
    """What the symbols that `params` define come to, where the arguments say."""
    values: dict[Symbol, Dim] = {}
    for param, argument in zip(params, arguments, strict=True):
        for wanted, found in zip(leaves(param), leaves(argument), strict=False):
            for size, value in zip(sizes_of(wanted) or (), sizes_of(found) or (), strict=False):
                if isinstance(size, Symbol):
                    values.setdefault(size, value)
    return values


def _fits(param: Buffer | Symbol, given: StructInfo, symbols: dict[Symbol, Dim]) -> bool:
    if isinstance(param, Symbol):
        if not isinstance(given, PrimStructInfo) or given.value is None:
            return False
        return bool(same_size(symbols[param], given.value))
    tensor = tensor_of(given)
    if tensor is None or tensor.dims is None or tensor.dtype != param.dtype:
        return False
    return all(map(same_size, (substitute(size, symbols) for size in param.shape), tensor.dims))
