"""The table from JAX's primitives to the functions that build their Relax calls.

A converter takes the operands, and by keyword the parameters that it names. It may also ask for `out`, the
type of the first result, and for `equation`. Any other parameter refuses the equation, unless the converter
`ignores` it, so that what a later JAX adds cannot be dropped in silence.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax

from workbench.errors import UnsupportedError
from workbench.frontends.jax.avals import tensor_type
from workbench.frontends.jax.sizes import with_sizes
from workbench.ir import Expr
from workbench.symbolic import Dim

if TYPE_CHECKING:
    from workbench.frontends.jax.equations import JaxprImporter

Build = TypeVar("Build", bound=Callable[..., Any])

_CHANGE_NO_VALUE = frozenset(
    {"accuracy", "reduction_order", "indices_are_sorted", "unique_indices", "weak_type"}
    | {"sharding", "out_sharding"}  # the result's type repeats these
)


class Result(NamedTuple):
    dims: Sequence[Dim]
    dtype: str


@dataclass(frozen=True, slots=True)
class Equation:
    importer: "JaxprImporter"
    eqn: Any

    @property
    def avals(self) -> list[Any]:
        """Those of the operands."""
        return [operand.aval for operand in self.eqn.invars]

    def traced(
        self, function: Callable[..., Any], operands: Sequence[Expr], avals: Sequence[Any] | None = None
    ) -> list[Expr]:
        """The results of a function that is written in JAX. By default it takes the equation's operands."""
        specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals or self.avals]
        return self.importer.expansion(jax.make_jaxpr(function)(*specs), operands)


@dataclass(frozen=True)
class Converter:
    build: Callable[..., Any]
    ignores: frozenset[str]
    is_elementwise: bool
    """Whether it broadcasts its operands, so that it can take them as they were before any broadcast."""

    @cached_property
    def _keywords(self) -> frozenset[str]:
        params = inspect.signature(self.build).parameters.values()
        return frozenset(param.name for param in params if param.kind is param.KEYWORD_ONLY)

    def __call__(self, equation: Equation, operands: Sequence[Expr]) -> list[Expr]:
        params = equation.eqn.params
        unknown = params.keys() - self._keywords - self.ignores - _CHANGE_NO_VALUE
        if given := sorted(name for name in unknown if params[name] is not None):
            raise UnsupportedError(
                f"the parameter {', '.join(f'`{name}`' for name in given)} is not supported"
            )
        keywords = {name: with_sizes(params[name]) for name in self._keywords & params.keys()}
        if "equation" in self._keywords:
            keywords["equation"] = equation
        if "out" in self._keywords:
            stated = tensor_type(equation.eqn.outvars[0].aval)
            keywords["out"] = Result(stated.dims or (), str(stated.dtype))
        results = self.build(*operands, **keywords)
        return list(results) if isinstance(results, list | tuple) else [results]


CONVERTERS: dict[str, Converter] = {}


def converts(*names: str, ignores: str = "", is_elementwise: bool = False) -> Callable[[Build], Build]:
    """Declares a converter. `ignores` names the parameters that it has no need of, or reads by itself."""

    def declare(build: Build) -> Build:
        CONVERTERS.update(dict.fromkeys(names, Converter(build, frozenset(ignores.split()), is_elementwise)))
        return build

    return declare


elementwise = partial(converts, is_elementwise=True)


def vectorized(function: Callable[..., Any], rank: int) -> Callable[..., Any]:
    """A JAX function, mapped over this many leading axes."""
    for _ in range(rank):
        function = jax.vmap(function)
    return function
