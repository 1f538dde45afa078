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


def part_at(args: Sequence[Any], path: Path) -> Any:
    return reduce(getitem, path, args)


def assembled(types: Sequence[StructInfo], parts: Iterator[Any]) -> tuple[Any, ...]:
    """Values of these types, made from their parts that are not tuples."""
    return tuple(assembled(x.fields, parts) if isinstance(x, TupleStructInfo) else next(parts) for x in types)
