"""Reductions of sizes and ranks."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from workbench.analysis import reachable
from workbench.builder.module import ModuleBuilder
from workbench.builder.substitution import Copier, builder_like
from workbench.ir import (
    Constant,
    Expr,
    Function,
    IRModule,
    PrimFunc,
    ShapeExpr,
    StructInfo,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import is_integer
from workbench.ir.relations import defined_symbols, map_leaves, sizes_of, with_sizes
from workbench.ir.struct_info import as_dims
from workbench.symbolic import Dim, Imm
from workbench.tir import PyStmtExprMutator
from workbench.tracing.shrinking.bindings import uncalled_functions
from workbench.tracing.shrinking.search import Candidate, sizes_in

_SMALL = (2, 3, 4)
"""Not 1, which broadcasts, and so would turn one fault into another."""


def smaller_sizes(module: IRModule) -> Iterator[Candidate]:
    """Changes a size wherever it stands, which keeps the shapes that must agree in agreement."""
    static = sorted(
        {size for size in sizes_in(module) if isinstance(size, int) and size > _SMALL[0]}, reverse=True
    )
    yield partial(_resized, module, dict.fromkeys(static, _SMALL[0]))
    for size in static:
        yield from (partial(_resized, module, {size: small}) for small in _SMALL if small < size)
        # A reshape or a concatenation ties a size to its multiples.
        for divisor in (d for d in (size // 2, 4, 3, 2) if 1 < d < size and size % d == 0):
            yield partial(_resized, module, {each: each // divisor for each in static if each % size == 0})
        yield partial(_resized, module, {size: max(size // 2, _SMALL[0])})
    for _, function in uncalled_functions(module):
        for symbol in dict.fromkeys(
            s for param in function.params for s in defined_symbols(param.struct_info)
        ):
            yield from (partial(_resized, module, {symbol: small}) for small in _SMALL)


def smaller_parameters(module: IRModule) -> Iterator[Candidate]:
    """Drops or shortens one axis, of all the parameters that have one shape or of one parameter."""
    for _, function in uncalled_functions(module):
        tensors = {p: tensor.dims or () for p in function.params if (tensor := tensor_of(p.struct_info))}
        for param, dims in tensors.items():
            alike = [other for other in tensors if tensors[other] == dims]
            for axis, size in enumerate(dims):
                for instead in ((), (_SMALL[0],)) if size != _SMALL[0] else ((),):
                    smaller = (*dims[:axis], *instead, *dims[axis + 1 :])
                    for group in (alike, [param]):
                        yield partial(_resized, module, {}, dict.fromkeys(group, smaller))


def _resized(
    module: IRModule, sizes: Mapping[Dim, int], shapes: Mapping[Var, tuple[Dim, ...]] | None = None
) -> IRModule:
    builder = ModuleBuilder(module)
    for name in reachable(module, module):  # callees first
        if isinstance(function := module[name], PrimFunc):
            builder.functions[name] = _KernelResizer(sizes).rewrite(function)
        elif isinstance(function, Function):
            copier = _Resizer(builder, function, sizes)
            for param in function.params:
                struct_info = copier.struct_info(param.struct_info)
                if shapes and param in shapes:
                    struct_info = with_sizes(struct_info, shapes[param])
                copier.values[param] = copier.builder.adopt_param(Var(param.name, struct_info))
            copier.builder.set_result(copier.scope(function.body))
            builder.functions[name] = copier.builder.finish()
    return builder.finish()


class _Resizer(Copier):
    def __init__(self, module: ModuleBuilder, function: Function, sizes: Mapping[Dim, int]) -> None:
        symbols = {size: small for size, small in sizes.items() if not isinstance(size, int)}
        super().__init__(builder_like(function, module), symbols)
        self._small: Callable[[Dim], Dim] = lambda size: (
            sizes.get(size, size) if isinstance(size, int) else size
        )

    def struct_info(self, struct_info: StructInfo) -> StructInfo:
        def resized(leaf: StructInfo) -> StructInfo:
            sizes = sizes_of(leaf)
            return with_sizes(leaf, list(map(self._small, sizes))) if sizes else leaf

        return super().struct_info(map_leaves(struct_info, resized))

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, ShapeExpr):
            expr = ShapeExpr(as_dims(map(self._small, expr.values)))
        elif isinstance(expr, Constant) and expr not in self.values:
            box: Any = (*(slice(self._small(size)) for size in expr.data.shape), ...)
            corner = expr.data[box]
            self.values[expr] = expr if corner.shape == expr.data.shape else Constant.of(np.array(corner))
        return super().expr(expr)


class _KernelResizer(PyStmtExprMutator):
    """An equal number that is no size changes too. The result is another program, and may still fail."""

    def __init__(self, sizes: Mapping[Dim, int]) -> None:
        self._sizes = sizes

    def visit_imm(self, number: Imm) -> int | None:
        return self._sizes.get(int(number.value)) if is_integer(number.dtype) else None
