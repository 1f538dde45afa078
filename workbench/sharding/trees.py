"""Walking values that are tensors or nested tuples of tensors, like JAX's pytrees."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from workbench.analysis.kernel_calls import tuple_fields
from workbench.ir import Expr, StructInfo, Tuple, TupleStructInfo, leaves, tensor_of

_Leaf = TypeVar("_Leaf")


def flatten(tree: object, kind: type[_Leaf]) -> Iterator[_Leaf]:
    """The leaves of type `kind` in nested Python tuples, from left to right."""
    if isinstance(tree, tuple):
        for field in tree:
            if isinstance(field, tuple):
                yield from flatten(field, kind)
            elif isinstance(field, kind):
                yield field
    elif isinstance(tree, kind):
        yield tree


def map_tree(tree: object, kind: type[_Leaf], change: Callable[[_Leaf], object]) -> Any:
    if isinstance(tree, tuple):
        return tuple(map_tree(field, kind, change) for field in tree)
    return change(tree) if isinstance(tree, kind) else tree


def tensors_in(struct_info: StructInfo) -> Iterator[StructInfo]:
    return filter(tensor_of, leaves(struct_info))


def with_tensors(struct_info: StructInfo, tensors: Iterator[StructInfo]) -> StructInfo:
    """`struct_info` with each of its tensors replaced by the next of `tensors`."""
    if isinstance(struct_info, TupleStructInfo):
        return TupleStructInfo(with_tensors(each, tensors) for each in struct_info.fields)
    return next(tensors) if tensor_of(struct_info) else struct_info


def map_fields(value: Expr, change: Callable[[int, Expr], Expr]) -> Expr:
    """A tuple of `change(index, field)` for each field of `value`, or `value` itself if no field changes."""
    fields = tuple_fields(value)
    changed = tuple(change(index, field) for index, field in enumerate(fields))
    return value if changed == fields else Tuple(changed)
