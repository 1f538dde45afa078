"""Strategies, which draw an argument of an operator from what its parameter is declared as.

No strategy knows an operator. Each makes one plausible kind of guess, such as "a permutation of the axes" or
"a vector as long as one axis", and the operator's own rules refuse the guesses that do not fit.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import product as combinations
from random import Random
from types import NoneType, UnionType
from typing import Any, TypeAlias, get_args, get_origin

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir import Constant, Expr, ShapeStructInfo, StructInfo, TensorStructInfo, Var
from workbench.ir.dtypes import is_float, numpy_dtype
from workbench.ir.relations import mentioned
from workbench.ops import Operator
from workbench.ops.domains import Domain
from workbench.ops.layout_transform import IndexMap
from workbench.ops.parameters import Attribute
from workbench.ops.signatures import Parameter
from workbench.symbolic import Dim, Imm, Symbol, as_prim, evaluate, product, simplify
from workbench.tracing.fuzzing.graphs import Graph
from workbench.tracing.fuzzing.parameters import TRAINING, takes_several
from workbench.tracing.fuzzing.swarms import SYMBOLS, Swarm
from workbench.tracing.fuzzing.validity import require_small
from workbench.tracing.workloads.synthesis.kernel_flow import size_or_infinity
from workbench.tracing.workloads.synthesis.samples import RECIPES, sample

_DTYPES = ("float32", "float32", "float16", "float64", "int32", "int64", "int8", "uint8", "bool")
_NUMBERS = (0.0, 1.0, 0.5, 2.0, 0.25, -0.5, -1.0, 3.0)

Strategy: TypeAlias = Callable[["Context"], Any]
Fill: TypeAlias = Callable[[np.random.Generator, Sequence[int]], Any]


@dataclass(slots=True)
class Context:
    """What the arguments of one call are drawn from."""

    random: Random
    arrays: np.random.Generator
    swarm: Swarm
    graph: Graph
    existing: Mapping[StructInfo, Sequence[Expr]]
    """The graph's tensors, by type."""
    tensors: list[Expr] = field(default_factory=list)
    """The call's tensors so far. The first is its anchor, which the other arguments are made to fit."""
    length: int = 0
    """Of the call's last list of integers."""

    @property
    def dims(self) -> list[Dim]:
        return list(self.tensors[0].struct_info.shape)

    @property
    def rank(self) -> int:
        return len(self.dims)

    def size(self) -> Dim:
        return self.random.choice(self.random.choice([self.swarm.sizes, self.dims or self.swarm.sizes]))

    def spelled(self, axes: Sequence[int]) -> list[int]:
        """The same axes, some of them counted from the end."""
        share = self.random.choice([0, 0, 0.5, 1])
        return [axis - self.rank * (self.random.random() < share) for axis in axes]

    def tensor(self, dims: Sequence[Dim], dtype: str, fill: Fill) -> Expr:
        """A tensor of this type: one that the graph has, or else a new constant or input."""
        struct_info = TensorStructInfo(dims, dtype)
        alike = [var for var in self.existing.get(struct_info, ()) if var not in self.tensors]
        if alike and self.random.random() < 0.7 - self.swarm.constants / 2:
            return self.random.choice(alike[-3:])
        return self.leaf(struct_info, fill, is_constant=self.random.random() < self.swarm.constants)

    def leaf(self, struct_info: TensorStructInfo, fill: Fill, *, is_constant: bool) -> Expr:
        shape = _shape_of_input(struct_info)
        is_constant &= not mentioned(struct_info)
        if is_constant and self.random.random() < 0.3:  # the numbers that algebraic rewrites look for
            numbers = np.full(shape, self.random.choice([0, 1, 1, 2]))
        else:
            numbers = np.asarray(fill(self.arrays, shape))
        data = _converted(numbers, str(struct_info.dtype))
        return Constant.of(data) if is_constant else self._input(struct_info, data)

    def input_in(self, domain: Domain, struct_info: StructInfo) -> Var:
        low, high = (size_or_infinity(bound, SYMBOLS) for bound in (domain.low, domain.high))
        shape, domain = _shape_of_input(struct_info), replace(domain, low=low, high=high)
        return self._input(
            struct_info, sample(self.arrays, shape, struct_info.dtype, domain, RECIPES[0], flag=True)
        )

    def _input(self, struct_info: StructInfo, data: Any) -> Var:
        self.graph.values[var := Var("", struct_info)] = data
        return var


def _shape_of_input(struct_info: StructInfo) -> list[int]:
    if any(symbol not in SYMBOLS for symbol in mentioned(struct_info)):
        raise WorkbenchError("an input cannot have a size that the program computes")
    require_small(shape := [int(evaluate(size, SYMBOLS)) for size in struct_info.shape])
    return shape


def _converted(numbers: np.ndarray[Any, Any], dtype: str) -> np.ndarray[Any, Any]:
    if dtype == "bool":
        numbers = numbers > 0.5
    elif not is_float(dtype) and numbers.dtype.kind == "f":
        numbers = np.floor(2 * (np.abs(numbers) if dtype.startswith("u") else numbers))
    return np.array(numbers, numpy_dtype(dtype))


# Tensors


def signed(arrays: np.random.Generator, shape: Sequence[int]) -> Any:
    return arrays.standard_normal(shape)


def _fractions(arrays: np.random.Generator, shape: Sequence[int]) -> Any:
    return arrays.uniform(0.1, 0.9, shape)


def _above_one(arrays: np.random.Generator, shape: Sequence[int]) -> Any:
    return arrays.uniform(1.1, 2.4, shape)


def _ascending(arrays: np.random.Generator, shape: Sequence[int]) -> Any:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


FILLS = (signed, signed, signed, _fractions, _above_one, _ascending)


def _same(c: Context) -> list[Dim]:
    return c.dims


def _as_previous(c: Context) -> list[Dim]:
    return list(c.tensors[-1].struct_info.shape)


def _broadcast(c: Context) -> list[Dim]:
    kept = c.dims[c.random.choice([0, c.random.randint(0, c.rank)]) :]
    return [1 if c.random.random() < 0.35 else size for size in kept]


def _prefix(of: int, c: Context) -> list[Dim]:
    """The leading sizes of the anchor or of the previous tensor, as a tensor of labels or counts has."""
    return list(c.tensors[of].struct_info.shape[: c.random.randint(1, 2)])


def _suffix(c: Context) -> list[Dim]:
    return c.dims[c.random.randint(min(c.rank, 1), max(c.rank - 1, 1)) :]


def _wider(c: Context) -> list[Dim]:
    return [c.size() for _ in range(c.random.randint(0, 1))] + [c.size() if n == 1 else n for n in c.dims]


def _one_resized(c: Context) -> list[Dim]:
    resized = c.random.randrange(c.rank or 1)
    return [c.size() if axis == resized else size for axis, size in enumerate(c.dims)]


def _transposed(c: Context) -> list[Dim]:
    return [*c.dims[:-2], *c.dims[-2:][::-1]]


def _ending_in(size: int, c: Context) -> list[Dim]:
    """Rows of coordinates, such as boxes."""
    return [*c.dims[: c.random.randint(1, 2)], size]


def _linked(c: Context) -> list[Dim]:
    """A matrix that starts where the anchor ends, or that ends where the anchor's matrices start."""
    return c.random.choice([[*c.dims[-1:], c.size()], [c.size(), *c.dims[-2:][:1]]])


def _of_rank(rank: int, c: Context) -> list[Dim]:
    return [c.size() for _ in range(rank)]


def _same_rank(c: Context) -> list[Dim]:
    return _of_rank(c.rank, c)


def _small_window(c: Context) -> list[Dim]:
    """Filters over all of the anchor's second axis, or over one group of it."""
    channels = c.dims[1] if c.rank > 1 else 1
    filters = [c.random.choice([channels, c.size()]), c.random.choice([channels, channels, 1, 2])]
    return [*filters, *(c.random.randint(1, 3) for _ in c.dims[2:])][: c.rank]


def _one_for_each_axis(c: Context) -> list[Dim]:
    return [c.rank]


def _regrouped(c: Context) -> list[Dim]:
    """As many elements in another shape."""
    factors = [part for size in c.dims for part in ((2, size // 2) if size in (4, 6, 8) else (size,))]
    groups: list[list[Dim]] = [[] for _ in range(c.random.randint(1, 4))]
    for factor in factors:
        c.random.choice(groups).append(factor)
    return [simplify(product(group)) for group in groups]


_SHAPES: Sequence[Strategy] = (
    *(_same, _same, _as_previous, _as_previous, _broadcast, _broadcast, _suffix, _suffix, _wider),
    *[_small_window] * 3,
    *(_one_resized, _same_rank, _one_for_each_axis, _transposed, _linked),
    *(partial(_prefix, of) for of in (0, -1)),
    *(partial(_ending_in, size) for size in (4, 5)),
    *(partial(_of_rank, rank) for rank in (0, 1, 1, 2, 3)),
)


def _tensor(shape: Strategy, dtype: str | None, fill: Fill, c: Context) -> Expr:
    c.tensors.append(c.tensor(shape(c), dtype or c.tensors[0].struct_info.dtype, fill))
    return c.tensors[-1]


def _reused(c: Context) -> Expr:
    """Any tensor of the graph, or the anchor again."""
    c.tensors.append(c.random.choice(c.random.choice([c.tensors, *c.existing.values()])))
    return c.tensors[-1]


def _several(strategy: Strategy, c: Context) -> list[Expr]:
    return [strategy(c) for _ in range(c.random.choice([1, 1, 1, 2, 3]))]


def _shape_value(c: Context) -> Expr | list[Dim]:
    shapes = [var for var in c.graph.results if isinstance(var.struct_info, ShapeStructInfo)]
    return c.random.choice(shapes) if shapes else c.dims


_TENSOR_DTYPES = (*[None] * 7, "int64", "int64", "int32", "int32", "bool", "float32", "int8")
_TENSORS: list[Strategy] = [partial(_tensor, *each) for each in combinations(_SHAPES, _TENSOR_DTYPES, FILLS)]
_TENSORS += [_reused] * (len(_TENSORS) // 8)


# Numbers and attributes


def _one_of(choices: Sequence[Any], c: Context) -> Any:
    return c.random.choice(choices)


def _same_dtype(c: Context) -> str:
    return str(c.tensors[0].struct_info.dtype)


def _axis(c: Context) -> int:
    return c.random.randrange(-c.rank, c.rank) if c.rank else 0


def _ratio(c: Context) -> Dim:
    """How many times the last tensor's second size goes into the anchor's, as a number of groups does."""
    return simplify(c.dims[1] // c.tensors[-1].struct_info.shape[1])


def _bound(c: Context) -> Any:
    return c.random.choice([0, 1, 2, -1, -2, c.size(), c.size()])


def _axes(c: Context) -> list[int]:
    axes = c.random.sample(range(c.rank), c.random.randint(min(c.rank, 1), c.rank))
    return c.spelled(sorted(axes) if c.random.random() < 0.7 else axes)


def _last_axes(c: Context) -> list[int]:
    return c.spelled(range(c.random.randrange(c.rank or 1), c.rank))


def _permutation(c: Context) -> list[int]:
    return c.spelled(c.random.sample(range(c.rank), c.rank))


def _list_of(item: Strategy, length: Callable[[Context], int], c: Context) -> list[Any]:
    c.length = max(length(c), 1)
    return [item(c) for _ in range(c.length)]


def _counted(strategy: Strategy, c: Context) -> list[int]:
    c.length = len(items := strategy(c))
    return list(items)


def _subscripts(c: Context) -> str:
    """Einstein's notation for the call's tensors, in which only equal sizes share a letter."""
    letters: dict[str, Dim] = {}
    terms = []
    for tensor in c.tensors:
        term = ""
        for size in tensor.struct_info.shape:
            shared = [letter for letter, held in letters.items() if held == size and letter not in term]
            term += c.random.choice([*shared * 2, chr(ord("a") + len(letters))])
            letters[term[-1]] = size
        terms.append(term)
    kept = c.random.sample(list(letters), c.random.randint(0, min(len(letters), 4)))
    return f"{','.join(terms)}->{''.join(kept)}"


def _index_map(c: Context) -> IndexMap:
    """A permutation of the axes, which may split blocks off one of them."""
    inputs = tuple(Symbol(f"i{axis}") for axis in range(c.rank))
    outputs: list[Any] = c.random.sample(inputs, c.rank)
    if inputs and c.random.random() < 0.4:
        split = outputs[axis := c.random.randrange(c.rank)]
        outputs[axis] = split // 2
        outputs.append(split % 2)
    return IndexMap(inputs, tuple(map(as_prim, outputs)))


_NONE, _NUMBER, _FLAG = partial(_one_of, [None]), partial(_one_of, _NUMBERS), partial(_one_of, [False, True])
_COUNT, _SMALL = partial(_one_of, [1, 2, 2, 3]), partial(_one_of, [0, 0, 1, 1, 2])
_LENGTHS: Sequence[Callable[[Context], int]] = (
    lambda c: c.length,
    lambda c: 1,
    lambda c: c.rank,
    lambda c: c.rank - 2,
    lambda c: 2 * c.rank,
    lambda c: 2 * (c.rank - 2),
)
_INTEGERS: list[Strategy] = [_axis, _axis, _axis, _COUNT, _SMALL, _ratio]
_LISTS: list[Strategy] = [
    *(partial(_counted, strategy) for strategy in (_axes, _axes, _last_axes, *[_permutation] * 4)),
    *(partial(_list_of, *each) for each in combinations([_COUNT, _SMALL], _LENGTHS)),
    *[partial(_list_of, _axis, _LENGTHS[1])] * 2,
]
_OF_OPERAND: dict[str, Sequence[Strategy]] = {
    "a tensor": _TENSORS,
    "a tensor or a scalar": _TENSORS,
    "a tuple of tensors": [partial(_several, strategy) for strategy in _TENSORS],
    "a shape": [*_SHAPES, *[_regrouped] * 12, _shape_value],
    "a scalar": [_NUMBER, _NUMBER, _NUMBER, *_INTEGERS],
    "an integer": [*_INTEGERS, _bound],
    "a tuple of integers": [
        *_LISTS[:3],
        *(partial(_list_of, x, _LENGTHS[0]) for x in (_bound, _bound, _COUNT)),
    ],
}
_OF_TYPE: dict[Any, Sequence[Strategy]] = {
    NoneType: [_NONE],
    bool: [_FLAG],
    int: _INTEGERS,
    float: [_NUMBER],
    Imm: [_NUMBER],
    tuple: _LISTS,
    Sequence: _LISTS,
    Any: [*_LISTS, *_INTEGERS, _NUMBER],
    str: [partial(_one_of, _DTYPES), _same_dtype, _subscripts],
    IndexMap: [_index_map],
}


@cache
def strategies(op: Operator, parameter: Parameter) -> Sequence[Strategy]:
    """The ways to draw this argument, other than its default. There are none for a kernel or a mesh, say."""
    kind = parameter.kind
    if parameter.name == TRAINING:
        return [partial(_one_of, [False])]
    if isinstance(parameter.default, bool):
        return [_FLAG]
    if not isinstance(kind, Attribute):
        return _OF_OPERAND.get("a tuple of tensors" if takes_several(parameter) else kind.describes, ())
    if kind.examples:
        return [partial(_one_of, kind.examples)]
    declared = inspect.signature(op.implementation, eval_str=True).parameters[parameter.name].annotation
    python_type = get_args(declared)[0]
    declared_types = get_args(python_type) if isinstance(python_type, UnionType) else [python_type]
    members = [each for each in declared_types if each is not NoneType or parameter.default is not None]
    return [strategy for each in members for strategy in _OF_TYPE.get(get_origin(each) or each, ())]
