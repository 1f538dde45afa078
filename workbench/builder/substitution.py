"""Substitution of sizes for symbols, and of values for variables.

    Substitution({n: 4, x: weights}).expr(call)               # one value, with no scope in it
    Copier(builder, {n: m * 2, x: y}).scope(callee.body)      # bindings, branches and local functions

Everything is replaced at once, so `{n: m, m: n}` is a swap. Two functions' `n` may be one object, so what is
copied from one into the other should map each of its own symbols to a size or to a `fresh` symbol.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.analysis import uses
from workbench.builder.body import ModuleScope, stated_and_found
from workbench.builder.function import FunctionBuilder, Header
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DataflowBlock,
    Expr,
    Function,
    If,
    MatchCast,
    Origin,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ir.relations import contradiction, implies, relink, substitute_symbols
from workbench.ir.struct_info import as_dims
from workbench.symbolic import (
    Dim,
    PrimExpr,
    Symbol,
    as_prim,
    evaluate,
    literal,
    simplify,
    substitute,
    symbols_in,
)


def fresh(symbol: Symbol) -> Symbol:
    """A symbol of the same name that no program mentions yet."""
    return Symbol(symbol.name, symbol.dtype)


class Substitution:
    """`values` maps symbols to sizes, and variables and constants to atoms. All else is shared."""

    def __init__(self, values: Mapping[Any, Any]) -> None:
        self.values = dict(values)

    def size(self, size: Dim) -> Dim:
        return simplify(substitute(as_prim(size), self.values)) if self._touches(size) else size

    def struct_info(self, struct_info: StructInfo) -> StructInfo:
        def shape(variable: Var) -> Any:
            found = self.values.get(variable, variable)
            return found.values if isinstance(found, ShapeExpr) else found

        return relink(substitute_symbols(struct_info, self.values), shape, lambda info: info)

    def expr(self, expr: Expr) -> Expr:
        """An atom, a call or a tuple's field. Branches and local functions need a `Copier`."""
        match expr:
            case Var() | Constant():
                found: Expr = self.values.get(expr, expr)
                return found
            case ShapeExpr() if any(map(self._touches, expr.values)):
                return ShapeExpr(as_dims(map(self.size, expr.values)))
            case PrimValue() if self._touches(expr.value):
                return PrimValue(self._scalar(expr.value))
            case Tuple():
                fields = tuple(map(self.expr, expr.fields))
                return expr if fields == expr.fields else Tuple(fields)
            case TupleGetItem():
                packed = self.expr(expr.tuple_value)
                if packed is expr.tuple_value:
                    return expr
                if isinstance(packed, Tuple):
                    return packed.fields[expr.index]
                return TupleGetItem(packed, expr.index)
            case Call():
                op = self.expr(expr.op) if isinstance(expr.op, Expr) else expr.op
                args, types = tuple(map(self.expr, expr.args)), tuple(map(self.struct_info, expr.sinfo_args))
                is_same = op is expr.op and args == expr.args and types == expr.sinfo_args
                return expr if is_same else Call(op, args, expr.attrs, types)
        return expr

    def _touches(self, size: Dim) -> bool:
        return any(symbol in self.values for symbol in symbols_in(size))

    def _scalar(self, value: PrimExpr) -> PrimExpr:
        value = substitute(value, self.values)
        if not any(True for _ in symbols_in(value)):
            return literal(evaluate(value, {}), value.dtype)
        return as_prim(simplify(value), value) if value.dtype == "int64" else value


class Copier(Substitution):
    """Copies into `builder`, inferring struct info again. Each copy has a new variable of the old name."""

    def __init__(self, builder: FunctionBuilder, values: Mapping[Any, Any]) -> None:
        super().__init__(values)
        self.builder = builder

    def origin(self, binding: Binding) -> Origin:
        """The origin of a binding's copy."""
        return binding.origin

    def scope(self, scope: SeqExpr) -> Expr:
        """Emit the bindings and give the result. Inside a dataflow block, they all join that block."""
        builder = self.builder
        keeps_blocks = not builder.scope.in_dataflow
        for block in scope.blocks:
            if keeps_blocks and isinstance(block, DataflowBlock):
                builder.begin_dataflow()
            for binding in block.bindings:
                self.binding(binding)
            if keeps_blocks and isinstance(block, DataflowBlock):
                builder.scope.outputs += [self.values[var] for var in block.outputs]
                builder.end_dataflow()
        return self.expr(scope.body)

    def binding(self, binding: Binding) -> Var:
        builder = self.builder
        value = builder.normalize(self.value(binding))
        # A function that calls itself has its variable already.
        var = self.values.get(binding.var) if isinstance(value, Function) else None
        if var is None:
            var = self.values[binding.var] = builder.new_var(
                binding.var.name, self._annotation(binding, value)
            )
        return builder.append(replace(binding, var=var, value=value, origin=self.origin(binding)))

    def value(self, binding: Binding) -> Expr:
        match binding.value:
            case If(cond=condition, true_branch=true_branch, false_branch=false_branch):
                return If(self.expr(condition), self._branch(true_branch), self._branch(false_branch))
            case Function() as function:
                return self._local_function(function, binding.var)
        return self.expr(binding.value)

    def parameters(self, function: Function) -> None:
        """Give the builder those of `function`'s parameters that no value replaces."""
        for param in function.params:
            if param not in self.values:
                copy = Var(param.name, self.struct_info(param.struct_info))
                self.values[param] = self.builder.adopt_param(copy)

    def finish(self, function: Function) -> Function:
        """Copy the body of `function` into a builder that has the parameters."""
        self.builder.set_result(self.scope(function.body))
        self.builder.update(ret_struct_info=self.struct_info(function.ret_struct_info))
        return self.builder.finish()

    def _local_function(self, function: Function, bound_to: Var) -> Function:
        parent = self.builder
        self.builder = builder = builder_like(function, parent.module, parent)
        self.parameters(function)
        if bound_to in uses(function):
            self.values[bound_to] = builder.new_var(bound_to.name, self.struct_info(bound_to.struct_info))
            builder.declare(self.values[bound_to])
        copy = self.finish(function)
        self.builder = parent
        return copy

    def _branch(self, branch: SeqExpr) -> SeqExpr:
        self.builder.begin_branch()
        return self.builder.end_branch(self.scope(branch))

    def _annotation(self, binding: Binding, value: Expr) -> StructInfo:
        """What was inferred is inferred again. What was stated is a check, and stays."""
        is_cast, inferred = isinstance(binding, MatchCast), value.struct_info
        if not is_cast and binding.var.struct_info == binding.value.struct_info:
            return inferred
        stated = self.builder.link(self.struct_info(binding.var.struct_info))
        if reason := contradiction(stated, inferred):
            raise WorkbenchError(
                f"`{binding.var.name}` can never have its struct info: {reason}\n"
                f"{stated_and_found(value, stated)}",
                binding.origin.location,
            )
        return inferred if not is_cast and implies(inferred, stated) else stated


def builder_like(
    function: Function, module: ModuleScope, parent: FunctionBuilder | None = None
) -> FunctionBuilder:
    """An empty builder for a function with the purity and the attributes of `function`."""
    return FunctionBuilder(
        module, Header(is_pure=function.is_pure, attrs=function.attrs), parent, strict=False
    )


def substituted(module: ModuleScope, function: Function, values: Mapping[Any, Any]) -> Function:
    """A function of `module` with `values` put in. It loses the parameters that they replace."""
    copier = Copier(builder_like(function, module), values)
    copier.parameters(function)
    return copier.finish(function)
