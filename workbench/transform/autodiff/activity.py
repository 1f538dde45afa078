"""Activity analysis: which tensors both vary with the inputs and matter to the target.

Only those get a gradient, so an operator elsewhere needs no rule. Tuples are followed field by field.
"""

from collections.abc import Iterable, Iterator, Sequence, Set
from typing import TypeAlias

from workbench.analysis import reachable, uses
from workbench.analysis.usage import callees, child_scopes
from workbench.errors import UnsupportedError
from workbench.ir import (
    Binding,
    Call,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    PrimStructInfo,
    SeqExpr,
    ShapeStructInfo,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import is_float
from workbench.ops import Operator

Path: TypeAlias = tuple[int, ...]
"""The indices that lead through nested tuples to a tensor."""
Leaf: TypeAlias = tuple[Var, Path]

_OUTSIDE: Path = (-1,)
"""A path that no type has."""


def float_paths(struct_info: StructInfo) -> list[Path]:
    """The parts of a type that may hold floats. An object or a closure may."""
    if isinstance(struct_info, TupleStructInfo):
        return [(at, *path) for at, field in enumerate(struct_info.fields) for path in float_paths(field)]
    if (tensor := tensor_of(struct_info)) is not None:
        return [()] if tensor.dtype is None or is_float(tensor.dtype) else []
    return [] if isinstance(struct_info, ShapeStructInfo | PrimStructInfo) else [()]


def leaves_of(var: Var) -> list[Leaf]:
    return [(var, path) for path in float_paths(var.struct_info)]


def part_of(value: Expr, path: Path) -> Expr:
    for index in path:
        value = value.fields[index] if isinstance(value, Tuple) else TupleGetItem(value, index)
    return value


def sources(value: Expr) -> Iterator[tuple[Path, Leaf]]:
    """For an atom or a tuple's field: each part that may hold floats, and the variable's part that it is."""
    match value:
        case Var():
            yield from ((leaf[1], leaf) for leaf in leaves_of(value))
        case Tuple():
            for index, field in enumerate(value.fields):
                yield from (((index, *path), leaf) for path, leaf in sources(field))
        case TupleGetItem(tuple_value=Tuple(fields=fields), index=index):
            yield from sources(fields[index])
        case TupleGetItem(tuple_value=Var(struct_info=TupleStructInfo()) as packed, index=index):
            yield from ((path, (packed, (index, *path))) for path in float_paths(value.struct_info))
        case TupleGetItem(tuple_value=Var() as packed):
            yield _OUTSIDE, (packed, ())


def operand_leaves(value: Expr) -> list[Leaf]:
    """All that a call or a branch reads, once each."""
    return [leaf for use in dict.fromkeys(uses(value)) if isinstance(use, Var) for leaf in leaves_of(use)]


def paths_among(value: Expr, leaves: Set[Leaf]) -> frozenset[Path]:
    return frozenset(path for path, leaf in sources(value) if leaf in leaves)


def leaves_at(value: Expr, paths: Iterable[Path]) -> set[Leaf]:
    wanted = set(paths)
    return {leaf for path, leaf in sources(value) if path in wanted}


def called_name(module: IRModule, value: Expr) -> str | None:
    """The name of the module's Relax function that `value` calls."""
    match value:
        case Call(op=GlobalVar(name=name)) if isinstance(module.functions.get(name), Function):
            return name
    return None


class Activity:
    def __init__(self, module: IRModule) -> None:
        self._module = module
        self._results: dict[tuple[str, frozenset[Path]], frozenset[Path]] = {}
        self._is_recursive: dict[str, bool] = {}

    def is_recursive(self, name: str) -> bool:
        if name not in self._is_recursive:
            self._is_recursive[name] = name in reachable(self._module, callees(self._module[name]))
        return self._is_recursive[name]

    def active(self, scope: SeqExpr, inputs: Set[Leaf], targets: Iterable[Path]) -> set[Leaf]:
        """The leaves on a way from `inputs` to those parts of the scope's result."""
        varied = self.varied(scope.bindings, set(inputs))
        useful = leaves_at(scope.body, targets) & varied
        for binding in reversed(scope.bindings):
            if paths := paths_among(binding.var, useful):
                value = binding.value
                is_opaque = isinstance(value, Call | If | Function)
                read = operand_leaves(value) if is_opaque else leaves_at(value, paths)
                useful.update(leaf for leaf in read if leaf in varied)
        return useful

    def varied(self, bindings: Sequence[Binding], found: set[Leaf]) -> set[Leaf]:
        """`found`, with the leaves added that depend on it."""
        for binding in bindings:
            var, paths = binding.var, self._varied_paths(binding, found)
            _require_paths(var.struct_info, paths, binding)
            found.update(leaf for leaf in leaves_of(var) if leaf[1] in paths)
        return found

    def _varied_paths(self, binding: Binding, varied: set[Leaf]) -> Set[Path]:
        value = binding.value
        if not isinstance(value, Call | If | Function):
            return paths_among(value, varied)
        if varied.isdisjoint(operand_leaves(value)):
            return frozenset()
        if isinstance(value, If):
            arms = (paths_among(arm.body, self.varied(arm.bindings, varied)) for arm in child_scopes(value))
            return frozenset[Path]().union(*arms)
        if isinstance(value, Call) and isinstance(value.op, Operator) and value.op.has_zero_gradient:
            return frozenset()
        if isinstance(value, Call) and (name := called_name(self._module, value)):
            return self._varied_results(name, paths_among(Tuple(value.args), varied), binding)
        return frozenset(float_paths(binding.var.struct_info))

    def _varied_results(self, name: str, arguments: frozenset[Path], call: Binding) -> frozenset[Path]:
        if (name, arguments) not in self._results:
            function = self._module.relax_functions()[name]
            params = Tuple(function.params)
            _require_paths(params.struct_info, arguments, call)
            if self.is_recursive(name):
                results = frozenset(float_paths(function.ret_struct_info))
            else:
                varied = self.varied(function.body.bindings, leaves_at(params, arguments))
                results = paths_among(function.body.body, varied)
            self._results[name, arguments] = results
        return self._results[name, arguments]


def _require_paths(struct_info: StructInfo, paths: Iterable[Path], binding: Binding) -> None:
    for path in paths:
        part: StructInfo | None = struct_info
        for index in path:
            fields = part.fields if isinstance(part, TupleStructInfo) else ()
            part = fields[index] if 0 <= index < len(fields) else None
        if part is None or isinstance(part, TupleStructInfo):
            raise UnsupportedError(
                f"at `{binding.var.name}`, a gradient would pass through a tuple whose type is only "
                "R.Object. State the types of its fields.",
                binding.origin.location,
            )
