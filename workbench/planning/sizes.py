"""Arithmetic on sizes that may be symbolic or unknown."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from workbench.errors import WorkbenchError
from workbench.ir import StructInfo, tensor_of
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.relations import block_type, symbol_values
from workbench.symbolic import Dim, Symbol, at_most, minimum, product, simplify, substitute, symbols_in

_TYPICAL_SIZE = 1024


@lru_cache(maxsize=1024)
def bytes_of(leaf: StructInfo) -> "Dim | None":
    """The size of one device's shard of a tensor. None if its shape or dtype is unknown."""
    shard = tensor_of(block_type(leaf))
    if shard is None or shard.dims is None or shard.dtype is None:
        return None
    return product([*shard.dims, numpy_dtype(shard.dtype).itemsize])


@lru_cache(maxsize=1024)
def elements_of(leaf: StructInfo) -> "Dim | None":
    """The number of elements in one device's shard of a tensor. None if its shape is unknown."""
    shard = tensor_of(block_type(leaf))
    return None if shard is None or shard.dims is None else product(shard.dims)


def least(left: Dim, right: Dim) -> Dim:
    """The minimum, which stays a polynomial if one size is provably the smaller."""
    if isinstance(left, int) and isinstance(right, int):
        return min(left, right)
    return left if at_most(left, right) else right if at_most(right, left) else minimum(left, right)


def typical(size: Dim) -> int:
    """A number for choices that must not depend on the symbols' values: the size if they are all large."""
    value = size if isinstance(size, int) else bound(size, dict.fromkeys(symbols_in(size), _TYPICAL_SIZE))
    return value if isinstance(value, int) else _TYPICAL_SIZE


def total(sizes: Iterable["Dim | None"]) -> Dim:
    """The sum of the sizes that are known."""
    result: Dim = 0
    for size in sizes:
        if isinstance(size, int) and isinstance(result, int):
            result += size
        elif size is not None:
            result = _sum(result, size)
    return result


@lru_cache(maxsize=1024)
def _sum(left: Dim, right: Dim) -> Dim:
    """A program repeats a few sizes many times, and adding expressions is slow."""
    return simplify(left + right)


def bound(size: Dim, values: Mapping[Symbol, Dim]) -> Dim:
    return size if isinstance(size, int) else simplify(substitute(size, values))


def matched_symbols(stated: StructInfo, actual: StructInfo) -> dict[Symbol, Dim]:
    """The values that `actual` gives to the symbols that `stated` defines, simplified."""
    return {symbol: simplify(value) for symbol, value in symbol_values([stated], [actual]).items()}


def symbol_names(sizes: Iterable[Dim]) -> list[str]:
    return sorted({symbol.name for size in sizes if not isinstance(size, int) for symbol in symbols_in(size)})


def numbers(what: str, *sizes: Dim) -> list[int]:
    """The sizes as integers. If one is symbolic, the error says that `what` depends on it."""
    if len(known := [size for size in sizes if isinstance(size, int)]) == len(sizes):
        return known
    if names := symbol_names(sizes):
        example = ", ".join(f'"{name}": ...' for name in names)
        listed = ", ".join(f"`{name}`" for name in names)
        raise WorkbenchError(f"{what} depends on {listed}. Plan with sizes={{{example}}}.")
    return [size for size in map(simplify, sizes) if isinstance(size, int)]
