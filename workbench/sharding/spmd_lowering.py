"""SPMD lowering: from DTensors to the per-device program, with every collective explicit.

A function keeps its signature of global tensors. Each region of consecutive bindings on one mesh is outlined
into a private function of local shards, which `R.dist.call_per_device` runs on every device, as `shard_map`
does. Branches, calls, casts and host operators stay between the regions.
"""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from typing import Any

from workbench.analysis import reachable, typed_values, uses
from workbench.analysis.liveness import Liveness
from workbench.analysis.lowered import killed_variable
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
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
    tensor_of,
)
from workbench.ir.relations import mentioned, restrict
from workbench.ops import Operator
from workbench.ops.per_device import call_per_device
from workbench.sharding.call_partitioner import Recipe
from workbench.sharding.deferred_reductions import defer_reductions
from workbench.sharding.propagation import propagate
from workbench.sharding.reduce_dtypes import reduce_dtypes
from workbench.sharding.shards import Cause
from workbench.sharding.spmd_boundaries import BoundaryResharder
from workbench.sharding.spmd_partitioner import PASS_NAME, SpmdPartitioner, mesh_of
from workbench.sharding.strategy import typical_elements
from workbench.sharding.twins import Twin, twins_in

MAX_REGION_BINDINGS = 1000
"""A per-device function is one XLA program, and compile time grows steeply not far beyond this."""


@dataclass(frozen=True, slots=True)
class Lowered:
    module: IRModule
    causes: dict[Var, Cause]
    """The cause of each collective that the lowering inserted, by its variable."""
    twins: dict[str, Twin] = field(default_factory=dict)
    """The functions that were not lowered. The body of each only names the function that stands for it."""
    outlined_from: dict[str, str] = field(default_factory=dict)
    """For each per-device function, the function that it is a part of."""


def lower(module: IRModule, *, to_plan: bool = False) -> Lowered:
    """Annotations are propagated first. A module that is lowered already comes back as it is.

    A module `to_plan` need not run, so its private functions that differ only in their mesh are lowered once.
    """
    propagated = propagate(module, only_annotated=True)
    if not any(map(_has_dtensors, propagated.relax_functions().values())):
        return Lowered(propagated, {})
    lowering = _SpmdLowering(defer_reductions(propagated), to_plan)
    lowered = _without_replaced_kernels(module, lowering.lowered_module())
    return Lowered(lowered, lowering.causes, lowering.twins, lowering.outlined_from)


def per_device(module: IRModule) -> IRModule:
    """The lowered module, which also keeps the global kernels that lowering has replaced."""
    lowered = lower(module).module
    return module if lowered is module else module.with_functions(lowered.functions)


def _has_dtensors(function: Function) -> bool:
    parts = (leaf for value in typed_values(function) for leaf in leaves(value.struct_info))
    return any(isinstance(leaf, DTensorStructInfo) for leaf in parts)


def _without_replaced_kernels(original: IRModule, lowered: IRModule) -> IRModule:
    """Drop the private global kernels that are unused only because local kernels have replaced them."""
    kernels = {name for name in lowered if isinstance(lowered[name], PrimFunc) and lowered[name].is_private}
    if lowered is original or not kernels:
        return lowered
    idle = set(original).difference(reachable(original, original.relax_functions()))
    replaced = kernels.difference(idle, reachable(lowered, lowered.relax_functions()))
    kept = {name: function for name, function in lowered.functions.items() if name not in replaced}
    return IRModule(kept, lowered.attrs, lowered.global_infos)


class _SpmdLowering:
    def __init__(self, module: IRModule, to_plan: bool) -> None:
        self._original, self._rewriter = module, Rewriter(module)
        self._name, self._reduce_dtypes = "", reduce_dtypes(module)
        self._recipes: dict[Hashable, Recipe] = {}
        self.causes: dict[Var, Cause] = {}
        self.outlined_from: dict[str, str] = {}
        self.twins = twins_in(module, self._reduce_dtypes) if to_plan else {}

    def lowered_module(self) -> IRModule:
        functions = self._rewriter.module.functions
        for name, function in self._original.relax_functions().items():
            if name in self.twins:
                original = self._original.get_global_var(self.twins[name].original)
                functions[name] = replace(function, body=SeqExpr((), original, function.ret_struct_info))
            elif _has_dtensors(function):
                self._name = name
                functions[name] = self._function(function)
        return self._original if functions == self._original.functions else self._rewriter.module.finish()

    def _function(self, function: Function) -> Function:
        body = self._scope(function.body, function.ret_struct_info)
        return function if body is function.body else replace(function, body=body)

    def _scope(self, scope: SeqExpr, stated: StructInfo) -> SeqExpr:
        boundaries = BoundaryResharder()
        for binding in scope.bindings:
            # A killed DTensor would have to leave its per-device function, even as a partial sum.
            if not isinstance(getattr(killed_variable(binding), "struct_info", None), DTensorStructInfo):
                boundaries.add(self._with_scopes_lowered(binding))
        result = boundaries.result(scope.body, stated)
        # Not `Liveness`: a region with no live result is dropped, and its uses then keep nothing alive.
        live: set[Any] = set(uses(result))
        regions = []
        for mesh, region in reversed(list(_regions(boundaries.bindings, boundaries.meshes))):
            regions.append(region if mesh is None else self._outlined(mesh, region, live))
            live.update(use for binding in regions[-1] for use in uses(binding))
        bindings = [binding for region in reversed(regions) for binding in region]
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

    def _outlined(self, mesh: DeviceMesh, region: list[Binding], live: set[Any]) -> list[Binding]:
        """The bindings that replace a region: its per-device call, and the results that are `live` after."""
        outputs = [binding for binding in region if binding.var in live]
        if not outputs:
            return []
        rewriter, reduce_dtype = self._rewriter, self._reduce_dtypes[self._name]
        partitioner = SpmdPartitioner(
            self._original, rewriter.module, rewriter.add_function, mesh, reduce_dtype, self._recipes
        )
        function = partitioner.partition(region, outputs)
        self.causes.update(partitioner.causes)
        callee = self._rewriter.add_function(f"{self._name}_per_device", function, share=False)
        self.outlined_from[callee.name] = self._name
        types = [binding.var.struct_info for binding in outputs]
        stated = types[0] if len(types) == 1 else TupleStructInfo(types)
        call = call_per_device.call(callee, Tuple(tuple(partitioner.args)), stated, mesh)
        if len(outputs) == 1:
            return [_successor(outputs[0], call)]
        results = Var("results", stated)
        return [
            Binding(results, call, Origin.helping(PASS_NAME, outputs[-1].origin)),
            *(_successor(binding, TupleGetItem(results, index)) for index, binding in enumerate(outputs)),
        ]


def _successor(binding: Binding, value: Expr) -> Binding:
    return Binding(binding.var, value, Origin.derived(PASS_NAME, binding.origin))


def _regions(
    bindings: Sequence[Binding], meshes: Mapping[Binding, DeviceMesh]
) -> Iterator[tuple[DeviceMesh | None, list[Binding]]]:
    """Group consecutive bindings by mesh. Those that are not to be partitioned come with None."""
    for mesh, neighbours in groupby(bindings, lambda binding: meshes.get(binding) or mesh_of(binding)):
        for region in _of_bounded_length(list(neighbours)):
            work = (isinstance(b.value, Call) or b.value.struct_info != b.var.struct_info for b in region)
            yield mesh if any(work) else None, region


def _of_bounded_length(bindings: list[Binding]) -> Iterator[list[Binding]]:
    """A long run is cut where least is live, since what crosses a cut is stored even if it would have fused.

    No region starts with a collective: the local view types its partial operand as if it were reduced.
    """
    start = 0
    if len(bindings) > MAX_REGION_BINDINGS:
        live = _live_elements(bindings)
        while len(bindings) - start > MAX_REGION_BINDINGS:
            cuts = range(start + MAX_REGION_BINDINGS, start + MAX_REGION_BINDINGS * 3 // 4, -1)
            stop = min(cuts, key=lambda at: (_is_collective(bindings[at]), live[at]))
            yield bindings[start:stop]
            start = stop
    yield bindings[start:]


def _live_elements(bindings: Sequence[Binding]) -> list[int]:
    """Before each binding: the size of the earlier results that it or a later one reads."""
    ends, changes = Liveness(bindings, Tuple(())).ends, [0] * (len(bindings) + 1)
    for position, binding in enumerate(bindings):
        size = sum(typical_elements(x) for x in map(tensor_of, leaves(binding.var.struct_info)) if x)
        changes[position + 1] += size
        changes[int(ends[binding.var]) + 1] -= size
    return list(accumulate(changes))


def _is_collective(binding: Binding) -> bool:
    op = binding.value.op if isinstance(binding.value, Call) else None
    return isinstance(op, Operator) and bool(op.collective)


def in_users_names(error: WorkbenchError, given: IRModule, lowered: IRModule) -> WorkbenchError:
    """Rewrite an error from the lowered module so that it uses the names of the `given` one.

    Lowering derives each new name from an old one, as in `x_gathered`, `y_partial` and `matmul_local`.
    """
    known = _names(given)
    made = _names(lowered) - known

    def original(name: str) -> str:
        stems = (stem for stem in known if name in made and name.startswith(f"{stem}_"))
        return max(stems, key=len, default=name)

    error.message = re.sub(r"\w+", lambda word: original(word[0]), error.message)
    error.args, error.binding = (error.message,), error.binding and original(error.binding)
    return error


def _names(module: IRModule) -> set[str]:
    values = (value for function in module.relax_functions().values() for value in typed_values(function))
    return {*module, *(value.name for value in values if isinstance(value, Var))}
