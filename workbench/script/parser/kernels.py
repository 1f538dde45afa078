"""Reading `@T.prim_func` definitions. Each statement becomes calls of the `T` frames."""

import ast
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from workbench.builder.frames import Frame
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import MissingConstant
from workbench.ir.kernel import Buffer, Let, Load, PrimFunc, Region
from workbench.ir.kernel_exprs import Intrinsic, Pointer
from workbench.ir.scalars import kernel_scalar
from workbench.script import kernel_buffers as buffers, kernel_frames as frames
from workbench.script.kernel_frames import LetType, LoopFrame, ScopeFrame
from workbench.script.parser.expressions import Members
from workbench.script.parser.kernel_signatures import begin_kernel, is_declaration, read_signature
from workbench.script.parser.macros import Macro, is_macro
from workbench.script.parser.reader import Reader, called_name, is_docstring
from workbench.script.parser.unparsed import keep_as_text
from workbench.script.scalars import ScalarType
from workbench.symbolic import PrimExpr, Symbol
from workbench.symbolic.branching import writing_kernel

_DECLARATIONS = (
    *("match_buffer", "alloc_buffer", "sblock_alloc_buffer", "alloc_local", "alloc_shared", "decl_buffer"),
    *("Buffer", "alloc_scalar", "local_scalar", "shared_scalar", "bind", "Bind", "env_thread", "view"),
    *("remap", "spatial", "reduce", "scan", "opaque", "S", "R"),
)
"""The calls whose results are new, and take the names that they are assigned to."""


class KernelParser:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.evaluate, self.draft = reader, reader.evaluate, reader.draft
        self._signature_names: set[str] = set()
        self._declared_names: set[str] = set()
        self._definition: ast.FunctionDef | None = None
        self._shared_names: set[str] | None = None

    def kernel(self, node: ast.FunctionDef, name: str) -> PrimFunc:
        # A kernel is read when it is first called, which may be in the middle of another.
        caller, self.draft.open_kernel = self.draft.open_kernel, None
        try:
            with self.evaluate.scope(), self.reader.at(node), writing_kernel():
                begin_kernel(self.reader, node, name)
                read_signature(self.reader, node)
                self._signature_names = set(self.evaluate.names.maps[0])
                self.statements_of(node)
                return self.draft.finish_kernel()
        except WorkbenchError as error:
            self.draft.open_kernel = None
            return keep_as_text(self.reader, node, name, error)
        finally:
            self.draft.open_kernel = caller

    def statements_of(self, definition: ast.FunctionDef) -> None:
        """Add the body of a kernel or a macro to the open kernel."""
        self._definition = definition
        self._body(definition.body)

    def _body(self, statements: Sequence[ast.stmt]) -> None:
        with ExitStack() as rest_of_body:
            self._sequence(statements, Counter(_assigned_names(statements)), rest_of_body)

    def _sequence(
        self, statements: Sequence[ast.stmt], assigned_later: Counter[str], rest: ExitStack
    ) -> None:
        for statement in statements:
            assigned_later.subtract(_assigned_names([statement]))
            with self._at(statement):
                self._statement(statement, assigned_later, rest)

    @contextmanager
    def _at(self, statement: ast.stmt) -> Iterator[None]:
        with self.reader.at(statement):
            try:
                yield
            except (TypeError, ValueError) as error:
                raise WorkbenchError(f"{type(error).__name__}: {error}") from None

    def _inside(self, frame: Frame, statements: Sequence[ast.stmt]) -> None:
        with self.evaluate.scope(), frame:
            self._body(statements)

    def _statement(self, statement: ast.stmt, assigned_later: Counter[str], rest: ExitStack) -> None:
        """`rest` holds the frames that stay open to the end of the body."""
        match statement:
            case ast.Assign(targets=[target], value=value):
                self._assign(target, value, assigned_later, rest)
            case ast.AnnAssign(target=ast.Name() as target):
                self._annotated(target, statement.annotation, statement.value, assigned_later)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._store(target, self.evaluate(value))
            case ast.AugAssign(target=target, op=op, value=value):
                self._store(target, self.evaluate(ast.copy_location(ast.BinOp(target, op, value), statement)))
            case ast.For(orelse=[]):
                self._loop(statement)
            case ast.While(orelse=[]):
                self._inside(frames.While(self.evaluate(statement.test)), statement.body)
            case ast.If():
                self._branch(statement, assigned_later, rest)
            case ast.With():
                self._with(statement)
            case ast.Assert(test=test, msg=message):
                frames.Assert(
                    self.evaluate(test), "" if message is None else _message(self.evaluate(message))
                )
            case ast.Return(value=ast.expr() as value):
                frames.Return(self.evaluate(value))
            case ast.Break():
                frames.Break()
            case ast.Continue():
                frames.Continue()
            case ast.FunctionDef() if is_macro(statement):
                self.reader.define(statement.name, Macro(self.reader, statement))
            case _ if is_docstring(statement):
                pass
            case ast.Expr(value=node):
                value = self.evaluate(node)
                if isinstance(value, ScopeFrame):
                    rest.enter_context(value)
                elif isinstance(value, PrimExpr) and not isinstance(value, Symbol):
                    frames.evaluate(value)
            case _:
                raise UnsupportedError(f"a kernel has no {type(statement).__name__} statements of this form")

    def _branch(self, node: ast.If, assigned_later: Counter[str], rest: ExitStack) -> None:
        if isinstance(condition := self.evaluate(node.test), bool):  # Python's, so it is decided now
            chosen = node.body if condition else node.orelse
            assigned_later.update(_assigned_names(chosen))
            return self._sequence(chosen, assigned_later, rest)
        with frames.If(condition):
            self._inside(frames.Then(), node.body)
            return self._inside(frames.Else(), node.orelse)

    def _with(self, node: ast.With) -> None:
        with self.evaluate.scope(), ExitStack() as opened:
            for item in node.items:
                frame = self.evaluate(item.context_expr)
                is_block = type(frame) is Frame and called_name(item.context_expr) in (
                    "sblock",
                    "block",
                    "init",
                )
                if not is_block and not isinstance(frame, ScopeFrame):
                    raise _error_for(frame)(
                        "a `with` in a kernel opens T.sblock(...), T.init(), T.attr(...) or a T.launch_thread"
                    )
                if item.optional_vars is not None:
                    self._declare(item.optional_vars, getattr(frame, "vars", ()))
                opened.enter_context(frame)
            self._body(node.body)

    def _loop(self, node: ast.For) -> None:
        match node.iter:
            case ast.Call(func=ast.Name(id="range"), args=args, keywords=[]) if 1 <= len(args) <= 3:
                bounds = [self.evaluate(arg) for arg in args]
                frame = frames.serial(*bounds[:2], step=bounds[2] if len(bounds) == 3 else None)
            case _:
                frame = self.evaluate(node.iter)
        if not isinstance(frame, LoopFrame):
            raise _error_for(frame)("a loop runs over range(...), T.grid(...), T.serial(...) or the like")
        with self.evaluate.scope():
            self._declare(node.target, frame.vars)
            self._inside(frame, node.body)

    def _declare(self, target: ast.expr, made: Any) -> None:
        """Name new symbols or buffers after the target. No statement mentions them yet."""
        things = made if isinstance(made, tuple) else (made,)
        targets = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
        names = [each.id for each in targets if isinstance(each, ast.Name)]
        if not len(names) == len(targets) == len(things):
            raise WorkbenchError(f"this declares {len(things)} variables, so it needs as many names")
        for name, thing in zip(names, things, strict=True):
            # `T.bind(value, var=n)` gives back a symbol that other functions may share.
            if not (isinstance(thing, Symbol) and thing is Symbol.named(thing.name, thing.dtype)):
                object.__setattr__(thing.buffer if isinstance(thing, Load) else thing, "name", name)
            self.reader.define(name, thing)

    # Assignments

    def _assign(
        self, target: ast.expr, node: ast.expr, assigned_later: Counter[str], rest: ExitStack
    ) -> None:
        if isinstance(target, ast.Tuple) and isinstance(node, ast.Tuple):
            if len(target.elts) != len(node.elts):
                raise WorkbenchError(f"{len(node.elts)} values must be assigned to as many names")
            # Every value is computed before any target changes, as in `a, b = b, a`.
            values = [self.evaluate(item) for item in node.elts]
            held = [
                value if is_declaration(item) or self._is_new(item) else frames.bind(value)
                for item, value in zip(node.elts, values, strict=True)
            ]
            for each, item, value in zip(target.elts, node.elts, held, strict=True):
                self._assign_value(each, item, value, assigned_later)
        elif isinstance(value := self.evaluate(node), LoopFrame):  # `tx = T.launch_thread(...)`
            self._declare(target, value.vars)
            rest.enter_context(value)
        else:
            self._assign_value(target, node, value, assigned_later)

    def _is_new(self, node: ast.expr) -> bool:
        if not isinstance(node, ast.Call) or called_name(node) not in _DECLARATIONS:
            return False
        callee = self.evaluate(node.func)
        return inspect.getmodule(getattr(callee, "func", callee)) in (frames, buffers)

    def _assign_value(
        self, target: ast.expr, node: ast.expr, value: Any, assigned_later: Counter[str]
    ) -> None:
        is_meta = isinstance(node, ast.Call) and called_name(node) == "meta_var"
        if self._is_new(node):
            earlier = self.evaluate.names.get(target.id) if isinstance(target, ast.Name) else None
            if not (isinstance(earlier, Buffer) and self.draft.kernel.allocate_before_attrs(earlier)):
                self._declare(target, value)
        elif is_meta and isinstance(target, ast.Tuple) and isinstance(value, tuple | list):
            for each, item in zip(target.elts, value, strict=True):
                self._assign_value(each, node, item, assigned_later)
        elif not isinstance(target, ast.Name):
            self._store(target, value)
        elif is_meta or isinstance(value, Members | Region | Buffer):
            self.reader.define(target.id, value)
        elif is_declaration(node) and isinstance(value, Symbol):
            self.reader.define(target.id, self._symbol(target.id, value))
        elif self._variable(target.id) is not None:
            self._store(target, value)
        else:
            self._new_scalar(target, kernel_scalar(value), assigned_later, is_local_scalar=False)

    def _symbol(self, name: str, like: Symbol) -> Symbol:
        """`n = T.int32()` is the size "n" of the signature. Declared again, it is another symbol."""
        is_again = name in self._declared_names and name not in self._signature_names
        self._declared_names.add(name)
        return (
            replace(like, name=name)
            if is_again or isinstance(like, Pointer)
            else Symbol.named(name, like.dtype)
        )

    def _annotated(
        self, target: ast.Name, annotation: ast.expr, node: ast.expr | None, assigned_later: Counter[str]
    ) -> None:
        """`x: T.let[T.int32] = value` is bound once. `x: T.int32` and `x: T.int32[4]` are variables."""
        stated = annotation.value if isinstance(annotation, ast.Subscript) else annotation
        is_let = isinstance(kind := self.evaluate(stated), LetType)
        if node is None:
            if not isinstance(kind, ScalarType):
                raise WorkbenchError(f"`{target.id}` needs a value, or a scalar type such as T.int32")
            if isinstance(annotation, ast.Subscript):
                return self._declare(target, buffers.alloc_local(self.evaluate(annotation.slice), kind.dtype))
            return self._declare(target, buffers.local_scalar(kind.dtype))
        value, kind = self.evaluate(node), self.evaluate(annotation)
        if self._is_new(node):
            return self._declare(target, value)
        if isinstance(kind, Symbol):  # a pointer's type
            return self._declare(target, frames.bind(value, kind))
        scalar = kernel_scalar(value, kind.dtype if isinstance(kind, ScalarType) else None)
        if is_let and not assigned_later[target.id]:
            return self._declare(target, frames.bind(scalar))
        return self._new_scalar(target, scalar, assigned_later, is_local_scalar=scalar.dtype != "handle")

    def _new_scalar(
        self, target: ast.Name, value: PrimExpr, assigned_later: Counter[str], *, is_local_scalar: bool
    ) -> None:
        """A variable that nothing can change is a `Let`, which the analyses see through."""
        if value.dtype == "handle" or not (assigned_later[target.id] or self._is_shared(target.id)):
            let = Let(Symbol(target.id, value.dtype), value, is_local_scalar)
            buffers.act(lambda kernel: kernel.add(let))
            return self.reader.define(target.id, let.var)
        self._declare(target, buffers.local_scalar(value.dtype))
        return self._store(target, value)

    def _is_shared(self, name: str) -> bool:
        if self._shared_names is None:
            assert self._definition is not None
            self._shared_names = set(_shared_names(self._definition))
        return name in self._shared_names

    def _variable(self, name: str) -> Buffer | None:
        """The buffer of one element that an assignment to `name` stores into."""
        held = self.evaluate.names.get(name)
        buffer = held.buffer if isinstance(held, Load) else held
        return buffer if isinstance(buffer, Buffer) and buffer.is_scalar else None

    def _store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            buffers.buffer_store(self.evaluate(target.value), value, self.evaluate(target.slice))
        elif isinstance(target, ast.Name) and (variable := self._variable(target.id)) is not None:
            buffers.buffer_store(variable, value, 0)
        else:
            raise WorkbenchError(
                "only an element of a buffer, or a scalar of the kernel's own, can be assigned to"
            )


def _error_for(value: Any) -> type[WorkbenchError]:
    """What was taken for an unknown intrinsic may be a kind of statement that a newer TVM has."""
    return UnsupportedError if isinstance(value, Intrinsic) else WorkbenchError


def _message(value: Any) -> Any:
    """TVM prints the parts of a message that have several lines as metadata, which may be left out."""
    if isinstance(value, tuple | list):
        return type(value)(map(_message, value))
    return " ... " if isinstance(value, MissingConstant) else value


def _shared_names(definition: ast.FunctionDef) -> Iterator[str]:
    """The names whose scalars may change with no assignment in sight: in a macro, or through a pointer."""
    for node in ast.walk(definition):
        match node:
            case ast.Attribute(value=ast.Name(id=name), attr="source"):
                yield name
            case ast.Call(func=ast.Name() | ast.Attribute(attr="address_of")) if called_name(node) != "range":
                given = (*node.args, *(keyword.value for keyword in node.keywords))
                yield from (each.id for each in given if isinstance(each, ast.Name))
            case ast.FunctionDef() if node is not definition:
                yield from _assigned_names(node.body)


def _assigned_names(statements: Iterable[ast.stmt]) -> Iterator[str]:
    for statement in statements:
        match statement:
            case ast.Assign(targets=[target, *_]) | ast.AugAssign(target=target):
                parts = target.elts if isinstance(target, ast.Tuple | ast.List) else [target]
                yield from (part.id for part in parts if isinstance(part, ast.Name))
            case ast.For() | ast.While() | ast.If():
                yield from _assigned_names((*statement.body, *statement.orelse))
            case ast.With():
                yield from _assigned_names(statement.body)
