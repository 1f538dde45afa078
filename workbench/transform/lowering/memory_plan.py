"""Letting tensors whose lives do not overlap share a storage."""

import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import replace
from numbers import Integral

from workbench.builder.function import Header
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Expr,
    Function,
    If,
    IRModule,
    PrimStructInfo,
    PrimValue,
    SeqExpr,
    StringImm,
    Var,
    leaves,
)
from workbench.ir.relations import defined_symbols
from workbench.symbolic import Dim, Imm
from workbench.symbolic.ranges import Range, Ranges
from workbench.transform.lowering.alloc_tensor import Allocation, multiplied
from workbench.transform.lowering.lifetimes import UNUSED, lifetimes
from workbench.transform.lowering.lowerer import Lowerer
from workbench.transform.lowering.storage_pool import Slot, StoragePool
from workbench.transform.passes import Pass

PLAN_OUTPUTS = "relax.memory_plan_dynamic_func_output"


def StaticPlanBlockMemory() -> Pass:
    """Put the tensors of `R.builtin.alloc_tensor` in storages, and reuse each once its tensor is dead.

    A function's attributes `tir_var_upper_bound`, `tir_var_lower_bound` and `tir_non_negative_var` say how
    large the symbols of its signature can be, which makes storages static. With
    `relax.memory_plan_dynamic_func_output`, a symbolic tensor that cannot share is sized by them too.
    """
    return Pass("StaticPlanBlockMemory", lambda module, _: _PlanWriter(module).rewrite_module())


class _PlanWriter(Lowerer):
    def __init__(self, module: IRModule) -> None:
        super().__init__(module)
        self._slots: dict[Binding, Slot] = {}
        self._storages: dict[Slot, Var] = {}

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is None:
            self._slots.clear()
            _Planner(self.original, function, Ranges({}, ()), self._slots).plan(function.body)
        return super().rewrite_function(function, bound_to)

    def rewrite_header(self, function: Function) -> Header:
        return replace(super().rewrite_header(function), attrs=function.attrs.without(PLAN_OUTPUTS))

    def rewrite_binding(self, binding: Binding) -> Expr:
        if (slot := self._slots.get(binding)) is None or (wanted := Allocation.of(binding)) is None:
            return binding.value
        if slot not in self._storages:
            self._storages[slot] = self.builder.emit(wanted.storage(slot.nbytes, wanted.dtype), "storage")
        return wanted.within(self._storages[slot])


class _Planner:
    """Fills in `slots` for one function. A local function may run at any time, so it has its own pool."""

    def __init__(
        self, module: IRModule, function: Function, outer: Ranges, slots: dict[Binding, Slot]
    ) -> None:
        self._module, self._slots, self._pool = module, slots, StoragePool()
        self._ranges = _declared_ranges(function, outer)
        self._plans_outputs = bool(function.attrs.get(PLAN_OUTPUTS))

    def plan(self, scope: SeqExpr) -> list[Slot]:
        """Gives the storages of enclosing scopes that this one borrowed and is done with, out of the pool."""
        ends = lifetimes(self._module, scope)
        dying: defaultdict[float, list[Var]] = defaultdict(list)
        for var in sorted(ends, key=ends.__getitem__):
            dying[ends[var].binding].append(var)
        homes: dict[Var, Slot] = {}
        own: set[Slot] = set()
        touched: list[Slot] = []
        for position, binding in enumerate(scope.bindings):
            var, value = binding.var, binding.value
            if isinstance(value, If):
                touched += self._plan_branches(value)
            elif isinstance(value, Function):
                _Planner(self._module, value, self._ranges, self._slots).plan(value.body)
            elif (wanted := Allocation.of(binding)) and var in ends:
                fresh = self._slot_for(wanted)
                reused = None if ends[var] is UNUSED else self._pool.reuse(fresh)
                homes[var] = self._slots[binding] = reused or fresh
                touched.append(homes[var])
                own.add(fresh)
            elif wanted and self._plans_outputs and not all(isinstance(dim, int) for dim in wanted.dims):
                self._slots[binding] = Slot(None, multiplied([*self._largest(wanted), wanted.itemsize]))
            for dead in dying.pop(position, ()):
                self._pool.release(homes[dead])
        free = sorted({slot for slot in touched if slot.freed}, key=lambda slot: slot.freed or 0)
        return [slot for slot in map(self._pool.take, free) if slot not in own]

    def _plan_branches(self, choice: If) -> list[Slot]:
        # What the first arm borrows only comes back after the second, so the arms share nothing.
        borrowed = [*self.plan(choice.true_branch), *self.plan(choice.false_branch)]
        for slot in borrowed:
            self._pool.release(slot)
        return borrowed

    def _slot_for(self, wanted: Allocation) -> Slot:
        dims = self._largest(wanted)
        static = wanted.itemsize * math.prod(dim for dim in dims if isinstance(dim, int))
        symbolic = multiplied(dim for dim in dims if not isinstance(dim, int))
        kind = wanted.dtype, _literal(wanted.device_index), _literal(wanted.scope)
        return Slot(kind, static and multiplied([static, symbolic]))

    def _largest(self, wanted: Allocation) -> list[Dim]:
        return [self._ranges.of(dim).high for dim in wanted.dims]


def _literal(expr: Expr) -> Hashable:
    match expr:
        case PrimValue(value=Imm(value=value)) | StringImm(value=value):
            return value
    return expr


def _declared_ranges(function: Function, outer: Ranges) -> Ranges:
    lower, upper = _bounds(function, "tir_var_lower_bound"), _bounds(function, "tir_var_upper_bound")
    known, non_negative = dict(outer.known), set(outer.non_negative)
    for leaf in (leaf for param in function.params for leaf in leaves(param.struct_info)):
        for symbol in defined_symbols(leaf):
            name = symbol.name
            if name in lower or name in upper:
                known[symbol] = Range(lower.get(name, 0), upper.get(name, symbol))
            if name in lower and name in upper and lower[name] > upper[name]:
                raise WorkbenchError(f"`{name}` has a lower bound of {lower[name]}, above {upper[name]}")
            is_declared = symbol in known or name in function.attrs.get("tir_non_negative_var", ())
            if is_declared or not isinstance(leaf, PrimStructInfo):
                non_negative.add(symbol)
    return Ranges(known, non_negative)


def _bounds(function: Function, attribute: str) -> dict[str, int]:
    stated = function.attrs.get(attribute, {})
    if isinstance(stated, Mapping):
        bounds = {name: bound.value if isinstance(bound, Imm) else bound for name, bound in stated.items()}
        if all(isinstance(bound, Integral) and int(bound) >= 0 for bound in bounds.values()):
            return {name: int(bound) for name, bound in bounds.items()}
    raise WorkbenchError(f'`{attribute}` maps names to sizes, as in {{"n": 8}}, and cannot be {stated}')
