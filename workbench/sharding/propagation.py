"""From a few annotations to a function of DTensors, with a visible `redistribute` at each conflict."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

from workbench.analysis import subexpressions, typed_values
from workbench.analysis.lowered import has_explicit_memory
from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Function,
    IRModule,
    MatchCast,
    Placement,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops.factors import Labels
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.sharding.graph import Edge, Graph, Tensor
from workbench.sharding.solver import choose, solve

Layout = tuple[DeviceMesh, Placement]


def propagate(module: IRModule, *, only_annotated: bool = False) -> IRModule:
    """Shard each function that has an annotation or, unless `only_annotated`, a DTensor."""

    def is_annotated(function: Function) -> bool:
        return any(
            isinstance(part, Call) and part.op is annotate_sharding for part in subexpressions(function)
        )

    def has_dtensor(function: Function) -> bool:
        parts = (leaf for value in typed_values(function) for leaf in leaves(value.struct_info))
        return not only_annotated and any(isinstance(leaf, DTensorStructInfo) for leaf in parts)

    chosen = {f for f in module.relax_functions().values() if is_annotated(f) or has_dtensor(f)}
    lowered = {function for function in chosen if has_explicit_memory(module, function)}
    if lowered and not only_annotated:
        raise WorkbenchError("the module's memory is explicit already. Shard it before CallTIRRewrite.")
    chosen -= lowered
    return _Sharder(module, chosen).rewrite_module() if chosen else module


class _Sharder(Rewriter):
    def __init__(self, module: IRModule, chosen: set[Function]) -> None:
        super().__init__(module)
        self.pass_name = "PropagateSharding"
        self._functions = chosen
        self._graph: Graph | None = None
        self._constants: dict[Constant, Constant] = {}
        self._moved: dict[tuple[Expr, Layout], Var] = {}
        self._chosen_types: dict[Binding, StructInfo] = {}
        """For each call of an operator, the struct info that was chosen for it."""

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        if bound_to is None:
            self._graph, self._constants = Graph(function) if function in self._functions else None, {}
            if self._graph:
                solve(self._graph)
        return super().rewrite_function(function, bound_to)

    def rewrite_param(self, param: Var) -> StructInfo:
        return self._solved(param)

    def rewrite_result(self, result: Expr) -> Expr:
        return self._operand(result)

    def rewrite_return_type(self, function: Function) -> StructInfo | None:
        is_laid_out = any(isinstance(leaf, DTensorStructInfo) for leaf in leaves(function.ret_struct_info))
        return super().rewrite_return_type(function) if is_laid_out or not self._graph else None

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        if binding in self._chosen_types:
            return self._chosen_types[binding]
        stated = super().rewrite_annotation(binding, value)
        if stated is None or not self._graph:
            return stated
        return _laid_out(stated, map(_layout_of, filter(tensor_of, leaves(value.struct_info))))

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        value = binding.value
        if self._graph is None:
            return value
        if isinstance(value, Constant | Tuple):
            return self._operand(value)
        if isinstance(value, Call) and value.op is annotate_sharding:
            given, wanted = self._operand(value.args[0]), (value.attrs.device_mesh, value.attrs.placement)
            if _layout_of(given.struct_info) != wanted or isinstance(binding, MatchCast):
                return redistribute.call(given, *wanted)
            self.replace_uses(binding.var, given)
            return None
        if isinstance(value, Call) and binding in self._graph.edges:
            return self._shard_call(binding, value, self._graph.edges[binding])
        return value

    def _shard_call(self, binding: Binding, call: Call, edge: Edge) -> Expr:
        assert edge.mesh is not None
        mesh, factors = edge.mesh, edge.factors
        operands = self._operand(Tuple(call.args))
        layouts = [_layout_of(leaf) for leaf in leaves(operands.struct_info) if tensor_of(leaf)]
        chosen = _factors_to_split(edge, layouts)

        def needed(layout: Layout | None, labels: Labels) -> Layout | None:
            """A replica serves for any split. A split of another factor does not."""
            if layout is None:
                return None
            splits = [dim is not None for dim in layout[1]] if layout[0] == mesh else [True] * len(mesh.shape)
            return mesh, Placement(
                _dim_of(chosen.get(axis), labels) if split else None for axis, split in enumerate(splits)
            )

        moved = self._move(operands, map(needed, layouts, factors.operands or [()] * len(layouts)))
        assert isinstance(moved, Tuple)
        # Along a mesh axis that splits no operand, each device can keep any part of the result for free.
        natural = [
            (
                mesh,
                Placement(
                    _dim_of(chosen[a], labels) if a in chosen else _split(result, mesh, a)
                    for a in range(len(mesh.shape))
                ),
            )
            for result, labels in zip(edge.results, factors.results or [()] * len(edge.results), strict=True)
        ]
        sharded, result = replace(call, args=moved.fields), _laid_out(binding.var.struct_info, iter(natural))
        wanted = edge.results[0].mesh, edge.results[0].placement
        if natural[0] == wanted or not tensor_of(result) or isinstance(binding, MatchCast):
            self._chosen_types[binding] = result
            return sharded
        computed = self.builder.emit(sharded, f"{binding.var.name}_computed", result)
        return redistribute.call(computed, *wanted)

    def _move(self, operand: Expr, layouts: Iterator[Layout | None]) -> Expr:
        if isinstance(operand, Tuple):
            return Tuple(tuple(self._move(item, layouts) for item in operand.fields))
        if isinstance(struct_info := operand.struct_info, TupleStructInfo):
            fields = Tuple(
                tuple(self.builder.atom(operand[index]) for index in range(len(struct_info.fields)))
            )
            return self._move(fields, layouts)
        wanted = next(layouts) if tensor_of(struct_info) else None
        if wanted is None or wanted == _layout_of(struct_info):
            return operand
        if self._moved.get((operand, wanted)) not in self.builder.visible:
            name = f"{operand.name}_moved" if isinstance(operand, Var) else ""
            self._moved[operand, wanted] = self.builder.emit(redistribute.call(operand, *wanted), name)
        return self._moved[operand, wanted]

    def _operand(self, expr: Expr) -> Expr:
        """An operand of the new function, with its constants laid out."""
        if isinstance(expr, Tuple):
            fields = tuple(map(self._operand, expr.fields))
            return expr if fields == expr.fields else Tuple(fields)
        if isinstance(expr, Constant) and expr not in self._constants:
            struct_info = self._solved(expr)
            self._constants[expr] = expr if struct_info == expr.struct_info else expr.retyped(struct_info)
        return self._constants[expr] if isinstance(expr, Constant) else self.builder.normalize(expr)

    def _solved(self, expr: Var | Constant) -> StructInfo:
        tensors = self._graph.held_by(expr) if self._graph else []
        return _laid_out(
            expr.struct_info, ((tensor.mesh, tensor.placement) for tensor in tensors if tensor.mesh)
        )


def _factors_to_split(edge: Edge, layouts: Sequence[Layout | None]) -> dict[int, Hashable]:
    """For each mesh axis, a factor that some operand has split on it: the result's, if one has that."""
    assert edge.mesh is not None
    chosen: dict[int, Hashable] = {}
    for axis in range(len(edge.mesh.shape)):
        offered = [
            labels[dim]
            for layout, labels in zip(layouts, edge.factors.operands, strict=False)
            if layout and layout[0] == edge.mesh and (dim := layout[1].dims[axis]) is not None
        ]
        wanted = [
            labels[dim]
            for result, labels in zip(edge.results, edge.factors.results, strict=False)
            if (dim := _split(result, edge.mesh, axis)) is not None
        ]
        for factor in sorted(offered, key=lambda factor: factor not in wanted):
            choose(edge, chosen, axis, factor)
    return chosen


def _split(tensor: Tensor, mesh: DeviceMesh, axis: int) -> int | None:
    return tensor.splits.get(axis) if tensor.mesh == mesh else None


def _dim_of(factor: Hashable | None, labels: Labels) -> int | None:
    return list(labels).index(factor) if factor is not None and factor in labels else None


def _layout_of(leaf: StructInfo) -> Layout | None:
    return (leaf.mesh, leaf.placement) if isinstance(leaf, DTensorStructInfo) else None


def _laid_out(struct_info: StructInfo, layouts: Iterator[Layout | None]) -> StructInfo:
    if isinstance(struct_info, TupleStructInfo):
        return TupleStructInfo(_laid_out(field, layouts) for field in struct_info.fields)
    tensor = tensor_of(struct_info)
    layout = next(layouts, None) if tensor else None
    if tensor is None or layout is None:
        return struct_info
    return DTensorStructInfo(TensorStructInfo(tensor.shape, tensor.dtype, None, tensor.ndim), *layout)
