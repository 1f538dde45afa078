"""The visitor and the mutator of Relax functions, which go through them binding by binding.

class DropRelu(Mutator):
    def visit_call(self, call):
        if call.op is R.nn.relu:
            return call.args[0]
"""

from collections.abc import Iterable
from typing import Any

from workbench.analysis.usage import child_scopes
from workbench.errors import WorkbenchError
from workbench.ir import (
    BaseFunc,
    Binding,
    Call,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    StructInfo,
    Var,
    as_struct_info,
)
from workbench.ir.foreign import native
from workbench.transform.authoring.editing import Editor, Subject, require_subject
from workbench.transform.context import PassContext


def _refuse_tvms_hooks(cls: type, hooks: Iterable[str]) -> None:
    """TVM's `visit_call_` and its like would never be called, and the pass would silently do nothing."""
    for name in vars(cls):
        if name.startswith("visit_") and name.endswith("_"):
            raise WorkbenchError(f"{cls.__name__}.{name} would never run. Override {' or '.join(hooks)}.")


class Visitor:
    """Override any of the `visit_` methods. Each binding is visited in order, at every depth."""

    def __init_subclass__(cls) -> None:
        _refuse_tvms_hooks(cls, ["visit_function", "visit_binding", "visit_call"])

    def visit_function(self, function: Function) -> None:
        """Called before the bindings of a function, be it the module's or a local one."""

    def visit_binding(self, binding: Binding) -> None: ...

    def visit_call(self, call: Call) -> None: ...

    def visit(self, subject: IRModule | Function) -> None:
        require_subject(subject := native(subject))
        self.__values: dict[Expr, Expr] = {}
        for function in subject.relax_functions().values() if isinstance(subject, IRModule) else [subject]:
            self.__walk(function)

    def lookup_binding(self, var: Expr) -> Expr | None:
        """The value of a variable that has been visited. None for a parameter or any other expression."""
        return self.__values.get(var)

    def __walk(self, expr: Expr) -> None:
        if isinstance(expr, Call):
            self.visit_call(expr)
        elif isinstance(expr, Function):
            self.visit_function(expr)
        for scope in child_scopes(expr):
            for binding in scope.bindings:
                self.__values[binding.var] = binding.value
                self.visit_binding(binding)
                self.__walk(binding.value)


class Mutator:
    """Override `visit_call` or `visit_binding` to return a new value, or None to keep the old one.

    Nested `R.*` calls are flattened, struct info is inferred again, and origins are recorded. What is
    returned is not visited again. Under `@module_pass` or `@function_pass`, a subclass is a class of passes.
    """

    __editor: Editor | None = None

    def __init_subclass__(cls) -> None:
        _refuse_tvms_hooks(cls, ["visit_binding", "visit_call"])

    def visit_binding(self, binding: Binding) -> Expr | None:
        return self.visit_call(binding.value) if isinstance(binding.value, Call) else None

    def visit_call(self, call: Call) -> Expr | None:
        return None

    def rewrite(self, subject: Subject) -> Subject:
        """The new version of a module or a function."""
        own: Subject = native(subject)
        enclosing, self.__editor = self.__editor, Editor(own, self.visit_binding, type(self).__name__)
        try:
            return self.__editor.run(own)
        finally:
            self.__editor = enclosing

    def transform_module(self, mod: IRModule, context: PassContext) -> IRModule:
        return self.rewrite(mod)

    def transform_function(self, function: Function, mod: IRModule, context: PassContext) -> Function:
        return self.rewrite(function)

    def lookup_binding(self, var: Expr) -> Expr | None:
        """The value of a variable, as rewritten. None for a parameter or any other expression."""
        definition = self.__active().definition(var)
        return None if definition is None else definition.value

    def emit(self, expr: Any, name_hint: str = "") -> Var:
        """Bind a value before the binding that is being visited."""
        editor = self.__active()
        return editor.builder.emit(editor.user_expr(expr), name_hint)

    def match_cast(self, value: Any, struct_info: StructInfo, name_hint: str = "") -> Var:
        """Like `emit`, for an `R.match_cast`."""
        editor = self.__active()
        return editor.builder.match_cast(editor.user_expr(value), as_struct_info(struct_info), name_hint)

    def absorb(self, *variables: Expr) -> None:
        """Say that the new value does these variables' work too. They go unless something else uses them."""
        editor = self.__active()
        editor.supersede(*filter(None, map(editor.definition, variables)))

    def add_func(self, func: BaseFunc, func_name: str) -> GlobalVar:
        """Put a function or a kernel in the module, once, under a name like `func_name`."""
        editor = self.__active()
        if editor.is_lone_function:
            raise WorkbenchError("only the rewrite of a whole module can add a function. Use @module_pass.")
        return editor.add_function(func_name, func)

    def __active(self) -> Editor:
        if self.__editor is None:
            raise WorkbenchError("this only works while the mutator is rewriting, as in visit_call")
        return self.__editor
