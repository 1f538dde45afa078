"""Recognising a call of a kernel (a `PrimFunc`) under each of the spellings that TVM has for one."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, TypeAlias

from workbench.ir import (
    Call,
    Expr,
    ExternFunc,
    GlobalVar,
    PrimFunc,
    PrimStructInfo,
    PrimValue,
    StructInfo,
    Tuple,
    TupleStructInfo,
    leaves,
)
from workbench.ir.relations import sizes_of, symbol_values
from workbench.ops.calls import call_dps_packed
from workbench.ops.ccl import call_tir_local_view
from workbench.ops.kernel_calls import call_tir, call_tir_inplace, call_tir_with_grad
from workbench.ops.memory import call_tir_dyn
from workbench.ops.vm import fields_of
from workbench.symbolic import Dim, Symbol, as_prim

Form: TypeAlias = Literal[
    "call_tir", "inplace", "with_grad", "local_view", "dps_packed", "direct", "extern", "dynamic", "builtin"
]
"""The first five allocate the kernel's outputs. The rest are lowered, and are passed their outputs:
`cls.f(...)`, `R.call_packed("f", ...)`, `R.vm.call_tir_dyn` and the builtin that it becomes."""

_OPERATOR_FORMS: Mapping[object, Form] = {
    call_tir: "call_tir",
    call_tir_inplace: "inplace",
    call_tir_with_grad: "with_grad",
    call_tir_local_view: "local_view",
    call_dps_packed: "dps_packed",
    call_tir_dyn: "dynamic",
}
_LOWERED = ("direct", "extern", "dynamic", "builtin")


@dataclass(frozen=True, slots=True, eq=False)
class KernelCall:
    """The kernel's parameters take the inputs, then the outputs that the call allocates, then the scalars."""

    form: Form
    callee: str
    kernel: PrimFunc
    inputs: tuple[Expr, ...]
    lists_inputs: bool
    """False if the call is given a tuple variable, in which case `inputs` are `TupleGetItem`s of it."""
    scalars: tuple[Dim, ...] | None
    """The `tir_vars`, or None if they are a shape whose values are not known."""
    results: tuple[StructInfo, ...]
    inplace_indices: tuple[int, ...]
    """For each result, the input that it overwrites, or -1 if the call allocates it."""

    @property
    def is_lowered(self) -> bool:
        """Whether the kernel writes to tensors that the caller has allocated and passes as inputs."""
        return self.form in _LOWERED

    @property
    def output_positions(self) -> tuple[int, ...]:
        """For each result, the kernel's parameter that holds it."""
        allocated = iter(range(len(self.inputs), len(self.inputs) + len(self.results)))
        return tuple(next(allocated) if index == -1 else index for index in self.inplace_indices)

    @property
    def argument_types(self) -> tuple[StructInfo, ...]:
        """The struct info of what each of the kernel's parameters is given. Unknown scalars are left off."""
        results = zip(self.results, self.inplace_indices, strict=True)
        return (
            *map(operand_type, self.inputs),
            *(result for result, index in results if index == -1),
            *(PrimStructInfo("int64", as_prim(size)) for size in self.scalars or ()),
        )

    @property
    def symbols(self) -> Mapping[Symbol, Dim]:
        """The kernel's sizes and scalar parameters in the caller's terms, as far as the arguments say."""
        return _kernel_symbols(self.kernel, self.argument_types)


def kernel_call(functions: Mapping[str, object], expr: Expr) -> KernelCall | None:
    """None unless `expr` calls one of the kernels among a module's `functions`."""
    form: Form
    match expr:
        case Call(op=GlobalVar() as callee, args=args):
            form = "direct"
        case Call(op=ExternFunc(global_symbol="vm.builtin.call_tir_dyn"), args=(callee, *args)):
            form = "builtin"
        case Call(op=ExternFunc() as callee, args=args):
            form = "extern"
        case Call(op=op, args=(callee, *args)) if op in _OPERATOR_FORMS:
            form = _OPERATOR_FORMS[op]
        case _:
            return None
    name = callee_name(callee) or ""
    kernel = functions.get(name)
    if not isinstance(kernel, PrimFunc) or (isinstance(callee, ExternFunc) and kernel.is_private):
        return None
    inputs, tir_vars, is_listed = tuple(args), tuple[Expr, ...](), True
    if expr.op in _OPERATOR_FORMS:
        inputs, tir_vars, is_listed = tuple_fields(args[0]), inputs[1:], isinstance(args[0], Tuple)
    if form in ("dynamic", "builtin"):
        inputs, tir_vars = inputs[:-1], inputs[-1:]
    scalars = sizes_of(tir_vars[0].struct_info) if tir_vars else ()
    results = () if form in _LOWERED else tuple(leaves(expr.sinfo_args[0]))
    indices = tuple(expr.attrs["inplace_indices"]) if form == "inplace" else (-1,) * len(results)
    return KernelCall(form, name, kernel, inputs, is_listed, scalars, results, indices)


def is_lowered_kernel_call(functions: Mapping[str, object], expr: Expr) -> bool:
    return (call := kernel_call(functions, expr)) is not None and call.is_lowered


def callee_name(callee: object) -> str | None:
    """The name of a global or a packed function."""
    return callee.name if isinstance(callee, GlobalVar) else getattr(callee, "global_symbol", None)


def tuple_fields(packed: Expr) -> tuple[Expr, ...]:
    """The fields of a tuple, whether it is written out or is in a variable. Anything else has none."""
    is_tuple = isinstance(packed, Tuple) or isinstance(packed.struct_info, TupleStructInfo)
    return fields_of(packed) if is_tuple else ()


def operand_type(operand: Expr) -> StructInfo:
    """The operand's struct info, which for a scalar includes the value."""
    if isinstance(operand, Tuple):
        return TupleStructInfo(map(operand_type, operand.fields))
    if isinstance(operand, PrimValue):
        return PrimStructInfo(operand.value.dtype, operand.value)
    return operand.struct_info


@lru_cache(maxsize=4096)  # layers repeat
def _kernel_symbols(kernel: PrimFunc, arguments: tuple[StructInfo, ...]) -> Mapping[Symbol, Dim]:
    return symbol_values(kernel.struct_info.params or (), arguments)
