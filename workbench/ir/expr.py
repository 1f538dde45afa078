"""Relax expressions.

Nodes are frozen and compare by identity. A function body is a flat list of bindings whose operands are
atoms, so only real nesting (branches, local functions) ever recurses. A variable does not point at its
definition.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from workbench.errors import UnsupportedError, WorkbenchError
from workbench.frozen import quick_init
from workbench.ir.arrays import read_only
from workbench.ir.attrs import NO_ATTRS, Attrs
from workbench.ir.dtypes import dtype_name
from workbench.ir.node import Node
from workbench.ir.origin import Origin
from workbench.ir.relations import call_result, join
from workbench.ir.struct_info import (
    OBJECT,
    Dims,
    FuncStructInfo,
    ObjectStructInfo,
    PrimStructInfo,
    ShapeSource,
    ShapeStructInfo,
    StructInfo,
    TensorStructInfo,
    TupleStructInfo,
    as_dims,
    as_struct_info,
    tensor_of,
)
from workbench.ir.weight import Weight
from workbench.symbolic import PrimExpr, Symbol, as_prim
from workbench.symbolic.branching import asking_user, refusal

emitter: ContextVar[Callable[["Expr"], "Expr"] | None] = ContextVar("emitter", default=None)
"""Set while a function frame is open, to bind each computation as the user writes it."""


_NO_BRANCH = "Python cannot branch on a tensor or a scalar while the program is built. Use R.If or R.where."


def written(expr: "Expr") -> "Expr":
    """What the user gets for a computation: its variable inside a frame, and `expr` itself elsewhere."""
    if emit := emitter.get():
        return emit(expr)
    if (handle := _handle_in(expr)) is not None:
        handle.check(expr)
    return expr


def _handle_in(expr: "Expr") -> "Handle | None":
    waiting, seen = [expr], set()
    while waiting:
        each = waiting.pop()
        if isinstance(each, Handle):
            return each
        if isinstance(each, Call | Tuple | TupleGetItem) and id(each) not in seen:
            seen.add(id(each))
            if isinstance(each, TupleGetItem):
                waiting.append(each.tuple_value)
            else:
                waiting += each.args if isinstance(each, Call) else each.fields
    return None


def _operator(name: str, *, reflected: bool = False) -> Callable[["Expr", Any], "Expr"]:
    def method(self: "Expr", other: Any) -> "Expr":
        if isinstance(other, Real):
            raise WorkbenchError(f"Relax does not promote numbers. Write R.const({other}, dtype).")
        return Op.registry[name](*((other, self) if reflected else (self, other)))

    return method


class Expr(Node):
    """A Relax expression. Its `struct_info` is its type, and `+`, `@` and so on build calls of operators."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array @ value` defers to the methods below

    if TYPE_CHECKING:

        @property
        def struct_info(self) -> StructInfo:
            """Its type: what is known about its value before the program runs."""

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _operator("floor_divide", reflected=True)
    __mod__, __rmod__ = _operator("mod"), _operator("mod", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")

    def __eq__(self, other: object) -> bool:
        """Nodes compare by identity, which a user who is writing a function would take for their values."""
        if self is other:
            return True
        user = asking_user() if emitter.get() else None
        if user and _is_data(self) and (_is_data(other) or isinstance(other, Real | PrimExpr | np.ndarray)):
            raise refusal(
                "Python cannot compare values while the program is built. Use R.equal or R.not_equal, "
                "with R.If or R.where to branch. `is` tells whether two names are one value.",
                user,
            )
        return False

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        if emitter.get() and (user := asking_user()) and _is_data(self):
            raise refusal(_NO_BRANCH, user)
        return True

    def __neg__(self) -> "Expr":
        return Op.registry["negative"](self)

    def astype(self, dtype: str) -> "Expr":
        """This tensor converted to another dtype, as `R.astype` gives."""
        return Op.registry["astype"](self, dtype)

    def __getitem__(self, index: int) -> "Expr":
        if isinstance(index, str):  # as when `wb.parse` has returned a lone function
            raise WorkbenchError(f"only a module has a function {index!r}; this is a {type(self).__name__}")
        if (
            isinstance(index, int)
            and index < 0
            and isinstance(tuple_info := self.struct_info, TupleStructInfo)
        ):
            index += len(tuple_info.fields)
        return written(TupleGetItem(self, index))

    def __iter__(self) -> Iterator["Expr"]:
        if not isinstance(struct_info := self.struct_info, TupleStructInfo):
            raise WorkbenchError(f"only a tuple can be unpacked, and this is {struct_info}")
        return iter([self[index] for index in range(len(struct_info.fields))])

    def __call__(self, *args: Any, ty_args: Sequence[Any] = ()) -> "Expr":
        types = tuple(map(as_struct_info, ty_args))
        return written(Call(self, tuple(map(as_expr, args)), NO_ATTRS, types))


def _is_data(value: object) -> bool:
    """Whether this is a tensor or a scalar of the program."""
    if not isinstance(value, Expr):
        return False
    struct_info = (value.current() if isinstance(value, Handle) else value).struct_info
    return isinstance(struct_info, PrimStructInfo) or tensor_of(struct_info) is not None


class Op(Node):
    """What the IR needs of an operator. `workbench.ops` declares them."""

    registry: ClassVar[dict[str, "Op"]] = {}
    name: str

    @classmethod
    def named(cls, name: str) -> "Op":
        """The operator that a saved or pickled module refers to."""
        if name not in cls.registry:
            raise UnsupportedError(f"the module uses R.{name}, which is not declared. Declare it first.")
        return cls.registry[name]

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling a method of the subclass imports `workbench.ops`, which declares the built-in operators.
        return self.named, (self.name,)

    def __call__(self, *args: Any, **kwargs: Any) -> Expr:
        raise NotImplementedError

    def infer(self, call: "Call") -> StructInfo:
        raise NotImplementedError


@quick_init
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Var(Expr, ShapeSource):
    """A variable: a parameter, or the name of a bound value. Variables are told apart by identity."""

    name: str
    struct_info: StructInfo = field()

    def __bool__(self) -> bool:
        if tensor_of(self.struct_info):
            raise refusal(_NO_BRANCH, asking_user())
        if isinstance(self.struct_info, PrimStructInfo) and emitter.get() and (user := asking_user()):
            raise refusal(_NO_BRANCH, user)
        return True

    def shape_rank(self) -> int:
        """The rank of the shape that this variable holds."""
        if not isinstance(self.struct_info, ShapeStructInfo):
            raise WorkbenchError(
                f"`{self.name}` cannot be a tensor's shape, because it is {self.struct_info}"
            )
        return self.struct_info.ndim


class Handle(Expr, ShapeSource):
    """Stands for a variable that may be rebuilt. A builder resolves it, so no finished IR holds one."""

    __slots__ = ()

    def current(self) -> Var:
        raise NotImplementedError

    def check(self, computation: Expr) -> None:
        """Raise if a computation on this value, written outside any frame, could not be bound."""
        raise NotImplementedError

    def __bool__(self) -> bool:
        if _is_data(self):
            raise refusal(_NO_BRANCH, asking_user())
        return True

    def shape_rank(self) -> int:
        return self.current().shape_rank()

    def __reduce__(self) -> tuple[Any, ...]:
        return as_expr, (self.current(),)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class GlobalVar(Expr):
    """A reference to a function of the module, by name."""

    name: str
    struct_info: StructInfo = field(default=OBJECT)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ExternFunc(Expr):
    """A function that is registered by name when the program runs."""

    global_symbol: str
    struct_info: StructInfo = field(default=FuncStructInfo(None, OBJECT, purity=False))

    def __post_init__(self) -> None:
        if not isinstance(self.global_symbol, str):
            raise WorkbenchError(f"an external function's name is a string, not {self.global_symbol!r}")
        object.__setattr__(self, "struct_info", as_struct_info(self.struct_info))


@dataclass(frozen=True, eq=False, repr=False)
class Constant(Expr):
    """A tensor that is part of the program. Its `data` is a read-only NumPy array."""

    data: np.ndarray[Any, Any]
    struct_info: StructInfo = field()
    weight: Weight | None = None

    @classmethod
    def of(cls, data: np.ndarray[Any, Any]) -> Self:
        """A constant that takes ownership of `data`. `R.const` makes a copy instead."""
        return cls(read_only(data), TensorStructInfo(data.shape, dtype_name(data.dtype)))

    def named(self, name: str) -> Self:
        """The same constant, known as this weight of a model."""
        return replace(self, weight=Weight(name, tuple(range(self.data.ndim))))

    def retyped(self, struct_info: StructInfo) -> Self:
        """The same data on a mesh or a vdevice."""
        return replace(self, struct_info=struct_info)

    @cached_property
    def digest(self) -> bytes:
        """The SHA-256 hash of the data."""
        return hashlib.sha256(np.ascontiguousarray(self.data).reshape(-1).view(np.uint8).data).digest()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class MissingConstant(Expr):
    """`metadata[key][index]` in text that was printed without its metadata. It is some tensor."""

    key: str = field(compare=False)
    index: int
    struct_info: StructInfo = field(default=TensorStructInfo(None, None), init=False)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ShapeExpr(Expr):
    """A shape as a value, such as `R.shape(("n", 4))`."""

    values: Dims

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", as_dims(self.values))

    @property
    def struct_info(self) -> StructInfo:
        return ShapeStructInfo(self.values)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class PrimValue(Expr):
    """A scalar expression as a Relax value."""

    value: PrimExpr

    @property
    def struct_info(self) -> StructInfo:
        return PrimStructInfo(self.value.dtype)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class StringImm(Expr):
    """A string as a Relax value."""

    value: str
    struct_info: StructInfo = field(default=OBJECT, init=False)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DataTypeImm(Expr):
    """A dtype as a Relax value."""

    value: str | None
    struct_info: StructInfo = field(default=OBJECT, init=False)


@quick_init
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Tuple(Expr):
    """A tuple of expressions."""

    fields: tuple[Expr, ...]

    @property
    def struct_info(self) -> StructInfo:
        return TupleStructInfo(item.struct_info for item in self.fields)


@quick_init
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class TupleGetItem(Expr):
    """One field of a tuple."""

    tuple_value: Expr
    index: int

    @property
    def struct_info(self) -> StructInfo:
        tuple_info = self.tuple_value.struct_info
        if isinstance(tuple_info, ObjectStructInfo):
            return OBJECT
        if not isinstance(tuple_info, TupleStructInfo):
            raise WorkbenchError(
                f"only a tuple can be indexed, and this is {tuple_info}. "
                "R.take and R.strided_slice index tensors."
            )
        if not isinstance(self.index, int) or not 0 <= self.index < len(tuple_info.fields):
            raise WorkbenchError(f"a tuple of {len(tuple_info.fields)} fields has no field {self.index!r}")
        return tuple_info.fields[self.index]


@quick_init
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Call(Expr):
    """A call of an operator or a function. `sinfo_args` holds result types, as for `R.call_tir`."""

    op: Op | Expr
    args: tuple[Expr, ...]
    attrs: Attrs = NO_ATTRS
    sinfo_args: tuple[StructInfo, ...] = ()
    _inferred: StructInfo | None = field(default=None, init=False)

    @property
    def struct_info(self) -> StructInfo:
        """Inferred when it is first asked for, which is also when a mistake in the call is raised."""
        if (inferred := self._inferred) is None:
            try:
                inferred = self.op.infer(self) if isinstance(self.op, Op) else self._function_result(self.op)
            except WorkbenchError:
                if not lacks_data(self):
                    raise
                inferred = OBJECT
            object.__setattr__(self, "_inferred", inferred)
        return inferred

    def known_to_give(self, struct_info: StructInfo) -> "Call":
        """A copy that need not be inferred, for a caller that knows just what inference would find."""
        copy = Call(self.op, self.args, self.attrs, self.sinfo_args)
        object.__setattr__(copy, "_inferred", struct_info)
        return copy

    def _function_result(self, callee: Expr) -> StructInfo:
        signature = callee.struct_info
        name = f"`{getattr(callee, 'name', 'the callee')}`"
        if not isinstance(signature, FuncStructInfo):
            raise WorkbenchError(f"{name} is not a function: it is {signature}")
        if signature.params is None and self.sinfo_args:
            return self.sinfo_args[0] if len(self.sinfo_args) == 1 else TupleStructInfo(self.sinfo_args)
        arguments = [
            PrimStructInfo(arg.value.dtype, arg.value) if isinstance(arg, PrimValue) else arg.struct_info
            for arg in self.args
        ]
        return call_result(name, signature, arguments)


@quick_init
@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Binding(Node):
    """`var = value`. Its `origin` is the user's line, or the pass that made it."""

    var: Var
    value: Expr
    origin: Origin = field(default_factory=Origin)

    @property
    def symbol(self) -> Symbol | None:
        """The symbol that its variable is, if it casts a scalar to one that no text such as "n" names."""
        scalar = self.var.struct_info
        if not isinstance(scalar, PrimStructInfo) or not isinstance(self, MatchCast):
            return None
        symbol = scalar.value
        return (
            symbol
            if isinstance(symbol, Symbol) and symbol is not Symbol.named(symbol.name, symbol.dtype)
            else None
        )


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class MatchCast(Binding):
    """Checks at run time that `value` has `var`'s struct info, and binds the symbols that are new in it."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class BindingBlock(Node):
    """A run of bindings, which may have side effects."""

    bindings: tuple[Binding, ...]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class DataflowBlock(BindingBlock):
    """Pure bindings without control flow. Only `outputs` are visible after the block."""

    outputs: frozenset[Var] = frozenset()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class SeqExpr(Expr):
    """The body of a function or of a branch: `blocks` of bindings, and the result `body`."""

    blocks: tuple[BindingBlock, ...]
    body: Expr
    struct_info: StructInfo = field()
    """The struct info of `body`, without the parts that mention this scope's own symbols and variables."""

    @property
    def bindings(self) -> list[Binding]:
        """The bindings of all blocks, in order."""
        return [binding for block in self.blocks for binding in block.bindings]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class If(Expr):
    """A conditional. Its value is that of the branch that `cond` chooses."""

    cond: Expr
    true_branch: SeqExpr
    false_branch: SeqExpr

    @property
    def struct_info(self) -> StructInfo:
        return join(self.true_branch.struct_info, self.false_branch.struct_info)


class BaseFunc(Expr):
    """What a module holds. A function is public if it has a `global_symbol` attribute."""

    __slots__ = ()
    attrs: Attrs

    @property
    def is_private(self) -> bool:
        """Whether only its own module can call it."""
        return "global_symbol" not in self.attrs

    def with_attr(self, key: str | Mapping[str, Any], value: Any = None) -> Self:
        """A copy with one more attribute, or with all those of a dictionary."""
        return replace(self, attrs=self.attrs.updated({key: value} if isinstance(key, str) else key))  # type: ignore[type-var]

    def without_attr(self, key: str) -> Self:
        """A copy without this attribute."""
        return replace(self, attrs=self.attrs.without(key))  # type: ignore[type-var]


UNFINISHED = "workbench.unfinished"
"""A function attribute that says why the function is not ready. It can be shown but not run."""


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Function(BaseFunc):
    """A Relax function. Its `body.bindings` lists its bindings in order."""

    params: tuple[Var, ...]
    body: SeqExpr
    ret_struct_info: StructInfo
    is_pure: bool = True
    attrs: Attrs = NO_ATTRS
    notes: object = field(default=None, compare=False)
    """A pass's record of its decisions, such as `wb.why_sharded` reads. It is no part of the program."""

    @property
    def struct_info(self) -> StructInfo:
        return FuncStructInfo(
            [param.struct_info for param in self.params], self.ret_struct_info, self.is_pure
        )


def lacks_data(expr: Expr) -> bool:
    """Whether `expr` is or takes a missing constant, so that its annotation knows better than inference."""
    if isinstance(expr, Call | Tuple):
        return any(map(lacks_data, expr.args if isinstance(expr, Call) else expr.fields))
    return isinstance(expr, MissingConstant)


def as_expr(value: Any) -> Expr:
    """A Python value as an expression: a sequence is a tuple, a number a prim value."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, tuple | list):
        return Tuple(tuple(map(as_expr, value)))
    if isinstance(value, PrimExpr | Real | np.bool_):
        return PrimValue(as_prim(value))
    if isinstance(value, str):
        return StringImm(value)
    hint = " Make it a constant with R.const(array)." if hasattr(value, "__array__") else ""
    raise WorkbenchError(f"expected a Relax value, not a Python {type(value).__name__}.{hint}")


def nested_like(struct_info: StructInfo, fields: Iterator[Expr]) -> Expr:
    """One of `fields` for each leaf of `struct_info`, in its tuples."""
    if isinstance(struct_info, TupleStructInfo):
        return Tuple(tuple(nested_like(each, fields) for each in struct_info.fields))
    return next(fields)
