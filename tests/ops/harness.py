"""The vocabulary of the operator tests, and the tables written in it.

Each module in `cases/` is a table, and is found without being listed anywhere:

    CASES = [case("take", data(4, 6), indices(2, below=6), axis=1, dtypes=ALL)]
    REFUSALS = [refusal("add", data(2, 3), data(4), says="dimension 1 of `a` is 3")]
    DIFFERENCES = {"take": {"unknown dtype": "how TVM is wrong, or crashes, for such operands"}}

A case is a call as a user would write it. From it the tests check inference against TVM's for each kind
of operand, the text in both directions, values on both executors, and the sharding factors. Operands are
named `a`, `b`, `c`, ... from the left. Sizes that are equal become the same symbol.

By default each case runs in one dtype, and a seeded sample of the rest. WORKBENCH_SWEEP=full runs them all.
"""

import importlib
import math
import os
import pkgutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from workbench.ir.dtypes import is_float, numpy_dtype

FULL_SWEEP = os.environ.get("WORKBENCH_SWEEP") == "full"
JAX_VERSION = version("jax")  # as a seed, it gives each environment a slice of its own

NARROW_FLOATS = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *NARROW_FLOATS)
INTEGERS = ("int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64")
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, "bool")

Item = TypeVar("Item")


@dataclass(frozen=True)
class Data:
    """A tensor operand. Without a dtype of its own, it has the one that the case is run in."""

    shape: tuple[int, ...]
    dtype: str | None = None
    low: float = -4
    high: float = 4
    signed: bool = False
    """Flip the sign of about half of the values, which gives a range with a gap around zero."""
    values: Any = None

    def draw(self, random: np.random.Generator) -> np.ndarray:
        dtype = numpy_dtype(self.dtype)
        if self.values is not None:
            return np.resize(np.asarray(self.values).astype(dtype), self.shape)
        if is_float(self.dtype):
            drawn = random.uniform(self.low, self.high, self.shape)
        else:
            low = max(self.low, 0) if dtype.kind in "ub" else self.low
            high = min(self.high, 1) if dtype.kind == "b" else self.high
            drawn = random.integers(math.ceil(low), math.floor(high), self.shape, endpoint=True)
        if self.signed and dtype.kind not in "ub":
            drawn = drawn * random.choice([-1, 1], self.shape)
        return np.asarray(drawn).astype(dtype)


@dataclass(frozen=True)
class Sizes:
    """A shape operand, which is taken to be the shape of the result."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class Scalar:
    """A prim value. Without a dtype of its own, it has the one that the case is run in."""

    value: float
    dtype: str | None = None


def data(*shape: int, **options: Any) -> Data:
    return Data(shape, **options)


def indices(*shape: int, below: int, low: int = 0, dtype: str = "int64") -> Data:
    return Data(shape, dtype, low, below - 1)


def given(values: Any, dtype: str | None = None) -> Data:
    return Data(np.shape(values), dtype, values=values)


def sizes(*shape: int) -> Sizes:
    return Sizes(shape)


@dataclass(frozen=True)
class Case:
    operator: str
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dtypes: Sequence[str] = FLOATS
    reference: Callable[..., Any] | None = None
    """Where TVM cannot build the call, or gets it wrong: a function of the tensors that gives the result."""
    tolerance: float = 0
    """For a result that is less exact than its dtype."""
    mistyped: bool = False
    """TVM infers a type that the result does not have, so its inference and its text are no guide."""
    lossy_text: bool = False
    """TVM's text for the call leaves out an integer's width, so not even TVM reads it back."""

    def __str__(self) -> str:
        keywords = (f"{name}={value!r}" for name, value in self.kwargs.items())
        return f"R.{self.operator}({', '.join([*map(_brief, self.args), *keywords])})"

    def map(self, change: Callable[[Any], Any]) -> Self:
        """This case with each `Data`, `Sizes` and `Scalar` changed, from the left."""

        def visit(value: Any) -> Any:
            if isinstance(value, tuple | list):
                return type(value)(map(visit, value))
            return change(value) if isinstance(value, Data | Sizes | Scalar) else value

        args = visit(self.args)
        return replace(self, args=args, kwargs={name: visit(value) for name, value in self.kwargs.items()})

    @property
    def operands(self) -> list[Data | Sizes | Scalar]:
        found: list[Data | Sizes | Scalar] = []
        self.map(found.append)
        return found

    @property
    def tensors(self) -> list[Data]:
        return [operand for operand in self.operands if isinstance(operand, Data)]

    def typed(self, dtype: str | None = None) -> Self:
        """This case in one dtype, by default its first."""
        dtype = dtype or self.dtypes[0]
        return self.map(lambda x: x if isinstance(x, Sizes) or x.dtype else replace(x, dtype=dtype))

    def draw(self) -> list[np.ndarray]:
        """A value for each tensor, seeded by the call itself so that adding a case changes no other."""
        random = seeded(f"{self.operator}{self.tensors}")
        return [tensor.draw(random) for tensor in self.tensors]


@dataclass(frozen=True)
class Refusal:
    case: Case
    says: str
    """Part of our message."""
    tvm_accepts: bool
    """TVM gives this call a type, although it has no meaning."""


def case(
    operator: str,
    *args: Any,
    dtypes: Sequence[str] = FLOATS,
    reference: Callable[..., Any] | None = None,
    tolerance: float = 0,
    mistyped: bool = False,
    lossy_text: bool = False,
    **kwargs: Any,
) -> Case:
    return Case(operator, args, kwargs, dtypes, reference, tolerance, mistyped, lossy_text)


def refusal(operator: str, *args: Any, says: str, tvm_accepts: bool = False, **kwargs: Any) -> Refusal:
    return Refusal(Case(operator, args, kwargs).typed(), says, tvm_accepts)


def _brief(value: Any) -> str:
    if isinstance(value, tuple | list):
        return f"[{', '.join(map(_brief, value))}]"
    return f"{value.dtype}{list(value.shape)}" if isinstance(value, Data) else repr(value)


def seeded(text: str) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(text.encode()))


def sample(items: Sequence[Item], count: int, seed: str) -> list[Item]:
    """A few of the items, or in the full sweep all of them."""
    if FULL_SWEEP or len(items) <= count:
        return list(items)
    return [items[index] for index in seeded(seed).choice(len(items), count, replace=False)]


@dataclass(frozen=True)
class Tables:
    cases: dict[str, list[Case]]
    refusals: list[Refusal]
    differences: dict[str, dict[str, str]]
    """For an operator and a kind of operand, why TVM's inference is not ours."""


@cache
def tables() -> Tables:
    found = Tables({}, [], {})
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("cases"))]):
        table = importlib.import_module(f"ops.cases.{module.name}")
        for entry in table.CASES:
            found.cases.setdefault(entry.operator, []).append(entry)
        found.refusals.extend(getattr(table, "REFUSALS", ()))
        found.differences.update(getattr(table, "DIFFERENCES", {}))
    return found
