"""Making a function or a branch from a list of bindings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from workbench.analysis import impure_call
from workbench.analysis.liveness import live_bindings
from workbench.builder import FunctionBuilder, Header, ModuleBuilder
from workbench.builder.substitution import Copier
from workbench.ir import OBJECT, Binding, BindingBlock, Expr, Function, If, SeqExpr, Var


def as_scope(bindings: Sequence[Binding], result: Expr) -> SeqExpr:
    return SeqExpr((BindingBlock(tuple(bindings)),), result, result.struct_info)


def with_own_origins(bindings: Iterable[Binding]) -> list[Binding]:
    """A builder stamps one origin on all that it emits, but plans and diffs tell bindings apart by theirs."""
    return [replace(binding, origin=replace(binding.origin)) for binding in bindings]


def needed(bindings: Sequence[Binding], result: Expr, is_kept: Callable[[Binding], bool]) -> list[Binding]:
    """Those of `bindings` that the result or a kept one depends on. A branch that stays is whole."""
    listed = set(bindings)
    function = Function((), as_scope(bindings, result), OBJECT)
    live = live_bindings(function, lambda each: each not in listed or is_kept(each))
    return [binding for binding in bindings if binding in live]


def assembled(
    module: ModuleBuilder, header: Header, params: Sequence[Var], bindings: Sequence[Binding], result: Expr
) -> Function:
    """A function with copies of the variables. All that can be is in dataflow blocks."""
    builder = FunctionBuilder(module, header, strict=False)
    copier = Copier(builder, {})
    for param in params:
        copy = builder.new_var(param.name, copier.struct_info(param.struct_info))
        copier.values[param] = builder.adopt_param(copy)
    for binding in bindings:
        in_dataflow = not isinstance(binding.value, If | Function) and not impure_call(binding.value)
        if in_dataflow != builder.scope.in_dataflow:
            builder.begin_dataflow() if in_dataflow else builder.end_dataflow()
        copier.binding(binding)
    builder.end_dataflow()
    builder.set_result(copier.expr(result))
    return builder.finish()
