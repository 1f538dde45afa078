"""The one walk over the structure of IR, which flattens a node into a list of tokens.

Structural equality, the executor's program key and the fingerprints of a diff all compare such lists. Each is
a subclass that overrides the rules for the kinds of node that it sees differently. By default, a variable is
numbered where it first appears, sizes are in normal form, and names and origins leave no token.
"""

import dataclasses
from collections.abc import Callable, Hashable, Iterable
from functools import cache
from itertools import takewhile
from types import NoneType
from typing import Any, TypeAlias

from workbench.ir import (
    Attrs,
    Binding,
    Call,
    Constant,
    Dims,
    GlobalInfo,
    GlobalVar,
    Handle,
    Op,
    PrimStructInfo,
    PrimValue,
)
from workbench.ir.contents import Contents
from workbench.ir.kernel import Allocate, Block, PrimFunc, Stmt
from workbench.ir.kernel_exprs import Intrinsic, LetExpr
from workbench.symbolic import Apply, Dim, Imm, PrimExpr, Symbol, simplify, substitute, symbols_in

Parts: TypeAlias = Iterable[Any]

_ATOMS = frozenset({str, int, NoneType})
"""These are half of all nodes, and are their own tokens."""


class StructureWalk:
    """The rule for a node is `visit_<Class>`, for the nearest of its classes that has one.

    A rule emits the node's kind and its own tokens, and returns the parts to walk next. The tokens must tell
    how many parts follow, so that no two trees leave the same list.
    """

    def __init__(self) -> None:
        self.tokens: list[object] = []
        self.numbers: dict[object, int] = {}
        """Of the variables, symbols and buffers seen so far."""

    def flatten(self, *nodes: object) -> tuple[object, ...]:
        """The tokens of `nodes`. A rule may call this too."""
        walk: type = type(self)
        tokens: list[object] = []
        outer, rules = self.tokens, _rules(walk)
        self.tokens, pending = tokens, [iter(nodes)]
        while pending:
            for node in pending[-1]:
                if (kind := type(node)) in _ATOMS:
                    tokens.append(node)
                elif parts := rules(kind)(self, node):
                    pending.append(iter(parts))
                    break
            else:
                pending.pop()
        self.tokens = outer
        return tuple(tokens)

    def number(self, variable: object) -> Hashable:
        """The token of a variable, a symbol or a buffer."""
        return self.numbers.setdefault(variable, len(self.numbers))

    def sizes(self, sizes: Iterable[Dim]) -> Parts:
        normal = [size if isinstance(size, int) else self._normal_form(size) for size in sizes]
        self.tokens.append(tuple(normal))
        return ()

    def _normal_form(self, size: PrimExpr) -> Hashable:
        size = substitute(size, {s: Symbol.named(f"#{self.number(s)}", s.dtype) for s in symbols_in(size)})
        normal = simplify(size) if isinstance(size, Apply | Imm) else size
        return normal if isinstance(normal, int) else repr(normal)

    def visit_object(self, node: Any) -> Parts:
        names = compared_fields(node.__class__)
        self.tokens += (type(node), node) if names is None else (type(node),)
        return [getattr(node, name) for name in names or ()]

    def visit_float(self, number: float) -> Parts:
        self.tokens += float, repr(number)  # so that NaN equals NaN, and 0.0 is not -0.0
        return ()

    def visit_tuple(self, items: tuple[Any, ...]) -> Parts:
        self.tokens += tuple, len(items)
        if items and isinstance(items[0], Stmt):
            flat = (each for each in items if isinstance(each, Stmt) and not each.bodies)
            if definitions := [name for statement in flat for name in statement.definitions]:
                return self._scoped(definitions, items)
        return items

    visit_list = visit_tuple

    def visit_Stmt(self, statement: Stmt) -> Parts:
        if not statement.bodies:
            return self.visit_object(statement)
        statement = hoist_allocations(statement)
        return self._scoped(statement.definitions, self.visit_object(statement))

    def _scoped(self, definitions: Iterable[object], parts: Parts) -> Parts:
        """Forget `definitions` after `parts`, so that a sibling may define them again as its own."""
        own = [name for name in definitions if name not in self.numbers]
        yield from parts
        for name in own:
            if name in self.numbers:
                self.numbers[object()] = self.numbers.pop(name)  # its number stays taken

    def visit_Attrs(self, attrs: Attrs) -> Parts:
        entries = attrs.items()
        self.tokens += Attrs, len(entries)
        return [part for entry in sorted(entries) for part in entry] if entries else ()

    def visit_Var(self, variable: Any) -> Parts:
        """The type of a variable, a symbol or a buffer follows its first appearance."""
        names = None if variable in self.numbers else compared_fields(variable.__class__)
        self.tokens += type(variable), self.number(variable)
        return [getattr(variable, name) for name in names] if names else ()

    visit_Symbol = visit_Buffer = visit_Var

    def visit_Intrinsic(self, call: Intrinsic) -> Parts:
        self.tokens.append(call.name)  # which is no mere hint, unlike the names of other nodes
        return self.visit_object(call)

    def visit_LetExpr(self, let: LetExpr) -> Parts:
        return self._scoped((let.var,), self.visit_object(let))

    def visit_Handle(self, handle: Handle) -> Parts:
        return (handle.current(),)

    def visit_Dims(self, dims: Dims) -> Parts:
        self.tokens.append(Dims)
        return self.sizes(dims)

    def visit_PrimValue(self, scalar: PrimValue) -> Parts:
        self.tokens += PrimValue, scalar.value.dtype
        return self.sizes((scalar.value,))

    def visit_PrimStructInfo(self, scalar: PrimStructInfo) -> Parts:
        self.tokens += PrimStructInfo, scalar.dtype
        return self.sizes(() if scalar.value is None else (scalar.value,))

    def visit_Binding(self, binding: Binding) -> Parts:
        self.tokens.append(type(binding))
        return binding.var, binding.value

    def visit_Call(self, call: Call) -> Parts:
        self.tokens += Call, len(call.args), len(call.sinfo_args)
        return call.op, *call.args, call.attrs, *call.sinfo_args

    def visit_Op(self, op: Op) -> Parts:
        self.tokens += Op, op.name
        return ()

    def visit_GlobalVar(self, function: GlobalVar) -> Parts:
        self.tokens += GlobalVar, function.name
        return ()

    def visit_GlobalInfo(self, info: GlobalInfo) -> Parts:
        self.tokens.append(info)
        return ()

    def visit_Constant(self, constant: Constant) -> Parts:
        self.tokens.append(Contents(constant))
        return (constant.struct_info,)


def hoist_allocations(node: Any) -> Any:
    """The `Allocate`s that open a block or a kernel count as its scratch, which their text parses to."""
    body: Any = node.body if isinstance(node, Block | PrimFunc) else ()
    if buffers := [each.buffer for each in takewhile(_is_plain_allocation, body)]:
        return dataclasses.replace(node, scratch=(*node.scratch, *buffers), body=body[len(buffers) :])
    return node


def _is_plain_allocation(statement: Stmt) -> bool:
    return isinstance(statement, Allocate) and not statement.annotations


@cache
def _rules(walk: type) -> Callable[[type], Callable[[StructureWalk, Any], Parts]]:
    @cache
    def rule(kind: type) -> Any:
        return next(filter(None, (getattr(walk, f"visit_{base.__name__}", None) for base in kind.__mro__)))

    return rule


@cache
def compared_fields(kind: type) -> list[str] | None:
    """None for a class that is not a dataclass. A node's `name` is only a hint."""
    if not dataclasses.is_dataclass(kind):
        return None
    return [field.name for field in dataclasses.fields(kind) if field.compare and field.name != "name"]
