"""Structural equality and hashing.

A node is flattened into tokens, with each variable and symbol numbered as it first appears. Two nodes
are equal when their tokens are, the hash is that of the tokens, and the first difference is where the
lists part. Names and origins leave no token. Sizes are compared in normal form, so `n * 2` equals `2 * n`.
"""

import dataclasses
import textwrap
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import cache
from types import NoneType
from typing import Any

from workbench.errors import StructuralMismatch
from workbench.ir import (
    Attrs,
    BaseFunc,
    Binding,
    BindingBlock,
    Call,
    Constant,
    DataflowBlock,
    Dims,
    Expr,
    FuncStructInfo,
    GlobalInfo,
    GlobalVar,
    Handle,
    IRModule,
    Op,
    PrimStructInfo,
    PrimValue,
    SeqExpr,
    Var,
)
from workbench.ir.contents import Contents
from workbench.ir.kernel import Buffer
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, simplify, substitute, symbols_in

_SHOWN_WIDTH = 400
_THEIR_OWN_TOKENS = frozenset({str, int, NoneType})
"""Half of all nodes, which need not be tried against every other case."""


class _Tokens:
    def __init__(self, root: object, map_free_vars: bool) -> None:
        self.tokens: list[object] = []
        self._landmarks: list[tuple[int, str, object]] = [(0, "", root)]
        self._numbers: dict[object, int] = {}
        self._renames = map_free_vars
        self._place = ""
        self.add(root)

    def around(self, position: int) -> tuple[str, object]:
        """The smallest printable part that holds a token, and the way to it."""
        return self._landmarks[bisect_right(self._landmarks, position, key=lambda mark: mark[0]) - 1][1:]

    def add(self, node: Any) -> None:
        emit = self.tokens.append
        match node:
            case _ if type(node) in _THEIR_OWN_TOKENS:
                emit(node)
            case Var() | Symbol():
                self._variable(node)
            case Buffer():
                is_new = node not in self._numbers
                emit(self._number(node))
                self.add((node.shape, node.dtype, node.scope) if is_new else ())
            case Handle():
                self.add(node.current())
            case Dims():
                emit(tuple(map(self._size, node)))
            case PrimValue(value=value) | PrimStructInfo(value=PrimExpr() as value):
                emit((type(node), value.dtype, self._size(value)))
            case Call():
                self.add((node.op, node.args, node.attrs, node.sinfo_args))
            case tuple() | list():
                emit(len(node))
                for item in node:
                    self.add(item)
            case Attrs():
                self.add(sorted(node.items()))
            case Op() | GlobalVar():
                emit((isinstance(node, Op), node.name))
            case Constant():
                emit(Contents(node))
                self.add(node.struct_info)
            case GlobalInfo():
                emit(node)
            case Imm():
                emit((node.dtype, repr(node.value)))
            case SeqExpr():
                with self._scope():
                    for block in node.blocks:
                        self._block(block)
                    self._landmark("the result", node.body)
                    self.add(("result", node.body))
            case BindingBlock():
                self._block(node)
            case Binding():
                emit(type(node))
                self.add((node.var, node.value))
            case BaseFunc():
                with self._scope():
                    self._function(node)
            case FuncStructInfo():
                with self._scope():  # its parameters bind symbols of their own
                    self.add(("function type", node.params, node.ret, node.purity))
            case IRModule():
                self._module(node)
            case _ if dataclasses.is_dataclass(type(node)):
                emit(type(node))
                self.add([getattr(node, name) for name in _compared_fields(node.__class__)])
            case _:
                emit(repr(node) if isinstance(node, float | bool) else node)  # NaN is NaN, and True is not 1

    def _module(self, module: IRModule) -> None:
        parts = {"functions": sorted(module), "attributes": module.attrs, "global infos": module.global_infos}
        for name, part in parts.items():
            self._landmark(f"the module's {name}", part)
            self.add(part)
        for name in sorted(module):
            self._place = f"function `{name}`, "
            self.add(module[name])

    def _function(self, function: Any) -> None:
        self.tokens.append(type(function))
        # The body comes before the result's struct info, because a difference there is the cause.
        for name in sorted(_compared_fields(function.__class__), key=lambda name: name == "ret_struct_info"):
            part = getattr(function, name)
            self._landmark(
                f"`{name}`",
                [p.struct_info if isinstance(p, Var) else p for p in part] if name == "params" else part,
            )
            self.add(part)

    def _block(self, block: BindingBlock) -> None:
        for position, binding in enumerate(block.bindings):
            role = "binding"
            if isinstance(block, DataflowBlock):
                role = "dataflow output" if binding.var in block.outputs else "dataflow binding"
            self._landmark(f"{role} `{binding.var.name}`", binding)
            self.tokens.append((role, position))
            self.add(binding)

    def _variable(self, variable: Var | Symbol) -> None:
        is_new = variable not in self._numbers
        self.tokens.append(self._number(variable))
        if is_new and self._renames:
            self.add(variable.struct_info if isinstance(variable, Var) else variable.dtype)

    def _number(self, variable: object) -> Hashable:
        return self._numbers.setdefault(variable, len(self._numbers)) if self._renames else id(variable)

    def _size(self, size: Dim) -> Hashable:
        if isinstance(size, int):
            return size
        numbered = {
            symbol: Symbol.named(f"#{self._number(symbol)}", symbol.dtype) for symbol in symbols_in(size)
        }
        size = substitute(size, numbered)
        normal = simplify(size) if isinstance(size, Apply | Imm) else size
        return normal if isinstance(normal, int) else repr(normal)

    def _landmark(self, name: str, part: object) -> None:
        self._landmarks.append((len(self.tokens), self._place + name, part))

    @contextmanager
    def _scope(self) -> Iterator[None]:
        renames, count = self._renames, len(self._numbers)
        self._renames = True
        yield
        self._renames = renames
        while len(self._numbers) > count:
            self._numbers.popitem()


@cache
def _compared_fields(kind: type) -> list[str]:
    return [field.name for field in dataclasses.fields(kind) if field.compare]


def structural_equal(left: object, right: object, map_free_vars: bool = False) -> bool:
    """Whether two pieces of IR are the same up to the names of their variables and symbols.

    Outside a function, variables and symbols must be the very same ones, unless `map_free_vars` is set.
    """
    return left is right or _Tokens(left, map_free_vars).tokens == _Tokens(right, map_free_vars).tokens


def structural_key(node: object, map_free_vars: bool = False) -> Hashable:
    """A dictionary key that just the structurally equal nodes share, for as long as `node` lives."""
    return tuple(_Tokens(node, map_free_vars).tokens)


def structural_hash(node: object, map_free_vars: bool = False) -> int:
    """A hash that structurally equal nodes share, within one process. It reads all of every constant."""
    tokens = _Tokens(node, map_free_vars).tokens
    return hash(tuple(token.constant.digest if isinstance(token, Contents) else token for token in tokens))


def assert_structural_equal(left: object, right: object, map_free_vars: bool = False) -> None:
    """Raise an error that shows the first difference, if there is one."""
    sides = _Tokens(left, map_free_vars), _Tokens(right, map_free_vars)
    if sides[0].tokens == sides[1].tokens:
        return
    pairs = enumerate(zip(sides[0].tokens, sides[1].tokens, strict=False))
    position = next((index for index, (first, second) in pairs if first != second), 0)
    lines = ["not structurally equal. The first difference:"]
    for title, side in zip(("left", "right"), sides, strict=True):
        place, part = side.around(position)
        text = part.script(show_meta=False) if isinstance(part, Expr) else repr(part)
        text = text if len(text) <= _SHOWN_WIDTH else text[:_SHOWN_WIDTH] + "..."
        lines += [f"  {title}{place and ', ' + place}:", textwrap.indent(text, "    ")]
    if all(isinstance(side.tokens[position], Contents) for side in sides):
        lines.append("  The data of a constant differs.")
    raise StructuralMismatch("\n".join(lines))
