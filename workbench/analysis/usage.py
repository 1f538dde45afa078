"""Traversals of Relax programs, and the one definition of a use that passes and the executor share."""

from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from workbench.ir import (
    Binding,
    Call,
    Constant,
    DataflowBlock,
    DataTypeImm,
    Expr,
    ExternFunc,
    Function,
    GlobalVar,
    If,
    IRModule,
    Op,
    PrimFunc,
    PrimValue,
    SeqExpr,
    ShapeExpr,
    StringImm,
    Tuple,
    TupleGetItem,
    Var,
)
from workbench.ir.relations import mentioned
from workbench.symbolic import Imm, Symbol, symbols_in

Use: TypeAlias = Var | Symbol | GlobalVar

_LEAVES = frozenset({Var, GlobalVar, Constant, ShapeExpr, PrimValue, ExternFunc, StringImm, DataTypeImm})
"""Most expressions are of these classes, and a set answers sooner than a row of `isinstance`."""
_NESTING = (If, Function)


def children(expr: Expr) -> tuple[Expr, ...]:
    if isinstance(expr, Call):
        return expr.args if isinstance(expr.op, Op) else (expr.op, *expr.args)
    match expr:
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


def child_scopes(expr: Expr) -> tuple[SeqExpr, ...]:
    """The branches of an `If`, or the body of a function."""
    if isinstance(expr, If):
        return expr.true_branch, expr.false_branch
    return (expr.body,) if isinstance(expr, Function) else ()


def subexpressions(root: Expr | IRModule) -> Iterator[Expr]:
    """An expression or a module's Relax functions, and all that is in them at any depth, in pre-order."""
    roots = root.relax_functions().values() if isinstance(root, IRModule) else [root]
    pending: list[Expr] = [*roots][::-1]
    while pending:
        yield (part := pending.pop())
        if type(part) not in _LEAVES:
            pending += children(part)[::-1]


def leaf_operands(expr: Expr) -> list[Var | Constant]:
    """The variables and constants in `expr`, in order and with repeats."""
    return [part for part in subexpressions(expr) if isinstance(part, Var | Constant)]


def nested_bindings(root: Expr | IRModule) -> Iterator[Binding]:
    """Every binding in `root`. Those of a branch or a local function come before the one that holds them."""
    if isinstance(root, SeqExpr):
        for binding in root.bindings:
            if isinstance(binding.value, _NESTING):
                yield from nested_bindings(binding.value)
            yield binding
    else:
        for part in root.relax_functions().values() if isinstance(root, IRModule) else child_scopes(root):
            yield from nested_bindings(part)


def scopes(root: Expr | IRModule) -> list[SeqExpr]:
    """The bodies of the functions and branches in `root`, at any depth. Outer ones come first."""
    if isinstance(root, SeqExpr):
        nesting = [binding.value for binding in root.bindings if isinstance(binding.value, _NESTING)]
        return [root, *(scope for value in nesting for scope in scopes(value))]
    parts = root.relax_functions().values() if isinstance(root, IRModule) else child_scopes(root)
    return [scope for part in parts for scope in scopes(part)]


def dataflow_locals(module: IRModule) -> list[Binding]:
    """The bindings that are in a dataflow block and are not its outputs."""
    dataflow = (
        block for scope in scopes(module) for block in scope.blocks if isinstance(block, DataflowBlock)
    )
    return [binding for block in dataflow for binding in block.bindings if binding.var not in block.outputs]


def typed_values(root: Expr | IRModule) -> Iterator[Var | Constant]:
    """Every parameter, bound variable and constant in `root`."""
    for part in subexpressions(root):
        if isinstance(part, Function):
            yield from part.params
        elif isinstance(part, SeqExpr):
            yield from (binding.var for binding in part.bindings)
        elif isinstance(part, Constant):
            yield part


def callees(node: Binding | Expr) -> list[str]:
    """The names of the module's functions that `node` calls or passes on, in order and with repeats."""
    if isinstance(node, PrimFunc):
        return node.callees
    found: list[str] = []
    _add_callees([node.value if isinstance(node, Binding) else node], found)
    return found


def _add_callees(exprs: Iterable[Expr], found: list[str]) -> None:
    for expr in exprs:
        if isinstance(expr, GlobalVar):
            found.append(expr.name)
        elif type(expr) not in _LEAVES:
            _add_callees(children(expr), found)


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
            called = callees(module[name]) if len(module.functions) > 1 else ()
            pending += [(name, True), *((callee, False) for callee in called if callee in module)]
    return list(found)


def uses(node: Binding | Expr) -> list[Use]:
    """The operands, what struct info mentions, and what nested scopes capture; possibly with repeats.

    Only the enclosing scope knows whether a symbol in a `match_cast` or a signature is new, so those
    count as used.
    """
    found: list[Any] = []
    if not isinstance(node, Binding):
        _add_uses((node,), found)
    elif isinstance(node.value, Function):  # it may call itself
        found += *mentioned(node.var.struct_info), *(use for use in uses(node.value) if use is not node.var)
    else:
        found += mentioned(node.var.struct_info)
        _add_uses((node.value,), found)
    return found


def _add_uses(exprs: Iterable[Expr], found: list[Any]) -> None:
    for expr in exprs:
        if isinstance(expr, (Var, GlobalVar)):
            found.append(expr)
        elif isinstance(expr, Call):
            for struct_info in expr.sinfo_args:
                found += mentioned(struct_info)
            _add_uses(children(expr), found)
        elif isinstance(expr, (ShapeExpr, PrimValue)):
            for size in expr.values if isinstance(expr, ShapeExpr) else (expr.value,):
                if not isinstance(size, (int, Imm)):
                    found += symbols_in(size)
        elif type(expr) in _LEAVES:
            continue
        elif isinstance(expr, SeqExpr):
            parts: list[Binding | Expr] = [*expr.bindings, expr.body]
            own = {binding.var for binding in expr.bindings}
            found += [use for part in parts for use in uses(part) if use not in own]
        elif isinstance(expr, Function):
            signature = *(param.struct_info for param in expr.params), expr.ret_struct_info
            own = set(expr.params)
            found += [use for each in signature for use in mentioned(each) if use not in own]
            found += [use for use in uses(expr.body) if use not in own]
        else:
            _add_uses(children(expr), found)
