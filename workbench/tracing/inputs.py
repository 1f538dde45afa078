"""Choosing the function to run, and its arguments: the user's, or random ones that fit its signature."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle, product
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import (
    Function,
    IRModule,
    PrimStructInfo,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import is_float, is_integer, numpy_dtype
from workbench.ir.relations import defined_symbols
from workbench.runtime import Shape
from workbench.runtime.values import is_tensor
from workbench.symbolic import Dim, Symbol, evaluate

_WEIGHT_ELEMENTS = 1024
"""A larger matrix is scaled as a network's weights are, so that deep models stay in range."""


@dataclass(frozen=True, slots=True)
class _Recipe:
    sizes: Sequence[int]
    """The values that the symbols take in turn. They differ, so that mixing two up shows."""
    integers: range
    is_positive: bool


_SIZES = [(5, 3, 7, 2), (12, 6, 4, 8), (33, 17, 9, 1), (2, 4, 1, 3), (4,), (1,)]
_VALUES = [(range(-5, 7), False), (range(1, 7), False), (range(1, 3), True), (range(1), True)]
"""From the most telling to the most likely to be valid as indices, divisors and arguments of `log`."""


def entry(module: IRModule, name: str) -> Function:
    if not isinstance(function := module[name], Function):
        raise WorkbenchError(f"`{name}` is a kernel, and a trace runs a Relax function")
    return function


def default_function(module: IRModule) -> str:
    public = [name for name, function in module.relax_functions().items() if not function.is_private]
    return public[0] if len(public) == 1 and "main" not in module else "main"


def in_order(function: Function, inputs: Any) -> list[Any]:
    """Copies of the arguments. What is recorded of a run may be a view of one, and must outlast its reuse."""
    if not isinstance(inputs, list | tuple):
        names = [param.name for param in function.params]
        if not isinstance(inputs, Mapping) or inputs.keys() != set(names):
            raise WorkbenchError(f"`inputs` is a list or a dictionary of the arguments {', '.join(names)}")
        inputs = [inputs[name] for name in names]
    return list(map(copied, inputs))


def copied(value: Any) -> Any:
    """A deep copy of a run-time value. A list becomes a tuple."""
    if isinstance(value, list | tuple) and not isinstance(value, Shape):
        return tuple(map(copied, value))
    return np.asarray(value).copy() if is_tensor(value) else value


def candidate_inputs(
    function: Function, sizes: Mapping[str, int], seed: int, *, signed: bool = False
) -> Iterator[list[Any]]:
    """Lists of arguments, best first. The seed also picks the first sizes, and the scalar flags."""
    signature = TupleStructInfo(param.struct_info for param in function.params)
    symbols = list(dict.fromkeys(defined_symbols(signature)))
    if not isinstance(sizes, Mapping) or not all(isinstance(size, int) for size in sizes.values()):
        raise WorkbenchError(f'`sizes` is a dictionary such as {{"n": 8}}, not {sizes!r}')
    if unknown := sizes.keys() - {symbol.name for symbol in symbols}:
        raise WorkbenchError(f"the signature has no size named `{min(unknown)}`")
    for choice, numbers in product(_SIZES[seed:] + _SIZES[:seed], _VALUES[not signed :]):
        recipe = _Recipe(choice, *numbers)
        values = {
            symbol: sizes.get(symbol.name, _within_bounds(size, symbol, function))
            for symbol, size in zip(symbols, cycle(recipe.sizes))
        }
        generator = _InputGenerator(recipe, values, seed)
        yield [generator.argument(param) for param in function.params]


def _within_bounds(size: int, symbol: Symbol, function: Function) -> int:
    low = function.attrs.get("tir_var_lower_bound", {}).get(symbol.name, size)
    high = function.attrs.get("tir_var_upper_bound", {}).get(symbol.name, max(size, int(low)))
    return min(max(size, int(low)), int(high))


class _InputGenerator:
    def __init__(self, recipe: _Recipe, symbols: Mapping[Symbol, int], seed: int) -> None:
        self._recipe, self._seed = recipe, seed
        self._known: dict[Any, Any] = dict(symbols)
        self._random = np.random.default_rng(seed)

    def argument(self, param: Var) -> Any:
        self._known[param] = value = self._value(param.struct_info, param.name)
        return value

    def _value(self, struct_info: StructInfo, name: str) -> Any:
        if tensor := tensor_of(struct_info):
            return self._array(self._shape_of(tensor), tensor.dtype or "float32")
        match struct_info:
            case TupleStructInfo(fields=fields):
                return tuple(self._value(field, name) for field in fields)
            case ShapeStructInfo():
                return self._shape(struct_info.values, struct_info.ndim)
            case PrimStructInfo(dtype=dtype, value=value):
                if value is not None and is_integer(dtype):
                    return evaluate(value, self._known)
                return self._array((), dtype).item()
        raise WorkbenchError(f"no value can be made up for `{name}`, which is {struct_info}. Pass `inputs`.")

    def _shape_of(self, tensor: TensorStructInfo) -> Sequence[int]:
        if isinstance(tensor.shape, Var):
            return Shape(self._known[tensor.shape])
        return self._shape(tensor.dims, tensor.ndim)

    def _shape(self, dims: Sequence[Dim] | None, ndim: int) -> Shape:
        if dims is None:
            return Shape([4] * (2 if ndim < 0 else ndim))
        return Shape(int(evaluate(size, self._known)) for size in dims)

    def _array(self, shape: Sequence[int], dtype: str) -> np.ndarray[Any, Any]:
        values: Any
        if dtype == "bool":
            values = self._random.random(shape) < 0.5 if math.prod(shape) > 1 else self._seed % 2 == 0
        elif is_float(dtype):
            values = self._random.standard_normal(shape, np.float32)
            values = np.abs(values) / 4 + 0.1 if self._recipe.is_positive else values
            if len(shape) > 1 and math.prod(shape) > _WEIGHT_ELEMENTS:
                values /= math.sqrt(max(shape))
        else:
            values = self._random.integers(self._recipe.integers.start, self._recipe.integers.stop, shape)
        return np.broadcast_to(values, shape).astype(numpy_dtype(dtype))
