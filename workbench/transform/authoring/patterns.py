"""Dataflow patterns, in TVM's spelling: `is_op("relax.add")(is_op("relax.matmul")(x, w), wildcard())`.

Matching yields every way in which a pattern fits, so an alternative that fails later is backtracked.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from workbench.errors import WorkbenchError
from workbench.ir import (
    Attrs,
    Binding,
    Call,
    Constant,
    Expr,
    GlobalVar,
    Op,
    Tuple,
    TupleGetItem,
    Var,
    tensor_of,
)
from workbench.ir.dtypes import as_dtype
from workbench.ir.struct_info import as_dims
from workbench.symbolic import same_size

_MATCHED_EITHER_WAY = ("add", "multiply")
"""The operators whose two operands TVM's patterns match in either order."""


@dataclass(frozen=True, slots=True)
class Match:
    """A match so far."""

    definition: Callable[[Expr], Binding | None]
    """The binding of a variable, if a pattern may look through it."""
    operands: Mapping["DFPattern", Any] = field(default_factory=dict)
    """What each pattern was matched against."""
    values: Mapping["DFPattern", Any] = field(default_factory=dict)
    """What each pattern stands for: an operand, or the value behind it that the pattern spells out."""
    inner: tuple[Binding, ...] = ()
    """The bindings that were looked through."""

    def behind(self, expr: Any) -> tuple[Any, "Match"]:
        match = self
        while isinstance(expr, Var) and (binding := self.definition(expr)):
            expr, match = binding.value, replace(match, inner=(*match.inner, binding))
        return expr, match


Fits: TypeAlias = Callable[[Any, Match], Iterable[tuple[Any, Match]]]
"""Given an operand or an operator: each way that it fits, with what the pattern then stands for."""


class DFPattern:
    """A pattern that appears twice must match the same value twice."""

    def __init__(self, fits: Fits) -> None:
        self._fits = fits

    def matches(self, expr: Any, so_far: Match) -> Iterator[Match]:
        if self in so_far.operands:
            yield from [so_far] * (so_far.operands[self] is expr)
            return
        for value, match in self._fits(expr, so_far):
            yield replace(
                match, operands={**match.operands, self: expr}, values={**match.values, self: value}
            )

    def __call__(self, *args: "DFPattern") -> "DFPattern":
        """A call of what this pattern matches, with exactly these operands."""
        _require_patterns(args)

        def parts(call: Call, match: Match) -> Iterator[Match]:
            commutes = isinstance(call.op, Op) and call.op.name in _MATCHED_EITHER_WAY
            for operands in (call.args, call.args[::-1])[: 1 + commutes]:
                yield from _each((self, *args), (call.op, *operands), match)

        return _node(Call, parts)

    def __or__(self, other: "DFPattern") -> "DFPattern":
        _require_patterns([other])
        return DFPattern(
            lambda expr, so_far: (
                (match.values[side], match) for side in (self, other) for match in side.matches(expr, so_far)
            )
        )

    def __getitem__(self, index: int) -> "DFPattern":
        return is_tuple_get_item(self, index)

    __iter__ = None  # or Python would iterate by index, for ever

    def has_attr(self, attrs: Mapping[str, Any]) -> "DFPattern":
        """Of a call that has these attributes."""
        wanted = Attrs(attrs).items()
        return self._where(lambda value, _: isinstance(value, Call) and wanted <= value.attrs.items(), True)

    def has_dtype(self, dtype: str) -> "DFPattern":
        wanted = as_dtype(dtype)
        return self._where(lambda _, tensor: tensor is not None and tensor.dtype == wanted)

    def has_shape(self, shape: Sequence[Any]) -> "DFPattern":
        """Of a tensor whose sizes are provably these."""
        wanted = as_dims(shape)

        def is_so(_: Expr, tensor: Any) -> bool:
            dims = tensor and tensor.dims
            return dims is not None and len(dims) == len(wanted) and all(map(same_size, dims, wanted))

        return self._where(is_so)

    def _where(self, holds: Callable[[Any, Any], bool], looks_behind: bool = False) -> "DFPattern":
        def fits(expr: Any, so_far: Match) -> Iterator[tuple[Any, Match]]:
            value = so_far.behind(expr)[0] if looks_behind else expr
            if isinstance(expr, Expr) and holds(value, tensor_of(expr.struct_info)):
                yield from ((match.values[self], match) for match in self.matches(expr, so_far))

        return DFPattern(fits)


def wildcard() -> DFPattern:
    """Anything."""
    return DFPattern(lambda expr, match: [(expr, match)])


def is_op(op_name: str | Op) -> DFPattern:
    """An operator, as in `is_op("relax.nn.relu")` or `is_op(R.nn.relu)`. Call the result on its operands."""
    name = op_name.name if isinstance(op_name, Op) else str(op_name).removeprefix("relax.")
    if name not in Op.registry:
        raise WorkbenchError(f"there is no operator {op_name!r}")
    return DFPattern(lambda op, match: [(op, match)] * (isinstance(op, Op) and op.name == name))


def is_const() -> DFPattern:
    """Any constant tensor, such as `R.const(1.0)`."""
    return _node(Constant, lambda _, match: [match])


def is_gv(name: str | None = None) -> DFPattern:
    """The function of the module that has this name, or any."""
    return _node(GlobalVar, lambda function, match: [match] * (name in (None, function.name)))


def is_tuple(fields: Sequence[DFPattern]) -> DFPattern:
    """A tuple whose fields match these patterns, in order."""
    _require_patterns(fields)
    return _node(Tuple, lambda found, match: _each(fields, found.fields, match))


def is_tuple_get_item(tuple_value: DFPattern, index: int | None = None) -> DFPattern:
    """The field of a tuple that has this index, or any."""
    _require_patterns([tuple_value])
    return _node(
        TupleGetItem,
        lambda item, match: (
            tuple_value.matches(item.tuple_value, match) if index in (None, item.index) else ()
        ),
    )


def is_call_tir(func_name: str, args: Sequence[DFPattern] | DFPattern | None = None) -> DFPattern:
    """An `R.call_tir` of the kernel that has this name, with these arguments or with any."""
    inputs = wildcard() if args is None else args if isinstance(args, DFPattern) else is_tuple(args)
    call, kernel = is_op("call_tir"), is_gv(func_name)
    return call(kernel, inputs) | call(kernel, inputs, wildcard())


def _node(kind: type[Expr], parts: Callable[[Any, Match], Iterable[Match]]) -> DFPattern:
    def fits(expr: Any, so_far: Match) -> Iterator[tuple[Any, Match]]:
        value, match = so_far.behind(expr)
        if isinstance(value, kind):
            yield from ((value, each) for each in parts(value, match))

    return DFPattern(fits)


def _each(patterns: Sequence[DFPattern], exprs: Sequence[Any], so_far: Match) -> list[Match]:
    matches = [so_far] * (len(patterns) == len(exprs))
    for pattern, expr in zip(patterns, exprs, strict=False):
        matches = [found for match in matches for found in pattern.matches(expr, match)]
    return matches


def _require_patterns(parts: Iterable[object]) -> None:
    for part in parts:
        if not isinstance(part, DFPattern):
            raise WorkbenchError(f"expected a pattern, such as wildcard() or is_const(); not {part!r}")
