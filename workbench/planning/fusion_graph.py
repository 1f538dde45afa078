"""The calls of one scope as a graph of tensors, with what each call's declaration says about fusion."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from workbench.analysis import uses
from workbench.analysis.aliasing import Aliases, Location, is_view
from workbench.ir import (
    Binding,
    Call,
    Expr,
    If,
    IRModule,
    MatchCast,
    PrimFunc,
    SeqExpr,
    StructInfo,
    Tuple,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ops import Operator
from workbench.ops.declaration import FusionKind
from workbench.ops.flops import free
from workbench.planning.kernels import kernel_work
from workbench.planning.sizes import bytes_of, elements_of, least, total
from workbench.sharding.trees import tensors_in
from workbench.symbolic import Dim, exact_quotient, product, simplify
from workbench.transform.fusion.fusible import fusible_call
from workbench.transform.fusion.op_patterns import OpPattern, kernel_pattern

_KERNEL_KINDS: dict[OpPattern, FusionKind] = {
    OpPattern.ELEMENTWISE: "elementwise",
    OpPattern.BROADCAST: "elementwise",
    OpPattern.INJECTIVE: "injective",
    OpPattern.REDUCTION: "reduction",
    OpPattern.ANCHOR: "product",
    OpPattern.OPAQUE: "opaque",
}


class Field(NamedTuple):
    """A tensor in a variable, at `path` within its nested tuples."""

    var: Var
    path: tuple[int, ...]


@dataclass(eq=False, slots=True)
class Tensor:
    """A tensor and all of its views."""

    place: Field | None
    """None for a constant."""
    nbytes: Dim
    elements: Dim
    producer: "Node | None" = None
    readers: list["Node"] = field(default_factory=list)
    escapes: bool = False


@dataclass(eq=False, slots=True)
class Node:
    """A binding that is not a view. Of an opaque one, only the tensors that other nodes make are known."""

    var: Var
    position: int
    kind: FusionKind
    computes: bool
    """False if it only moves, converts or creates elements."""
    operands: list[Tensor] = field(default_factory=list)
    results: list[Tensor] = field(default_factory=list)
    kernel_reads: Sequence[Dim] | None = None
    readers: Sequence["Node"] = ()
    is_read_fused: bool = False
    """Whether it has readers, and none of them needs its results in memory."""

    def taken(self, result: Tensor) -> Sequence[Dim]:
        """The bytes of each operand that one result is made from."""
        if self.kernel_reads is not None:
            return self.kernel_reads
        if self.kind == "fill":
            return [0] * len(self.operands)
        if self.kind in ("injective", "gather"):
            return [part_of(x.nbytes, least(x.elements, result.elements), x.elements) for x in self.operands]
        return [x.nbytes for x in self.operands]


def part_of(nbytes: Dim, part: Dim, whole: Dim) -> Dim:
    """The share `part / whole` of `nbytes`. If a symbol stands in the way of dividing, at most `part`."""
    if part == whole:
        return nbytes
    if isinstance(whole, int):
        return simplify(nbytes * part // whole) if whole else 0
    ratio = exact_quotient(nbytes, whole)
    return least(nbytes, part) if ratio is None else product([part, ratio])


def is_bitcast(value: Expr) -> bool:
    """Whether a compiler gives `value` the very bytes of its operands."""
    op = value.op if isinstance(value, Call) else None
    return is_view(value) or (isinstance(op, Operator) and op.fusion == "bitcast")


def nodes_of(module: IRModule, scope: SeqExpr) -> list[Node]:
    aliases, tensors, nodes = Aliases(module, scope.bindings), dict[Location, Tensor](), list[Node]()
    known: dict[Expr, list[Tensor]] = {}

    def tensors_of(expr: Expr) -> list[Tensor]:
        if (found := known.get(expr)) is not None:
            return found
        found = []
        for (where, leaf), location in zip(_fields(expr), aliases.locations(expr), strict=True):
            if location not in tensors:
                tensors[location] = Tensor(where, *_sizes(leaf))
            found.append(tensors[location])
        if isinstance(expr, Var):
            known[expr] = found
        return found

    def made_here(user: Binding | Expr) -> list[Tensor]:
        used = aliases.locations(*(use for use in uses(user) if isinstance(use, Var)))
        return [tensors[location] for location in used if location in tensors]

    for binding in scope.bindings:
        if is_view(binding.value) and not isinstance(binding, MatchCast):
            continue
        node, operands = _classified(module, binding, len(nodes))
        if node.kind == "bitcast":
            tensors.update(zip(aliases.locations(binding.var), tensors_of(operands[0]), strict=True))
            continue
        if node.kind == "opaque":
            node.operands = made_here(binding)
        else:
            node.operands = [tensor for operand in operands for tensor in tensors_of(operand)]
            node.results = tensors_of(binding.var)
        for tensor in node.operands:
            tensor.readers.append(node)
        for tensor in node.results:
            tensor.producer = node
        nodes.append(node)
    for tensor in made_here(scope.body):
        tensor.escapes = True
    for node in nodes:
        node.readers = [reader for result in node.results for reader in result.readers]
        node.is_read_fused = bool(node.readers) and not any(map(_must_be_stored, node.results))
    return nodes


def _must_be_stored(tensor: Tensor) -> bool:
    for reader in tensor.readers:
        if reader.kind == "opaque" or (reader.kind == "update" and tensor is reader.operands[0]):
            return True
    return tensor.escapes


@lru_cache(maxsize=1024)
def _sizes(leaf: StructInfo) -> tuple[Dim, Dim]:
    return total([bytes_of(leaf)]), total([elements_of(leaf)])


def _classified(module: IRModule, binding: Binding, position: int) -> tuple[Node, Sequence[Expr]]:
    """The node, and the operands that hold its tensors."""
    call = binding.value
    node = Node(binding.var, position, "opaque", computes=isinstance(call, Call | If))
    if not isinstance(call, Call) or not isinstance(call.op, Operator):
        return node, ()
    node.computes = call.op.flops_rule is not free
    operands = [x for x in call.args if tensor_of(x.struct_info) or any(tensors_in(x.struct_info))]
    if isinstance(binding, MatchCast) or not all(_is_sized(x.struct_info) for x in (*operands, binding.var)):
        return node, ()
    if (found := fusible_call(module, call)) and found.form == "call_tir":
        work = kernel_work(found.kernel, found.argument_types)
        node.kind, node.computes = _kernel_kind(found.kernel), work.operations != 0
        node.kernel_reads = work.read
    else:
        node.kind = call.op.fusion
    return node, operands


def _is_sized(struct_info: StructInfo) -> bool:
    if isinstance(struct_info, TupleStructInfo):
        return all(map(_is_sized, struct_info.fields))
    return bytes_of(struct_info) is not None


@lru_cache(maxsize=4096)  # layers repeat
def _kernel_kind(kernel: PrimFunc) -> FusionKind:
    return _KERNEL_KINDS[kernel_pattern(kernel)]


def _fields(expr: Expr) -> list[tuple[Field | None, StructInfo]]:
    if isinstance(expr, Tuple):
        return [found for each in expr.fields for found in _fields(each)]
    return _inside(expr if isinstance(expr, Var) else None, expr.struct_info, ())


def _inside(
    var: Var | None, struct_info: StructInfo, path: tuple[int, ...]
) -> list[tuple[Field | None, StructInfo]]:
    if isinstance(struct_info, TupleStructInfo):
        return [x for at, each in enumerate(struct_info.fields) for x in _inside(var, each, (*path, at))]
    return [(None if var is None else Field(var, path), struct_info)]
