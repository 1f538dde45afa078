"""How struct infos relate to each other, and to the symbols and variables that they mention."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.global_info import DeviceMesh, GlobalInfo
from workbench.ir.placement import Placement, block_size
from workbench.ir.struct_info import (
    OBJECT,
    Dims,
    DTensorStructInfo,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeSource,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    leaves,
    tensor_of,
)
from workbench.symbolic import Dim, Symbol, as_prim, literal, same_size, simplify, substitute, symbols_in


def map_leaves(struct_info: StructInfo, change: Callable[[StructInfo], StructInfo]) -> StructInfo:
    """Apply `change` inside tuples and function types."""
    if isinstance(struct_info, TupleStructInfo):
        return TupleStructInfo(map_leaves(field, change) for field in struct_info.fields)
    if isinstance(struct_info, FuncStructInfo):
        params = struct_info.params and [map_leaves(param, change) for param in struct_info.params]
        return FuncStructInfo(params, map_leaves(struct_info.ret, change), struct_info.purity)
    return change(struct_info)


def relink(
    struct_info: StructInfo, variable: Callable[[Any], Any], global_info: Callable[[GlobalInfo], Any]
) -> StructInfo:
    """Replace the shape variables, meshes and vdevices that a struct info refers to."""

    def change(leaf: StructInfo) -> StructInfo:
        if isinstance(leaf, DTensorStructInfo):
            whole, mesh = tensor(leaf.tensor_sinfo), global_info(leaf.device_mesh)
            is_linked = whole is leaf.tensor_sinfo and mesh is leaf.device_mesh
            return leaf if is_linked else DTensorStructInfo(whole, mesh, leaf.placement)
        return tensor(leaf) if isinstance(leaf, TensorStructInfo) else leaf

    def tensor(leaf: TensorStructInfo) -> TensorStructInfo:
        shape = variable(leaf.shape) if isinstance(leaf.shape, ShapeSource) else leaf.shape
        vdevice = leaf.vdevice and global_info(leaf.vdevice)
        if shape is leaf.shape and vdevice is leaf.vdevice:
            return leaf
        return TensorStructInfo(shape, leaf.dtype, vdevice, leaf.ndim if shape is leaf.shape else -1)

    return map_leaves(struct_info, change)


def sizes_of(leaf: StructInfo) -> tuple[Dim, ...] | None:
    """The scalar expressions that a struct info states directly."""
    if tensor := tensor_of(leaf):
        return tensor.dims
    if isinstance(leaf, PrimStructInfo):
        return None if leaf.value is None else (leaf.value,)
    return leaf.values if isinstance(leaf, ShapeStructInfo) else None


def with_sizes(leaf: StructInfo, sizes: Sequence[Dim] | None) -> StructInfo:
    """`leaf` with other sizes, or with only its rank if they are None."""
    match leaf:
        case DTensorStructInfo():
            tensor = TensorStructInfo(sizes, leaf.dtype, leaf.tensor_sinfo.vdevice, leaf.ndim)
            return DTensorStructInfo(tensor, leaf.device_mesh, leaf.placement)
        case TensorStructInfo():
            return TensorStructInfo(sizes, leaf.dtype, leaf.vdevice, leaf.ndim)
        case ShapeStructInfo():
            return ShapeStructInfo(sizes, leaf.ndim)
        case PrimStructInfo():
            value = None if sizes is None else sizes[0]
            return PrimStructInfo(leaf.dtype, literal(value, leaf.dtype) if isinstance(value, int) else value)
    return leaf


def block_type(struct_info: StructInfo) -> StructInfo:
    """What one device holds: each DTensor as a plain tensor of its block's shape, padding included."""
    return map_leaves(struct_info, _leaf_block_type)


def _leaf_block_type(leaf: StructInfo) -> StructInfo:
    if not isinstance(leaf, DTensorStructInfo):
        return leaf
    if (dims := leaf.tensor_sinfo.dims) is None:
        return with_sizes(leaf.tensor_sinfo, None)
    block = _block(dims, leaf.dtype, leaf.mesh, leaf.placement)
    return block if leaf.tensor_sinfo.vdevice is None else with_sizes(leaf.tensor_sinfo, block.dims)


@lru_cache(maxsize=1024)  # layers repeat
def _block(dims: Dims, dtype: str | None, mesh: DeviceMesh, placement: Placement) -> TensorStructInfo:
    blocks = (mesh.count_along(placement.axes_splitting(dim)) for dim in range(len(dims)))
    return TensorStructInfo(list(map(block_size, dims, blocks)), dtype)


def defined_symbols(struct_info: StructInfo) -> Iterator[Symbol]:
    """The symbols that matching a value against `struct_info` can bind: those that stand alone."""
    for leaf in leaves(struct_info):
        yield from (size for size in sizes_of(leaf) or () if isinstance(size, Symbol))


def _paired_leaves(
    left: Iterable[StructInfo], right: Iterable[StructInfo]
) -> Iterator[tuple[StructInfo, StructInfo]]:
    """The parts at the same positions. An `R.Object` on one side may face a tuple on the other."""
    for first, second in zip(left, right, strict=False):
        if isinstance(first, TupleStructInfo) and isinstance(second, TupleStructInfo):
            yield from _paired_leaves(first.fields, second.fields)
        else:
            yield first, second


def symbol_values(params: Iterable[StructInfo], arguments: Iterable[StructInfo]) -> dict[Symbol, Dim]:
    """The values of the symbols that `params` define, as far as the arguments say."""
    values: dict[Symbol, Dim] = {}
    for param, argument in _paired_leaves(params, arguments):
        for size, value in zip(sizes_of(param) or (), sizes_of(argument) or (), strict=False):
            if isinstance(size, Symbol):
                values.setdefault(size, value)
    return values


def mentioned(struct_info: StructInfo) -> list[Symbol | ShapeSource]:
    """The symbols and shape variables in `struct_info`, less those that a function type binds itself."""
    if (tensor := tensor_of(struct_info)) is not None:
        if isinstance(tensor.shape, ShapeSource):
            return [tensor.shape]
        sizes: Sequence[Dim] | None = tensor.shape
    elif isinstance(struct_info, TupleStructInfo):
        return [name for field in struct_info.fields for name in mentioned(field)]
    elif isinstance(struct_info, FuncStructInfo):
        params = TupleStructInfo(struct_info.params or ())
        own = set(defined_symbols(params))
        return [name for name in mentioned(params) + mentioned(struct_info.ret) if name not in own]
    else:
        sizes = sizes_of(struct_info)
    found: list[Symbol | ShapeSource] = []
    for size in sizes or ():
        if not isinstance(size, int):
            found += symbols_in(size)
    return found


def restrict(struct_info: StructInfo, visible: Container[Any]) -> StructInfo:
    """Forget each shape that mentions a symbol or variable outside `visible`."""
    if isinstance(struct_info, TupleStructInfo):
        return TupleStructInfo(restrict(field, visible) for field in struct_info.fields)
    if all(name in visible for name in mentioned(struct_info)):
        return struct_info
    return OBJECT if isinstance(struct_info, FuncStructInfo) else with_sizes(struct_info, None)


def substitute_symbols(struct_info: StructInfo, values: Mapping[Symbol, Any]) -> StructInfo:
    def change(leaf: StructInfo) -> StructInfo:
        sizes = sizes_of(leaf)
        if not sizes or not any(symbol in values for size in sizes for symbol in symbols_in(size)):
            return leaf
        return with_sizes(leaf, [simplify(substitute(as_prim(size), values)) for size in sizes])

    return map_leaves(struct_info, change) if values else struct_info


def contradiction(expected: StructInfo, actual: StructInfo) -> str | None:
    """Why no value can have both struct infos, or None if one might. A tensor can always be laid out anew."""
    if isinstance(expected, ObjectStructInfo) or isinstance(actual, ObjectStructInfo) or expected is actual:
        return None
    if len({each.device_mesh for each in (expected, actual) if isinstance(each, DTensorStructInfo)}) > 1:
        return "they are on different meshes"
    if (left := tensor_of(expected)) and (right := tensor_of(actual)):
        expected, actual = left, right
    if type(expected) is not type(actual):
        return f"it is {_kind(actual)}, not {_kind(expected)}"
    if isinstance(expected, TupleStructInfo) and isinstance(actual, TupleStructInfo):
        if len(expected.fields) != len(actual.fields):
            return f"it has {len(actual.fields)} fields, not {len(expected.fields)}"
        reasons = enumerate(map(contradiction, expected.fields, actual.fields))
        return next((f"in field {index}, {reason}" for index, reason in reasons if reason), None)
    for aspect, unknown in (("dtype", None), ("ndim", -1), ("vdevice", None)):
        wanted, found = getattr(expected, aspect, unknown), getattr(actual, aspect, unknown)
        if unknown not in (wanted, found) and wanted != found:
            return f"its {aspect} is {found}, not {wanted}"
    for axis, (wanted, found) in enumerate(
        zip(sizes_of(expected) or (), sizes_of(actual) or (), strict=False)
    ):
        if same_size(wanted, found) is False:
            return f"dimension {axis} is {found}, not {wanted}"
    return None


def _kind(struct_info: StructInfo) -> str:
    return "a " + type(struct_info).__name__.removesuffix("StructInfo")


def implies(specific: StructInfo, general: StructInfo) -> bool:
    """Whether every value that has `specific` also has `general`."""
    if specific == general:
        return True
    moved = any(
        isinstance(right, DTensorStructInfo) and getattr(left, "placement", None) != right.placement
        for left, right in _paired_leaves([specific], [general])
    )
    return not moved and join(general, specific) == general


def join(left: StructInfo, right: StructInfo) -> StructInfo:
    """What is known about a value that has one struct info or the other."""
    if left == right:
        return left
    match left, right:
        case TupleStructInfo(), TupleStructInfo() if len(left.fields) == len(right.fields):
            return TupleStructInfo(map(join, left.fields, right.fields))
        case TensorStructInfo(), TensorStructInfo():
            return TensorStructInfo(
                left.shape if left.shape is right.shape else _common_sizes(left.dims, right.dims),
                left.dtype if left.dtype == right.dtype else None,
                left.vdevice if left.vdevice == right.vdevice else None,
                left.ndim if left.ndim == right.ndim else -1,
            )
        case DTensorStructInfo(), DTensorStructInfo() if left.mesh == right.mesh and left.ndim == right.ndim:
            tensor = join(left.tensor_sinfo, right.tensor_sinfo)
            assert isinstance(tensor, TensorStructInfo)
            return DTensorStructInfo(tensor, left.mesh, left.placement)
        case _ if (first := tensor_of(left)) and (second := tensor_of(right)):
            return join(first, second)
        case ShapeStructInfo(), ShapeStructInfo():
            return ShapeStructInfo(
                _common_sizes(left.values, right.values), left.ndim if left.ndim == right.ndim else -1
            )
        case PrimStructInfo(), PrimStructInfo() if left.dtype == right.dtype:
            return PrimStructInfo(left.dtype)
        case FuncStructInfo(), FuncStructInfo() if left.params == right.params:
            return FuncStructInfo(left.params, join(left.ret, right.ret), left.purity and right.purity)
    return OBJECT


def _common_sizes(left: Dims | None, right: Dims | None) -> Dims | None:
    if left is None or right is None or len(left) != len(right):
        return None
    return left if all(map(same_size, left, right)) else None


def call_result(name: str, callee: FuncStructInfo, arguments: Sequence[StructInfo]) -> StructInfo:
    """What a call returns, in the caller's symbols."""
    if callee.params is None:
        return callee.ret
    if len(arguments) != len(callee.params):
        raise WorkbenchError(f"{name} takes {len(callee.params)} arguments, but {len(arguments)} are given")
    if tuple(arguments) == callee.params and not mentioned(callee.ret):
        return callee.ret  # as for nearly every call of a kernel
    values = symbol_values(callee.params, arguments)
    own = set(defined_symbols(TupleStructInfo(callee.params)))

    def in_callers_terms(struct_info: StructInfo) -> StructInfo:
        known = {
            name
            for name in mentioned(struct_info)
            if name in values or (isinstance(name, Symbol) and name not in own)
        }
        return substitute_symbols(restrict(struct_info, known), values)

    for position, (param, argument) in enumerate(zip(callee.params, arguments, strict=True)):
        if reason := contradiction(in_callers_terms(param), argument):
            raise WorkbenchError(
                f"argument {position} does not fit {name}: {reason}\n"
                f"  expected: {param}\n  given:    {argument}"
            )
    return in_callers_terms(callee.ret)
