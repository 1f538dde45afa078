"""How struct info is written: `R.Tensor(...)`, `R.Shape(...)` and the rest."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.ir import (
    OBJECT,
    DeviceMesh,
    DTensorStructInfo,
    FuncStructInfo,
    Placement,
    PrimStructInfo,
    ShapeExpr,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    VDevice,
    as_struct_info,
)
from workbench.ir.dtypes import as_dtype
from workbench.ops.parameters import Types
from workbench.symbolic import as_dim, as_prim, literal

Constructor = TypeVar("Constructor", bound=Callable[..., StructInfo])


def _also_bare(constructor: Constructor) -> Constructor:
    """`R.Tensor` without parentheses means `R.Tensor()`."""
    constructor.bare_struct_info = constructor()  # type: ignore[attr-defined]
    return constructor


@_also_bare
def Tensor(
    shape: Any = None, dtype: Any = None, vdevice: VDevice | str | None = None, ndim: int = -1
) -> TensorStructInfo:
    """The struct info of a tensor, such as `R.Tensor(("n", 4), "float32")`.

    A size is an integer, a symbol, or text such as "n * 2". What is left out is unknown.
    """
    if isinstance(shape, str) and dtype is None:
        shape, dtype = None, shape
    return TensorStructInfo(shape.values if isinstance(shape, ShapeExpr) else shape, dtype, vdevice, ndim)


def DTensor(
    shape: Any = None,
    dtype: Any = None,
    device_mesh: DeviceMesh | str = "mesh[0]",
    placement: Placement | str = "",
    *,
    ndim: int = -1,
) -> DTensorStructInfo:
    """The struct info of a tensor on a mesh, such as `R.DTensor((8, 4), "float32", "mesh[0]", "S[0], R")`."""
    return DTensorStructInfo(Tensor(shape, dtype, ndim=ndim), device_mesh, placement)


@_also_bare
def Shape(values: Iterable[Any] | None = None, ndim: int = -1) -> ShapeStructInfo:
    """The struct info of a shape value, such as `R.Shape(("n", 4))` or `R.Shape(ndim=2)`."""
    return ShapeStructInfo(values, ndim)


def Prim(dtype: Any = None, value: Any = None) -> PrimStructInfo:
    """The struct info of a scalar, such as `R.Prim("int64")` or `R.Prim(value="n")`."""
    known = value if value is None or isinstance(value, float) else as_dim(value)
    dtype = as_dtype(dtype) or (None if known is None else as_prim(known).dtype)
    if dtype is None:
        raise WorkbenchError("R.Prim needs a dtype or a value")
    return PrimStructInfo(dtype, literal(known, dtype) if isinstance(known, int | float) else known)


@_also_bare
def Tuple(*fields: Any) -> TupleStructInfo:
    """The struct info of a tuple, given that of each field."""
    return TupleStructInfo(Types.convert(fields[0] if len(fields) == 1 else fields))


@_also_bare
def Object() -> StructInfo:
    """The struct info that every value has."""
    return OBJECT


@_also_bare
def Function(
    params: Any = None, ret: Any = None, purity: bool | None = None, derive_func: str | None = None
) -> FuncStructInfo:
    """The struct info of a function. Without `params` it is opaque, and impure unless `purity` is set."""
    result = OBJECT if ret is None else as_struct_info(ret)
    is_pure = params is not None if purity is None else purity
    return FuncStructInfo(None if params is None else Types.convert(params), result, is_pure)
