"""Reading a module into a graph, with each function unfolded at each of its calls."""

from collections.abc import Iterable, Iterator

from workbench.analysis import reachable, uses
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
    SeqExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    leaves,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.ccl import redistribute_replica_to_shard
from workbench.ops.factors import Factors, Labels
from workbench.ops.per_device import call_per_device, send
from workbench.ops.placement import annotate_sharding, redistribute
from workbench.sharding.graph import Edge, Graph, Held, Instance, Signature, Tensor, tensors_of
from workbench.sharding.local_calls import factors_of

MAX_UNFOLDED_TENSORS = 200_000
"""Nested calls can unfold exponentially. Beyond this, further calls share their callee's last instance."""


def graph_of(module: IRModule, roots: Iterable[str]) -> Graph:
    """A root is read on its own unless an earlier one calls it."""
    builder = _GraphBuilder(module)
    for name in roots:
        if name not in builder.latest:
            builder.unfold(name)
    return builder.graph


class _GraphBuilder:
    def __init__(self, module: IRModule) -> None:
        self.module, self.graph = module, Graph()
        self.latest: dict[str, Instance] = {}
        self._running: dict[str, Iterator[Instance]] = {}
        """The call stack. Each reader pauses to yield a callee, which is read before it goes on."""
        self._tensor_count = 0

    def unfold(self, name: str) -> None:
        root = self._instantiate(name)
        if not self._must_keep_return_type(root):
            root.signature.result = self._fresh(root, root.function.body.struct_info, f"{name}(...)")
        self._enter(root)
        while self._running:
            name, reader = next(reversed(self._running.items()))
            self._instance = self.latest[name]
            if callee := next(reader, None):
                self._enter(callee)
            else:
                self._running.popitem()

    def _must_keep_return_type(self, root: Instance) -> bool:
        """If not, it is inferred anew, so that a vague one does not force the result to be gathered."""
        used = (use.name for use in uses(root.function) if isinstance(use, GlobalVar))
        is_laid_out = any(isinstance(x, DTensorStructInfo) for x in leaves(root.function.ret_struct_info))
        return is_laid_out or root.name in reachable(self.module, used)

    def _enter(self, instance: Instance) -> None:
        self._running[instance.name] = self._scope(instance.function.body, instance.signature.result)

    def _instantiate(self, name: str) -> Instance:
        function = self.module[name]
        assert isinstance(function, Function)
        instance = self.latest[name] = Instance(name, function, Signature((), None), [])
        instance.signature = self._signature(instance, name, function)
        self.graph.instances.append(instance)
        return instance

    def _signature(self, owner: Instance, name: str, function: Function) -> Signature:
        for param in function.params:
            owner.held[param] = self._fresh(owner, param.struct_info, param.name)
        params = tuple(owner.held[param] for param in function.params)
        for tensor in tensors_of(params):
            tensor.is_input = True
        return Signature(params, self._fresh(owner, function.ret_struct_info, f"{name}(...)"))

    def _fresh(self, owner: Instance, struct_info: StructInfo, name: str, at: Location | None = None) -> Held:
        if isinstance(struct_info, TupleStructInfo):
            fields = enumerate(struct_info.fields)
            return tuple(self._fresh(owner, each, f"{name}[{index}]", at) for index, each in fields)
        if (whole := tensor_of(struct_info)) is None:
            return None
        owner.tensors.append(tensor := Tensor(name, at, whole))
        self._tensor_count += 1
        if isinstance(struct_info, DTensorStructInfo):
            tensor.fix(struct_info.mesh, struct_info.placement)
        return tensor

    def _held(self, expr: Expr) -> Held:
        """A constant is a new tensor wherever it is written, since it can be stored in any layout."""
        match expr:
            case Tuple():
                return tuple(map(self._held, expr.fields))
            case TupleGetItem():
                fields = self._held(expr.tuple_value)
                return fields[expr.index] if isinstance(fields, tuple) else None
            case Constant():
                tensor = self._fresh(self._instance, expr.struct_info, "a constant")
                assert isinstance(tensor, Tensor)
                tensor.constant = expr
                return tensor
        return self._instance.held.get(expr) if isinstance(expr, Var) else None

    def _scope(self, scope: SeqExpr, result: Held) -> Iterator[Instance]:
        for binding in scope.bindings:
            yield from self._binding(binding)
        self._hand_over(self._held(scope.body), result)

    def _binding(self, binding: Binding) -> Iterator[Instance]:
        instance, var, value = self._instance, binding.var, binding.value
        is_cast = isinstance(binding, MatchCast) or var.struct_info != value.struct_info
        if isinstance(value, Function):
            instance.held[var] = signature = self._signature(instance, var.name, value)
            yield from self._scope(value.body, signature.result)
            return
        if not isinstance(value, Call | If) and not is_cast:
            instance.held[var] = self._held(value)
            return
        instance.held[var] = own = self._fresh(instance, var.struct_info, var.name, binding.origin.location)
        match value:
            case If():
                yield from self._scope(value.true_branch, own)
                yield from self._scope(value.false_branch, own)
            case Call(op=GlobalVar(name=name)) if isinstance(self.module.functions.get(name), Function):
                is_spent = name in self.latest and self._tensor_count > MAX_UNFOLDED_TENSORS
                is_new = name not in self._running and not is_spent
                callee = instance.callees[binding] = self._instantiate(name) if is_new else self.latest[name]
                self._hand_over(self._held(Tuple(value.args)), callee.signature.params)
                if is_new:
                    yield callee
                self._hand_over(callee.signature.result, own)
            case Call(op=Var() as op) if isinstance(local := self._held(op), Signature):
                self._hand_over(self._held(Tuple(value.args)), local.params)
                self._hand_over(local.result, own)
            case Call() if is_cast:
                at = binding.origin.location
                self._call(binding, value, computed := self._fresh(instance, value.struct_info, var.name, at))
                self._hand_over(computed, own)
            case Call():
                self._call(binding, value, own)
            case _:
                self._hand_over(self._held(value), own)

    def _call(self, binding: Binding, call: Call, computed: Held) -> None:
        operands, results = list(tensors_of(self._held(Tuple(call.args)))), list(tensors_of(computed))
        self._instance.computed[binding] = computed
        if call.op is annotate_sharding:
            results[0].fix(call.attrs.device_mesh, call.attrs.placement)
            self.graph.annotations.append((operands[0], results[0]))
            self._hand_over(operands[0], results[0])
        elif call.op in (redistribute, redistribute_replica_to_shard, send):
            self._hand_over(operands[0], results[0], passes_splits=False)
        elif not _has_own_layouts(call, results):
            is_sized = all(tensor.whole.dims is not None for tensor in (*operands, *results))
            can_split = is_sized and isinstance(call.op, Operator) and not call.op.on_host
            factors = factors_of(self.module, call, call.struct_info) if can_split else None
            self._instance.edges[binding] = self._connect(operands, results, factors)

    def _hand_over(self, given: Held, taken: Held, *, passes_splits: bool = True) -> None:
        if isinstance(given, tuple) and isinstance(taken, tuple):
            for pair in zip(given, taken, strict=True):
                self._hand_over(*pair)
        elif isinstance(given, Tensor) and isinstance(taken, Tensor):
            labels = [range(given.whole.ndim)]
            is_alike = passes_splits and given.whole.ndim == taken.whole.ndim
            self._connect([given], [taken], Factors(labels, labels) if is_alike else None).is_handover = True

    def _connect(self, operands: list[Tensor], results: list[Tensor], factors: Factors | None) -> Edge:
        factors = factors or Factors(_unlabelled(operands), _unlabelled(results))
        self.graph.edges.append(edge := Edge(len(self.graph.edges), operands, results, factors))
        for position, tensor in enumerate((*operands, *results)):
            tensor.edges.append((edge, position))
        return edge


def _unlabelled(tensors: list[Tensor]) -> list[Labels]:
    return [[None] * tensor.whole.ndim for tensor in tensors]


def _has_own_layouts(call: Call, results: list[Tensor]) -> bool:
    """Whether the call takes its operands as they lie: it works on blocks already, or reads only a shape."""
    op = call.op
    if not isinstance(op, Operator):
        return False
    return op is call_per_device or op.per_device or not (results or op.on_host)
