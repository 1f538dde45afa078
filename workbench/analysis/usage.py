"""Traversals of Relax programs, and the one definition of a use that passes and the executor share."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from workbench.ir import (
    Binding,
    Call,
    Constant,
    DataflowBlock,
    Expr,
    Function,
    GlobalVar,
    If,
    IRModule,
    PrimFunc,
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
        case Call():
            return (expr.op, *expr.args) if isinstance(expr.op, Expr) else expr.args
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
        if not isinstance(part, Var):
            pending += children(part)[::-1]


def leaf_operands(expr: Expr) -> list[Var | Constant]:
    """The variables and constants in `expr`, in order and with repeats."""
    return [part for part in subexpressions(expr) if isinstance(part, Var | Constant)]


def nested_bindings(root: Expr | IRModule) -> Iterator[Binding]:
    """Every binding in `root`. Those of a branch or a local function come before the one that holds them."""
    if isinstance(root, SeqExpr):
        for binding in root.bindings:
            if isinstance(binding.value, (If, Function)):
                yield from nested_bindings(binding.value)
            yield binding
    else:
        for part in root.relax_functions().values() if isinstance(root, IRModule) else child_scopes(root):
            yield from nested_bindings(part)


def scopes(root: Expr | IRModule) -> list[SeqExpr]:
    """The bodies of the functions and branches in `root`, however deeply they are nested."""
    return [part for part in subexpressions(root) if isinstance(part, SeqExpr)]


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
    root = node.value if isinstance(node, Binding) else node
    return [part.name for part in subexpressions(root) if isinstance(part, GlobalVar)]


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
    found: list[Use] = []
    match node:
        case Call():
            found += _in_struct_info(*node.sinfo_args) if node.sinfo_args else ()
        case Var() | GlobalVar():
            return [node]
        case Binding():
            # A local function may call itself.
            in_value = [use for use in uses(node.value) if use is not node.var]
            return _in_struct_info(node.var.struct_info) + in_value
        case ShapeExpr():
            return [symbol for size in node.values for symbol in symbols_in(size)]
        case PrimValue():
            return list(symbols_in(node.value))
        case SeqExpr():
            parts: list[Binding | Expr] = [*node.bindings, node.body]
            own = {binding.var for binding in node.bindings}
            return [use for part in parts for use in uses(part) if use not in own]
        case Function():
            found = _in_struct_info(*(p.struct_info for p in node.params), node.ret_struct_info)
            own = set(node.params)
            return [use for use in found + uses(node.body) if use not in own]
    for child in children(node):
        found += (child,) if isinstance(child, Var) else uses(child)
    return found


def _in_struct_info(*struct_infos: StructInfo) -> list[Use]:
    return [name for each in struct_infos for name in mentioned(each) if isinstance(name, (Var, Symbol))]
