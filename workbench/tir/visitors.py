"""The visitor and the mutator of kernels.

Both find the children of a node in its dataclass fields, and name its hook after its class. A new kind of
statement in `ir/kernel.py` therefore needs no change here.
"""

import re
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import fields, replace
from functools import cache
from numbers import Real
from operator import is_
from typing import Any, ClassVar

from workbench.errors import WorkbenchError
from workbench.ir import Attrs, IRModule
from workbench.ir.kernel import (
    Axis,
    Buffer,
    BufferData,
    Load,
    PrimFunc,
    Region,
    Span,
    Stmt,
    Window,
    statements,
)
from workbench.ir.kernel_exprs import COMPOUNDS, Pointer, StringImm
from workbench.ir.scalars import kernel_scalar, typed_operation
from workbench.symbolic import Apply, Imm, PrimExpr, Symbol

_OTHER_NODES = (PrimFunc, Buffer, Axis, Window, Region, Span)
_EXPRESSIONS = (Load, BufferData, Apply, Symbol, Pointer, Imm, StringImm, *COMPOUNDS)
_NODES = (Stmt, PrimExpr, *_OTHER_NODES)
_HOOKS = {
    kind: "visit" + re.sub("([A-Z])", r"_\1", kind.__name__).lower()
    for kind in (*Stmt.__subclasses__(), *_EXPRESSIONS, *_OTHER_NODES)
} | {Stmt: "visit_stmt", PrimExpr: "visit_expr"}


@cache
def _field_names(kind: type) -> list[str]:
    return sorted((field.name for field in fields(kind)), key=lambda name: name == "body")


def _nodes_in(value: object) -> Iterator[Any]:
    if isinstance(value, _NODES):
        yield value
    elif isinstance(value, tuple | Attrs):
        for item in value if isinstance(value, tuple) else value.values():
            yield from _nodes_in(item)


def _children(node: Any) -> Iterator[Any]:
    for name in _field_names(node.__class__):
        # The target of a store is not read, so it is not visited as a load. Its buffer and indices are.
        yield from (_children if name == "target" else _nodes_in)(getattr(node, name))


def _roots(subject: object) -> tuple[Any, ...]:
    if isinstance(subject, IRModule):
        return tuple(_nodes_in(tuple(subject.functions.values())))
    roots = subject if isinstance(subject, tuple) else (subject,)
    if not all(isinstance(root, _NODES) for root in roots):
        raise WorkbenchError(f"expected a module, a kernel or a part of one, not {type(subject).__name__}")
    return roots


def post_order(subject: object) -> list[Any]:
    """Each distinct node in `subject`, after its children."""
    found: dict[int, Any] = {}

    def add(node: Any) -> None:
        if id(node) not in found:
            for child in _children(node):
                add(child)
            found[id(node)] = node

    for root in _roots(subject):
        add(root)
    return list(found.values())


def post_order_visit(stmt: object, fvisit: Callable[[Any], object]) -> None:
    """Call `fvisit` once for each distinct node in `stmt`, after that node's children."""
    for node in post_order(stmt):
        fvisit(node)


class _Traversal:
    path: tuple[Any, ...] = ()
    """The original nodes from the root down to the one that is being visited."""
    _hooks: ClassVar[Mapping[type, str]] = {}

    def __init_subclass__(cls) -> None:
        for name in vars(cls):
            if name.startswith("visit_") and name not in _HOOKS.values():
                hooks = ", ".join(sorted(set(_HOOKS.values())))
                raise WorkbenchError(f"{cls.__name__}.{name} would never run. The hooks are {hooks}.")
        cls._hooks = {
            kind: _HOOKS[base]
            for kind in _HOOKS
            for base in reversed(kind.__mro__)  # so that `visit_store` wins over `visit_stmt`
            if hasattr(cls, _HOOKS.get(base, ""))
        }


class PyStmtExprVisitor(_Traversal):
    """Define `visit_for`, `visit_store`, `visit_load` and so on. A node is visited before its children."""

    def visit(self, subject: object) -> None:
        """Visit the kernels of a module, one kernel, a body, a statement or an expression."""
        for root in _roots(subject):
            self.__walk(root)

    def __walk(self, node: Any) -> None:
        outer, self.path = self.path, (*self.path, node)
        try:
            if hook := self._hooks.get(type(node)):
                getattr(self, hook)(node)
            for child in _children(node):
                self.__walk(child)
        finally:
            self.path = outer


class PyStmtExprMutator(_Traversal):
    """Define `visit_for`, `visit_store`, `visit_load` and so on to return a new node, or None to keep it.

    A hook gets its node with the children already rewritten, and what it returns is not visited again. A
    statement may become a list of statements. A buffer or a symbol is visited once, and all of its uses get
    the answer. Under `@prim_func_pass`, a subclass is a class of passes.
    """

    def rewrite(self, subject: Any) -> Any:
        """The new version of a module, a kernel or a part of one. It shares all that did not change."""
        if isinstance(subject, IRModule):
            kernels = {name: each for name, each in subject.functions.items() if isinstance(each, PrimFunc)}
            changed = {name: new for name, old in kernels.items() if (new := self.rewrite(old)) is not old}
            return subject.with_functions(changed) if changed else subject
        if not self.path:
            self.__renamed: dict[object, Any] = {}
        roots = self.__rewritten(_roots(subject))
        return roots[0] if len(roots) == 1 and not isinstance(subject, tuple) else roots

    def transform_function(self, func: PrimFunc, mod: IRModule, context: object) -> Any:
        return self.rewrite(func)

    def __rewritten(self, old: Any) -> Any:
        if isinstance(old, tuple):
            items: list[Any] = []
            for item in old:
                new = self.__rewritten(item)
                items += new if isinstance(item, Stmt) and isinstance(new, tuple) else [new]
            return old if len(items) == len(old) and all(map(is_, items, old)) else tuple(items)
        if type(old) is Attrs and old:
            new = self.__rewritten(values := tuple(old.values()))
            return old if new is values else Attrs(dict(zip(old, new, strict=True)))
        if not isinstance(old, _NODES) or (type(old) is Imm and Imm not in self._hooks):
            return old
        if (is_named := isinstance(old, (Buffer, Symbol))) and old in self.__renamed:
            return self.__renamed[old]
        outer, self.path = self.path, (*self.path, old)
        try:
            if isinstance(old, Apply):
                args = tuple(map(self.__rewritten, old.args))
                new = (
                    old
                    if all(map(is_, args, old.args))
                    else typed_operation(old.op, args, old.dtype, old.is_unfolded)
                )
            else:
                new = self.__rebuilt(old)
            if (hook := self._hooks.get(type(new))) and (result := getattr(self, hook)(new)) is not None:
                new = new if result is new else _replacement(new, result, f"{type(self).__name__}.{hook}")
        finally:
            self.path = outer
        if is_named:
            self.__renamed[old] = new
        return new

    def __rebuilt(self, node: Any) -> Any:
        changed = {}
        for name in _field_names(node.__class__):
            old = getattr(node, name)
            if (new := self.__rebuilt(old) if name == "target" else self.__rewritten(old)) is not old:
                changed[name] = new
        return replace(node, **changed) if changed else node


def _replacement(node: Any, result: Any, hook: str) -> Any:
    """What a hook returned for `node`, as a kernel holds it."""
    if isinstance(node, PrimExpr) and isinstance(result, PrimExpr | Real):
        is_bool = result.dtype == "bool" if isinstance(result, PrimExpr) else isinstance(result, bool)
        if is_bool and node.dtype != "bool":  # as `return condition and new` does
            raise WorkbenchError(
                f"{hook} returned the bool `{result}` for `{node}`, which is {node.dtype}. "
                "Return None to keep a node, or cast the bool."
            )
        return kernel_scalar(result, None if isinstance(result, PrimExpr) else node.dtype)
    kind = next(kind for kind in _NODES if isinstance(node, kind))
    parts: list[Any] = list(result) if kind is Stmt and isinstance(result, list | tuple) else [result]
    for part in parts:
        if not isinstance(part, kind):
            raise WorkbenchError(f"{hook} must return a {kind.__name__} or None, not {type(part).__name__}")
    if kind is not Stmt:
        return result
    located = tuple(part if part.location else replace(part, location=node.location) for part in parts)
    return located[0] if len(located) == 1 else located


class _Substituter(PyStmtExprMutator):
    def __init__(self, vmap: Mapping[Any, Any]) -> None:
        self._vmap = vmap

    def visit_symbol(self, node: Symbol | Buffer) -> Any:
        return self._vmap.get(self.path[-1])

    visit_buffer = visit_symbol


def substitute(node: Any, vmap: Mapping[Any, Any]) -> Any:
    """`node` with symbols replaced by expressions or numbers, and buffers by buffers, all at once."""
    if not isinstance(vmap, Mapping) or not all(isinstance(key, Symbol | Buffer) for key in vmap):
        raise WorkbenchError(f"`vmap` is a dictionary whose keys are symbols or buffers, not {vmap!r}")
    return _Substituter(vmap).rewrite(node)


class DefRenewer(PyStmtExprMutator):
    """Applies `vmap`, and makes anew what is in `defined`. A whole kernel defines all that it uses."""

    def __init__(self, vmap: Mapping[Any, Any], defined: Container[Symbol | Buffer] = ()) -> None:
        self._vmap, self._defined = vmap, defined

    def visit_symbol(self, node: Symbol | Buffer) -> Any:
        is_defined = isinstance(self.path[0], PrimFunc) or self.path[-1] in self._defined
        return self._vmap.get(self.path[-1], replace(node) if is_defined else None)

    visit_buffer = visit_symbol


def renew_defs(func: Any) -> Any:
    """A copy of a kernel, a body or a statement, with new symbols and buffers for those that it defines."""
    body = tuple(root for root in _roots(func) if isinstance(root, Stmt))
    return DefRenewer({}, {name for each in statements(body) for name in each.definitions}).rewrite(func)
