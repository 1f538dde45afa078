"""Alias analysis: which values may share memory, and which may be overwritten after they are bound.

Each tensor, object and closure is in an abstract location. Variables, tuples and views pass locations on
exactly, field by field. An ordinary operator gives new ones. A cast, a branch, a closure and a call of code
that the analysis does not enter give new locations too, each of which may alias any of its sources:

    a = R.exp(x)                    # location 0
    t = (R.reshape(a, (2, 2)), y)   # (0, the location of y)
    b = R.call_packed("f", t[0])    # a new location, which may alias 0

Sources are edges of a graph, not sets on each value, so a long chain of calls takes linear time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import count
from typing import TypeAlias

from workbench.analysis.kernel_calls import callee_name
from workbench.analysis.lowered import allocates
from workbench.analysis.usage import children, nested_bindings, subexpressions, uses
from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    If,
    IRModule,
    MatchCast,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from workbench.ops import Operator
from workbench.ops.calls import packed_callee
from workbench.ops.kernel_calls import call_tir_inplace
from workbench.ops.vm import changes_memory

Location: TypeAlias = int | str
"""A number, or the name of one of the module's functions."""
Edges: TypeAlias = Mapping[Location, Iterable[Location]]
_Nested: TypeAlias = "Location | tuple[_Nested, ...]"


class Aliases:
    """The locations of the values in some bindings of a module."""

    def __init__(self, module: IRModule, bindings: Iterable[Binding]) -> None:
        self.sources: dict[Location, Sequence[Location]] = {}
        """The locations that each location may be part of, or may hold on to."""
        self._module, self._numbers = module, count()
        self._locations: dict[Var, _Nested] = {}
        for binding in bindings:
            if is_view(binding.value) and not isinstance(binding, MatchCast):
                self._locations[binding.var] = self._nested(binding.value)
            elif sources := list(self.locations(*may_alias(binding.value))):
                # Through one shared source, since a call may return one tensor in two fields.
                self.sources[shared := next(self._numbers)] = sources
                self.sources.update(dict.fromkeys(self.locations(binding.var), (shared,)))

    def locations(self, *exprs: Expr) -> Iterator[Location]:
        return iter(_flattened(tuple(map(self._nested, exprs))))

    def variables_in(self, locations: Set[Location]) -> set[Var]:
        return {var for var in self._locations if not locations.isdisjoint(self.locations(var))}

    def dependents(self) -> defaultdict[Location, list[Location]]:
        """The edges of `sources`, reversed."""
        found = defaultdict(list)
        for location, sources in self.sources.items():
            for source in sources:
                found[source].append(location)
        return found

    def _nested(self, expr: Expr) -> _Nested:
        match expr:
            case Var():
                if expr not in self._locations:
                    self._locations[expr] = self._fresh(expr.struct_info)
                return self._locations[expr]
            case Constant():  # the executor gives each mention a storage of its own
                return next(self._numbers)
            case Tuple():
                return tuple(map(self._nested, expr.fields))
            case TupleGetItem(tuple_value=packed, index=index):
                fields = self._nested(packed)
                return fields[index] if isinstance(fields, tuple) and index < len(fields) else fields
            case Call() if is_view(expr):
                return self._nested(expr.args[0])
        return name if (name := callee_name(expr)) and name in self._module else ()

    def _fresh(self, struct_info: StructInfo) -> _Nested:
        if isinstance(struct_info, TupleStructInfo):
            return tuple(map(self._fresh, struct_info.fields))
        return () if isinstance(struct_info, ShapeStructInfo | PrimStructInfo) else next(self._numbers)


def _flattened(fields: tuple[_Nested, ...]) -> list[Location]:
    found: list[Location] = []
    for field in fields:
        found += _flattened(field) if isinstance(field, tuple) else (field,)
    return found


def is_view(value: Expr) -> bool:
    """Whether `value` is exactly the memory of its operands, under another name, shape or nesting."""
    if isinstance(value, Call):
        return isinstance(value.op, Operator) and value.op.memory == "view"
    return isinstance(value, Var | Tuple | TupleGetItem)


def may_alias(value: Expr) -> Iterable[Expr]:
    """The expressions whose memory `value` may share or hold on to."""
    match value:
        case Function():
            return *value.params, value.body.body, *(use for use in uses(value) if isinstance(use, Var))
        case If():
            return value.true_branch.body, value.false_branch.body
        case Call(op=Operator(memory="value", on_host=False)):
            return ()
        case Call(op=Operator()):
            # An operand that an operator overwrites is either copied first or dead afterwards.
            overwritten = overwritten_operands(value)
            return Counter(value.args) - Counter(overwritten) if overwritten else dict.fromkeys(value.args)
        case Call():
            return children(value)
    return (value,)


def overwritten_operands(value: Expr) -> list[Expr]:
    """The operands that an in-place call writes to. A tuple variable stands for all of its fields."""
    if not isinstance(value, Call) or "inplace_indices" not in value.attrs:
        return []
    operands = children(value)[1:]
    if value.op is call_tir_inplace:
        if not isinstance(operands[0], Tuple):
            return [operands[0]]
        operands = operands[0].fields
    return [operand for index, operand in enumerate(operands) if index in value.attrs["inplace_indices"]]


def overwritable(module: IRModule) -> set[Var]:
    """The variables of all of the module's functions whose memory may change after they are bound.

    Allocations, in-place calls, kernels that are called directly and the builtins of caches write. What they
    write spreads along the edges in both directions, and between a function and its parameters and result.
    """
    functions, bindings = module.relax_functions(), list(nested_bindings(module))
    aliases = Aliases(module, bindings)
    for name in called_functions(module):
        aliases.sources[name] = list(aliases.locations(*may_alias(functions[name])))
    written: list[Location] = [name for name in module if name not in functions]
    for binding in bindings:
        if (operands := overwritten_operands(binding.value)) or _is_mutable(binding.value):
            written += aliases.locations(binding.var, *operands)
    found = reached(written, aliases.sources, aliases.dependents())
    return aliases.variables_in(found.keys())


def _is_mutable(value: Expr) -> bool:
    return allocates(value) or changes_memory(packed_callee(value) or "")


def reached(starts: Iterable[Location], *graphs: Edges) -> dict[Location, Location]:
    """For each location that the edges lead to from `starts`, the first of them that reaches it."""
    found: dict[Location, Location] = {}
    for start in starts:
        pending = [start]
        while pending:
            if (location := pending.pop()) not in found:
                found[location] = start
                pending += (other for edges in graphs for other in edges.get(location, ()))
    return found


def called_functions(module: IRModule) -> set[str]:
    """The Relax functions that the module itself calls or passes on, under any spelling."""
    return module.relax_functions().keys() & map(callee_name, subexpressions(module))
