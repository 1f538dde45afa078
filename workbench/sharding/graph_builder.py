"""Building the sharding graph of a module, with one instance of a function for each of its call sites."""

from collections.abc import Generator, Hashable, Iterable, Iterator

from workbench.analysis import reachable
from workbench.analysis.usage import callees
from workbench.errors import Location
from workbench.ir import (
    Binding,
    Call,
    Constant,
    DTensorStructInfo,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    ObjectStructInfo,
    SeqExpr,
    StructInfo,
    TensorStructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.ccl import redistribute_replica_to_shard
from workbench.ops.factors import Factors, labels_except
from workbench.ops.marks import MARKS
from workbench.ops.microbatches import call_microbatched
from workbench.ops.per_device import call_per_device, send
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.sharding.caches import passes_rows
from workbench.sharding.call_keys import call_key
from workbench.sharding.graph import (
    EdgeKind,
    Instance,
    ObjectNode,
    ShardingEdge,
    ShardingGraph,
    Signature,
    TensorNode,
    TensorTree,
    nodes_in,
)
from workbench.sharding.local_calls import factors_of, partition_rule_of
from workbench.sharding.partition_rules import PartitionRule
from workbench.sharding.strategy import ShardedType, replicated_factors
from workbench.sharding.trees import flatten

MAX_INSTANTIATED_TENSORS = 200_000
"""Nested calls can multiply exponentially. Beyond this, further calls share their callee's last instance."""


def graph_of(module: IRModule, roots: Iterable[str]) -> ShardingGraph:
    """The graph of `roots` and their callees. A root that an earlier root calls gets no further instance."""
    builder = _GraphBuilder(module)
    for name in roots:
        if name not in builder.latest:
            builder.add_root(name)
    return builder.graph


class _GraphBuilder:
    def __init__(self, module: IRModule) -> None:
        self.module, self.graph = module, ShardingGraph()
        self.latest: dict[str, Instance] = {}
        self._call_stack: dict[str, Iterator[Instance]] = {}
        """A generator for each open function. It yields a callee, which is read before it resumes."""
        self._tensor_count = 0
        self._kinds: dict[Hashable, EdgeKind] = {}

    def add_root(self, name: str) -> None:
        root = self._instantiate(name)
        if not self._must_keep_return_type(root):
            root.signature.result = self._fresh(root, root.function.body.struct_info, f"{name}(...)")
        self._enter(root)
        while self._call_stack:
            name, reader = next(reversed(self._call_stack.items()))
            self._instance = self.latest[name]
            if callee := next(reader, None):
                self._enter(callee)
            else:
                self._call_stack.popitem()

    def _must_keep_return_type(self, root: Instance) -> bool:
        """Any other return type is inferred again, so that a vague one does not force an all-gather."""
        is_distributed = any(isinstance(x, DTensorStructInfo) for x in leaves(root.function.ret_struct_info))
        return is_distributed or root.name in reachable(self.module, callees(root.function))

    def _enter(self, instance: Instance) -> None:
        self._call_stack[instance.name] = self._scope(instance.function.body, instance.signature.result)

    def _instantiate(self, name: str) -> Instance:
        function = self.module[name]
        assert isinstance(function, Function)
        instance = self.latest[name] = Instance(name, function, Signature((), None), [])
        instance.signature = self._signature(instance, name, function)
        self.graph.instances.append(instance)
        return instance

    def _signature(self, owner: Instance, name: str, function: Function) -> Signature:
        for param in function.params:
            owner.trees[param] = self._fresh(owner, param.struct_info, param.name)
        params = tuple(owner.trees[param] for param in function.params)
        for tensor in nodes_in(params):
            tensor.is_input = True
        return Signature(params, self._fresh(owner, function.ret_struct_info, f"{name}(...)"))

    def _fresh(
        self, owner: Instance, struct_info: StructInfo, name: str, at: Location | None = None
    ) -> TensorTree:
        if isinstance(struct_info, TupleStructInfo):
            fields = enumerate(struct_info.fields)
            return tuple(self._fresh(owner, each, f"{name}[{index}]", at) for index, each in fields)
        if (global_type := tensor_of(struct_info)) is None:
            return ObjectNode() if isinstance(struct_info, ObjectStructInfo) else None
        owner.tensors.append(tensor := TensorNode(name, at, global_type))
        self._tensor_count += 1
        if isinstance(struct_info, DTensorStructInfo):
            tensor.fix(struct_info.mesh, struct_info.placement)
        return tensor

    def _tree(self, expr: Expr) -> TensorTree:
        """A constant gets a new node at each use, since it can be stored with any sharding."""
        match expr:
            case Tuple():
                return tuple(map(self._tree, expr.fields))
            case TupleGetItem():
                fields = self._tree(expr.tuple_value)
                return fields[expr.index] if isinstance(fields, tuple) else None
            case Constant():
                tensor = self._fresh(self._instance, expr.struct_info, "a constant")
                assert isinstance(tensor, TensorNode)
                tensor.constant = expr
                return tensor
        return self._instance.trees.get(expr) if isinstance(expr, Var) else None

    def _scope(self, scope: SeqExpr, result: TensorTree) -> Iterator[Instance]:
        for binding in scope.bindings:
            yield from self._binding(binding)
        self._data_flow(self._tree(scope.body), result)

    def _binding(self, binding: Binding) -> Iterator[Instance]:
        instance, var, value = self._instance, binding.var, binding.value
        is_cast = isinstance(binding, MatchCast) or var.struct_info != value.struct_info
        if isinstance(value, Function):
            instance.trees[var] = signature = self._signature(instance, var.name, value)
            yield from self._scope(value.body, signature.result)
            return
        if not isinstance(value, Call | If) and not is_cast:
            instance.trees[var] = self._tree(value)
            return
        instance.trees[var] = own = self._fresh(instance, var.struct_info, var.name, binding.origin.location)
        match value:
            case If():
                yield from self._scope(value.true_branch, own)
                yield from self._scope(value.false_branch, own)
            case Call(op=GlobalVar(name=name)) if isinstance(self.module.functions.get(name), Function):
                self._data_flow((yield from self._called(binding, name, value.args)), own)
            case Call(args=[GlobalVar(name=name), Tuple(fields=args)]) if value.op is call_microbatched:
                results = yield from self._called(
                    binding, name, (Tuple(()), *args)
                )  # the index is no operand
                for position, (part, whole) in enumerate(zip(nodes_in(results), nodes_in(own), strict=True)):
                    dims, added = range(part.global_type.ndim), [None] * (position in value.attrs.stacked)
                    self._flow([part], [whole], Factors([dims], [[*added, *dims]]))
            case Call(op=Var() as op) if isinstance(local := self._tree(op), Signature):
                self._data_flow(self._tree(Tuple(value.args)), local.params)
                self._data_flow(local.result, own)
            case Call() if is_cast:
                at = binding.origin.location
                self._call(binding, value, computed := self._fresh(instance, value.struct_info, var.name, at))
                self._data_flow(computed, own)
            case Call():
                self._call(binding, value, own)
            case _:
                self._data_flow(self._tree(value), own)

    def _called(
        self, binding: Binding, name: str, args: tuple[Expr, ...]
    ) -> Generator[Instance, None, TensorTree]:
        """Pass `args` to an instance of the function, and give its result."""
        is_over_limit = name in self.latest and self._tensor_count > MAX_INSTANTIATED_TENSORS
        is_new = name not in self._call_stack and not is_over_limit
        callee = self._instance.callees[binding] = self._instantiate(name) if is_new else self.latest[name]
        self._data_flow(self._tree(Tuple(args)), callee.signature.params)
        if is_new:
            yield callee
        return callee.signature.result

    def _call(self, binding: Binding, call: Call, computed: TensorTree) -> None:
        given = tuple(map(self._tree, call.args))
        operands, results = list(nodes_in(given)), list(nodes_in(computed))
        if call.op is annotate_sharding:
            results[0].fix(call.attrs.device_mesh, call.attrs.placement)
            self.graph.annotations.append((operands[0], results[0]))
            self._data_flow(operands[0], results[0])
        elif call.op in (redistribute, redistribute_replica_to_shard, send):
            self._data_flow(operands[0], results[0], propagates=False)
        elif call.op in MARKS:
            for operand, result in zip(operands, results, strict=True):
                self._data_flow(operand, result)
        elif passes_rows(call) and (cache := self._cache_call(binding, given, operands, results)):
            self._instance.caches[binding] = cache
            self._data_flow(cache, computed)  # a write returns the cache
        elif not _accepts_any_sharding(call, results):
            if (kind := self._kinds.get(key := call_key(call))) is None:
                kind = self._kinds[key] = self._kind_of(call, operands, results)
            self._instance.edges[binding] = self._connect(operands, results, kind)

    def _kind_of(self, call: Call, operands: list[TensorNode], results: list[TensorNode]) -> EdgeKind:
        is_sized = all(tensor.global_type.dims is not None for tensor in (*operands, *results))
        can_split = is_sized and isinstance(call.op, Operator) and not call.op.on_host
        factors = factors_of(self.module, call, call.struct_info) if can_split else None
        return _kind(operands, results, factors, partition_rule_of(self.module, call) if factors else None)

    def _cache_call(
        self, binding: Binding, args: TensorTree, written: list[TensorNode], read: list[TensorNode]
    ) -> ObjectNode | None:
        """Connect a call's one tensor to the cache among its `args`. None if it cannot be rows of that."""
        cache, tensors = next((each.original for each in flatten(args, ObjectNode)), None), written + read
        if cache is None or len(tensors) != 1 or (rank := tensors[0].global_type.ndim) < 1:
            return None
        if cache.rows is None:
            stated = TensorStructInfo(None, tensors[0].global_type.dtype, ndim=rank)
            cache.rows = TensorNode(f"the cache of {tensors[0].name}", tensors[0].location, stated)
            self._instance.tensors.append(cache.rows)
        if cache.rows.global_type.ndim != rank:
            return None
        cache.view, dims = cache.view or next(iter(read), None), [labels_except(rank, [0])]
        if read:  # a call of its own too, so that the search pays for the copy that it makes
            self._instance.edges[binding] = self._connect([], read, _kind([], read, Factors([], dims)))
        self._flow(written or [cache.rows], read or [cache.rows], Factors(dims, dims))
        return cache

    def _data_flow(self, source: TensorTree, target: TensorTree, *, propagates: bool = True) -> None:
        if isinstance(source, tuple) and isinstance(target, tuple):
            for pair in zip(source, target, strict=True):
                self._data_flow(*pair)
        elif isinstance(source, ObjectNode) and isinstance(target, ObjectNode):
            target.receive(source)
        elif isinstance(source, TensorNode) and isinstance(target, TensorNode):
            if (kind := self._kinds.get(key := (source.global_type, target.global_type, propagates))) is None:
                dims = [range(rank := source.global_type.ndim)]
                factors = Factors(dims, dims) if propagates and rank == target.global_type.ndim else None
                kind = self._kinds[key] = _kind([source], [target], factors, is_data_flow=True)
            self._connect([source], [target], kind)

    def _flow(self, operands: list[TensorNode], results: list[TensorNode], factors: Factors) -> None:
        self._connect(operands, results, _kind(operands, results, factors, is_data_flow=True))

    def _connect(self, operands: list[TensorNode], results: list[TensorNode], kind: EdgeKind) -> ShardingEdge:
        self.graph.edges.append(edge := ShardingEdge(len(self.graph.edges), operands, results, kind))
        for position, tensor in enumerate(edge.tensors):
            tensor.edges.append((edge, position))
        for tensor in operands:
            tensor.use_count += 1
        return edge


def _kind(
    operands: list[TensorNode],
    results: list[TensorNode],
    factors: Factors | None,
    rule: PartitionRule | None = None,
    *,
    is_data_flow: bool = False,
) -> EdgeKind:
    factors = factors or replicated_factors(*([x.global_type for x in xs] for xs in (operands, results)))
    return EdgeKind(factors, [ShardedType(x.global_type, ()) for x in operands + results], rule, is_data_flow)


def _accepts_any_sharding(call: Call, results: list[TensorNode]) -> bool:
    """Whether the call constrains nothing, because it works on local shards or reads only a shape."""
    op = call.op
    if not isinstance(op, Operator):
        return False
    return op is call_per_device or op.per_device or not (results or op.on_host)
