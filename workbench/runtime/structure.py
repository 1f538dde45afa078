"""All that tracing a piece of a module depends on, as a key under which its XLA program can be shared.

A key is stricter than structural equality in one way and looser in two. Scalar expressions count as they
were written, since two that are equal on paper may round differently. Functions are numbered as variables
are, and followed. And a constant leaves only its type, unless it is a literal, as its data is an argument.
"""

import dataclasses
import struct
from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import Any

from workbench.ir import (
    UNFINISHED,
    Attrs,
    Binding,
    Call,
    Constant,
    ExternFunc,
    Function,
    GlobalInfo,
    GlobalVar,
    IRModule,
    PrimFunc,
    SeqExpr,
    Var,
)
from workbench.ir.kernel import Buffer
from workbench.ops import Operator
from workbench.symbolic import Symbol


class Structure:
    """The key of some `parts` of a module, which holds no IR, and the constants that they use."""

    def __init__(self, module: IRModule, parts: Iterable[Any]) -> None:
        self._module = module
        self._tokens: list[object] = []
        self._variables: dict[object, int] = {}
        self._constants: dict[Constant, int] = {}
        self._functions: dict[str, int] = {}
        self._unvisited: list[str] = []
        self._walk(tuple(parts))
        while self._unvisited:
            self._variables = {}
            self._walk(module[self._unvisited.pop()])

    @property
    def key(self) -> Hashable:
        return tuple(self._tokens)

    @property
    def constants(self) -> list[Constant]:
        """In an order that is the same wherever the key is."""
        return list(self._constants)

    def _walk(self, root: Any) -> None:
        """Each node leaves its type and the number of its parts, so no two trees leave the same tokens."""
        pending = [root]
        while pending:
            node = pending.pop()
            label, parts = self._taken_apart(node)
            self._tokens += type(node), label, len(parts)
            pending += parts

    def _taken_apart(self, node: Any) -> tuple[Hashable, Sequence[Any]]:
        match node:
            case int() | str() | None | GlobalInfo():
                return node, ()
            case tuple():
                return None, node
            case Var() | Symbol() | Buffer():
                parts = () if node in self._variables else _fields(node)
                return self._variables.setdefault(node, len(self._variables)), parts
            case Binding():
                return None, (node.var, node.value)
            case Call():
                literals = node.op.literals(node) if isinstance(node.op, Operator) else ()
                data = tuple((node.args.index(each), each.digest) for each in literals)
                return data, (node.op, node.args, node.attrs, node.sinfo_args)
            case Operator():
                # A user's Python may read anything, so what calls it is like nothing else.
                return (node.name, node.jax_implementation) if _is_built_in(node) else object(), ()
            case Attrs():
                # An operator reads its attributes itself, so a constant among them is a literal.
                return _data_of(node.values()), sorted(node.items())
            case float():
                return struct.pack("d", node), ()  # which tells 0.0 from -0.0, and makes NaN equal to itself
            case Constant():
                return self._constants.setdefault(node, len(self._constants)), (node.struct_info,)
            case GlobalVar():
                return self._function_number(node.name), (node.struct_info,)
            case ExternFunc(global_symbol=name) if name in self._module and not self._module[name].is_private:
                return self._function_number(name), (node.struct_info,)
            case SeqExpr():
                return None, (*node.bindings, node.body)
            case Function():
                return UNFINISHED in node.attrs, (node.params, node.body, node.ret_struct_info)
            case PrimFunc():
                return None, (node.params, node.body, node.scratch, node.attrs.without("global_symbol"))
        return None, _fields(node)

    def _function_number(self, name: str) -> int:
        if name not in self._functions:
            self._functions[name] = len(self._functions)
            self._unvisited.append(name)
        return self._functions[name]


def _fields(node: Any) -> list[Any]:
    kind: type = type(node)
    return [getattr(node, name) for name in _meaningful_fields(kind)]


@cache
def _meaningful_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.compare and field.name != "name"]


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
