"""The expressions that only kernels have: vectors, `T.Let`, pointers, and calls of intrinsics."""

from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from workbench import limits
from workbench.errors import WorkbenchError
from workbench.ir.attrs import NO_ATTRS, Attrs
from workbench.ir.dtypes import element_dtype, lanes, vector_dtype
from workbench.ir.intrinsics import PURE, RESULTS, is_intrinsic_name
from workbench.symbolic import Imm, PrimExpr, ScalarSpelling, Symbol


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Pointer(Symbol):
    """A handle that says what it points to: `T.handle("float32", "global")`."""

    dtype: str = "handle"
    element: str = "void"
    scope: str = "global"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class StringImm(PrimExpr):
    """A string, as the argument of an intrinsic or in an attribute."""

    value: str
    dtype = "handle"

    def written_form(self) -> object:
        return StringImm, self.value

    def __repr__(self) -> str:
        return repr(self.value)


class Compound(PrimExpr, limits.Measured):
    """A dataclass whose operands are in the fields that `_operand_fields` names, singly or as tuples."""

    __slots__ = ()
    _operand_fields: ClassVar[tuple[str, ...]]

    def __post_init__(self) -> None:
        self._measure(self.operands, limits.SCALAR_PARTS, limits.INDEX_DEPTH)

    @property
    def operands(self) -> tuple[PrimExpr, ...]:
        held = (getattr(self, name) for name in self._operand_fields)
        return tuple(each for part in held for each in (part if isinstance(part, tuple) else (part,)))

    def with_operands(self: Any, operands: tuple[PrimExpr, ...]) -> PrimExpr:
        new, changes = iter(operands), {}
        for name in self._operand_fields:
            old = getattr(self, name)
            changes[name] = tuple(next(new) for _ in old) if isinstance(old, tuple) else next(new)
        rebuilt: PrimExpr = replace(self, **changes)
        return rebuilt

    def written_form(self: Any) -> object:
        return type(self), *(_written_form(getattr(self, field.name)) for field in fields(self))

    def written(self, spelling: ScalarSpelling) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.written(ScalarSpelling())


def _written_form(part: object) -> object:
    if isinstance(part, tuple):
        return tuple(map(_written_form, part))
    return part.written_form() if isinstance(part, PrimExpr) else part


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Ramp(Compound):
    """The vector `base, base + stride, ...`, of `lanes` integers."""

    base: PrimExpr
    stride: PrimExpr
    lanes: int
    _operand_fields = "base", "stride"

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return vector_dtype(self.base.dtype, self.lanes)

    def written(self, spelling: ScalarSpelling) -> str:
        return f"T.Ramp({spelling.listed(self.operands)}, {self.lanes})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Broadcast(Compound):
    """The vector that has `value` in each of its `lanes`."""

    value: PrimExpr
    lanes: int
    _operand_fields = ("value",)

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return vector_dtype(self.value.dtype, self.lanes)

    def written(self, spelling: ScalarSpelling) -> str:
        return f"T.Broadcast({spelling.scalar(self.value)}, {self.lanes})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Shuffle(Compound):
    """The lanes at `indices`, of all the `vectors` laid end to end."""

    vectors: tuple[PrimExpr, ...]
    indices: tuple[int, ...]
    _operand_fields = ("vectors",)

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return vector_dtype(element_dtype(self.vectors[0].dtype), len(self.indices))

    @property
    def available_lanes(self) -> int:
        return sum(lanes(vector.dtype) for vector in self.vectors)

    def written(self, spelling: ScalarSpelling) -> str:
        return f"T.Shuffle([{spelling.listed(self.vectors)}], {list(self.indices)})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class LetExpr(Compound):
    """`T.Let(body, where={var: value})`: `body`, in which `var` stands for `value`."""

    var: Symbol
    value: PrimExpr
    body: PrimExpr
    _operand_fields = "value", "body"

    @property
    def dtype(self) -> str:  # type: ignore[override]
        return self.body.dtype

    def written(self, spelling: ScalarSpelling) -> str:
        body, var, value = map(spelling.scalar, (self.body, self.var, self.value))
        return f"T.Let({body}, where={{{var}: {value}}})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class CommReducer(Compound):
    """How a reduction across threads combines two tuples of values, `lhs` and `rhs`, into `results`."""

    lhs: tuple[Symbol, ...]
    rhs: tuple[Symbol, ...]
    results: tuple[PrimExpr, ...]
    identities: tuple[PrimExpr, ...]
    dtype = "handle"
    _operand_fields = "results", "identities"

    def written(self, spelling: ScalarSpelling) -> str:
        params, results = spelling.listed((*self.lhs, *self.rhs)), spelling.listed(self.results)
        combined = results if len(self.results) == 1 else f"({results})"
        return f"T.comm_reducer(lambda {params}: {combined}, [{spelling.listed(self.identities)}])"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Intrinsic(Compound):
    """The call `T.<name>(*args, **keywords)`, with the arguments that TVM prints.

    Any call can be held this way, whether or not the executor knows it. One with no result is "void".
    """

    name: str
    args: tuple[PrimExpr, ...]
    dtype: str
    keywords: Attrs = NO_ATTRS
    _operand_fields = ("args",)

    def __post_init__(self) -> None:
        is_global = isinstance(self, GlobalCall)
        if not (is_global or is_intrinsic_name(self.name)) or not all(map(str.isidentifier, self.keywords)):
            raise WorkbenchError(
                f"{self.name!r}, with the keywords {list(self.keywords)}, names no intrinsic"
            )
        Compound.__post_init__(self)

    @property
    def is_pure(self) -> bool:
        """Whether it is known to do nothing but compute a value from its arguments."""
        return type(self) is Intrinsic and self.name in PURE

    @property
    def has_effects(self) -> bool:
        """Whether it may do more than to compute a value, from its arguments and the memory they point to."""
        return not self.is_pure and (type(self), self.name) != (Intrinsic, "tvm_struct_get")

    @property
    def destinations(self) -> tuple[PrimExpr, ...]:
        """The arguments that it may assign to, if they are elements of buffers."""
        match self:
            case Intrinsic(name="tvm_thread_allreduce", args=[Imm(value=int(count)), *_]):
                return self.args[count + 2 :]
            case Intrinsic(name=name) if name in RESULTS or isinstance(self, GlobalCall):
                return ()
        return self.args

    def written(self, spelling: ScalarSpelling) -> str:
        return f"T.{self.name}({spelling.listed(self.args)})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class GlobalCall(Intrinsic):
    """The call of another kernel of the module."""

    def written(self, spelling: ScalarSpelling) -> str:
        return f"Module.{self.name}({spelling.listed(self.args)})"


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class PointerType(Compound):
    """`T.handle("float32", "global").ty`, as the argument that tells an intrinsic what to return."""

    element: str = "void"
    scope: str = "global"
    dtype = "handle"
    _operand_fields = ()

    def written(self, spelling: ScalarSpelling) -> str:
        is_plain = (self.element, self.scope) == ("void", "global")
        return (
            f"T.handle({'' if is_plain else spelling.listed(map(StringImm, (self.element, self.scope)))}).ty"
        )


COMPOUNDS = (Ramp, Broadcast, Shuffle, LetExpr, CommReducer, Intrinsic, GlobalCall, PointerType)
