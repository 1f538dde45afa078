"""What a piece of a program uses. Dead-code elimination, scoping and the executor all ask here."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from workbench.ir import (
    Binding,
    Call,
    Constant,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StructInfo,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ir.relations import mentioned
from workbench.symbolic import Symbol, symbols_in

Use: TypeAlias = Var | Symbol | GlobalVar


def children(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Call(op=Expr() as callee):
            return callee, *expr.args
        case Call():
            return expr.args
        case Tuple():
            return expr.fields
        case TupleGetItem():
            return (expr.tuple_value,)
        case If():
            return expr.cond, expr.true_branch, expr.false_branch
        case SeqExpr():
            return *(binding.value for binding in expr.bindings), expr.body
        case Function():
            return (expr.body,)
    return ()


def subexpressions(expr: Expr) -> Iterator[Expr]:
    """`expr` and everything in it, branches and local functions included."""
    yield expr
    for child in children(expr):
        yield from subexpressions(child)


def nested_bindings(expr: Expr) -> Iterator[Binding]:
    """Every binding in `expr`. Those of a branch or a local function come before the one that holds them."""
    if isinstance(expr, SeqExpr):
        for binding in expr.bindings:
            yield from nested_bindings(binding.value)
            yield binding
    elif isinstance(expr, If | Function):
        for child in children(expr):
            yield from nested_bindings(child)


def typed_values(expr: Expr) -> Iterator[Var | Constant]:
    """Every parameter, bound variable and constant in `expr`."""
    for part in subexpressions(expr):
        if isinstance(part, Function):
            yield from part.params
        elif isinstance(part, SeqExpr):
            yield from (binding.var for binding in part.bindings)
        elif isinstance(part, Constant):
            yield part


def reachable(module: IRModule, entries: Iterable[str]) -> list[str]:
    """The functions that `entries` can come to call, themselves included. Callees come first."""
    found: dict[str, None] = {}
    seen = set()
    pending = [(name, False) for name in reversed(list(entries))]
    while pending:
        name, callees_done = pending.pop()
        if callees_done:
            found[name] = None
        elif name not in seen:
            seen.add(name)
            used = uses(module[name]) if len(module.functions) > 1 else ()
            pending += [(name, True), *((use.name, False) for use in used if isinstance(use, GlobalVar))]
    return list(found)


def uses(node: Binding | Expr) -> Iterator[Use]:
    """The operands, what struct info mentions, and what nested scopes capture; possibly with repeats.

    Only the enclosing scope knows whether a symbol in a `match_cast` or a signature is new, so those
    count as used.
    """
    match node:
        case Var() | GlobalVar():
            yield node
        case Binding():
            yield from _in_struct_info(node.var.struct_info)
            # A local function may call itself.
            yield from (use for use in uses(node.value) if use is not node.var)
        case ShapeExpr():
            yield from _in_struct_info(node.struct_info)
        case PrimValue():
            yield from symbols_in(node.value)
        case SeqExpr():
            parts: list[Binding | Expr] = [*node.bindings, node.body]
            own = {binding.var for binding in node.bindings}
            yield from (use for part in parts for use in uses(part) if use not in own)
        case Function():
            found = (
                *_in_struct_info(*(p.struct_info for p in node.params), node.ret_struct_info),
                *uses(node.body),
            )
            own = set(node.params)
            yield from (use for use in found if use not in own)
        case _:
            if isinstance(node, Call):
                yield from _in_struct_info(*node.sinfo_args)
            for child in children(node):
                yield from uses(child)


def _in_struct_info(*struct_infos: StructInfo) -> Iterator[Use]:
    for struct_info in struct_infos:
        yield from (name for name in mentioned(struct_info) if isinstance(name, Var | Symbol))
