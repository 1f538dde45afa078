"""Calls from a file. `R` and `T` give each the right operands and attributes, and a file might not."""

from inspect import Parameter

from workbench import ir
from workbench.errors import Location
from workbench.ir.kernel import Unparsed
from workbench.ir.scalars import OPERATIONS
from workbench.ops import Operator
from workbench.ops.parameters import Attribute
from workbench.script.parser.unparsed import check_unparsed
from workbench.symbolic import Apply, PrimExpr


def checked_apply(op: str, args: tuple[PrimExpr, ...], dtype: str, is_unfolded: bool = False) -> Apply:
    if OPERATIONS.get(op) != len(args):
        raise ValueError(f"there is no scalar operation {op!r} of {len(args)} operands")
    return Apply(op, args, dtype, is_unfolded)


def checked_unparsed(
    signature: str,
    lines: tuple[str, ...],
    type_variables: tuple[str, ...],
    uses: tuple[PrimExpr, ...],
    reason: str,
    location: Location | None,
) -> Unparsed:
    check_unparsed(text := Unparsed(signature, lines, type_variables, uses, reason, location=location))
    return text


def checked_call(
    op: ir.Op | ir.Expr, args: tuple[ir.Expr, ...], attrs: ir.Attrs, sinfo_args: tuple[ir.StructInfo, ...]
) -> ir.Call:
    if not isinstance(op, Operator):
        return ir.Call(op, args, attrs, sinfo_args)
    required = [each for each in op.operands if each.default is not None and not each.variadic]
    if not len(required) <= len(args) == len(op.by_parameter(args)):
        raise ValueError(f"{op!r} cannot have {len(args)} operands")
    if op.types and op.types.kind.convert(list(sinfo_args)) != sinfo_args:
        raise ValueError(f"{op!r} cannot have these {len(sinfo_args)} result types")
    kinds = {each.name: each.kind for each in op.parameters if isinstance(each.kind, Attribute)}
    # An operator may gain an attribute after a file is saved. Its default keeps the meaning.
    defaults = {
        p.name: p.default for p in op.parameters if p.name in kinds and p.default is not Parameter.empty
    }
    given = {**attrs, **{name: default for name, default in defaults.items() if name not in attrs}}
    if kinds.keys() != given.keys():
        raise ValueError(f"{op!r} has the attributes {list(kinds)}, not {list(attrs)}")
    return ir.Call(op, args, ir.Attrs({name: kinds[name].convert(given[name]) for name in given}), sinfo_args)
