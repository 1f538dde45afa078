"""Recovering the values and sizes that a pass such as `BindParams` has fixed in a function.

Where the function had a parameter or a symbol, its new version has a constant in the same place.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from workbench.analysis import children, nested_bindings, structural_equal, uses
from workbench.analysis.kernel_calls import operand_type
from workbench.ir import (
    Constant,
    Expr,
    Function,
    IRModule,
    PrimFunc,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    TupleStructInfo,
    Var,
)
from workbench.ir.relations import contradiction, defined_symbols, symbol_values
from workbench.runtime import Shape
from workbench.runtime.values import describe, is_tensor
from workbench.symbolic import Dim, Imm, evaluate, symbols_in
from workbench.tracing.diffs import Diff
from workbench.tracing.workloads.trees import Path, only_regroups, part_at, typed_paths, types_of


@dataclass(slots=True)
class BoundValues:
    sizes: dict[str, Dim] = field(default_factory=dict)
    """By the symbol's name. A size may be in terms of other symbols."""
    values: dict[Path, Any] = field(default_factory=dict)
    is_complete: bool = True
    """Whether these are all that the function used of the parameters that it has lost."""

    def agree_with(self, args: Sequence[Any], sizes: Mapping[str, Any]) -> bool:
        def holds(name: str, size: Dim) -> bool:
            return bool(sizes[name] == evaluate(size, {x: sizes[x.name] for x in symbols_in(size)}))

        return (
            self.is_complete
            and all(holds(*each) for each in self.sizes.items())
            and all(np.array_equal(part_at(args, at), x, equal_nan=True) for at, x in self.values.items())
        )


def same_signature(old: Function | PrimFunc, new: Function | PrimFunc) -> bool:
    return old is new or structural_equal(tuple(types_of(old)), tuple(types_of(new)), map_free_vars=True)


def bound_values(old: Function, new: Function) -> BoundValues:
    bound, kept = BoundValues(), {p.name for p in (old if only_regroups(old, new) else new).params}
    lost = {param: position for position, param in enumerate(old.params) if param.name not in kept}
    named = {param.name: param for param in new.params}
    typed = [
        (param.struct_info, named[param.name].struct_info) for param in old.params if param.name in named
    ]
    definitions = {binding.var: binding.value for binding in nested_bindings(new)}
    for before, after in _counterparts(old, new):
        typed.append((operand_type(before), operand_type(after)))
        if (path := _path_of(before, lost)) is not None:
            bound.values = dict(_constants_in(after, path, definitions)) | bound.values
    stated = dict(typed_paths(types_of(old)))
    typed += [(stated[path], _type_of(stated[path], x)) for path, x in bound.values.items() if path in stated]
    bound.sizes = _bound_sizes(old, typed)
    used, recovered = set(uses(old.body)), {path[0] for path in bound.values}
    still_known = {x.name for x in defined_symbols(TupleStructInfo(types_of(new)))} | bound.sizes.keys()
    bound.is_complete = all(
        (param not in used or position in recovered)
        and all(x not in used or x.name in still_known for x in defined_symbols(param.struct_info))
        for param, position in lost.items()
    )
    return bound


def bound_anywhere(modules: Sequence[IRModule], name: str) -> BoundValues:
    """What any step of a trace binds, in terms of the original's parameters."""
    found, original = BoundValues(), modules[0][name]
    if not isinstance(original, Function):
        return found
    positions = {param.name: position for position, param in enumerate(original.params)}
    stated = dict(typed_paths(types_of(original)))
    for old, new in pairwise(module.functions.get(name) for module in modules):
        if isinstance(old, Function) and isinstance(new, Function) and not same_signature(old, new):
            bound = bound_values(old, new)
            found.sizes = bound.sizes | found.sizes
            for (position, *fields), value in bound.values.items():
                path = positions.get(old.params[position].name, -1), *fields
                if path in stated and not contradiction(stated[path], _type_of(stated[path], value)):
                    found.values.setdefault(path, value)
    return found


def bound_names(before: IRModule, after: IRModule, name: str) -> list[str]:
    """The parameters and sizes of a function that one step fixes."""
    old, new = before.functions.get(name), after.functions.get(name)
    if not (isinstance(old, Function) and isinstance(new, Function)) or same_signature(old, new):
        return []
    bound = bound_values(old, new)
    return [*(old.params[path[0]].name for path in bound.values), *bound.sizes]


def _counterparts(old: Function, new: Function) -> Iterator[tuple[Expr, Expr]]:
    """The parts of the two bodies that stand in the same place."""
    olds, news = list(nested_bindings(old)), list(nested_bindings(new))
    if len(olds) == len(news):
        pairs = list(zip(olds, news, strict=True))
    else:
        diff = Diff(IRModule({"main": old}), IRModule({"main": new}))
        pairs = [(before, after) for after in news for before in diff.counterparts(after)[:1]]
    pending = [(old.body.body, new.body.body)]
    for before, after in reversed(pairs):
        pending += [(before.var, after.var), (before.value, after.value)]
    while pending:
        yield (pair := pending.pop())
        left, right = ((each.body,) if isinstance(each, SeqExpr) else children(each) for each in pair)
        if type(pair[0]) is type(pair[1]) and len(left) == len(right):
            pending += zip(left, right, strict=True)


def _path_of(expr: Expr, positions: Mapping[Var, int]) -> Path | None:
    if isinstance(expr, TupleGetItem):
        path = _path_of(expr.tuple_value, positions)
        return None if path is None else (*path, expr.index)
    return (positions[expr],) if isinstance(expr, Var) and expr in positions else None


def _constants_in(expr: Expr, path: Path, definitions: Mapping[Var, Expr]) -> Iterator[tuple[Path, Any]]:
    match expr:
        case Var() if expr in definitions:
            yield from _constants_in(definitions[expr], path, definitions)
        case Tuple():
            for index, each in enumerate(expr.fields):
                yield from _constants_in(each, (*path, index), definitions)
        case Constant():
            yield path, expr.data
        case PrimValue(value=Imm(value=number)):
            yield path, number
        case ShapeExpr(values=sizes) if all(isinstance(size, int) for size in sizes):
            yield path, Shape(map(int, sizes))


def _type_of(stated: StructInfo, value: Any) -> StructInfo:
    if is_tensor(value) or isinstance(value, Shape):
        return describe(value)
    return operand_type(PrimValue(Imm(value, getattr(stated, "dtype", None) or "int64")))


def _bound_sizes(old: Function, typed: Sequence[tuple[StructInfo, StructInfo]]) -> dict[str, Dim]:
    """The symbols of the signature that have become numbers, or expressions over the ones that stay."""
    own = set(defined_symbols(TupleStructInfo(types_of(old))))
    found = symbol_values((before for before, _ in typed), (after for _, after in typed))
    sizes = {x.name: size.value if isinstance(size, Imm) else size for x, size in found.items() if x in own}
    staying = {name for name, size in sizes.items() if getattr(size, "name", None) == name}
    return {
        name: size  # type: ignore[misc]
        for name, size in sizes.items()
        if name not in staying and all(symbol.name in staying for symbol in symbols_in(size))  # type: ignore[arg-type]
    }
