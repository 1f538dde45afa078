"""Reading `@R.function` definitions."""

import ast
from dataclasses import replace
from functools import cached_property
from typing import Any

from workbench.builder import FunctionBuilder, Header
from workbench.builder.frames import Frame
from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import (
    OBJECT,
    VOID,
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    If,
    PrimStructInfo,
    PrimValue,
    StructInfo,
    Var,
    as_expr,
    as_struct_info,
)
from workbench.ir.relations import defined_symbols, mentioned, substitute_symbols
from workbench.ops.unknown import UnknownOperator
from workbench.script import relax
from workbench.script.function_frames import FunctionFrame
from workbench.script.namespace import MissingOperator
from workbench.script.outline import UnreadBindings, walk
from workbench.script.overstated import OverstatedValues
from workbench.script.parser.expressions import Members
from workbench.script.parser.reader import Reader, called_name, is_docstring, plain_parameters
from workbench.script.parser.scalar_variables import names_used_as_symbols, with_stated_dtypes
from workbench.script.parser.unknown_calls import unknown_call
from workbench.symbolic import Symbol


class FunctionParser:
    def __init__(self, reader: Reader) -> None:
        self.reader, self.evaluate, self.draft = reader, reader.evaluate, reader.draft
        self._definition: ast.FunctionDef
        self._overstated = OverstatedValues()
        self._branch_results: set[ast.AST] = set()
        """The names that end branches. They stand for the variable of the whole `if`."""

    def signature(self, node: ast.FunctionDef) -> FuncStructInfo:
        with self.evaluate.scope():
            self._begin(node, node.name)
        return self.draft.open_functions.pop().signature()

    def function(self, node: ast.FunctionDef, name: str) -> Function:
        self._definition = node
        with self.evaluate.scope():
            self._begin(node, name)
            return self._finish(node)

    @property
    def _is_printed(self) -> bool:
        return self.reader.source.is_printed and not self.evaluate.trusted

    @cached_property
    def _used_as_symbols(self) -> set[str]:
        return names_used_as_symbols(self._definition)

    def _begin(self, node: ast.FunctionDef, name: str) -> FunctionBuilder:
        with self.reader.at(node):
            self.draft.begin_function(replace(self._header(node), name=name))
            arguments = plain_parameters(node, "a Relax function")
        builder = self.draft.function
        builder.keeps_ill_formed = self._is_printed
        own = self._shadowing_symbols(node, builder)
        for symbol in map(Symbol.named, self.reader.source.type_parameters(node)):
            self.reader.define(symbol.name, own.get(symbol, symbol))
        for argument in arguments:
            with self.reader.at(argument):
                if argument.annotation is None:
                    raise WorkbenchError(f"the parameter `{argument.arg}` needs struct info")
                stated = substitute_symbols(self._parameter_type(argument.annotation), own)
                param = builder.add_param(argument.arg, stated)
                for symbol in defined_symbols(stated):
                    self.evaluate.names.maps[0].setdefault(symbol.name, symbol)
                self._name(argument.arg, param)
        if node.returns is not None:
            with self.reader.at(node.returns):
                stated = substitute_symbols(self._struct_info(node.returns), own)
                builder.update(ret_struct_info=builder.link(stated))
        return builder

    def _shadowing_symbols(self, node: ast.FunctionDef, builder: FunctionBuilder) -> dict[Symbol, Symbol]:
        """As in TVM, a local function's "n" in quotes is its own size, while a bare `n` is the outer one."""
        if builder.parent is None:
            return {}
        parts = (part for argument in node.args.args for part in walk(argument))
        quoted = [
            part.value for part in parts if isinstance(part, ast.Constant) and isinstance(part.value, str)
        ]
        named = map(Symbol.named, [*quoted, *self.reader.source.type_parameters(node)])
        return {symbol: Symbol(symbol.name) for symbol in named if symbol in builder.visible}

    def _header(self, node: ast.FunctionDef) -> Header:
        for decorator in node.decorator_list:
            made = self.evaluate(decorator)
            if isinstance(made, FunctionFrame):
                return made.header
            if made is relax.function:
                return Header()
        if node.decorator_list or not self.evaluate.trusted:
            raise WorkbenchError(f"`{node.name}` needs the decorator @R.function or @T.prim_func")
        return Header()

    def _finish(self, node: ast.FunctionDef) -> Function:
        *statements, last = node.body
        if not isinstance(last, ast.Return):
            raise WorkbenchError("a function must end with `return`", self.reader.source.location(last))
        self._statements(statements)
        with self.reader.at(last.value or last):
            builder, result = self.draft.function, () if last.value is None else self.evaluate(last.value)
            if as_expr(result) in self._overstated:
                builder.update(ret_struct_info=None)
            builder.set_result(with_stated_dtypes(as_expr(result), builder.header.ret_struct_info))
        with self.reader.at(node):
            return self.draft.open_functions.pop().finish()

    def _struct_info(self, node: ast.expr) -> StructInfo:
        return _as_annotation(self.evaluate(node))

    def _parameter_type(self, node: ast.expr) -> StructInfo:
        stated = _as_annotation(self.evaluate.annotation(node))
        is_shareable = self.evaluate.trusted or not mentioned(stated)  # a `T.int64()` is a new size each time
        return stated if is_shareable else self._struct_info(node)

    def _statements(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            if isinstance(statement, UnreadBindings):
                for name, annotation, value in statement:
                    with self.reader.at(value):
                        self._bind(name, value, annotation)
                continue
            blamed = statement.value if isinstance(statement, ast.Assign | ast.AnnAssign) else None
            with self.reader.at(blamed or statement):
                self._statement(statement)

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.AnnAssign(target=target, value=ast.expr() as value):
                self._assign(target, value, statement.annotation)
            case ast.AnnAssign(target=ast.Name(id=name)) if self._struct_info(statement.annotation) == VOID:
                # This is how TVM prints `e = R.tuple()`.
                self._name(name, self.draft.function.emit(as_expr(()), name))
            case ast.AnnAssign(target=ast.Name(id=name)):
                raise WorkbenchError(
                    f"`{name}` has no value: the function uses a variable that nothing binds"
                )
            case ast.Assign(targets=[target], value=value):
                self._assign(target, value, None)
            case _ if is_docstring(statement):
                pass
            case ast.Expr(value=ast.Call() as call) if called_name(call) == "func_name":
                pass  # the module has read it
            case ast.Expr(value=value):
                result = self._value(value, has_type=self._is_printed)
                if isinstance(result, Expr) and not self._is_unnamed(result):
                    is_unknown = isinstance(result, Call) and isinstance(result.op, UnknownOperator)
                    self.draft.function.emit(
                        with_stated_dtypes(result, None), "", VOID if is_unknown else None
                    )
            case ast.With(items=[ast.withitem(context_expr=context, optional_vars=None)]):
                frame = self.evaluate(context)
                if not isinstance(frame, Frame) or called_name(context) != "dataflow":
                    raise WorkbenchError("the only `with` in a Relax function is `with R.dataflow():`")
                self._dataflow(frame, statement.body)
            case ast.If():
                self._branches(statement)
            case ast.FunctionDef():
                self._local_function(statement)
            case ast.Return():
                raise WorkbenchError("`return` must be the last statement of its function")
            case _:
                raise UnsupportedError(f"a Relax function has no {type(statement).__name__} statements")

    def _dataflow(self, frame: Frame, body: list[ast.stmt]) -> None:
        with self.evaluate.scope(), frame:
            self._statements(body)
            defined = self.evaluate.names.maps[0]
        # A name that is no output goes back to what it meant. If it is new it stays, to explain its misuse.
        outputs, visible = set(frame.output_vars), self.draft.function.visible
        for name, value in defined.items():
            definition = visible.get(value) if isinstance(value, Symbol) else None
            is_variable = isinstance(value, Var) or (definition and definition.symbol is value)
            if not is_variable or value in outputs or not self.evaluate.is_defined(name):
                self.reader.define(name, value)

    def _assign(self, target: ast.expr, node: ast.expr, annotation: ast.expr | None) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            return self._unpack(target.elts, node)
        if not isinstance(target, ast.Name):
            raise WorkbenchError("only a name, or a tuple of names, can be assigned to")
        return self._bind(target.id, node, annotation, ends_branch=target in self._branch_results)

    def _bind(
        self, name: str, node: ast.expr, annotation: ast.expr | None, *, ends_branch: bool = False
    ) -> None:
        value = self._value(node, has_type=annotation is not None)
        if isinstance(value, Symbol) and isinstance(node, ast.Call) and called_name(node) != "meta_var":
            # `n = T.int64()` names the size that a signature writes as "n".
            known = self.evaluate.names.get(name)
            is_visible = isinstance(known, Symbol) and known in self.draft.function.visible
            return self.reader.define(name, known if is_visible else Symbol.named(name, value.dtype))
        if isinstance(value, (Members, StructInfo)) or called_name(node) == "meta_var":
            return self.reader.define(name, value)
        stated = _as_annotation(self.evaluate.annotation(annotation)) if annotation else None
        if self._is_unnamed(value):
            self.draft.function.annotate(value, stated)
            self.draft.function.rename(value, name)
        else:
            value = self._emit(as_expr(value), name, stated)
        # An expression of scalars that has no annotation takes the place of its name.
        is_shorthand = stated is None and isinstance(self._last_value, PrimValue)
        if is_shorthand or ends_branch:
            return self._name(name, value)
        return self._name_last(name, value)

    @property
    def _last_value(self) -> Expr:
        return self.draft.function.scope.entries[-1][0].value

    def _emit(self, value: Expr, name: str, stated: StructInfo | None) -> Var:
        if value not in self._overstated:
            return self.draft.function.emit(with_stated_dtypes(value, stated), name, stated)
        self._overstated.variables.add(var := self.draft.function.emit(value, name))
        return var

    def _value(self, node: ast.expr, *, has_type: bool) -> Any:
        """A statement's value. It may call an unknown operator, if the text says what that returns."""
        try:
            return self.evaluate(node)
        except MissingOperator:
            if has_type and (call := unknown_call(self.reader, node)):
                return call
            raise

    def _name_last(self, name: str, var: Var) -> None:
        """Name what was bound last. A scalar that sizes or arithmetic use is cast to a symbol of its own."""
        builder, scalar = self.draft.function, var.struct_info
        if (
            not isinstance(scalar, PrimStructInfo)
            or scalar.value is not None
            or name not in self._used_as_symbols
        ):
            return self._name(name, var)
        symbol, value = Symbol(name, scalar.dtype), self._last_value
        if isinstance(value, If):  # no cast can hold it
            value = var
        else:
            builder.discard_last()
        builder.match_cast(value, PrimStructInfo(scalar.dtype, symbol), name)
        return self.reader.define(name, symbol)

    def _is_unnamed(self, value: Any) -> bool:
        """Whether a call such as `R.match_cast(...)` has bound its own variable."""
        return isinstance(value, Var) and not value.name

    def _unpack(self, targets: list[ast.expr], node: ast.expr) -> None:
        items = node.elts if isinstance(node, ast.Tuple) else []
        if len(items) == len(targets) and all(isinstance(item, ast.Call) and not item.args for item in items):
            for target, item in zip(targets, items, strict=True):  # `m, n = T.int64(), T.int64()`
                self._assign(target, item, None)
            return
        value = self.evaluate(node)
        fields = list(value if isinstance(value, tuple | list) else self.draft.function.atom(as_expr(value)))
        names = [target.id for target in targets if isinstance(target, ast.Name)]
        if not len(names) == len(targets) == len(fields):
            raise WorkbenchError(f"{len(fields)} values must be assigned to as many names")
        for name, field in zip(names, fields, strict=True):
            self._name_last(name, self._emit(as_expr(field), name, None))

    def _name(self, name: str, var: Var) -> None:
        binding = self.draft.function.visible[var]
        if binding is not None and isinstance(binding.value, PrimValue):
            self.evaluate.scalars[var] = binding.value.value
        elif isinstance(var.struct_info, PrimStructInfo) and var.struct_info.value is not None:
            self.evaluate.scalars[var] = var.struct_info.value
        self.reader.define(name, var)

    def _branches(self, statement: ast.If) -> None:
        ends = [branch[-1] if branch else None for branch in (statement.body, statement.orelse)]
        is_nested = statement in self._branch_results
        self._branch_results.update(_target_of(end) for end in ends if end)
        names = set(map(_name_bound_by, ends))
        if len(names) != 1 or (name := names.pop()) is None:
            raise WorkbenchError("an `if` needs an `else`, and both must end by assigning to the same name")
        self.draft.begin_if(as_expr(self.evaluate(statement.test)))
        for position, branch in enumerate((statement.body, statement.orelse)):
            self.draft.begin_branch(position)
            with self.evaluate.scope():
                self._statements(branch)
            self.draft.end_branch()
        var = self.draft.end_if()
        self.draft.function.rename(var, name)
        if is_nested:
            self._name(name, var)
        else:
            self._name_last(name, var)

    def _local_function(self, node: ast.FunctionDef) -> None:
        parent = self.draft.function
        with self.evaluate.scope():
            builder = self._begin(node, node.name)
            var = parent.new_var(node.name, builder.signature() if node.returns else OBJECT)
            if node.returns:  # only then can it call itself
                builder.declare(var)
                self.reader.define(node.name, var)
            function = self._finish(node)
        parent.retype(var, function.struct_info)
        self._name(node.name, parent.append(Binding(var, function, self.draft.origin)))


def _as_annotation(value: Any) -> StructInfo:
    return VOID if value is None else as_struct_info(value)


def _target_of(statement: ast.stmt) -> ast.AST:
    match statement:
        case ast.AnnAssign(target=target) | ast.Assign(targets=[target]):
            return target
    return statement


def _name_bound_by(statement: ast.stmt | None) -> str | None:
    match statement and _target_of(statement):
        case ast.Name(id=name) | ast.FunctionDef(name=name):
            return name
        case ast.If(body=body):
            return _name_bound_by(body[-1])
    return None
