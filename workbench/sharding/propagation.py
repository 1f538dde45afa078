"""From a few annotations to functions of DTensors, with a visible `redistribute` at each conflict."""

from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches

from workbench.builder import Rewriter
from workbench.errors import WorkbenchError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    FuncStructInfo,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    Origin,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.sharding.explanation import Explanation, Recorder, Trails, conflict
from workbench.sharding.graph import Edge, Graph, Held, Instance, Signature, Tensor, laid_out, tensors_of
from workbench.sharding.graph_builder import graph_of
from workbench.sharding.instances import functions_to_shard, name_instances
from workbench.sharding.needs import needs_of
from workbench.sharding.redistributor import Redistributor, agree
from workbench.sharding.solver import solve


def propagate(module: IRModule, *, only_annotated: bool = False) -> IRModule:
    """Shard each function that has an annotation or, unless `only_annotated`, both kinds of tensor."""
    roots = functions_to_shard(module, only_annotated=only_annotated)
    if not roots:
        return module
    graph = graph_of(module, roots)
    solve(graph)
    return laid_out_as(graph, module, roots)


def laid_out_as(graph: Graph, module: IRModule, roots: list[str]) -> IRModule:
    """The module that `graph` was read from, once every tensor of the graph has a layout."""
    return _Sharder(module, graph, name_instances(module, graph, roots)).sharded_module()


def why_sharded(module: IRModule, name: str, function: str = "main") -> Explanation:
    """Say which annotation gave a tensor its placement on each mesh axis, and through which bindings.

    `module` is annotated, or is the result of `PropagateSharding`. `name` is a parameter or a variable of
    `function`, or a field of one, such as `"parts[0]"`.
    """
    if not isinstance(module, IRModule):
        raise WorkbenchError(f"why_sharded takes a module, not {type(module).__name__}")
    functions = propagate(module, only_annotated=True).relax_functions()
    if function not in functions:
        raise WorkbenchError(f"the module has no Relax function `{function}`")
    if not isinstance(trails := functions[function].notes, Trails):
        raise WorkbenchError(
            f"`{function}` has no record of its sharding. Pass the annotated module, or what "
            "PropagateSharding made of it; other passes and parsing keep no such record."
        )
    if name not in trails.positions:
        close = "".join(
            f" Did you mean `{each}`?" for each in get_close_matches(str(name), trails.positions, 1)
        )
        raise WorkbenchError(f"`{function}` has no tensor `{name}`.{close}")
    return trails.explain(name)


class _Sharder(Rewriter):
    """Every variable ends up lying as its tensors in the graph do, so the graph says what must move."""

    def __init__(self, module: IRModule, graph: Graph, names: dict[Instance, str]) -> None:
        super().__init__(module)
        self.pass_name = "PropagateSharding"
        self._names, self._recorder = names, Recorder(graph)
        self._called = {names[callee] for instance in names for callee in instance.callees.values()}
        self._awaited: list[tuple[Held, str]] = []
        """How the result of each open function or branch must lie, and what to call it."""
        self._return_types: dict[Function, StructInfo] = {}
        self._reasons: dict[Binding, str] = {}
        """For the bindings that become a `redistribute` themselves."""

    def sharded_module(self) -> IRModule:
        chosen = {name: instance for instance, name in reversed(self._names.items())}
        for name in self._called:
            self.module.declared[name] = GlobalVar(
                name, _type_of(chosen[name].function, chosen[name].signature)
            )
        for name, instance in reversed(chosen.items()):
            self._instance, self._mover = instance, Redistributor(instance.held)
            function = self.rewrite_function(instance.function)
            if name != instance.name:
                function = function.without_attr("global_symbol")
            if function is not instance.function:
                function = replace(function, notes=self._recorder.trails(instance, self._mover.made))
            self.module.functions[name] = function
        return self.module.finish()

    def rewrite_function(self, function: Function, bound_to: Var | None = None) -> Function:
        instance = self._instance
        signature = instance.signature if bound_to is None else instance.held[bound_to]
        assert isinstance(signature, Signature)
        self._awaited.append((signature.result, f"the result of `{(bound_to or instance).name}`"))
        if bound_to is None and self._names[instance] not in self._called:
            return super().rewrite_function(function)
        # Its calls, its own among them, rely on this type.
        stated = replace(function, ret_struct_info=_type_of(function, signature).ret)
        self._return_types[stated] = stated.ret_struct_info
        rebuilt = super().rewrite_function(stated, bound_to)
        return function if rebuilt is stated and stated.struct_info == function.struct_info else rebuilt

    def rewrite_param(self, param: Var) -> StructInfo:
        return laid_out(param.struct_info, self._instance.held[param])

    def rewrite_return_type(self, function: Function) -> StructInfo | None:
        return self._return_types.pop(function, None)

    def rewrite_result(self, result: Expr) -> Expr:
        wanted, user = self._awaited.pop()
        self.builder.origin = Origin.helping(self.pass_name, self.builder.origin)
        return self._moved(result, wanted, user)

    def rewrite_annotation(self, binding: Binding, value: Expr) -> StructInfo | None:
        held = self._instance.held[binding.var]
        if any(tensors_of(held)):
            return laid_out(binding.var.struct_info, held)
        return None if isinstance(held, Signature) else super().rewrite_annotation(binding, value)

    def rewrite_binding(self, binding: Binding) -> Expr | None:
        instance, value = self._instance, binding.value
        own = instance.held[binding.var]
        match value:
            case Function():
                return value
            case If():
                self._awaited += [(own, f"`{binding.var.name}`, the result of an `if`,")] * 2
                return value
            case Call() if value.op is annotate_sharding:
                return self._annotated(binding, value.args[0])
            case Call() if binding in instance.edges:
                return self._operator_call(binding, value, instance.edges[binding])
            case Call() if callee := instance.callees.get(binding):
                target = self.module.global_var(self._names[callee])
                return self._function_call(binding, replace(value, op=target), callee.signature, callee.name)
            case Call(op=Var() as op) if isinstance(signature := instance.held.get(op), Signature):
                return self._function_call(binding, value, signature, op.name)
            case Call():
                return value
        return self._moved(value, own, f"the type of `{binding.var.name}`")

    def follow_binding(self, binding: Binding, var: Var | None) -> None:
        if reason := self._reasons.pop(binding, None):
            last, in_dataflow = self.builder.scope.entries[-1]
            self.builder.scope.entries[-1] = (
                replace(last, origin=replace(last.origin, reason=reason)),
                in_dataflow,
            )

    def _annotated(self, binding: Binding, operand: Expr) -> Expr | None:
        given, own = self._mover.lying(operand), self._instance.held[binding.var]
        if isinstance(operand, Var) and agree(given, own) and not isinstance(binding, MatchCast):
            self.replace_uses(binding.var, operand)
            return None
        return self._settled(binding, operand, given, "the program")

    def _function_call(self, binding: Binding, call: Call, signature: Signature, name: str) -> Expr:
        args = self._moved(Tuple(call.args), signature.params, f"the call of `{name}`")
        assert isinstance(args, Tuple)
        moved = replace(call, args=args.fields)
        return self._settled(binding, moved, _copied(signature.result), f"the caller of `{name}`")

    def _operator_call(self, binding: Binding, call: Call, edge: Edge) -> Expr:
        operands, results = needs_of(edge)
        user = repr(call.op) if isinstance(call.op, Operator) else "a call of a packed or unknown function"
        given = Tuple(call.args)
        # Propagation stores a constant as it is needed. A search may store it in smaller blocks.
        stored = _nested(given.struct_info, iter(edge.operands))
        lying = self._mover.lying(given) if edge.cutting is None else stored
        args = self._mover.moved(self.builder, given, lying, _nested(given.struct_info, iter(operands)), user)
        assert isinstance(args, Tuple)
        computed = _nested(call.struct_info, iter(results))
        stated = laid_out(call.struct_info, computed)
        types = (
            (stated,)
            if call.sinfo_args and isinstance(call.op, Operator) and not call.op.on_host
            else call.sinfo_args
        )
        value: Expr = call
        if (args.fields, types) != (call.args, call.sinfo_args):
            value = replace(call, args=args.fields, sinfo_args=types)
        if isinstance(binding, MatchCast) and any(tensor.dims for tensor in operands):
            value = self.builder.emit(value, f"{binding.var.name}_computed", stated)
        return self._settled(binding, value, computed, f"what follows {user}")

    def _settled(self, binding: Binding, value: Expr, given: Held, user: str) -> Expr:
        """The binding's new value, from one that lies as `given`."""
        own = self._instance.held[binding.var]
        if isinstance(value, Call) and not agree(given, own):
            stated = laid_out(binding.value.struct_info, given)
            value = self.builder.emit(value, f"{binding.var.name}_computed", stated)
        if (
            isinstance(given, Tensor)
            and isinstance(own, Tensor)
            and not (agree(given, own) or isinstance(binding, MatchCast))
        ):
            self._reasons[binding] = conflict(user, given, own)
            return redistribute.call(self.builder.atom(value), *own.layout)
        return self._mover.moved(self.builder, value, given, own, user)

    def _moved(self, operand: Expr, wanted: Held, user: str) -> Expr:
        return self._mover.moved(self.builder, operand, self._mover.lying(operand), wanted, user)


def _type_of(function: Function, signature: Signature) -> FuncStructInfo:
    params = map(laid_out, (param.struct_info for param in function.params), signature.params)
    return FuncStructInfo(
        list(params), laid_out(function.ret_struct_info, signature.result), function.is_pure
    )


def _nested(struct_info: StructInfo, tensors: Iterator[Tensor]) -> Held:
    if isinstance(struct_info, TupleStructInfo):
        return tuple(_nested(field, tensors) for field in struct_info.fields)
    return next(tensors) if tensor_of(struct_info) else None


def _copied(held: Held) -> Held:
    """Each call gives a value of its own, whose moves cannot serve another's."""
    if isinstance(held, tuple):
        return tuple(map(_copied, held))
    return replace(held) if isinstance(held, Tensor) else held
