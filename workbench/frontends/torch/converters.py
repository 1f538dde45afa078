"""Declaring what an ATen operator means.

    @converts("_softmax", "softmax.int")
    def softmax(x: Expr, axis: int, *_: object, out: Result) -> Expr:
        return R.nn.softmax(in_dtype(x, out.dtype), axis)

A converter gets the arguments of the operator's schema, with the defaults filled in. It may also ask for
`out`, the shape and dtype that PyTorch gives the first result, so it needs no rules of its own for them.
One with several results may ask for `context`. It refuses what it cannot do with `UnsupportedError`.

An operator that has a converter is kept whole. PyTorch decomposes the others.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch

from workbench.errors import UnsupportedError
from workbench.frontends.common.emitting import Emitter
from workbench.frontends.common.fourier import Complex
from workbench.ir import TensorStructInfo
from workbench.ir.dtypes import DTYPES
from workbench.symbolic import Dim

Function = TypeVar("Function", bound=Callable[..., Any])

_UNSEEN_KEYWORDS = {"device", "layout", "memory_format", "non_blocking", "pin_memory", "dtype"}
"""All but the last say how a tensor is stored, which Relax leaves open. The dtype is that of `out`."""

_signature = cache(inspect.signature)


def dtype_named(dtype: torch.dtype) -> str:
    if (name := str(dtype).removeprefix("torch.")) not in DTYPES:
        raise UnsupportedError(f"Relax has no dtype for {dtype}")
    return name


@dataclass(frozen=True, slots=True)
class Result:
    dims: Sequence[Dim]
    dtype: str
    """Of a complex tensor, that of each part."""
    is_complex: bool = False


@dataclass(frozen=True, slots=True)
class Context:
    results: tuple[TensorStructInfo | None, ...]
    """PyTorch's type for each output that is a tensor. A size that data decides is not defined yet."""
    used: frozenset[int]
    """The outputs that something reads. A converter may give None for the others."""
    source: Any
    """PyTorch's example of the first argument, for the operators that depend on how that is stored."""
    emitter: Emitter
    is_complex: bool = False
    """Whether the first result is. `results` then has the type of each of its parts."""

    def result(self, position: int) -> Result:
        found = self.results[position]
        assert found is not None and found.dims is not None and found.dtype is not None
        return Result(found.dims, found.dtype, self.is_complex)

    def wanted_by(self, function: Callable[..., Any]) -> dict[str, Any]:
        asks_for = _signature(function).parameters
        wanted: dict[str, Any] = {"out": self.result(0)} if "out" in asks_for else {}
        return wanted | ({"context": self} if "context" in asks_for else {})


@dataclass(frozen=True, slots=True)
class Converter:
    of_reals: Callable[..., Any] | None
    of_complex: Callable[..., Any] | None
    parameters: Sequence[torch.Argument]

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], context: Context) -> Any:
        operands = [each for arg in args for each in (arg if isinstance(arg, list) else [arg])]
        is_complex = context.is_complex or any(isinstance(each, Complex) for each in operands)
        if (function := self.of_complex if is_complex else self.of_reals) is None:
            raise UnsupportedError(f"it is not supported on {'complex' if is_complex else 'real'} numbers")
        positional, keywords = list(args), {}
        for parameter in self.parameters[len(args) :]:
            value = kwargs.get(parameter.name, parameter.default_value)
            if not parameter.kwarg_only:
                positional.append(value)
            elif parameter.name not in _UNSEEN_KEYWORDS:
                keywords[parameter.name] = value
        return function(*positional, **keywords, **context.wanted_by(function))


class ConverterRegistry:
    """Operators are known by name, so that one can be declared before its library has registered it."""

    def __init__(self) -> None:
        self.by_name: dict[str, Callable[..., Any]] = {}
        self.complex_by_name: dict[str, Callable[..., Any]] = {}

    def __call__(self, *overloads: str, is_complex: bool = False) -> Callable[[Function], Function]:
        """Each is named as in its schema, such as "add.Tensor". One outside ATen starts with "library::"."""
        table = self.complex_by_name if is_complex else self.by_name

        def declare(function: Function) -> Function:
            for overload in overloads:
                name = overload if "::" in overload else f"aten::{overload}"
                assert name not in table, f"{name} has two converters"
                table[name] = function
            return function

        return declare

    def find(self, operator: Any) -> Converter | None:
        if not isinstance(operator, torch._ops.OpOverload):
            return None
        functions = self.by_name.get(operator.name()), self.complex_by_name.get(operator.name())
        return Converter(*functions, operator._schema.arguments) if any(functions) else None


converts = ConverterRegistry()
