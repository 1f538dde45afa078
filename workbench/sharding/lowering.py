"""From DTensors to what each device runs.

A function keeps its signature of whole tensors. Each run of its bindings that stays on one mesh becomes a
private function of plain tensors and explicit collectives, which `R.dist.call_per_device` runs on every
device. Branches, calls, casts and whatever needs the host stay between those runs.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from workbench.analysis import reachable, typed_values, uses
from workbench.analysis.lowered import victim_of
from workbench.builder import Rewriter
from workbench.ir import (
    Binding,
    BindingBlock,
    Call,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Function,
    If,
    IRModule,
    Origin,
    PrimFunc,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
)
from workbench.ir.relations import mentioned, restrict
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device
from workbench.sharding.blocks import Cause
from workbench.sharding.boundaries import Boundaries
from workbench.sharding.kernel_epilogues import split_epilogues
from workbench.sharding.propagation import propagate
from workbench.sharding.region import PASS_NAME, Region, mesh_of

MAX_REGION_BINDINGS = 1000
"""A per-device function is compiled whole, and XLA's time grows steeply not far beyond this."""


@dataclass(frozen=True, slots=True)
class Lowered:
    module: IRModule
    causes: dict[Var, Cause]
    """For the variable of each collective that the lowering made."""


def lower(module: IRModule) -> Lowered:
    """Annotations are propagated first. A module that is lowered already comes back as it is."""
    propagated = propagate(module, only_annotated=True)
    if not any(map(_has_dtensors, propagated.relax_functions().values())):
        return Lowered(propagated, {})
    lowering = _Lowering(split_epilogues(propagated))
    return Lowered(_without_replaced_kernels(module, lowering.lowered_module()), lowering.causes)


def _has_dtensors(function: Function) -> bool:
    parts = (leaf for value in typed_values(function) for leaf in leaves(value.struct_info))
    return any(isinstance(leaf, DTensorStructInfo) for leaf in parts)


def _without_replaced_kernels(original: IRModule, lowered: IRModule) -> IRModule:
    """Drop the private kernels of whole tensors that only their local forms have made unused."""
    kernels = {name for name in lowered if isinstance(lowered[name], PrimFunc) and lowered[name].is_private}
    if lowered is original or not kernels:
        return lowered
    idle = set(original).difference(reachable(original, original.relax_functions()))
    replaced = kernels.difference(idle, reachable(lowered, lowered.relax_functions()))
    kept = {name: function for name, function in lowered.functions.items() if name not in replaced}
    return IRModule(kept, lowered.attrs, lowered.global_infos)


class _Lowering:
    def __init__(self, module: IRModule) -> None:
        self._original, self._rewriter = module, Rewriter(module)
        self._name = ""
        self.causes: dict[Var, Cause] = {}

    def lowered_module(self) -> IRModule:
        functions = self._rewriter.module.functions
        for name, function in self._original.relax_functions().items():
            if _has_dtensors(function):
                self._name = name
                functions[name] = self._function(function)
        return self._original if functions == self._original.functions else self._rewriter.module.finish()

    def _function(self, function: Function) -> Function:
        body = self._scope(function.body, function.ret_struct_info)
        return function if body is function.body else replace(function, body=body)

    def _scope(self, scope: SeqExpr, stated: StructInfo) -> SeqExpr:
        boundaries = Boundaries()
        for binding in scope.bindings:
            # A killed DTensor would have to leave its per-device function, even as a partial sum.
            if not isinstance(getattr(victim_of(binding), "struct_info", None), DTensorStructInfo):
                boundaries.add(self._with_scopes_lowered(binding))
        result = boundaries.result(scope.body, stated)
        needed: set[Any] = set(uses(result))
        runs = []
        for mesh, run in reversed(list(_runs(boundaries.bindings))):
            runs.append(run if mesh is None else self._outlined(mesh, run, needed))
            needed.update(use for binding in runs[-1] for use in uses(binding))
        bindings = [binding for run in reversed(runs) for binding in run]
        if bindings == scope.bindings and result is scope.body:
            return scope
        outward = restrict(result.struct_info, set(mentioned(scope.struct_info)))
        return SeqExpr((BindingBlock(tuple(bindings)),) if bindings else (), result, outward)

    def _with_scopes_lowered(self, binding: Binding) -> Binding:
        value: Expr = binding.value
        if isinstance(value, Function):
            value = self._function(value)
        elif isinstance(value, If):
            arms = value.true_branch, value.false_branch
            lowered = tuple(self._scope(arm, binding.var.struct_info) for arm in arms)
            value = value if lowered == arms else If(value.cond, *lowered)
        return binding if value is binding.value else replace(binding, value=value)

    def _outlined(self, mesh: DeviceMesh, run: list[Binding], needed: set[Any]) -> list[Binding]:
        """The call of a run's per-device function, and the variables that are used after it."""
        outputs = [binding for binding in run if binding.var in needed]
        if not outputs:
            return []
        region = Region(self._original, self._rewriter.module, self._rewriter.add_function, mesh)
        function = region.lower(run, outputs)
        self.causes.update(region.causes)
        callee = self._rewriter.add_function(f"{self._name}_per_device", function, share=False)
        types = [binding.var.struct_info for binding in outputs]
        stated = types[0] if len(types) == 1 else TupleStructInfo(types)
        call = call_per_device.call(callee, Tuple(tuple(region.args)), stated, mesh)
        if len(outputs) == 1:
            return [_successor(outputs[0], call)]
        results = Var("results", stated)
        return [
            Binding(results, call, Origin.helping(PASS_NAME, outputs[-1].origin)),
            *(_successor(binding, TupleGetItem(results, index)) for index, binding in enumerate(outputs)),
        ]


def _successor(binding: Binding, value: Expr) -> Binding:
    return Binding(binding.var, value, Origin.derived(PASS_NAME, binding.origin))


def _runs(bindings: Sequence[Binding]) -> Iterator[tuple[DeviceMesh | None, list[Binding]]]:
    """Neighbours on one mesh, or under None those that stay whole."""
    for mesh, neighbours in groupby(bindings, mesh_of):
        for run in _of_bounded_length(neighbours):
            does_work = any(
                isinstance(b.value, Call) or b.value.struct_info != b.var.struct_info for b in run
            )
            yield mesh if does_work else None, run


def _of_bounded_length(bindings: Iterator[Binding]) -> list[list[Binding]]:
    """Never cut before a collective: in the local view, its operand is typed as if it were reduced."""
    runs: list[list[Binding]] = [[]]
    for binding in bindings:
        op = binding.value.op if isinstance(binding.value, Call) else None
        if len(runs[-1]) >= MAX_REGION_BINDINGS and not (isinstance(op, Operator) and op.collective):
            runs.append([])
        runs[-1].append(binding)
    return runs
