"""The tensors in a model's arguments and results, each named by its path.

`torch.export` only looks inside registered containers. These functions also look inside other objects, such
as the caches of `transformers`, so that nothing has to be registered for the whole process.
"""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping
from numbers import Number
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch.export import Dim, ShapesCollection
from torch.utils import _pytree as pytree

from workbench.errors import WorkbenchError
from workbench.frontends.torch.hugging_face import cache_attributes, is_cache

Path: TypeAlias = tuple[Any, ...]


class Leaf(NamedTuple):
    path: Path
    value: Any
    is_attribute: bool
    """Whether it is inside an object, and not only inside containers."""


class _Branch(NamedTuple):
    children: dict[Any, Any]
    rebuilt: Callable[[list[Any]], Any]
    is_object: bool


def leaves(tree: Any, path: Path = (), *, is_attribute: bool = False) -> Iterator[Leaf]:
    if (branch := _branch(tree)) is None:
        yield Leaf(path, tree, is_attribute)
        return
    for key, child in branch.children.items():
        yield from leaves(child, (*path, key), is_attribute=is_attribute or branch.is_object)


def with_leaves(tree: Any, new: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy of `tree` with the leaves at some paths replaced."""
    if (branch := _branch(tree)) is None:
        return new.get(path, tree)
    return branch.rebuilt([with_leaves(child, new, (*path, key)) for key, child in branch.children.items()])


def is_array(value: Any) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray)


def spelled(path: Path) -> str:
    return ".".join(map(str, path))


def _branch(tree: Any) -> _Branch | None:
    if type(tree) is torch.Size or is_array(tree):
        return None
    if not is_cache(tree) and not pytree.tree_is_leaf(tree):
        children, spec = pytree.tree_flatten_with_path(tree, is_leaf=lambda each: each is not tree)
        return _Branch({_key(key): child for (key,), child in children}, spec.unflatten, False)
    if is_cache(tree):
        kind, attributes = cache_attributes(tree)
    elif _holds_arrays(tree):
        kind, attributes = type(tree), vars(tree)
    else:
        return None

    def rebuilt(children: list[Any]) -> Any:
        result = copy.copy(tree)
        vars(result).update(zip(attributes, children, strict=True))
        object.__setattr__(result, "__class__", kind)
        return result

    return _Branch(attributes, rebuilt, True)


def _holds_arrays(value: Any) -> bool:
    if callable(value) or isinstance(value, ModuleType) or not hasattr(value, "__dict__"):
        return False
    return any(map(is_array, pytree.tree_leaves(vars(value))))


def _key(entry: Any) -> Any:
    """The index, key or attribute's name in one step of a path of PyTorch's."""
    (field,) = dataclasses.fields(entry)
    return getattr(entry, field.name)


def dynamic_axes(tree: Any, spec: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """What `dynamic_shapes` says of each leaf. A dictionary of axes stands for all the tensors below it."""
    if spec is None:
        return
    if isinstance(spec, ShapesCollection):
        tensors = (leaf for leaf in leaves(tree) if isinstance(leaf.value, torch.Tensor))
        yield from ((leaf.path, spec[leaf.value]) for leaf in tensors)
    elif (branch := _branch(tree)) is None:
        yield path, spec
    elif _is_axes(spec):
        paths = [leaf.path for leaf in leaves(tree, path) if is_array(leaf.value) and leaf.value.ndim]
        if spec and not paths:
            raise WorkbenchError(
                f"`dynamic_shapes` gives axes for {_subject(path)}, which holds no tensors. "
                "An example cache must be one that the model has returned."
            )
        yield from ((each, spec) for each in paths)
    else:
        for key, part in _parts(branch, spec, path).items():
            yield from dynamic_axes(branch.children[key], part, (*path, key))


def _is_axes(spec: Any) -> bool:
    sizes = (Dim, type(Dim.AUTO), Number, type(None))
    return isinstance(spec, dict) and all(
        isinstance(axis, int) and isinstance(size, sizes) for axis, size in spec.items()
    )


def _parts(branch: _Branch, spec: Any, path: Path) -> Mapping[Any, Any]:
    subject, keys = _subject(path), list(branch.children)
    if isinstance(spec, Mapping):
        if unknown := [key for key in spec if key not in branch.children]:
            raise WorkbenchError(f"`dynamic_shapes` names {unknown[0]!r}, but {subject} has only {keys}")
        return spec
    if isinstance(spec, tuple | list) and not branch.is_object and len(spec) == len(keys):
        return dict(zip(keys, spec, strict=True))
    raise WorkbenchError(
        f"`dynamic_shapes` does not fit {subject}, which has {keys}. Give a dictionary by those names, "
        'or one dictionary of axes for all of its tensors, such as {0: Dim("batch")}.'
    )


def _subject(path: Path) -> str:
    return f"`{spelled(path)}`" if path else "the call"
