"""The arguments of a function as a tree of tuples, whose other parts are addressed by paths."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

from workbench.ir import Function, PrimFunc, StructInfo, TupleStructInfo

Path: TypeAlias = tuple[int, ...]
"""The position of a parameter, followed by the fields that lead through its tuples."""


def types_of(function: Function | PrimFunc) -> Sequence[StructInfo]:
    if isinstance(function, PrimFunc):
        return function.struct_info.params or ()
    return [param.struct_info for param in function.params]


def typed_paths(types: Sequence[StructInfo], prefix: Path = ()) -> Iterator[tuple[Path, StructInfo]]:
    """The parts of a signature that are not tuples."""
    for position, struct_info in enumerate(types):
        if isinstance(struct_info, TupleStructInfo):
            yield from typed_paths(struct_info.fields, (*prefix, position))
        else:
            yield (*prefix, position), struct_info


def only_regroups(old: Function, new: Function) -> bool:
    """Whether `new` seems to take the same parts in the same order, whatever tuples and names they have."""

    def layout(function: Function) -> list[str]:
        return [function.params[path[0]].name for path, _ in typed_paths(types_of(function))]

    before, after = layout(old), layout(new)
    shared = set(before) & set(after)
    return len(before) == len(after) and all(
        first == second or shared.isdisjoint((first, second))
        for first, second in zip(before, after, strict=True)
    )


def part_at(args: Sequence[Any], path: Path) -> Any:
    return reduce(getitem, path, args)


def assembled(types: Sequence[StructInfo], parts: Iterator[Any]) -> tuple[Any, ...]:
    """Values of these types, made from their parts that are not tuples."""
    return tuple(assembled(x.fields, parts) if isinstance(x, TupleStructInfo) else next(parts) for x in types)
