"""Reading `@T.prim_func` definitions. Each statement becomes calls of the `T` frames."""

import ast
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from workbench.builder.frames import Frame
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir.kernel import Buffer, Load, PrimFunc
from workbench.ir.scalars import kernel_scalar
from workbench.script import kernel_frames as frames
from workbench.script.kernel_frames import KernelFrame, LoopFrame
from workbench.script.parser.reader import Reader, called_name, is_docstring, plain_parameters
from workbench.script.scalars import ScalarType
from workbench.symbolic import Symbol
from workbench.symbolic.branching import writing_kernel

_DECLARATIONS = (
    *("match_buffer", "alloc_buffer", "sblock_alloc_buffer", "alloc_local", "alloc_shared", "bind"),
    *("remap", "spatial", "reduce", "scan", "opaque", "S", "R"),
)
"""The calls whose results are new, and take the names that they are assigned to."""


class KernelParser:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.evaluate, self.draft = reader, reader.evaluate, reader.draft
        self._variables: set[Buffer] = set()
        """The buffers of rank 0 that hold scalars which are assigned more than once."""

    def kernel(self, node: ast.FunctionDef, name: str) -> PrimFunc:
        with self.evaluate.scope(), self.reader.at(node), writing_kernel():
            made = [self.evaluate(each) for each in node.decorator_list if called_name(each) == "prim_func"]
            self.draft.begin_kernel(isinstance(made[0], KernelFrame) and made[0].is_private)
            frames.func_name(name)
            self._signature(node)
            self._body(node.body)
            return self.draft.finish_kernel()

    def _signature(self, node: ast.FunctionDef) -> None:
        arguments = plain_parameters(node, "a kernel")
        if node.returns is not None and self.evaluate(node.returns) is not None:
            raise UnsupportedError("a kernel returns nothing: it writes its results into buffers")
        for name in self.reader.source.type_parameters(node):
            self.reader.define(name, Symbol.named(name))
        # Scalars come first, because the shape of an earlier buffer may mention one.
        scalars = {}
        for argument in arguments:
            with self.reader.at(argument):
                if argument.annotation is None:
                    raise WorkbenchError(
                        f"the parameter `{argument.arg}` needs a type, such as T.Buffer(...)"
                    )
                if isinstance(argument.annotation, ast.Attribute):
                    scalars[argument.arg] = self.evaluate(argument.annotation)
        for name, stated in scalars.items():
            if isinstance(stated, ScalarType):
                self.reader.define(name, Symbol.named(name, stated.dtype))
        params = {}
        for argument in arguments:
            with self.reader.at(argument):
                assert argument.annotation is not None
                stated = scalars.get(argument.arg) or self._buffer_type(argument.annotation)
                params[argument.arg] = frames.arg(argument.arg, stated)
        for name, param in params.items():
            self.reader.define(name, param)

    def _buffer_type(self, annotation: ast.expr) -> Any:
        """A quoted size is read as the expression that it holds, so its literals keep their widths."""
        match annotation:
            case ast.Call(func=func, args=[ast.Tuple(elts=sizes), *rest], keywords=keywords):
                shape = ast.Tuple([self._unquoted(size) for size in sizes], ast.Load())
                call = ast.Call(func, [ast.copy_location(shape, annotation), *rest], keywords)
                return self.evaluate(ast.copy_location(call, annotation))
        return self.evaluate(annotation)

    def _unquoted(self, size: ast.expr) -> ast.expr:
        if not (isinstance(size, ast.Constant) and isinstance(size.value, str)):
            return size
        try:
            expression = ast.parse(size.value.strip(), mode="eval").body
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            raise WorkbenchError(f"cannot read {size.value!r} as a size") from None
        for part in ast.walk(expression):
            ast.copy_location(part, size)
            is_symbol = isinstance(part, ast.Name) and part.id != "T"
            if is_symbol and not isinstance(self.evaluate.names.get(name := ast.unparse(part)), Symbol):
                self.reader.define(name, Symbol.named(name))
        return expression

    def _body(self, statements: Sequence[ast.stmt]) -> None:
        assigned_later = Counter(_assigned_names(statements))
        for statement in statements:
            assigned_later.subtract(_assigned_names([statement]))
            with self._at(statement):
                self._statement(statement, assigned_later)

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

    def _statement(self, statement: ast.stmt, assigned_later: Counter[str]) -> None:
        match statement:
            case ast.Assign(targets=[target], value=value):
                self._assign(target, value, None, assigned_later)
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, value, statement.annotation, assigned_later)
            case ast.AugAssign(target=target, op=op, value=value):
                self._store(target, self.evaluate(ast.copy_location(ast.BinOp(target, op, value), statement)))
            case ast.For(orelse=[]):
                self._loop(statement)
            case ast.While(orelse=[]):
                self._inside(frames.While(self.evaluate(statement.test)), statement.body)
            case ast.If():
                with frames.If(self.evaluate(statement.test)):
                    self._inside(frames.Then(), statement.body)
                    self._inside(frames.Else(), statement.orelse)
            case ast.With(items=[ast.withitem(context_expr=context, optional_vars=None)]):
                frame = self.evaluate(context)
                if (
                    called_name(context) not in ("sblock", "block", "init", "attr")
                    or type(frame) is not Frame
                ):
                    raise WorkbenchError("a `with` in a kernel opens T.sblock(...), T.init() or T.attr(...)")
                self._inside(frame, statement.body)
            case ast.Assert(test=test, msg=message):
                frames.Assert(self.evaluate(test), "" if message is None else self.evaluate(message))
            case _ if is_docstring(statement):
                pass
            case ast.Expr(value=value):
                self.evaluate(value)
            case _:
                raise UnsupportedError(f"a kernel has no {type(statement).__name__} statements of this form")

    def _loop(self, node: ast.For) -> None:
        match node.iter:
            case ast.Call(func=ast.Name(id="range"), args=args, keywords=[]) if 1 <= len(args) <= 3:
                bounds = [self.evaluate(arg) for arg in args]
                frame = frames.serial(*bounds[:2], step=bounds[2] if len(bounds) == 3 else None)
            case _:
                frame = self.evaluate(node.iter)
        if not isinstance(frame, LoopFrame):
            raise WorkbenchError("a loop runs over range(...), T.grid(...), T.serial(...) or the like")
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
            object.__setattr__(thing, "name", name)
            self.reader.define(name, thing)

    def _assign(
        self, target: ast.expr, node: ast.expr, annotation: ast.expr | None, assigned_later: Counter[str]
    ) -> None:
        if isinstance(target, ast.Tuple) and isinstance(node, ast.Tuple):
            if len(target.elts) != len(node.elts):
                raise WorkbenchError(f"{len(node.elts)} values must be assigned to as many names")
            # Every value is computed before any target changes, as in `a, b = b, a`.
            values = [self.evaluate(item) for item in node.elts]
            held = [
                value if _declares_size(item, value) else frames.bind(value)
                for item, value in zip(node.elts, values, strict=True)
            ]
            for each, item, value in zip(target.elts, node.elts, held, strict=True):
                self._assign_value(each, item, value, None, assigned_later)
            return
        value = self.evaluate(node)
        if isinstance(node, ast.Call) and self._is_declaration(node):
            self._declare(target, value)
        else:
            self._assign_value(target, node, value, annotation, assigned_later)

    def _is_declaration(self, call: ast.Call) -> bool:
        if called_name(call) not in _DECLARATIONS:
            return False
        callee = self.evaluate(call.func)
        return inspect.getmodule(getattr(callee, "func", callee)) is frames

    def _assign_value(
        self,
        target: ast.expr,
        node: ast.expr,
        value: Any,
        annotation: ast.expr | None,
        assigned_later: Counter[str],
    ) -> None:
        if not isinstance(target, ast.Name) or (annotation is None and self._is_variable(target.id)):
            self._store(target, value)
        elif _declares_size(node, value):
            self.reader.define(target.id, Symbol.named(target.id, value.dtype))
        elif isinstance(node, ast.Call) and called_name(node) in ("meta_var", "Buffer"):
            # After fusion an attribute may name a buffer that is gone, which TVM declares with T.Buffer.
            self.reader.define(target.id, value)
        else:
            self._new_scalar(target, value, annotation and self.evaluate(annotation), assigned_later)

    def _new_scalar(self, target: ast.Name, value: Any, stated: Any, assigned_later: Counter[str]) -> None:
        scalar = kernel_scalar(value, stated.dtype if isinstance(stated, ScalarType) else None)
        if not assigned_later[target.id]:
            return self._declare(target, frames.bind(scalar))
        variable = frames.alloc_local((), scalar.dtype)
        self._declare(target, variable)
        self._variables.add(variable)
        self.reader.define(target.id, variable[()])
        return frames.buffer_store(variable, scalar, ())

    def _is_variable(self, name: str) -> bool:
        return isinstance(held := self.evaluate.names.get(name), Load) and held.buffer in self._variables

    def _store(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Subscript):
            frames.buffer_store(self.evaluate(target.value), value, self.evaluate(target.slice))
        elif isinstance(target, ast.Name) and self._is_variable(target.id):
            frames.buffer_store(self.evaluate(target).buffer, value, ())
        else:
            raise WorkbenchError(
                "only an element of a buffer, or a scalar of the kernel's own, can be assigned to"
            )


def _declares_size(node: ast.expr, value: Any) -> bool:
    """Whether this is `T.int64()` or `T.var("int32")`, and not an expression that comes to a symbol."""
    is_bare = isinstance(node, ast.Call) and (not node.args or called_name(node) == "var")
    return is_bare and isinstance(value, Symbol)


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
