"""All that tracing a piece of a module depends on, as a key under which its XLA program can be shared.

A key is stricter than structural equality in one way and looser in two. Scalar expressions count as they
were written, since two that are equal on paper may round differently. Functions are numbered as variables
are, and followed. And a constant leaves only its type, because its data is an argument of the program.
"""

import dataclasses
import struct
from collections.abc import Hashable, Iterable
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
        self._tokens: list[Hashable] = []
        self._variables: dict[object, int] = {}
        self._constants: dict[Constant, int] = {}
        self._functions: dict[str, int] = {}
        self._unvisited: list[str] = []
        self._add(tuple(parts))
        while self._unvisited:
            self._variables = {}
            self._add(module[self._unvisited.pop()])

    @property
    def key(self) -> Hashable:
        return tuple(self._tokens)

    @property
    def constants(self) -> list[Constant]:
        """In an order that is the same wherever the key is."""
        return list(self._constants)

    def _add(self, node: Any) -> None:
        """Each node starts with its type and has a known length, so no two trees give the same tokens."""
        emit = self._tokens.append
        emit(type(node))
        match node:
            case int() | str() | None | GlobalInfo():
                emit(node)
            case tuple():
                emit(len(node))
                for item in node:
                    self._add(item)
            case Var() | Symbol() | Buffer():
                is_new = node not in self._variables
                emit(self._variables.setdefault(node, len(self._variables)))
                if is_new:
                    self._add_fields(node)
            case Binding():
                self._add((node.var, node.value))
            case Call():
                self._add((node.op, node.args, node.attrs, node.sinfo_args))
            case Operator():
                # A user's Python may read anything, so what calls it is like nothing else.
                emit((node.name, node.jax_implementation) if _is_built_in(node) else object())
            case Attrs():
                self._add(tuple((name, _with_data(node[name])) for name in sorted(node)))
            case float():
                emit(struct.pack("d", node))  # which tells 0.0 from -0.0, and makes NaN equal to itself
            case Constant():
                emit(self._constants.setdefault(node, len(self._constants)))
                self._add(node.struct_info)
            case GlobalVar():
                self._add((self._function_number(node.name), node.struct_info))
            case ExternFunc(global_symbol=name) if name in self._module and not self._module[name].is_private:
                self._add((self._function_number(name), node.struct_info))
            case SeqExpr():
                self._add((*node.bindings, node.body))
            case Function():
                self._add((node.params, node.body, node.ret_struct_info, UNFINISHED in node.attrs))
            case PrimFunc():
                self._add((node.params, node.body, node.scratch, node.attrs.without("global_symbol")))
            case _:
                self._add_fields(node)

    def _add_fields(self, node: Any) -> None:
        for name in _meaningful_fields(type(node)):
            self._add(getattr(node, name))

    def _function_number(self, name: str) -> int:
        if name not in self._functions:
            self._functions[name] = len(self._functions)
            self._unvisited.append(name)
        return self._functions[name]


@cache
def _meaningful_fields(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.compare and field.name != "name"]


def _is_built_in(op: Operator) -> bool:
    code = op.implementation, op.jax_implementation, op.infer_rule
    return all(getattr(each, "__module__", "").startswith("workbench.") for each in code)


def _with_data(attribute: Any) -> Any:
    """An operator reads its attributes itself, so a constant among them is baked into the program."""
    if isinstance(attribute, tuple):
        return tuple(map(_with_data, attribute))
    return (attribute, attribute.digest.hex()) if isinstance(attribute, Constant) else attribute
