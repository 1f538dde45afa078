"""The calls of kernels that fusion can see through."""

from collections.abc import Mapping
from functools import lru_cache

from workbench.analysis.kernel_calls import KernelCall, kernel_call
from workbench.ir import Expr, IRModule, PrimFunc, PrimStructInfo, StructInfo, tensor_of
from workbench.ir.kernel import Buffer, written_buffers
from workbench.ir.relations import symbol_values
from workbench.symbolic import Dim, Symbol, same_size, substitute
from workbench.tir.opacity import is_opaque


def fusible_call(module: IRModule, expr: Expr) -> KernelCall | None:
    """A call that provably fits its kernel, so that nothing is lost with the checks of its arguments."""
    call = kernel_call(module.functions, expr)
    if not call or call.form not in ("call_tir", "inplace") or not call.lists_inputs or call.scalars is None:
        return None
    return call if _fits_kernel(call.kernel, call.argument_types, call.output_positions) else None


@lru_cache(maxsize=4096)  # layers repeat
def _fits_kernel(kernel: PrimFunc, given: tuple[StructInfo, ...], outputs: tuple[int, ...]) -> bool:
    """Whether the arguments fit, and the kernel writes only to those at `outputs`."""
    if is_opaque(kernel):
        return False
    symbols = symbol_values(kernel.struct_info.params or (), given)
    inputs = set(kernel.params) - {kernel.params[position] for position in outputs}
    fits = all(_fits(param, found, symbols) for param, found in zip(kernel.params, given, strict=True))
    return fits and not inputs & written_buffers(kernel.body)


def _fits(param: Buffer | Symbol, given: StructInfo, symbols: Mapping[Symbol, Dim]) -> bool:
    if isinstance(param, Symbol):
        if not isinstance(given, PrimStructInfo) or given.value is None:
            return False
        return bool(same_size(symbols[param], given.value))
    tensor = tensor_of(given)
    if tensor is None or tensor.dims is None or tensor.dtype != param.dtype:
        return False
    return all(map(same_size, (substitute(size, symbols) for size in param.shape), tensor.dims))
