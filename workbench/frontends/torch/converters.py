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


@dataclass(frozen=True, slots=True)
class Context:
    results: tuple[TensorStructInfo | None, ...]
    """PyTorch's type for each output that is a tensor. A size that data decides is not defined yet."""
    used: frozenset[int]
    """The outputs that something reads. A converter may give None for the others."""
    source: Any
    """PyTorch's example of the first argument, for the operators that depend on how that is stored."""
    emitter: Emitter

    def result(self, position: int) -> Result:
        found = self.results[position]
        assert found is not None and found.dims is not None and found.dtype is not None
        return Result(found.dims, found.dtype)


@dataclass(frozen=True, slots=True)
class Converter:
    function: Callable[..., Any]
    parameters: Sequence[torch.Argument]

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], context: Context) -> Any:
        positional, keywords = list(args), {}
        for parameter in self.parameters[len(args) :]:
            value = kwargs.get(parameter.name, parameter.default_value)
            if not parameter.kwarg_only:
                positional.append(value)
            elif parameter.name not in _UNSEEN_KEYWORDS:
                keywords[parameter.name] = value
        asks_for = _signature(self.function).parameters
        if "out" in asks_for:
            keywords["out"] = context.result(0)
        if "context" in asks_for:
            keywords["context"] = context
        return self.function(*positional, **keywords)


class ConverterRegistry:
    """Operators are known by name, so that one can be declared before its library has registered it."""

    def __init__(self) -> None:
        self.by_name: dict[str, Callable[..., Any]] = {}

    def __call__(self, *overloads: str) -> Callable[[Function], Function]:
        """Each is named as in its schema, such as "add.Tensor". One outside ATen starts with "library::"."""

        def declare(function: Function) -> Function:
            for overload in overloads:
                name = overload if "::" in overload else f"aten::{overload}"
                assert name not in self.by_name, f"{name} has two converters"
                self.by_name[name] = function
            return function

        return declare

    def find(self, operator: Any) -> Converter | None:
        if not isinstance(operator, torch._ops.OpOverload) or operator.name() not in self.by_name:
            return None
        return Converter(self.by_name[operator.name()], operator._schema.arguments)


converts = ConverterRegistry()
