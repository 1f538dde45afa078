"""Static memory planning: tensors whose live ranges do not overlap share a storage.

A kernel's new outputs start as zeros, and only a fresh storage is zeroed. So a tensor gets a used storage
only if its first kernel provably initialises it.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache
from numbers import Integral

from workbench.analysis import children, nested_bindings, uses
from workbench.analysis.aliasing import Aliases, Location, is_view
from workbench.analysis.kernel_calls import kernel_call
from workbench.analysis.liveness import FOREVER, Moment, memory_ends
from workbench.analysis.usage import scopes
from workbench.builder.function import Header
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    ExternFunc,
    Function,
    If,
    IRModule,
    PrimFunc,
    PrimStructInfo,
    PrimValue,
    SeqExpr,
    StringImm,
    Var,
    leaves,
)
from workbench.ir.kernel import Buffer
from workbench.ir.relations import defined_symbols
from workbench.symbolic import Dim, Imm
from workbench.tir.bounds import Bounds, Interval
from workbench.tir.initialization import initialized_buffers
from workbench.transform.lowering.alloc_tensor import TensorRequest, multiplied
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
        self._slots: dict[Var, Slot] = {}
        self._storages: dict[Slot, Var] = {}
        self._initialized = cache(initialized_buffers)

    def prepare(self, function: Function) -> None:
        self._slots.clear()
        live = _LiveRanges(self.original, function, self._initialized)
        _StoragePlanner(live, function, Bounds({}, ()), self._slots).plan(function.body)

    def rewrite_header(self, function: Function) -> Header:
        return replace(super().rewrite_header(function), attrs=function.attrs.without(PLAN_OUTPUTS))

    def rewrite_binding(self, binding: Binding) -> Expr:
        if (slot := self._slots.get(binding.var)) is None or (wanted := TensorRequest.of(binding)) is None:
            return binding.value
        if slot not in self._storages:
            self._storages[slot] = self.builder.emit(wanted.storage(slot.nbytes, wanted.dtype), "storage")
        return wanted.within(self._storages[slot])


class _LiveRanges:
    """The allocations that can be planned, and the binding after which each one's memory is dead.

    As in TVM, an allocation escapes the plan if it is returned, or is given to anything but a kernel or a
    packed function of its own scope.
    """

    def __init__(
        self, module: IRModule, function: Function, initialized: Callable[[PrimFunc], set[Buffer]]
    ) -> None:
        bindings = list(nested_bindings(function))
        aliases, last_uses = Aliases(module, bindings), dict[Location, Moment]()
        escaping = [scope.body for scope in scopes(function)]
        requested = {
            binding.var: next(aliases.locations(binding.var))
            for binding in bindings
            if TensorRequest.of(binding)
        }
        zeroed = set[Location]()
        for position, binding in enumerate(bindings):
            value = binding.value
            is_packed = isinstance(value, Call) and isinstance(value.op, ExternFunc)
            if (call := kernel_call(module.functions, value)) and call.is_lowered:
                for param, arg in zip(call.kernel.params, call.inputs, strict=False):
                    # A view may be only a part of its allocation.
                    if arg not in requested or param not in initialized(call.kernel):
                        zeroed.update(x for x in aliases.locations(arg) if x not in last_uses)
            if is_packed or (call and call.is_lowered):
                for operand, location in enumerate(aliases.locations(*children(value))):
                    last_uses[location] = Moment(position, operand)
            elif not is_view(value) and not TensorRequest.of(binding):
                escaping += (use for use in uses(value) if isinstance(use, Var))
        escaped = dict.fromkeys(aliases.locations(*escaping), FOREVER)
        ends = memory_ends(last_uses | escaped, aliases.sources)
        self.ends: dict[Var, Moment | None] = {
            var: ends.get(location) for var, location in requested.items() if location not in escaped
        }
        """None for an allocation that nothing uses."""
        self.may_reuse = {var for var, end in self.ends.items() if end and requested[var] not in zeroed}
        """The allocations that do not depend on starting as zeros."""
        self.dying: defaultdict[Binding, list[Var]] = defaultdict(list)
        finite = {var: end for var, end in self.ends.items() if end and end < FOREVER}
        for var in sorted(finite, key=finite.__getitem__):
            self.dying[bindings[int(finite[var].position)]].append(var)


class _StoragePlanner:
    """Fills in `slots` for one function. A local function may run at any time, so it has its own pool."""

    def __init__(self, live: _LiveRanges, function: Function, outer: Bounds, slots: dict[Var, Slot]) -> None:
        self._live, self._slots, self._pool = live, slots, StoragePool()
        self._bounds = _declared_bounds(function, outer)
        self._plans_outputs = bool(function.attrs.get(PLAN_OUTPUTS))

    def plan(self, scope: SeqExpr) -> list[Slot]:
        """Gives the storages of enclosing scopes that this one borrowed and is done with, out of the pool."""
        own: set[Slot] = set()
        touched: list[Slot] = []
        for binding in scope.bindings:
            var, value = binding.var, binding.value
            if isinstance(value, If):
                touched += self._plan_branches(value)
            elif isinstance(value, Function):
                _StoragePlanner(self._live, value, self._bounds, self._slots).plan(value.body)
            elif (wanted := TensorRequest.of(binding)) and var in self._live.ends:
                fresh = self._slot_for(wanted)
                reused = self._pool.reuse(fresh) if var in self._live.may_reuse else None
                self._slots[var] = reused or fresh
                touched.append(self._slots[var])
                own.add(fresh)
            elif wanted and self._plans_outputs and not all(isinstance(dim, int) for dim in wanted.dims):
                self._slots[var] = Slot(None, multiplied([*self._largest(wanted), wanted.itemsize]))
            for dead in self._live.dying.get(binding, ()):
                self._pool.release(self._slots[dead])
        free = sorted({slot for slot in touched if slot.freed}, key=lambda slot: slot.freed or 0)
        return [slot for slot in map(self._pool.take, free) if slot not in own]

    def _plan_branches(self, choice: If) -> list[Slot]:
        # What the first arm borrows only comes back after the second, so the arms share nothing.
        borrowed = [*self.plan(choice.true_branch), *self.plan(choice.false_branch)]
        for slot in borrowed:
            self._pool.release(slot)
        return borrowed

    def _slot_for(self, wanted: TensorRequest) -> Slot:
        dims = self._largest(wanted)
        static = wanted.itemsize * math.prod(dim for dim in dims if isinstance(dim, int))
        symbolic = multiplied(dim for dim in dims if not isinstance(dim, int))
        kind = wanted.dtype, _literal(wanted.device_index), _literal(wanted.scope)
        return Slot(kind, static and multiplied([static, symbolic]))

    def _largest(self, wanted: TensorRequest) -> list[Dim]:
        return [dim if isinstance(dim, int) else self._bounds.of(dim).high for dim in wanted.dims]


def _literal(expr: Expr) -> Hashable:
    match expr:
        case PrimValue(value=Imm(value=value)) | StringImm(value=value):
            return value
    return expr


def _declared_bounds(function: Function, outer: Bounds) -> Bounds:
    lower = _stated_bounds(function, "tir_var_lower_bound")
    upper = _stated_bounds(function, "tir_var_upper_bound")
    known, non_negative = dict(outer.known), set(outer.non_negative)
    for leaf in (leaf for param in function.params for leaf in leaves(param.struct_info)):
        for symbol in defined_symbols(leaf):
            name = symbol.name
            if name in lower or name in upper:
                known[symbol] = Interval(lower.get(name, 0), upper.get(name, symbol))
            if name in lower and name in upper and lower[name] > upper[name]:
                raise WorkbenchError(f"`{name}` has a lower bound of {lower[name]}, above {upper[name]}")
            is_declared = symbol in known or name in function.attrs.get("tir_non_negative_var", ())
            if is_declared or not isinstance(leaf, PrimStructInfo):
                non_negative.add(symbol)
    return Bounds(known, non_negative)


def _stated_bounds(function: Function, attribute: str) -> dict[str, int]:
    stated = function.attrs.get(attribute, {})
    if isinstance(stated, Mapping):
        bounds = {name: bound.value if isinstance(bound, Imm) else bound for name, bound in stated.items()}
        if all(isinstance(bound, Integral) and int(bound) >= 0 for bound in bounds.values()):
            return {name: int(bound) for name, bound in bounds.items()}
    raise WorkbenchError(f'`{attribute}` maps names to sizes, as in {{"n": 8}}, and cannot be {stated}')
