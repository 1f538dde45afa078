"""All that tracing a piece of a module depends on, as a key under which its XLA program can be shared.

A key is stricter than structural equality in one way and looser in two. Scalar expressions count as they
were written, since two that are equal on paper may round differently. Functions are numbered as variables
are, and followed. And a constant leaves only its type, unless it is a literal, as its data is an argument.
"""

import struct
from collections.abc import Hashable, Iterable
from typing import Any

from workbench.analysis.structure import Parts, StructureWalk, hoist_allocations
from workbench.ir import (
    UNFINISHED,
    Attrs,
    Call,
    Constant,
    ExternFunc,
    Function,
    GlobalVar,
    IRModule,
    PrimFunc,
    SeqExpr,
)
from workbench.ops import Operator
from workbench.symbolic import Dim


class Structure(StructureWalk):
    """The key of some `parts` of a module, which holds no IR, and the constants that they use."""

    def __init__(self, module: IRModule, parts: Iterable[Any]) -> None:
        super().__init__()
        self._module = module
        self._constants: dict[Constant, int] = {}
        self._functions: dict[str, int] = {}
        self._unvisited: list[str] = []
        pieces = [self.flatten(tuple(parts))]
        while self._unvisited:
            self.numbers = {}
            pieces.append(self.flatten(module[self._unvisited.pop()]))
        self.key: Hashable = tuple(pieces)
        self.constants = list(self._constants)
        """In an order that is the same for all equal keys."""

    def sizes(self, sizes: Iterable[Dim]) -> Parts:
        return self.visit_tuple(tuple(sizes))

    def visit_float(self, number: float) -> Parts:
        self.tokens += float, struct.pack("d", number)  # the sign and payload of a NaN reach the results
        return ()

    def visit_Call(self, call: Call) -> Parts:
        literals = call.op.literals(call) if isinstance(call.op, Operator) else ()
        self.tokens.append(tuple((call.args.index(each), each.digest) for each in literals))
        return super().visit_Call(call)

    def visit_Operator(self, op: Operator) -> Parts:
        # A user's Python may read anything, so what calls it is like nothing else.
        self.tokens += Operator, (op.name, op.jax_implementation) if _is_built_in(op) else object()
        return ()

    def visit_Attrs(self, attrs: Attrs) -> Parts:
        # An operator reads its attributes itself, so a constant among them is a literal.
        self.tokens.append(_data_of(attrs.values()) if attrs else ())
        return super().visit_Attrs(attrs)

    def visit_Constant(self, constant: Constant) -> Parts:
        self.tokens += Constant, self._constants.setdefault(constant, len(self._constants))
        return (constant.struct_info,)

    def visit_GlobalVar(self, function: GlobalVar) -> Parts:
        self.tokens += GlobalVar, self._function_number(function.name)
        return (function.struct_info,)

    def visit_ExternFunc(self, function: ExternFunc) -> Parts:
        if (name := function.global_symbol) not in self._module or self._module[name].is_private:
            return self.visit_object(function)
        self.tokens += ExternFunc, self._function_number(name)
        return (function.struct_info,)

    def visit_SeqExpr(self, scope: SeqExpr) -> Parts:
        self.tokens.append(SeqExpr)
        return scope.bindings, scope.body

    def visit_Function(self, function: Function) -> Parts:
        self.tokens += Function, UNFINISHED in function.attrs
        return function.params, function.body, function.ret_struct_info

    def visit_PrimFunc(self, kernel: PrimFunc) -> Parts:
        self.tokens.append(PrimFunc)
        kernel = hoist_allocations(kernel)
        return (
            kernel.params,
            kernel.body,
            kernel.scratch,
            kernel.result,
            kernel.attrs.without("global_symbol"),
        )

    def _function_number(self, name: str) -> int:
        if name not in self._functions:
            self._functions[name] = len(self._functions)
            self._unvisited.append(name)
        return self._functions[name]


def _is_built_in(op: Operator) -> bool:
    code = op.implementation, op.jax_implementation, op.infer_rule
    return all(str(getattr(each, "__module__", None)).startswith("workbench.") for each in code)


def _data_of(values: Iterable[Any]) -> Hashable:
    """Of the constants among `values`, which may be in tuples."""
    return tuple(
        value.digest if isinstance(value, Constant) else _data_of(value)
        for value in values
        if isinstance(value, Constant | tuple)
    )
