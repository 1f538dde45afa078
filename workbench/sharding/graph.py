"""A function as tensors and the operators that tie their layouts together."""

from dataclasses import dataclass, field

from workbench.ir import (
    Binding,
    Call,
    Constant,
    DeviceMesh,
    DTensorStructInfo,
    Expr,
    Function,
    If,
    Placement,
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
from workbench.ops.factors import Factors
from workbench.ops.placement import annotate_sharding, redistribute


@dataclass(eq=False, slots=True)
class Tensor:
    """One tensor, under all the variables and tuple fields that hold it."""

    mesh: DeviceMesh | None = None
    splits: dict[int, int] = field(default_factory=dict)
    """The dimension that each mesh axis splits, for the axes that are known to split one."""
    is_fixed: bool = False
    is_computed: bool = False
    edges: list["Edge"] = field(default_factory=list)

    def fix(self, mesh: DeviceMesh, placement: Placement) -> None:
        self.mesh, self.is_fixed = mesh, True
        self.splits = {axis: dim for axis, dim in enumerate(placement) if dim is not None}

    @property
    def placement(self) -> Placement:
        assert self.mesh is not None
        return Placement(map(self.splits.get, range(len(self.mesh.shape))))


@dataclass(eq=False, slots=True)
class Edge:
    """One call of an operator."""

    operands: list[Tensor]
    results: list[Tensor]
    factors: Factors
    mesh: DeviceMesh | None = None


class Graph:
    def __init__(self, function: Function) -> None:
        self.tensors: list[Tensor] = []
        self.edges: dict[Binding, Edge] = {}
        self.annotations: list[tuple[Tensor, Tensor]] = []
        """What each `annotate_sharding` is given, and what it returns."""
        self._held: dict[Expr, list[Tensor]] = {}
        self._function(function)

    def held_by(self, expr: Expr) -> list[Tensor]:
        """The tensors in an operand, left to right."""
        if isinstance(expr, Tuple):
            return [tensor for item in expr.fields for tensor in self.held_by(item)]
        if isinstance(expr, Var | Constant) and expr not in self._held:
            self._held[expr] = self._fresh(expr.struct_info)
        return self._held.get(expr, [])

    def _fresh(self, struct_info: StructInfo) -> list[Tensor]:
        fresh = []
        for leaf in filter(tensor_of, leaves(struct_info)):
            fresh.append(Tensor())
            if isinstance(leaf, DTensorStructInfo):
                fresh[-1].fix(leaf.mesh, leaf.placement)
        self.tensors += fresh
        return fresh

    def _function(self, function: Function) -> None:
        for param in function.params:
            self.held_by(param)
        self._scope(function.body)

    def _scope(self, scope: SeqExpr) -> None:
        for binding in scope.bindings:
            match value := binding.value:
                case Function():
                    self._function(value)
                case If():
                    self._scope(value.true_branch)
                    self._scope(value.false_branch)
                case Call(op=Operator() as op):
                    self._call(binding, op, value)
                case TupleGetItem(
                    tuple_value=Expr(struct_info=TupleStructInfo(fields=fields)) as whole, index=index
                ):
                    start = sum(map(_tensor_count, fields[:index]))
                    self._alias(
                        binding.var, self.held_by(whole)[start : start + _tensor_count(fields[index])]
                    )
                case Var() | Tuple() | Constant():
                    self._alias(binding.var, self.held_by(value))
        self.held_by(scope.body)

    def _alias(self, var: Var, tensors: list[Tensor]) -> None:
        if len(tensors) == _tensor_count(var.struct_info):  # not so across a cast to or from R.Object
            self._held[var] = tensors

    def _call(self, binding: Binding, op: Operator, call: Call) -> None:
        operands, results = self.held_by(Tuple(call.args)), self.held_by(binding.var)
        for result in results:
            result.is_computed = True
        if op is annotate_sharding:
            results[0].fix(call.attrs.device_mesh, call.attrs.placement)
            self.annotations.append((operands[0], results[0]))
        elif op is not redistribute and results:
            factors = op.factors(call, binding.var.struct_info) or Factors([], [])
            self.edges[binding] = edge = Edge(operands, results, factors)
            for tensor in (*operands, *results):
                tensor.edges.append(edge)


def _tensor_count(struct_info: StructInfo) -> int:
    return sum(1 for leaf in leaves(struct_info) if tensor_of(leaf))
