"""Rebuilding a module binding by binding: what passes are written with.

    class DropRelu(Rewriter):
        def rewrite_binding(self, binding):
            if isinstance(binding.value, Call) and binding.value.op is R.nn.relu:
                return binding.value.args[0]
            return binding.value

The rewriter redirects later uses, infers struct info again where operands changed, stamps origins, and
shares every node that did not change with its input.
"""

from contextvars import ContextVar
from dataclasses import replace

from workbench.analysis import reachable, uses
from workbench.builder.function import FunctionBuilder, Header
from workbench.builder.module import ModuleBuilder
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    DataflowBlock,
    Expr,
    Function,
    If,
    IRModule,
    MatchCast,
    Origin,
    SeqExpr,
    StructInfo,
    Var,
)
from workbench.ir.relations import contradiction

running_pass: ContextVar[str | None] = ContextVar("running_pass", default=None)


class Rewriter:
    builder: FunctionBuilder
    """The builder of the function that is being rewritten."""

    def __init__(self, module: IRModule) -> None:
        self.original, self.module = module, ModuleBuilder(module)
        self.pass_name = running_pass.get() or type(self).__name__

    # What a pass overrides

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        """The binding's new value, over the old variables or new ones. None removes the binding."""
        return binding.value

    def rewrite_param(self, param: Var) -> StructInfo:
        return param.struct_info

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        """The struct info of the variable for `value`, or None to infer it."""
        stated = binding.var.struct_info
        if isinstance(binding, MatchCast):
            return stated
        says_more = stated != binding.value.struct_info
        return (
            stated if says_more and not contradiction(self.builder.link(stated), value.struct_info) else None
        )

    def rewrite_result(self, result: Expr) -> Expr:
        """The value of a function or a branch."""
        return result

    def rewrite_return_type(self, function: Function) -> StructInfo | None:
        stated = function.ret_struct_info
        return stated if stated != function.body.struct_info else None

    # What it calls

    def replace_uses(self, var: Var, value: Expr) -> None:
        self.builder.replacements[var] = self.builder.atom(value)

    def rewrite_module(self) -> IRModule:
        # Callees first, so that a call sees its callee's new signature.
        for name in reachable(self.original, self.original):
            if isinstance(function := self.original[name], Function):
                self.module.functions[name] = self.rewrite_function(function)
        return self.module.finish()

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        """A function of the module, or the local function that is `bound_to` a variable."""
        header = Header(is_pure=function.is_pure, attrs=function.attrs)
        parent = None if bound_to is None else self.builder
        self.builder = builder = FunctionBuilder(self.module, header, parent, strict=False)
        for param in function.params:
            builder.adopt_param(self._successor(param, builder.link(self.rewrite_param(param))))
        if bound_to is not None and bound_to in uses(function):
            # It calls itself, so its new type is needed before its body is known.
            builder.update(ret_struct_info=builder.link(function.ret_struct_info))
            builder.replacements[bound_to] = itself = self._successor(bound_to, builder.signature())
            builder.declare(itself)
            builder.update(ret_struct_info=None)
        builder.set_result(self._rewrite_scope(function.body))
        stated = self.rewrite_return_type(function)
        builder.update(ret_struct_info=stated and builder.link(stated))
        rebuilt = builder.finish()
        self.builder = parent or builder
        same_signature = (rebuilt.params, rebuilt.ret_struct_info) == (
            function.params,
            function.ret_struct_info,
        )
        return function if same_signature and _same_scope(rebuilt.body, function.body) else rebuilt

    def _rewrite_scope(self, scope: SeqExpr) -> Expr:
        builder = self.builder
        for block in scope.blocks:
            if isinstance(block, DataflowBlock):
                builder.begin_dataflow()
            for binding in block.bindings:
                try:
                    var = self._rewrite(binding)
                except WorkbenchError as error:
                    if isinstance(binding.value, If | Function):  # a binding inside has been named
                        raise
                    message = f"{self.pass_name}, at `{binding.var.name}`: {error.message}"
                    raise type(error)(message, error.location or binding.origin.location) from None
                if var is not None and isinstance(block, DataflowBlock) and binding.var in block.outputs:
                    builder.scope.outputs.append(var)
            builder.end_dataflow()
        return self.rewrite_result(scope.body)

    def _rewrite(self, binding: Binding) -> Var | None:
        builder = self.builder
        builder.origin = derived = Origin.derived(self.pass_name, binding.origin)
        proposed = self.rewrite_binding(binding)
        if proposed is None:
            return None
        value = builder.normalize(self._rewrite_nested(binding) if proposed is binding.value else proposed)
        struct_info = self.rewrite_annotation(binding, value)
        var = self._successor(
            binding.var, value.struct_info if struct_info is None else builder.link(struct_info)
        )
        if var is binding.var and value is binding.value:
            return builder.append(binding)
        # A binding whose operands were merely redirected is still the same binding.
        origin = binding.origin if proposed is binding.value and var is binding.var else derived
        return builder.append(replace(binding, var=var, value=value, origin=origin))

    def _rewrite_nested(self, binding: Binding) -> Expr:
        value, builder = binding.value, self.builder
        if isinstance(value, Function):
            return self.rewrite_function(value, binding.var)
        if not isinstance(value, If):
            return value
        branches = []
        for branch in (value.true_branch, value.false_branch):
            builder.begin_branch()
            branches.append(builder.end_branch(self._rewrite_scope(branch)))
        unchanged = all(map(_same_scope, branches, (value.true_branch, value.false_branch)))
        return value if unchanged else If(value.cond, *branches)

    def _successor(self, var: Var, struct_info: StructInfo) -> Var:
        """`var` itself while its struct info holds, so that its uses need no rebuilding."""
        if isinstance(declared := self.builder.replacements.get(var), Var):
            return declared
        if struct_info == var.struct_info:
            return var
        self.builder.replacements[var] = successor = Var(var.name, struct_info)
        return successor


def _same_scope(left: SeqExpr, right: SeqExpr) -> bool:
    return left.body is right.body and left.bindings == right.bindings
