"""Tensors that are given, and tensors that are defined by a formula for each element."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from numbers import Real
from types import FrameType
from typing import Any, NoReturn

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir.dtypes import as_dtype, is_integer
from workbench.ir.scalars import kernel_scalar
from workbench.symbolic import Apply, Dim, PrimExpr, Symbol, as_dim, simplify
from workbench.symbolic.branching import KERNEL_REMEDY, asking_user, in_kernel, refusal, writing_kernel
from workbench.symbolic.expr import equal_values


class Position(Symbol):
    """One index of the element that a formula defines."""

    __slots__ = ()
    only_in_formulas = True


class _ComparableShape(tuple[Dim, ...]):
    """A user who compares two shapes gets the answer that holds in every run, or an error."""

    __slots__ = ()

    # A plain tuple would stop at the first open pair of sizes, though a later pair or the rank may decide.
    def __eq__(self, other: object) -> bool:
        if isinstance(other, tuple) and (user := asking_user()):
            return self._equals(other, user)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        if isinstance(other, tuple) and (user := asking_user()):
            return not self._equals(other, user)
        return super().__ne__(other)

    def __hash__(self) -> int:
        if in_kernel.get() and any(isinstance(size, PrimExpr) for size in self) and (user := asking_user()):
            raise refusal(
                f"the shape {self} is only known when the program runs, "
                "so Python cannot look it up in a set or a dictionary",
                user,
            )
        return super().__hash__()

    def _equals(self, other: tuple[Any, ...], user: FrameType) -> bool:
        if len(self) != len(other):
            return False
        pairs = (mine == theirs for mine, theirs in zip(self, other, strict=True))
        results = [equal_values(*each.args) if isinstance(each, Apply) else each for each in pairs]
        if False in results:
            return False
        if None in results:
            raise refusal(
                f"`{self} == {other}` is only known when the program runs, so Python cannot branch on it. "
                f"Compare one size at a time. {KERNEL_REMEDY}",
                user,
            )
        return True


@dataclass(frozen=True, slots=True, eq=False)
class Tensor:
    """Its element at `axes` is `body`. A placeholder has neither. Indexing it gives a scalar."""

    name: str
    shape: tuple[Dim, ...]
    dtype: str
    axes: tuple[Symbol, ...] = field(default=(), repr=False)
    body: PrimExpr | None = field(default=None, repr=False)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> PrimExpr:
        parts = tuple(key) if isinstance(key, tuple | list) else (key,)
        if len(parts) != self.ndim:
            raise WorkbenchError(
                f"`{self.name}` has {self.ndim} dimensions, but is indexed with {len(parts)}"
            )
        indices = tuple(map(kernel_scalar, parts))
        for index in indices:
            if not is_integer(index.dtype):
                raise WorkbenchError(f"an index of `{self.name}` must be an integer, and `{index}` is not")
        return Element(self, tuple(kernel_scalar(index, "int64") for index in indices))

    def __call__(self, *indices: Any) -> PrimExpr:
        return self[indices]

    def __bool__(self) -> bool:
        if not self.shape and (user := asking_user()):
            raise refusal(f"Python cannot branch on the value of `{self.name}`. {KERNEL_REMEDY}", user)
        return True

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Real | PrimExpr) and (user := asking_user()):
            raise refusal(f"`{self.name}` is a whole tensor. Index it to compare an element.", user)
        return self is other

    __hash__ = object.__hash__

    def __iter__(self) -> NoReturn:
        # Python would otherwise count through `__getitem__` for ever.
        raise TypeError(f"`{self.name}` cannot be iterated. Index it inside te.compute.")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Element(PrimExpr):
    """One element of a tensor."""

    tensor: Tensor
    indices: tuple[PrimExpr, ...]
    only_in_formulas = True

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.tensor.dtype

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        return self.indices

    def with_operands(self, operands: tuple[PrimExpr, ...]) -> PrimExpr:
        return Element(self.tensor, operands)

    def written_form(self) -> object:
        return self.tensor, *(index.written_form() for index in self.indices)

    def __repr__(self) -> str:
        return f"{self.tensor.name}[{', '.join(map(repr, self.indices)) or '()'}]"


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """A tensor that the kernel is given. It is float32 by default."""
    return Tensor(name, _sizes(shape, name), as_dtype(dtype) or "float32")


def compute(shape: Any, fcompute: Callable[..., Any], name: str = "compute", tag: str = "") -> Tensor:
    """The tensor whose element at `i, j, ...` is `fcompute(i, j, ...)`. TVM's `tag` is not kept."""
    sizes = _sizes(shape, name)
    axes = tuple(map(Position, _axis_names(fcompute, len(sizes), name)))
    with writing_kernel():
        value = fcompute(*axes)
    if isinstance(value, tuple | list):
        raise UnsupportedError(f"the formula of `{name}` gives several values. Use one te.compute for each.")
    body = kernel_scalar(value)
    return Tensor(name, sizes, body.dtype, axes, body)


def _sizes(shape: Any, name: str) -> tuple[Dim, ...]:
    sizes = _ComparableShape(simplify(as_dim(size)) for size in (shape if _is_sequence(shape) else [shape]))
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise WorkbenchError(f"`{name}` cannot have the shape {sizes}")
    return sizes


def _is_sequence(shape: Any) -> bool:
    return isinstance(shape, Iterable) and not isinstance(shape, str)


def _axis_names(fcompute: Callable[..., Any], rank: int, name: str) -> list[str]:
    """The loops are named after the formula's parameters."""
    signature = inspect.signature(fcompute)
    try:
        given = signature.bind(*range(rank)).arguments
    except TypeError:
        raise WorkbenchError(f"`{name}` has {rank} dimensions, but its formula takes {signature}") from None
    named = [parameter for parameter, position in given.items() if isinstance(position, int)]
    return [*named, *(f"ax{position}" for position in range(len(named), rank))]
