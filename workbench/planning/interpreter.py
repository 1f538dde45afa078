"""Abstract interpretation of a per-device program: following it into every call, on types alone.

The live ranges of a plan come from this run, and not from `analysis.liveness`. A pass must allow for all that
a call may return, whereas a plan enters the call with the caller's sizes and sees what it does return. The
rule of what aliases what is that of `analysis.aliasing`: variables, tuples and the operators that are
declared as views pass memory on, and an in-place call reuses its operand.
"""

from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

from workbench.analysis.loops import loop_of
from workbench.analysis.training import gradient_results, phase_of
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
    leaves,
    tensor_of,
)
from workbench.ir.relations import block_type, defined_symbols, sizes_of
from workbench.ops import calls
from workbench.ops.microbatches import INDEX, call_microbatched
from workbench.ops.per_device import call_per_device
from workbench.ops.rules import larger
from workbench.planning.charges import Charges
from workbench.planning.frames import AbstractClosure, Argument, CallFrame
from workbench.planning.in_place import reusable, share_memory
from workbench.planning.ledger import CallSpan, Ledger
from workbench.planning.memory import ACTIVATIONS, GRADIENTS, Allocation
from workbench.planning.memory_kinds import parameter_kinds
from workbench.planning.microbatches import MicrobatchLoop, accumulate, result_names
from workbench.planning.sites import Sites
from workbench.planning.sizes import bound, bytes_of, matched_symbols
from workbench.planning.steps import Site
from workbench.planning.summaries import CallSummaries
from workbench.planning.utilisation import distinct_shards
from workbench.sharding.schedules import tasks_of
from workbench.sharding.trees import flatten
from workbench.sharding.twins import Twin
from workbench.symbolic import Dim, Symbol, evaluate, symbols_in

_MAX_LISTED_STEPS = 20_000
"""A loop that would take a plan beyond this has its body listed once, with how often that runs."""
_CALLS_WITH_A_TUPLE = (
    *(call_per_device, call_microbatched),
    *(calls.make_closure, calls.invoke_closure, calls.invoke_pure_closure),
)


class AbstractInterpreter:
    def __init__(
        self,
        module: IRModule,
        unlowered: IRModule,
        sites: Sites,
        charges: Charges,
        assumed: Mapping[str, int],
        twins: Mapping[str, Twin],
    ) -> None:
        """`assumed` gives values to the symbols that no type determines.

        Loops are recognised in `unlowered`, since lowering moves their counters into per-device functions.
        """
        self._loops = {
            name: (loop, lowered)
            for name in unlowered
            if (loop := loop_of(unlowered, name)) and name in module and (lowered := loop_of(module, name))
        }
        self._module, self._sites, self._charges, self._assumed = module, sites, charges, assumed
        self._summaries = CallSummaries(module, twins, sites)
        self._open: list[Function] = []
        self._distinct: dict[Function, Mapping[Var, int]] = {}
        self.microbatch_loops: list[MicrobatchLoop] = []

    @property
    def _ledger(self) -> Ledger:
        return self._charges.ledger

    def run(
        self,
        name: str,
        function: Function,
        donated: Collection[str],
        sizes: Mapping[Symbol, Dim] | None = None,
    ) -> None:
        arguments, kinds, frame = (
            [],
            parameter_kinds(function),
            CallFrame(name, sizes=ChainMap(dict(sizes or {}))),
        )
        for param in function.params:
            site, struct_info = Site(name, param.name, None), frame.sized(param.struct_info)
            value = self._ledger.tensors(site, param.name, "parameter", struct_info, None)
            arguments.append(Argument(value, struct_info))
            for allocation in flatten(value, Allocation):
                allocation.kind = kinds[param]
        result = self._enter(AbstractClosure(function, frame), arguments, None)
        given = zip(function.params, arguments, strict=True)
        offered = ((x, list(flatten(value, Allocation))) for x, (value, _) in given if x.name in donated)
        usable = reusable(self._ledger, function, offered)
        share_memory(self._ledger, usable, list(flatten(result, Allocation)))
        self._ledger.close([result])

    def _enter(self, closure: AbstractClosure, arguments: Sequence[Argument], mesh: DeviceMesh | None) -> Any:
        self._open.append(closure.function)
        result = self._sequence(closure.function.body, self._frame(closure, arguments, mesh))
        self._open.pop()
        return result

    def _frame(
        self, closure: AbstractClosure, arguments: Sequence[Argument], mesh: DeviceMesh | None
    ) -> CallFrame:
        frame, params = replace(closure.frame.nested(), mesh=mesh), closure.function.params
        for param, (value, struct_info) in zip(params, (*arguments, *closure.last), strict=True):
            self._define_symbols(param, struct_info, frame)
            self._match(param, value, frame)
        return frame

    def _loop(
        self, closure: AbstractClosure, arguments: Sequence[Argument], mesh: DeviceMesh | None, trips: Dim
    ) -> Any:
        loop = self._loops[closure.frame.function][1]
        self._open.append(closure.function)
        if trips != 0:
            first = len(self._ledger.steps)
            arguments = self._iteration(closure, arguments, mesh)
            if (
                isinstance(trips, int)
                and first + (len(self._ledger.steps) - first) * trips <= _MAX_LISTED_STEPS
            ):
                for _ in range(trips - 1):
                    arguments = self._iteration(closure, arguments, mesh)
            else:
                self._ledger.repeat(first, trips)
        self._bindings(loop.header, frame := self._frame(closure, arguments, mesh))
        result = self._sequence(loop.exit, frame)
        self._open.pop()
        return result

    def _iteration(
        self, closure: AbstractClosure, arguments: Sequence[Argument], mesh: DeviceMesh | None
    ) -> Sequence[Argument]:
        """Follows one step of a loop, and gives the arguments of the next."""
        loop, frame = self._loops[closure.frame.function][1], self._frame(closure, arguments, mesh)
        step = takewhile(lambda binding: binding is not loop.tail_call, loop.step.bindings)
        self._bindings([*loop.header, *step], frame)
        following = self._arguments(
            loop.next_arguments, self._sites.of(loop.tail_call, frame.function), frame
        )
        self._ledger.keep(tuple(value for value, _ in following))
        return following

    def _trips(self, closure: AbstractClosure, call: Call, given: Sequence[Argument]) -> "Dim | None":
        """How many steps the callee takes, if it is a loop that counts from a constant."""
        if not isinstance(call.op, GlobalVar) or call.op.name not in self._loops:
            return None
        trips = self._loops[call.op.name][0].trips(call.args)
        return None if trips is None else larger(bound(trips, self._frame(closure, given, None).sizes), 0)

    def _microbatched(
        self,
        binding: Binding,
        call: Call,
        callee: AbstractClosure,
        given: Sequence[Argument],
        caller: CallFrame,
    ) -> Any:
        """Follows one microbatch, task by task, and gives the accumulators."""
        ledger, site, count = self._ledger, self._sites.of(binding, caller.function), call.attrs.microbatches
        frame = self._frame(callee, (Argument(None, INDEX), *given), caller.mesh)
        tasks, stretches = tasks_of(self._module, callee.function), []
        first_allocation = len(ledger.allocations)
        self._open.append(callee.function)
        for task in tasks:
            first = len(ledger.steps)
            self._bindings(task.bindings, frame)
            stretches.append(range(first, len(ledger.steps)))
        self._open.pop()
        results = self._value(callee.function.body.body, site, frame)
        own = slice(first_allocation, len(ledger.allocations))
        # `Sites` would take the call of a task for a helper of its last result.
        sites = [
            Site(frame.function, x.call.var.name, x.call.origin.location) if x.call else site for x in tasks
        ]
        loop = MicrobatchLoop(site, count, call.attrs.schedule, tasks, sites, stretches, own)
        self.microbatch_loops.append(loop)
        ledger.keep(tuple(value for value, _ in given))
        totals = ledger.tensors(site, binding.var.name, "value", caller.type_of(binding.var), caller.mesh)
        gradients, stacked = gradient_results(callee.function), call.attrs.stacked
        names = result_names(callee.function)
        for at, (result, total) in enumerate(zip(results, totals, strict=True)):
            total.name = f"the {'stack' if at in stacked else 'sum'} of {names.get(at, total.name)}"
            total.kind = GRADIENTS if at in gradients else ACTIVATIONS
            accumulate(ledger, loop, result, total, is_stacked=at in stacked)
        ledger.repeat(loop.steps.start, count)
        return totals

    def _define_symbols(self, var: Var, actual: StructInfo, frame: CallFrame) -> None:
        symbols = list(defined_symbols(var.struct_info))
        known = matched_symbols(var.struct_info, actual) if symbols else {}
        for symbol in symbols:
            if symbol not in frame.sizes:
                frame.sizes[symbol] = known.get(symbol, self._assumed.get(symbol.name, symbol))

    def _match(self, var: Var, value: Any, frame: CallFrame) -> None:
        if isinstance(value, Allocation) and value.bytes is None:
            value.bytes = bytes_of(frame.sized(var.struct_info))
        frame.values[var] = value

    def _sequence(self, sequence: SeqExpr, frame: CallFrame) -> Any:
        self._bindings(sequence.bindings, frame)
        return self._value(sequence.body, Site(frame.function, "the result", None), frame)

    def _bindings(self, bindings: Sequence[Binding], frame: CallFrame) -> None:
        for binding in bindings:
            site = self._sites.of(binding, frame.function)
            if isinstance(binding, MatchCast):  # first, since its value may be a call that is sized by them
                self._define_symbols(binding.var, frame.type_of(binding.value), frame)
            if isinstance(binding.value, Call):
                value = self._call(binding, binding.value, site, frame)
            elif isinstance(binding.value, If):
                value = self._branch(binding.value, site, frame)
            else:
                value = self._value(binding.value, site, frame)
            if isinstance(binding, MatchCast):
                self._match(binding.var, value, frame)
            frame.values[binding.var] = value

    def _arguments(self, exprs: Sequence[Expr], site: Site, frame: CallFrame) -> tuple[Argument, ...]:
        return tuple([Argument(self._value(arg, site, frame), frame.type_of(arg)) for arg in exprs])

    def _value(self, expr: Expr, site: Site, frame: CallFrame) -> Any:
        match expr:
            case Var():
                return frame.value_of(expr)
            case Constant():
                return self._ledger.constant(site, expr, frame.mesh)
            case Tuple():
                return tuple(self._value(field, site, frame) for field in expr.fields)
            case TupleGetItem():
                fields = self._value(expr.tuple_value, site, frame)
                return fields[expr.index] if isinstance(fields, tuple) else None
            case Function():
                return AbstractClosure(expr, frame)
            case GlobalVar() if isinstance(function := self._module[expr], Function):
                return AbstractClosure(function, CallFrame(expr.name))
        return None

    def _branch(self, choice: If, site: Site, frame: CallFrame) -> Any:
        arms = choice.true_branch, choice.false_branch
        if (holds := _known_truth(choice.cond, frame)) is not None:
            return self._sequence(arms[not holds], frame.nested())
        self._ledger.note(site, "which branch runs is not known, so both are counted")
        self._ledger.keep(self._value(choice.cond, site, frame))
        results = []
        for arm in arms:
            results.append(self._sequence(arm, frame.nested()))
            self._ledger.keep(results[-1])
        return self._ledger.either(site, *results)

    def _call(self, binding: Binding, call: Call, site: Site, frame: CallFrame) -> Any:
        op, mesh, given = call.op, frame.mesh, self._arguments(call.args, site, frame)
        callee = self._value(op, site, frame) if isinstance(op, Expr) else None
        if op in _CALLS_WITH_A_TUPLE:
            callee, (packed, types) = given[0].value, given[1]
            given = tuple(map(Argument, packed, getattr(types, "fields", ())))
        if not isinstance(callee, AbstractClosure):
            return self._charges.call(binding, call, given, site, frame)
        if op is calls.make_closure:
            return replace(callee, last=(*given, *callee.last))
        if op is call_per_device:
            mesh = call.attrs.device_mesh
            if callee.function not in self._distinct:
                placed = (struct_info for _, struct_info in given)
                self._distinct[callee.function] = distinct_shards(callee.function, placed, mesh)
            callee = replace(callee, frame=replace(callee.frame, distinct=self._distinct[callee.function]))
            given = tuple(Argument(value, block_type(struct_info)) for value, struct_info in given)
            for allocation in flatten(tuple(value for value, _ in given), Allocation):
                allocation.bring_to(mesh)
        if callee.function in self._open:
            self._ledger.note(site, "the depth of the recursion is not known, so its body is counted once")
            self._ledger.keep(tuple(value for value, _ in given))
            return self._ledger.tensors(site, binding.var.name, "value", frame.type_of(binding.var), mesh)
        first = len(self._ledger.steps)
        if op is call_microbatched:
            result = self._microbatched(binding, call, callee, given, frame)
        else:
            result = self._follow(binding, call, callee, given, mesh)
        self._ledger.calls.append(CallSpan(site, range(first, len(self._ledger.steps))))
        return result

    def _follow(
        self,
        binding: Binding,
        call: Call,
        callee: AbstractClosure,
        given: Sequence[Argument],
        mesh: DeviceMesh | None,
    ) -> Any:
        # A per-device function holds bindings of any phase, each with an origin of its own.
        op, outer = call.op, self._charges.is_recomputing
        self._charges.is_recomputing |= op is not call_per_device and phase_of(binding.origin) == "recomputed"
        if (trips := self._trips(callee, call, given)) is not None:
            result = self._loop(callee, given, mesh, trips)
        elif isinstance(op, GlobalVar):
            result = self._call_by_name(op.name, given, mesh)
        else:
            result = self._enter(callee, given, mesh)
        self._charges.is_recomputing = outer
        return result

    def _call_by_name(self, name: str, given: Sequence[Argument], mesh: DeviceMesh | None) -> Any:
        name, twin = self._summaries.original_of(name)
        function = self._module[name]
        assert isinstance(function, Function)

        def follow(ledger: Ledger, arguments: Sequence[Argument]) -> Any:
            outer, self._charges.ledger = self._ledger, ledger
            result = self._enter(AbstractClosure(function, CallFrame(name)), arguments, mesh)
            self._charges.ledger = outer
            return result

        context = mesh, self._charges.is_recomputing
        return self._summaries.call(self._ledger, name, twin, given, context, follow)


def _known_truth(condition: Expr, frame: CallFrame) -> bool | None:
    if isinstance(condition, Constant):
        return bool(condition.data)
    (leaf,) = leaves(frame.type_of(condition))
    sizes = None if tensor_of(leaf) else sizes_of(leaf)
    return bool(evaluate(sizes[0], {})) if sizes and not list(symbols_in(sizes[0])) else None
