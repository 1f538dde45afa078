"""Reading `@I.ir_module` classes."""

import ast
from functools import partial

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import BaseFunc, Expr, ExternalFunction, ExternFunc, GlobalVar, IRModule
from workbench.script.parser.expressions import Members
from workbench.script.parser.functions import FunctionParser
from workbench.script.parser.kernels import KernelParser
from workbench.script.parser.macros import Macro, is_macro
from workbench.script.parser.reader import Reader, called_name, is_docstring
from workbench.script.parser.sharing import SharedFunctions


def parse_function(reader: Reader, node: ast.FunctionDef) -> BaseFunc:
    parse = KernelParser(reader).kernel if _is_kernel(node) else FunctionParser(reader).function
    return parse(node, _function_name(node))


def _is_kernel(node: ast.FunctionDef) -> bool:
    return _is_decorated(node, "prim_func")


def _is_decorated(node: ast.FunctionDef, name: str) -> bool:
    return any(called_name(decorator) == name for decorator in node.decorator_list)


def _function_name(node: ast.FunctionDef) -> str:
    """A name that is no Python identifier is given by a leading `R.func_name(...)`."""
    match node.body[0]:
        case ast.Expr(ast.Call(func=ast.Attribute(attr="func_name"), args=[ast.Constant(value=str(name))])):
            return name
    return node.name


class ModuleParser:
    def __init__(self, reader: Reader, node: ast.ClassDef, shared: SharedFunctions | None = None) -> None:
        self.reader, self.node, self._shared = reader, node, shared
        self.definitions: dict[str, ast.FunctionDef] = {}
        self._started: set[str] = set()
        self._class_names = reader.evaluate.names

    def module(self) -> IRModule:
        reader, draft = self.reader, self.reader.draft
        draft.begin_module()
        reader.define(self.node.name, Members(self._member))
        for statement in self.node.body:
            with reader.at(statement):
                self._statement(statement)
        for node in self.definitions.values():
            if not _is_kernel(node):
                draft.module.declare(_function_name(node), FunctionParser(reader).signature(node))
        for name in self.definitions:
            self._define(name)
        return draft.module.finish()

    def _statement(self, statement: ast.stmt) -> None:
        match statement:
            case ast.FunctionDef(name=name) if _is_decorated(statement, "pyfunc"):
                source = self.reader.source.definition_text(statement)
                self.reader.draft.module.add(name, ExternalFunction(ExternFunc(name), source))
            case ast.FunctionDef(name=name) if is_macro(statement):
                self.reader.define(name, Macro(self.reader, statement))
            case ast.FunctionDef(name=name):
                if self.definitions.setdefault(name, statement) is not statement:
                    raise WorkbenchError(f"function `{name}` already exists")
            case _ if is_docstring(statement):
                pass
            case ast.Expr(value=value):
                self.reader.evaluate(value)
            case ast.Assign(targets=[ast.Name(id=name)], value=node):
                value = self.reader.evaluate(node)
                if isinstance(value, BaseFunc):
                    self.reader.draft.module.add(
                        name, value if value.is_private else value.with_attr("global_symbol", name)
                    )
                elif isinstance(value, ExternFunc):
                    self.reader.draft.module.add(name, ExternalFunction(value))
                    self.reader.define(name, value)
                else:
                    self.reader.define(name, value)
            case _:
                raise UnsupportedError(f"a module has no {type(statement).__name__} statements")

    def _define(self, name: str) -> None:
        if name in self._started:
            return
        self._started.add(name)
        node, draft, evaluate = self.definitions[name], self.reader.draft, self.reader.evaluate
        # This may be the middle of a caller, whose frames and names the callee must not see.
        caller = draft.open_functions, evaluate.names
        draft.open_functions, evaluate.names = [], self._class_names
        draft.module.add(_function_name(node), self._function(node))
        draft.open_functions, evaluate.names = caller

    def _function(self, node: ast.FunctionDef) -> BaseFunc:
        parse = partial(parse_function, self.reader, node)
        if self._shared is None:
            return parse()
        return self._shared.function(self.reader, node, self.node, self._global_var, parse)

    def _member(self, name: str) -> Expr:
        member = self.reader.draft.module.functions.get(name)
        return member.reference if isinstance(member, ExternalFunction) else self._global_var(name)

    def _global_var(self, name: str) -> GlobalVar:
        node = self.definitions.get(name)
        if node is not None and (node.returns is None or _is_kernel(node)):
            self._define(name)  # only its body can say what it returns
        return self.reader.draft.module.global_var(name if node is None else _function_name(node))
