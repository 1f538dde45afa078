"""Moving each element to the position that an index map gives it.

R.layout_transform(x, lambda n, c: (c // 4, n, c % 4))      # (2, 8) becomes (2, 2, 4)
"""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, TypeAlias

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.ir import Call, Constant, Expr, Node, PrimValue, StructInfo
from workbench.ir.dtypes import is_float
from workbench.ops.backend import Backend
from workbench.ops.declaration import operator
from workbench.ops.factors import Factors
from workbench.ops.flops import free
from workbench.ops.gradients import Gradients, R, dims_of, permuted, positions_along, reshape_like
from workbench.ops.numerics import constant
from workbench.ops.operands import TensorArg, tensor
from workbench.ops.parameters import Array, Attribute, Tensor, optional
from workbench.ops.rules import require_held, require_known_dtype
from workbench.symbolic import (
    Apply,
    Dim,
    Imm,
    PrimExpr,
    ScalarSpelling,
    Symbol,
    as_prim,
    substitute,
    symbols_in,
)
from workbench.symbolic.branching import writing_kernel
from workbench.symbolic.expr import SCALAR_OPERATIONS


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class IndexMap(Node):
    """A function from the position of an element to its new one. Maps are equal up to renaming."""

    inputs: tuple[Symbol, ...]
    outputs: tuple[PrimExpr, ...]

    @classmethod
    def of(cls, function: "IndexMap | Callable[..., Any]") -> "IndexMap":
        """The map that a function of one index for each axis describes, such as `lambda i, j: (j, i)`."""
        if isinstance(function, IndexMap):
            return function
        parameters = inspect.signature(function).parameters.values()
        if any(parameter.kind is parameter.VAR_POSITIONAL for parameter in parameters):
            raise WorkbenchError("an index map names one parameter for each axis, so it cannot take *args")
        inputs = tuple(Symbol(parameter.name) for parameter in parameters)
        with writing_kernel():
            returned = function(*inputs)
        outputs = tuple(map(as_prim, returned if isinstance(returned, tuple | list) else [returned]))
        if outer := {symbol for output in outputs for symbol in symbols_in(output)} - set(inputs):
            raise UnsupportedError(f"an index map can only use its own parameters, not `{outer.pop()}`")
        return cls(inputs, outputs)

    def spell(self) -> str:
        outputs = ", ".join(map(ScalarSpelling().scalar, self.outputs)) + "," * (len(self.outputs) == 1)
        return f"T.index_map(lambda {', '.join(symbol.name for symbol in self.inputs)}: ({outputs}))"

    __repr__ = spell

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, IndexMap) or len(self.inputs) != len(other.inputs):
            return False
        renaming = dict(zip(other.inputs, self.inputs, strict=True))
        return self.outputs == tuple(substitute(output, renaming) for output in other.outputs)

    def __hash__(self) -> int:
        return hash((len(self.inputs), len(self.outputs)))


def _highest(index: PrimExpr, sizes: Mapping[Symbol, Dim]) -> Dim:
    """The greatest value of an index that starts at zero."""
    match index:
        case Symbol():
            return sizes[index] - 1
        case Imm(value=0):
            return 0
        case Apply(op="add", args=(left, right)):
            return _highest(left, sizes) + _highest(right, sizes)
        case Apply(op="mul", args=(inner, Imm(value=int(n))) | (Imm(value=int(n)), inner)) if n > 0:
            return _highest(inner, sizes) * n
        case Apply(op="floordiv", args=(inner, Imm(value=int(n)))) if n > 0:
            return _highest(inner, sizes) // n
        case Apply(op="floormod", args=(_, Imm(value=int(n)))) if n > 0:
            return n - 1
    raise UnsupportedError(
        f"cannot follow `{index}` in an index map. Each index must start at zero, and be a sum of "
        "parameters under *, // and % by positive constants."
    )


def _extent(index: PrimExpr, sizes: Mapping[Symbol, Dim]) -> Dim:
    """As in TVM, an index that strides leaves a whole stride after its last element."""
    match index:
        case Apply(op="mul", args=(inner, Imm(value=int(n))) | (Imm(value=int(n)), inner)) if n > 0:
            return _extent(inner, sizes) * n
    extent = _highest(index, sizes) + 1
    return max(extent, 0) if isinstance(extent, int) else extent


def _new_shape(index_map: IndexMap, dims: tuple[Dim, ...]) -> list[Any]:
    sizes = dict(zip(index_map.inputs, dims, strict=True))
    return [_extent(output, sizes) for output in index_map.outputs]


def _transform_result(x: TensorArg, *, index_map: IndexMap, pad_value: float | None) -> StructInfo:
    if pad_value is not None:
        require_known_dtype(x)
    if isinstance(pad_value, float) and x.dtype is not None and not is_float(x.dtype):
        raise WorkbenchError(f"{x.name} is {x.dtype}, so it cannot be padded with {pad_value}")
    require_held(pad_value or 0, x.dtype, "`pad_value`")
    dims = _new_shape(index_map, x.of_rank(len(index_map.inputs)))
    return tensor(None if x.dims is None else dims, x.dtype, len(dims))


def _transform_factors(x: TensorArg, *, index_map: IndexMap) -> Factors:
    uses = [symbol for output in index_map.outputs for symbol in symbols_in(output)]
    moved = {output for output in index_map.outputs if isinstance(output, Symbol) and uses.count(output) == 1}
    axes: dict[PrimExpr, int] = {
        symbol: axis for axis, symbol in enumerate(index_map.inputs) if symbol in moved
    }
    return Factors([list(map(axes.get, index_map.inputs))], [list(map(axes.get, index_map.outputs))])


def _on_grids(index: PrimExpr, grids: Mapping[PrimExpr, Array], number: Callable[[Any], Any] = int) -> Array:
    if isinstance(index, Apply):
        return SCALAR_OPERATIONS[index.op](*(_on_grids(arg, grids, number) for arg in index.args))
    return number(index.value) if isinstance(index, Imm) else grids[index]


def _as_pad_value(value: Any) -> Any:
    value = value.value if isinstance(value, PrimValue) else value
    if not isinstance(value, Real | Imm):
        raise TypeError(value)
    return value.value if isinstance(value, Imm) else value


IndexFunction: TypeAlias = Annotated[
    IndexMap, Attribute("a function of one index for each axis", IndexMap.of)
]
PadValue: TypeAlias = Annotated[float | None, Attribute("a number or None", optional(_as_pad_value))]


@operator("layout_transform", infer=_transform_result, factors=_transform_factors, flops=free)
def layout_transform(xp: Backend, x: Tensor, index_map: IndexFunction, pad_value: PadValue = None) -> Array:
    """Each element at the position that the index map gives it, and `pad_value` or zero elsewhere."""
    shape = _new_shape(index_map, x.shape)
    grids: dict[PrimExpr, Array] = dict(zip(index_map.inputs, np.indices(x.shape, sparse=True), strict=True))
    targets = np.zeros(x.shape, np.int64)
    for output, size in zip(index_map.outputs, shape, strict=True):
        targets = targets * size + _on_grids(output, grids)
    if np.unique(targets).size != x.size:
        raise WorkbenchError(f"{index_map} sends two elements to one position")
    padding = xp.full(math.prod(shape), constant(xp, pad_value or 0, x.dtype))
    return xp.scatter(padding, [targets], x, "update").reshape(shape)


@layout_transform.differentiated_by
def _transform_gradient(call: Call, result: Expr, result_grad: Expr) -> Gradients:
    (x,), index_map = call.args, call.attrs.index_map
    inputs, outputs = index_map.inputs, index_map.outputs
    if len(inputs) == len(outputs) and set(inputs) == set(outputs):
        return [permuted(result_grad, [outputs.index(symbol) for symbol in inputs])]
    grids = {symbol: positions_along(dims_of(x), axis) for axis, symbol in enumerate(inputs)}
    targets = [_on_grids(output, grids, lambda n: Constant.of(np.array(n, np.int64))) for output in outputs]
    return [reshape_like(R.index_tensor(result_grad, targets), x)]
