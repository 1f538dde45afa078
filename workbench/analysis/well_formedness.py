"""The well-formedness check. The builder enforces the same rules, so this is for IR made without it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from workbench.analysis.kernel_calls import kernel_call
from workbench.analysis.kernels import check_kernel
from workbench.analysis.purity import impure_call, must_be_pure
from workbench.analysis.usage import children, uses
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    DataflowBlock,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    PrimFunc,
    SeqExpr,
    Tuple,
    TupleGetItem,
    Var,
    as_module,
    lacks_data,
)
from workbench.ir.relations import contradiction, defined_symbols, mentioned


def well_formed(module: IRModule | Function) -> bool:
    """Whether `check_well_formed` finds nothing."""
    try:
        check_well_formed(module)
    except WorkbenchError:
        return False
    return True


def check_well_formed(module: IRModule | Function) -> None:
    """Raise an error that names the first binding to break a rule of scoping, form, purity or struct info."""
    module = as_module(module)
    for name, kernel in module.functions.items():
        if isinstance(kernel, PrimFunc):
            try:
                check_kernel(kernel)
            except WorkbenchError as error:
                raise WorkbenchError(f"ill-formed in `{name}`: {error.message}", error.location) from None
    for name, function in module.relax_functions().items():
        checker = _WellFormednessChecker(module)
        try:
            checker.function(function, set())
        except WorkbenchError as error:
            at = checker.binding
            where = f"`{name}`" if at is None else f"`{name}`, at `{at.var.name}`"
            found = WorkbenchError(f"ill-formed in {where}: {error.message}")
            if at is not None:
                found.location, found.binding = at.origin.location, at.var.name
            raise found from None


class _WellFormednessChecker:
    def __init__(self, module: IRModule) -> None:
        self.module = module
        self.binding: Binding | None = None
        self.defined: set[Var] = set()

    def function(self, function: Function, outer: set[Any]) -> None:
        visible = outer | {
            symbol for param in function.params for symbol in defined_symbols(param.struct_info)
        }
        for param in function.params:
            self.define(param, visible)
        self.in_scope(mentioned(function.ret_struct_info), visible)
        self.scope(function.body, visible, must_be_pure(function))
        if reason := contradiction(function.ret_struct_info, function.body.body.struct_info):
            raise WorkbenchError(f"the result is not what the signature says: {reason}")

    def scope(self, scope: SeqExpr, outer: set[Any], pure: bool) -> None:
        visible, enclosing = set(outer), self.binding
        for block in scope.blocks:
            for binding in block.bindings:
                self.binding = binding
                self.value(binding, visible, pure, isinstance(block, DataflowBlock))
            if isinstance(block, DataflowBlock):
                own = {binding.var for binding in block.bindings}
                if not block.outputs <= own:
                    raise WorkbenchError("a dataflow block lists an output that it does not bind")
                visible -= own - block.outputs
        self.binding = enclosing
        self.atoms([scope.body], visible)

    def value(self, binding: Binding, visible: set[Any], pure: bool, in_dataflow: bool) -> None:
        value = binding.value
        if isinstance(value, Function):
            self.function(value, visible | {binding.var})
        elif isinstance(value, If):
            if in_dataflow:
                raise WorkbenchError("a dataflow block cannot branch")
            self.atoms([value.cond], visible)
            self.scope(value.true_branch, visible, pure)
            self.scope(value.false_branch, visible, pure)
        else:
            self.atoms(children(value) if isinstance(value, Call | TupleGetItem) else [value], visible)
            self.in_scope(uses(value), visible)
            value = self.with_current_callee(value)
            if (pure or in_dataflow) and impure_call(value):
                raise WorkbenchError(
                    f"a {'dataflow block' if in_dataflow else 'pure function'} has an impure call"
                )
        if isinstance(binding, MatchCast):
            visible.update(defined_symbols(binding.var.struct_info))
        if (reason := contradiction(binding.var.struct_info, value.struct_info)) and not lacks_data(value):
            raise WorkbenchError(f"the value does not have its variable's struct info: {reason}")
        self.define(binding.var, visible)

    def with_current_callee(self, value: Expr) -> Expr:
        """What a call believes of its callee may date from before the callee changed."""
        match value:
            case Call(op=GlobalVar(name=name)):
                return replace(value, op=self.module.get_global_var(name))
            case Call(args=(GlobalVar() as kernel, *args)) if kernel_call(self.module.functions, value):
                current = self.module.get_global_var(kernel.name)
                if current.struct_info != kernel.struct_info:
                    return replace(value, args=(current, *args))
        return value

    def atoms(self, exprs: Iterable[Expr], visible: set[Any]) -> None:
        for expr in exprs:
            if isinstance(expr, Call | TupleGetItem | If | SeqExpr | Function):
                raise WorkbenchError(f"a nested {type(expr).__name__} must be bound to a variable first")
            if isinstance(expr, Tuple):
                self.atoms(expr.fields, visible)
            else:
                self.in_scope(uses(expr), visible)

    def define(self, var: Var, visible: set[Any]) -> None:
        if var in self.defined:
            raise WorkbenchError(f"`{var.name}` is defined twice")
        self.in_scope(mentioned(var.struct_info), visible)
        self.defined.add(var)
        visible.add(var)

    def in_scope(self, names: Iterable[Any], visible: set[Any]) -> None:
        for name in names:
            if name.name not in self.module if isinstance(name, GlobalVar) else name not in visible:
                raise WorkbenchError(f"`{name.name}` is used where it is not defined")
