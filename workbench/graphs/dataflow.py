"""The dataflow graph of a function: which values are computed from which.

Where memory is explicit, a tensor's value comes from the last call that wrote it, and not from its
allocation. So allocations and kills are left out, and a lowered program keeps the shape that it had.
"""

from collections import ChainMap

from workbench.analysis import nested_bindings, uses
from workbench.analysis.kernel_calls import callee_name, kernel_call
from workbench.analysis.lowered import killed_variable
from workbench.analysis.usage import leaf_operands
from workbench.graphs.labels import short_type
from workbench.graphs.nodes import Edge, Fold, GraphNode, Item, Kind
from workbench.ir import (
    VOID,
    Binding,
    Call,
    Constant,
    Expr,
    ExternFunc,
    Function,
    GlobalVar,
    If,
    IRModule,
    MatchCast,
    SeqExpr,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.kernel import written_params
from workbench.ops import Operator
from workbench.ops.per_device import send
from workbench.ops.placement import redistribute, to_vdevice
from workbench.script.printer import Listing

_MOVES = (redistribute, send, to_vdevice)


def dataflow(module: IRModule, listing: Listing, name: str) -> list[Item]:
    """The nodes of a function, in its order. A branch or a local function is a fold."""
    function = module.relax_functions()[name]
    return _DataflowReader(module, listing, name).function(function, _weights(function))


def _weights(function: Function) -> set[Var]:
    """Unless `num_input` says, a guess: the float tensors of fixed shape that follow the first parameter."""
    if isinstance(count := function.attrs.get("num_input"), int):
        candidates = list(function.params[count:])
    else:
        candidates = list(filter(_is_like_a_weight, function.params[1:])) if len(function.params) > 2 else []
    return set(candidates).intersection(uses(function.body)) if candidates else set()


def _is_like_a_weight(param: Var) -> bool:
    tensor = tensor_of(param.struct_info)
    if tensor is None or tensor.dims is None:
        return False
    return "float" in (tensor.dtype or "") and all(isinstance(size, int) for size in tensor.dims)


class _DataflowReader:
    def __init__(self, module: IRModule, listing: Listing, name: str) -> None:
        self._module = module
        self._names = {each.var: printed for printed, each in listing.variables[name].items()}
        self._lines = {line.binding: line for line in listing.lines if line.function == name}
        self._items: list[Item] = []
        self._producers: ChainMap[Var, GraphNode] = ChainMap()
        self._constants: dict[Constant, GraphNode] = {}
        self._allocations: dict[Var, Binding] = {}
        self._aliases: dict[Var, Var] = {}
        """Other names of allocations."""

    def function(self, function: Function, weights: set[Var]) -> list[Item]:
        for param in function.params:
            name = self._names[param]
            node = GraphNode(
                "weight" if param in weights else "input", name, param.struct_info, param, [name]
            )
            self._producers[param] = node
            self._items += [] if node.is_attached else [node]
        result = GraphNode("result", "return", function.body.body.struct_info)
        result.inputs = self._scope(function.body, result)
        return [*self._items, result]

    def _scope(self, scope: SeqExpr, consumer: GraphNode, role: str = "") -> list[Edge]:
        for binding in scope.bindings:
            self._binding(binding)
        return self._edges(leaf_operands(scope.body), consumer, role)

    def _binding(self, binding: Binding) -> None:
        match binding.value:
            case Call(op=Operator(memory="allocates")):
                self._allocations[binding.var] = binding
            case Var() as var if type(binding) is Binding and self._memory_of(var) in self._allocations:
                self._aliases[binding.var] = self._memory_of(var)
                self._producer(var).names.insert(0, self._names[binding.var])
            case If() as value:
                self._branches(value, self._node(binding, "branch", "if"))
            case Function() as value:
                self._local_function(value, self._node(binding, "function", "def"))
            case _ if killed_variable(binding) is None:
                self._computation(binding)

    def _computation(self, binding: Binding) -> GraphNode:
        node = self._node(binding, *_described(self._module, binding))
        operands = leaf_operands(binding.value)
        written = self._written(binding, operands)
        fresh = {var for var in written if self._is_blank(var)}
        node.inputs = self._edges([each for each in operands if each not in fresh], node)
        if isinstance(callee := _callee(binding.value), GlobalVar):
            is_relax = isinstance(self._module.functions.get(callee.name), Function)
            node.callee = callee.name if is_relax else None
        if written and node.struct_info == VOID:
            types = [var.struct_info for var in written]
            node.struct_info = types[0] if len(types) == 1 else TupleStructInfo(types)
        for var in written:
            node.names += self._names_of_allocation(var) if var in fresh else []
            self._producers[self._memory_of(var)] = node
        return self._add(node)

    def _branches(self, value: If, node: GraphNode) -> None:
        node.inputs = self._edges(leaf_operands(value.cond), node, "if")
        items, producers, written = self._items, self._producers, []
        for role, branch in ("then", value.true_branch), ("else", value.false_branch):
            self._items, self._producers = [], producers.new_child()
            node.inputs += self._scope(branch, node, role)
            items += [Fold("scope", role, self._items)] if self._items else []
            own = {binding.var for binding in nested_bindings(branch)}
            for var, writer in self._producers.maps[0].items():
                if var not in own:  # memory from outside that the branch writes
                    node.inputs.append(Edge(writer, node, var.struct_info, role))
                    written.append(var)
        self._items, self._producers = items, producers
        producers.update(dict.fromkeys(written, node))
        self._add(node)

    def _local_function(self, function: Function, node: GraphNode) -> None:
        items, producers = self._items, self._producers
        self._items, self._producers = [], producers.new_child()
        *members, result = self.function(function, set())
        assert isinstance(result, GraphNode)
        node.inputs = [edge._replace(target=node) for edge in result.inputs]
        self._items, self._producers = items, producers
        items += [Fold("scope", f"def {node.names[0]}", members)] if members else []
        self._add(node)

    def _node(self, binding: Binding, kind: Kind, title: str) -> GraphNode:
        line, var = self._lines[binding], binding.var
        start, stop = line.annotation or (0, 0)
        names = [self._names[var]] if var in self._names else []
        return GraphNode(kind, title, var.struct_info, binding, names, line.text[:start] + line.text[stop:])

    def _add(self, node: GraphNode) -> GraphNode:
        assert isinstance(node.source, Binding)
        self._producers[node.source.var] = node
        self._items.append(node)
        return node

    def _edges(self, operands: list[Var | Constant], target: GraphNode, role: str = "") -> list[Edge]:
        """A local function's call of itself has no edge, which keeps the graph free of cycles."""
        known = (each for each in dict.fromkeys(operands) if self._is_defined(each))
        return [Edge(self._producer(each), target, each.struct_info, role) for each in known]

    def _is_defined(self, value: Var | Constant) -> bool:
        return (
            isinstance(value, Constant)
            or value in self._producers
            or self._memory_of(value) in self._allocations
        )

    def _producer(self, value: Var | Constant) -> GraphNode:
        if isinstance(value, Constant):
            title = short_type(value.struct_info) if value.data.ndim else str(value.data[()])
            return self._constants.setdefault(value, GraphNode("constant", title, value.struct_info, value))
        if self._is_blank(value):  # it is read before anything has written it
            return self._computation(self._allocations[self._memory_of(value)])
        return self._producers[self._memory_of(value)]

    # Explicit memory

    def _memory_of(self, var: Var) -> Var:
        return self._aliases.get(var, var)

    def _is_blank(self, var: Var) -> bool:
        return self._memory_of(var) in self._allocations and self._memory_of(var) not in self._producers

    def _written(self, binding: Binding, operands: list[Var | Constant]) -> list[Var]:
        if (call := kernel_call(self._module.functions, binding.value)) and call.is_lowered:
            written = set(written_params(call.kernel))
            pairs = zip(call.kernel.params, call.inputs, strict=False)
            return [arg for param, arg in pairs if isinstance(arg, Var) and param in written]
        if isinstance(binding.value, Call) and isinstance(binding.value.op, ExternFunc):
            # Nothing says what a packed function writes, but blank memory is of no use to read.
            return [each for each in operands if isinstance(each, Var) and self._is_blank(each)]
        return []

    def _names_of_allocation(self, var: Var) -> list[str]:
        allocation = self._allocations[self._memory_of(var)]
        storages = (each for each in leaf_operands(allocation.value) if each in self._allocations)
        return [self._names[each] for each in (allocation.var, *storages) if isinstance(each, Var)]


def _callee(value: Expr) -> GlobalVar | ExternFunc | None:
    """The function that is called, whether directly or through an operator such as `call_tir`."""
    match value:
        case Call(op=GlobalVar() | ExternFunc() as callee):
            return callee
        case Call(op=Operator(), args=(GlobalVar() | ExternFunc() as callee, *_)):
            return callee
    return None


def _described(module: IRModule, binding: Binding) -> tuple[Kind, str]:
    value = binding.value
    if isinstance(binding, MatchCast):
        return "operation", "match_cast"
    if call := kernel_call(module.functions, value):
        return "call", call.callee
    if name := callee_name(_callee(value)):
        return "call", name
    match value:
        case Call(op=Operator() as op):
            return "collective" if op.collective else "move" if op in _MOVES else "operation", op.name
        case Call(op=Var() as function):
            return "call", function.name
        case TupleGetItem():
            return "operation", f"[{value.index}]"
        case Tuple():
            return "operation", "tuple"
        case Var() | Constant():
            return "operation", "="
    return "operation", short_type(value.struct_info)
