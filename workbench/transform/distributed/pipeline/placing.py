"""Moving a pipeline's work to the meshes of its stages.

Tasks say which stage they belong to. Everything else, such as the weights and their optimizer, follows the
largest tensor that it shares with something that has a stage, so only small tensors are sent between stages.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import count

from workbench.analysis import uses
from workbench.analysis.kernel_calls import tuple_fields
from workbench.builder import Rewriter
from workbench.builder.substitution import Copier, builder_like
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Function,
    GlobalVar,
    IRModule,
    MatchCast,
    Origin,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
    leaves,
)
from workbench.ir.relations import relink
from workbench.ops import Operator
from workbench.ops.microbatches import INDEX, call_microbatched, direct_callee
from workbench.ops.placement import redistribute
from workbench.sharding.schedules import STAGE
from workbench.sharding.trees import map_fields
from workbench.transform.distributed.pipeline.assignment import new_symbols
from workbench.transform.distributed.pipeline.cuts import elements_in
from workbench.transform.functions.arguments import relax_function


class Placer:
    def __init__(self, module: IRModule, meshes: Sequence[DeviceMesh]) -> None:
        self.original, self.meshes, self._rewriter = module, meshes, Rewriter(module)
        self.module = self._rewriter.module
        self._copies: dict[tuple[str, int], str] = {}
        self.arguments: dict[str, list[tuple[int, int]]] = {}
        """For each new parameter of a loop's body: the position of its old argument, and its stage."""

    def placed(self, name: str) -> IRModule:
        function = relax_function(self.original, name)
        self.module.functions[name] = _AcrossStages(self, function, self._stages(function)).copy()
        return self.module.finish()

    def task_stage(self, binding: Binding) -> int | None:
        callee = direct_callee(binding.value)
        return self.original[callee].attrs.get(STAGE) if callee else None

    def _stages(self, function: Function) -> dict[Var, int]:
        pinned: dict[Var, int] = {}
        loops: dict[Expr, list[int]] = {}
        for binding in function.body.bindings:
            match binding.value:
                case TupleGetItem(tuple_value=packed, index=index) if packed in loops:
                    pinned[binding.var] = loops[packed][index]
                case TupleGetItem(tuple_value=Var() as packed) if packed in pinned:
                    pinned[binding.var] = pinned[packed]
                case Call(op=op, args=[GlobalVar(name=name), Tuple(fields=args)]) if op is call_microbatched:
                    loops[binding.var] = self._place_loop_body(name)
                    for position, stage in reversed(self.arguments[name]):
                        if isinstance(arg := args[position], Var):
                            pinned[arg] = stage
                case _ if (own := self.task_stage(binding)) is not None:
                    pinned[binding.var] = own
        return _flooded(function, pinned)

    def _place_loop_body(self, name: str) -> list[int]:
        """Returns the stage of each result."""
        function = relax_function(self.original, name)
        body = _LoopBody(self, function, self._stages(function))
        self.module.functions[name] = placed = body.copy()
        self.arguments[name] = body.arguments
        results = leaves(placed.ret_struct_info)
        return [self.meshes.index(getattr(result, "mesh", self.meshes[0])) for result in results]

    def on_stage(self, name: str, stage: int) -> GlobalVar:
        """The stage's own copy of a function. Kernels name no mesh, so the stages share them."""
        function = self.original[name]
        if not isinstance(function, Function):
            return self.module.global_var(name)
        if (name, stage) not in self._copies:
            is_task = STAGE in function.attrs
            own = (
                name
                if is_task
                else self._rewriter.add_function(f"{name}_stage{stage}", function, share=False).name
            )
            self._copies[name, stage], copier = own, _OnStage(self, function, stage)
            # It may call itself.
            self.module.declared[own] = GlobalVar(own, copier.struct_info(function.struct_info))
            copier.parameters(function)
            self.module.define(own, copier.finish(function).without_attr("global_symbol"))
        return self.module.global_var(self._copies[name, stage])


def _flooded(function: Function, pinned: dict[Var, int]) -> dict[Var, int]:
    """A stage for each variable, spread from the `pinned` ones along the largest tensors first."""
    links: defaultdict[Var, list[tuple[int, Var]]] = defaultdict(list)
    loops = {b.var for b in function.body.bindings if getattr(b.value, "op", None) is call_microbatched}
    for binding in function.body.bindings:
        for use in uses(binding):
            if isinstance(use, Var) and loops.isdisjoint((use, binding.var)):
                # A tuple of results may hold tensors of all stages, and says nothing about any.
                size = -1 if isinstance(binding.value, Tuple) else elements_in(use.struct_info)
                links[use].append((size, binding.var))
                links[binding.var].append((size, use))
    stages, order = dict(pinned), count()
    queue = [(-size, stage, next(order), var) for at, stage in pinned.items() for size, var in links[at]]
    heapq.heapify(queue)
    while queue:
        _, stage, _, var = heapq.heappop(queue)
        if var not in stages:
            stages[var] = stage
            for size, neighbour in links[var]:
                heapq.heappush(queue, (-size, stage, next(order), neighbour))
    return stages


class _OnStage(Copier):
    """Copies bindings to the mesh of one stage."""

    def __init__(self, placer: Placer, function: Function, stage: int) -> None:
        super().__init__(builder_like(function, placer.module), {})
        self.placer, self.stage = placer, stage

    def value(self, binding: Binding) -> Expr:
        """No tensor is split along the stages, so a call keeps its placements and need not be inferred."""
        copy = super().value(binding)
        if isinstance(copy, Call) and isinstance(copy.op, Operator):
            return copy.known_to_give(self.struct_info(binding.value.struct_info))
        return copy

    def struct_info(self, struct_info: StructInfo) -> StructInfo:
        mesh = self.placer.meshes[self.stage]
        return relink(
            super().struct_info(struct_info),
            lambda shape: shape,
            lambda info: mesh if isinstance(info, DeviceMesh) else info,
        )

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Constant):
            return expr.retyped(self.struct_info(expr.struct_info))
        if isinstance(expr, GlobalVar):
            return self.placer.on_stage(expr.name, self.stage)
        copy = super().expr(expr)
        if isinstance(copy, Call) and "device_mesh" in copy.attrs:
            return replace(copy, attrs=copy.attrs.updated({"device_mesh": self.placer.meshes[self.stage]}))
        return copy


class _AcrossStages(_OnStage):
    """Copies each binding to its own stage, and sends it the operands that are on another."""

    def __init__(self, placer: Placer, function: Function, stages: dict[Var, int]) -> None:
        super().__init__(placer, function, 0)
        self._function, self._stages = function, stages
        self._received: dict[tuple[Expr, int], Expr] = {}

    def copy(self) -> Function:
        for param in self._function.params:
            self.stage = self._stages.get(param, 0)
            self.values[param] = self.builder.adopt_param(Var(param.name, self._param_type(param)))
        for stage, bindings in self._runs():
            self.stage = stage
            # The sends come first, so that a stage's bindings stay together, as one per-device program.
            for binding in bindings:
                self._operands(binding)
            for binding in bindings:
                operands = self._operands(binding)
                homes = {use: self.values[use] for use in operands}
                self.values.update(operands)
                self.binding(binding)
                self.values.update(homes)
        self.builder.set_result(self.expr(self._function.body.body))
        return self.builder.finish()

    def _runs(self) -> list[tuple[int, list[Binding]]]:
        """The bindings in as few runs on one stage as their dependences allow. Tasks keep their order."""
        turns: dict[Hashable, tuple[int, int]] = {}
        runs: defaultdict[tuple[int, int], list[Binding]] = defaultdict(list)
        for binding in self._function.body.bindings:
            stage = self._stages.get(binding.var, 0)
            chain = [] if self.placer.task_stage(binding) is None else ["tasks"]
            earlier = (turns[use] for use in (*uses(binding), *chain) if use in turns)
            turn = max((at + (other != stage) for at, other in earlier), default=0), stage
            turns.update(dict.fromkeys((binding.var, *new_symbols(binding), *chain), turn))
            runs[turn].append(binding)
        return [(stage, runs[turn, stage]) for turn, stage in sorted(runs)]

    def _param_type(self, param: Var) -> StructInfo:
        return self.struct_info(param.struct_info)

    def _operands(self, binding: Binding) -> dict[Var, Expr]:
        """The copies on the current stage of those operands that exist yet, if the binding needs them."""
        value = binding.value
        only_packs = isinstance(value, Var | Tuple | TupleGetItem) and not isinstance(binding, MatchCast)
        if only_packs or getattr(value, "op", None) is call_microbatched:
            return {}
        self.builder.origin = Origin.helping("Pipeline", binding.origin)
        operands = (use for use in uses(binding) if isinstance(use, Var) and use in self.values)
        return {use: self._here(self.values[use]) for use in operands}

    def value(self, binding: Binding) -> Expr:
        call = binding.value
        if not isinstance(call, Call) or call.op is not call_microbatched:
            return super().value(binding)
        callee, args = call.args
        assert isinstance(callee, GlobalVar)
        given, sent = tuple_fields(args), []
        self.builder.origin = Origin.helping("Pipeline", binding.origin)
        own = self.stage
        for position, stage in self.placer.arguments[callee.name]:
            self.stage = stage
            sent.append(self._here(self.expr(given[position])))
        self.stage = own
        return replace(call, args=(self.placer.module.global_var(callee.name), Tuple(tuple(sent))))

    def _here(self, value: Expr) -> Expr:
        """`value` on the current stage."""
        mesh, leaf_types = self.placer.meshes[self.stage], leaves(value.struct_info)
        if all(leaf.mesh == mesh for leaf in leaf_types if isinstance(leaf, DTensorStructInfo)):
            return value
        if (value, self.stage) not in self._received:
            self._received[value, self.stage] = self._fetched(value)
        return self._received[value, self.stage]

    def _fetched(self, value: Expr) -> Expr:
        if not isinstance(stated := value.struct_info, DTensorStructInfo):
            return self.builder.atom(map_fields(value, lambda _, field: self._here(field)))
        name, mesh = getattr(value, "name", "value"), self.placer.meshes[self.stage]
        # The send belongs to what is sent: its user may be a task, which stands for a whole chunk.
        made = self.builder.visible.get(value) if isinstance(value, Var) else None
        origin = Origin.helping("Pipeline", made.origin) if made else self.builder.origin
        self.builder.origin = replace(origin, reason=f"stage {self.stage} needs `{name}`")
        return self.builder.emit(redistribute.call(value, mesh, stated.placement), f"{name}_sent")


class _LoopBody(_AcrossStages):
    """A stage that needs another's parameter gets one of its own, so that it is sent only once a step."""

    def __init__(self, placer: Placer, function: Function, stages: dict[Var, int]) -> None:
        super().__init__(placer, function, stages)
        self.arguments = [(at, stages.get(param, 0)) for at, param in enumerate(function.params[1:])]

    def _param_type(self, param: Var) -> StructInfo:
        """The index is a plain tensor, which every stage has without a send."""
        return INDEX if param is self._function.params[0] else super()._param_type(param)

    def _fetched(self, value: Expr) -> Expr:
        if not isinstance(value, Var) or not self.builder.has_param(value):
            return super()._fetched(value)
        self.arguments.append((self.builder.params.index(value) - 1, self.stage))
        return self.builder.add_param(f"{value.name}_stage{self.stage}", self.struct_info(value.struct_info))
