"""Differentiating the functions of a module. A call stays a call, and its callee is differentiated once.

    y_forward = cls.layer_forward(x, w)                           # the result, and the residuals
    ...
    y_backward = cls.layer_backward(x, w, y_forward[1], y_adjoint)  # the gradients of x and w

A function that calls itself, such as a loop, keeps nothing. Its backward function runs one step again, calls
itself for the later steps, and then differentiates that step. So a loop's forward work is done twice.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from workbench.analysis import structural_key, uses
from workbench.analysis.lowered import has_explicit_memory
from workbench.analysis.training import ADJOINT, BACKWARD_CALL, FORWARD_CALL, GRADIENT
from workbench.builder import Header, ModuleBuilder
from workbench.builder.names import NameSupply
from workbench.errors import UnsupportedError
from workbench.ir import (
    Attrs,
    Binding,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    IRModule,
    MatchCast,
    Origin,
    ShapeExpr,
    Tuple,
    TupleStructInfo,
    Var,
)
from workbench.ir.relations import defined_symbols, mentioned
from workbench.ir.struct_info import as_dims
from workbench.symbolic import Symbol
from workbench.transform.autodiff.activity import Activity, Leaf, Path, leaves_at, part_of, sources
from workbench.transform.autodiff.assembly import as_scope, assembled
from workbench.transform.autodiff.recursion import drop_unread_parameters
from workbench.transform.autodiff.residuals import Recomputation
from workbench.transform.autodiff.sweep import Derivative, ReverseSweep

_Key: TypeAlias = tuple[str, frozenset[Path], frozenset[Path]]
"""A function, the parts of its arguments that vary, and those of its result that have a gradient."""


class Differentiator:
    """Adds the forward and backward functions of callees to `module`, as the sweeps ask for them."""

    def __init__(self, module: IRModule, recomputation: Recomputation | None = None) -> None:
        self.original, self.module, self.activity = module, ModuleBuilder(module), Activity(module)
        self.recomputation = recomputation or Recomputation()
        self._derivatives: dict[_Key, Derivative] = {}
        self._added: dict[Hashable, GlobalVar] = {}
        self._names = NameSupply()
        for name in module:
            self._names.take(name)

    def sweep(
        self, function: Function, inputs: set[Leaf], seeds: Mapping[Path, Expr], **options: bool
    ) -> ReverseSweep:
        if has_explicit_memory(self.original, function):
            raise UnsupportedError("the function's memory is explicit. Differentiate before it is lowered.")
        return ReverseSweep(self, function.body, inputs, seeds, **options)

    def joined(self, function: Function, sweep: ReverseSweep, result: Expr, attrs: Attrs) -> Function:
        """One function of both passes."""
        backward = sweep.backward(result)
        bindings = [*sweep.forward(uses(as_scope(backward, result))), *backward]
        header = Header(is_pure=function.is_pure, attrs=attrs)
        return assembled(self.module, header, function.params, bindings, result)

    def derivative(self, name: str, arguments: frozenset[Path], targets: frozenset[Path]) -> Derivative:
        key = name, arguments, targets
        if key not in self._derivatives:
            function = self.original.relax_functions()[name]
            if self.activity.is_recursive(name):
                self._replaying(key, function)
            else:
                self._derivatives[key] = self._split(name, function, sorted(arguments), sorted(targets))
        return self._derivatives[key]

    def _split(self, name: str, function: Function, arguments: list[Path], targets: list[Path]) -> Derivative:
        params, result = function.params, function.body.body
        seeds = {path: _seed(result, path) for path in targets}
        sweep = self.sweep(function, leaves_at(Tuple(params), arguments), seeds, is_callee=True)
        found = {path: sweep.gradient((params[path[0]], path[1:])) for path in arguments}
        gradients = {path: gradient for path, gradient in found.items() if gradient is not None}
        returned = Tuple(tuple(gradients.values()))
        backward = sweep.backward(returned)
        read, sizes = _inputs(function, as_scope(backward, returned), list(seeds.values()))
        forward = [*sweep.forward(read), *sizes]
        residuals = [each.var for each in forward if each.var in read and each.var is not result]
        available: list[Expr] = [*params, result, *residuals]
        inputs = [x for x in (*params, *(each.var for each in forward)) if x in read]
        with_residuals = None
        if residuals:
            header = Header(is_pure=function.is_pure, attrs=function.attrs.without("global_symbol"))
            packed = Tuple((result, *residuals))
            with_residuals = self._add(
                name + FORWARD_CALL, assembled(self.module, header, params, forward, packed)
            )
        second = assembled(self.module, Header(), [*inputs, *seeds.values()], backward, returned)
        return Derivative(
            with_residuals,
            [var.name for var in residuals],
            self._add(name + BACKWARD_CALL, second),
            list(map(available.index, inputs)),
            targets,
            list(gradients),
        )

    def _replaying(self, key: _Key, function: Function) -> None:
        name, arguments, targets = self._names.take(key[0] + BACKWARD_CALL, ""), *map(sorted, key[1:])
        stated = Var("result", function.ret_struct_info)
        seeds = {path: _seed(stated, path) for path in targets}
        params = [*function.params, *seeds.values()]
        leaves = dict(sources(Tuple(function.params)))
        returns = TupleStructInfo(part_of(*leaves[path]).struct_info for path in arguments)
        itself = self.module.declare(name, FuncStructInfo([x.struct_info for x in params], returns))
        self._derivatives[key] = Derivative(None, (), itself, range(len(function.params)), targets, arguments)
        sweep = self.sweep(function, {leaves[path] for path in arguments}, seeds, is_replayed=True)
        returned = Tuple(tuple(sweep.gradient_or_zeros(leaves[path]) for path in arguments))
        header = Header(ret_struct_info=returns)
        self.module.define(name, assembled(self.module, header, params, sweep.replayed(returned), returned))
        inputs = drop_unread_parameters(self.module, name, len(function.params))
        self._derivatives[key] = Derivative(
            None, (), self.module.global_var(name), inputs, targets, arguments
        )

    def _add(self, name: str, function: Function) -> GlobalVar:
        """The first layer's input needs no gradient, but its forward function is often that of the others."""
        if (key := (name, structural_key(function))) not in self._added:
            self._added[key] = self.module.declare(self._names.take(name, ""), function)
        return self._added[key]


def _seed(result: Expr, path: Path) -> Var:
    """A parameter for the gradient of a part of the result."""
    part = part_of(result, path)
    return Var(getattr(part, "name", "result") + ADJOINT, part.struct_info)


def _inputs(function: Function, backward: Expr, seeds: Sequence[Var]) -> tuple[set[Var], list[Binding]]:
    """The forward variables that a backward function takes, and a binding for sizes that none of them has."""
    names: dict[Any, None] = dict.fromkeys([*uses(backward), *seeds])
    pending = [name for name in names if isinstance(name, Var)]
    while pending:
        new = [name for name in mentioned(pending.pop().struct_info) if name not in names]
        names.update(dict.fromkeys(new))
        pending += [name for name in new if isinstance(name, Var)]
    read = {name for name in names if isinstance(name, Var)}
    defined = {symbol for var in read for symbol in defined_symbols(var.struct_info)}
    casts = (each.var for each in function.body.bindings if isinstance(each, MatchCast))
    definers = {
        s: var for var in reversed([*function.params, *casts]) for s in defined_symbols(var.struct_info)
    }
    lacking = [
        name for name in names if isinstance(name, Symbol) and name in definers and name not in defined
    ]
    read.update(definers[symbol] for symbol in lacking if symbol.dtype != "int64")
    if not (sizes := [symbol for symbol in lacking if symbol.dtype == "int64"]):
        return read, []
    shape = ShapeExpr(as_dims(sizes))
    binding = Binding(Var("sizes", shape.struct_info), shape, Origin(pass_name=GRADIENT))
    return read | {binding.var}, [binding]
