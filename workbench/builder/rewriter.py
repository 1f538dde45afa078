"""The rewriter that passes are written with, which rebuilds a module binding by binding.

    class DropRelu(Rewriter):
        def rewrite_binding(self, binding):
            if isinstance(binding.value, Call) and binding.value.op is R.nn.relu:
                return binding.value.args[0]
            return binding.value

The rewriter redirects later uses, infers struct info again where operands changed, stamps origins, and
shares every node that did not change with its input.
"""

from collections import defaultdict
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property

from workbench.analysis import reachable, structural_key, uses
from workbench.analysis.aliasing import overwritable
from workbench.analysis.usage import child_scopes
from workbench.builder.blame import blaming
from workbench.builder.function import FunctionBuilder, Header
from workbench.builder.module import ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.ir import (
    BaseFunc,
    Binding,
    DataflowBlock,
    Expr,
    Function,
    GlobalVar,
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
    function_name: str
    """The name of the function that `rewrite_module` has reached."""

    def __init__(self, module: IRModule) -> None:
        self.original, self.module = module, ModuleBuilder(module)
        self.pass_name = running_pass.get() or type(self).__name__
        self._current: Binding | None = None
        self._absorbed: list[Origin] = []
        self._merged: defaultdict[Var, list[Origin]] = defaultdict(list)
        self._alike: defaultdict[Hashable, dict[str, BaseFunc]] = defaultdict(dict)
        """The functions that were added, by their structure and then by name."""
        self._equals: dict[BaseFunc, dict[str, BaseFunc]] = {}
        """The same by identity, so that a kernel which is offered for every layer is read once."""
        self._function_names = NameSupply()
        for name in module:
            self._function_names.take(name)

    # What a pass overrides

    def prepare(self, function: Function) -> None:
        """Analyse one of the module's functions, local functions included, before it is rewritten."""

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        """The binding's new value, over the old variables or new ones. None removes the binding."""
        return binding.value

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        """Emit what must come after an old binding. `var` is its new variable, unless it was removed."""

    def stays_in_dataflow(self, binding: Binding, was: bool) -> bool:
        """Whether the binding, and what is emitted for it, goes in a dataflow block."""
        return was

    def stays_output(self, binding: Binding) -> bool:
        """Whether an output of a dataflow block remains one even if nothing after the block uses it."""
        return True

    def rewrite_header(self, function: Function) -> Header:
        return Header(is_pure=function.is_pure, attrs=function.attrs)

    def rewrite_param(self, param: Var) -> StructInfo:
        return param.struct_info

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        """The struct info of the variable for `value`, or None to infer it."""
        stated = binding.var.struct_info
        if isinstance(binding, MatchCast):
            return stated
        if stated is (inferred := binding.value.struct_info) or stated == inferred:
            return None
        return None if contradiction(self.builder.link(stated), value.struct_info) else stated

    def rewrite_result(self, result: Expr) -> Expr:
        """The value of a function or a branch."""
        return result

    def rewrite_return_type(self, function: Function) -> StructInfo | None:
        stated = function.ret_struct_info
        return stated if stated != function.body.struct_info else None

    # What it calls

    @cached_property
    def overwritable(self) -> set[Var]:
        """The variables of the original module whose memory may change after they are bound."""
        return overwritable(self.original)

    def replace_uses(self, var: Var, value: Expr) -> None:
        """Use `value` wherever `var` was used. If `var`'s binding is the current one, it merges into it."""
        self.builder.replacements[var] = successor = self.builder.atom(value)
        if self._current and self._current.var is var and isinstance(successor, Var):
            self._merged[successor].append(self._current.origin)

    def absorb(self, *bindings: Binding) -> None:
        """Record that the current binding now does the work of these too."""
        self._absorbed += [binding.origin for binding in bindings]

    def definition(self, expr: Expr) -> Binding | None:
        """The new function's binding of a variable, old or new. None for a parameter or any other atom."""
        found = self.builder.normalize(expr) if isinstance(expr, Var) else None
        return self.builder.visible.get(found) if isinstance(found, Var) else None

    def add_function(self, name: str, function: BaseFunc, *, share: bool = True) -> GlobalVar:
        """Put a function in the module under a name like `name`, or `share` an equal one that was added."""
        if share and function not in self._equals:
            self._equals[function] = self._alike[structural_key(function)]
        equals = self._equals[function] if share else {}
        found = next((n for n, added in equals.items() if self.module.functions.get(n) is added), None)
        if found is None:
            found = self._function_names.take(name, "")
            self.module.functions[found] = equals[found] = function
        return self.module.global_var(found)

    def rewrite_module(self) -> IRModule:
        # Callees first, so that a call sees its callee's new signature.
        for name in reachable(self.original, self.original):
            if isinstance(function := self.original[name], Function):
                self.function_name = name
                self.module.functions[name] = self.rewrite_function(function)
        return self.module.finish()

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        """A function of the module, or the local function that is `bound_to` a variable."""
        if bound_to is None:
            self.prepare(function)
        header = self.rewrite_header(function)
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
        unchanged = _signature(rebuilt) == _signature(function) and _same_scope(rebuilt.body, function.body)
        return function if unchanged else rebuilt

    def _rewrite_scope(self, scope: SeqExpr) -> Expr:
        builder, enclosing = self.builder, (self._current, self._absorbed, self.builder.origin)
        rebuilt = builder.scope
        for block in scope.blocks:
            outputs = block.outputs if isinstance(block, DataflowBlock) else None
            for binding in block.bindings:
                if self.stays_in_dataflow(binding, outputs is not None) != rebuilt.in_dataflow:
                    builder.end_dataflow() if rebuilt.in_dataflow else builder.begin_dataflow()
                try:
                    var = self._rewrite(binding)
                    self.follow_binding(binding, var)
                except Exception:  # unlike a `with` around each binding, this is free until something fails
                    with blaming(self.pass_name, binding):
                        raise
                if var is not None and outputs and binding.var in outputs and self.stays_output(binding):
                    rebuilt.outputs.append(var)
            builder.end_dataflow()
        self._current, self._absorbed, builder.origin = enclosing
        result = self.rewrite_result(scope.body)
        if self._merged:
            builder.scope.entries[:] = [(self._with_merges(b), kind) for b, kind in builder.scope.entries]
        return result

    def _rewrite(self, binding: Binding) -> Var | None:
        builder = self.builder
        self._current, self._absorbed = binding, []
        builder.origin = Origin.helping(self.pass_name, binding.origin)
        proposed = self.rewrite_binding(binding)
        if proposed is None:
            return None
        is_nesting = proposed is binding.value and isinstance(proposed, (Function, If))
        value = builder.normalize(self._rewrite_nested(binding) if is_nesting else proposed)
        struct_info = self.rewrite_annotation(binding, value)
        var = self._successor(
            binding.var, value.struct_info if struct_info is None else builder.link(struct_info)
        )
        if var is binding.var and value is binding.value:
            return builder.append(binding)
        # A binding whose operands were merely redirected is still the same binding.
        is_same = proposed is binding.value and var is binding.var
        origin = (
            binding.origin if is_same else Origin.derived(self.pass_name, binding.origin, *self._absorbed)
        )
        return builder.append(type(binding)(var, value, origin))

    def _with_merges(self, binding: Binding) -> Binding:
        if merged := self._merged.pop(binding.var, None):
            return replace(binding, origin=Origin.merged(self.pass_name, binding.origin, *merged))
        return binding

    def _rewrite_nested(self, binding: Binding) -> Expr:
        value, builder = binding.value, self.builder
        if isinstance(value, Function):
            return self.rewrite_function(value, binding.var)
        assert isinstance(value, If)
        branches = []
        for branch in child_scopes(value):
            builder.begin_branch()
            branches.append(builder.end_branch(self._rewrite_scope(branch)))
        unchanged = all(map(_same_scope, branches, child_scopes(value)))
        return value if unchanged else If(value.cond, *branches)

    def _successor(self, var: Var, struct_info: StructInfo) -> Var:
        """`var` itself while its struct info holds, so that its uses need no rebuilding."""
        if isinstance(declared := self.builder.replacements.get(var), Var):
            return declared
        if struct_info is var.struct_info or struct_info == var.struct_info:
            return var
        self.builder.replacements[var] = successor = Var(var.name, struct_info)
        return successor


def _signature(function: Function) -> tuple[object, ...]:
    return function.params, function.ret_struct_info, function.is_pure, function.attrs


def _same_scope(left: SeqExpr, right: SeqExpr) -> bool:
    def contents(scope: SeqExpr) -> list[object]:
        return [(block.bindings, getattr(block, "outputs", None)) for block in scope.blocks]

    return left.body is right.body and contents(left) == contents(right)
