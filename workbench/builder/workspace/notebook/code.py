"""The variables that a cell may read and write, found from its syntax tree. The analysis is conservative."""

import ast
import dis
import warnings
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType

EVERYTHING = "every variable"
"""Read by code that may touch variables which it does not name."""
RANDOM_STATE = "the global random state"

_IMPLIED = {"eval": EVERYTHING, "exec": EVERYTHING, "globals": EVERYTHING, "random": RANDOM_STATE}
_MAGIC_CALLS = ("run_cell_magic", "run_line_magic")
_BLOCK_METHODS = ("function", "cell")
_ONLY_SHOW = ("print", "display", "repr", "str", "ModuleView", "WorkspaceView")


@dataclass(slots=True)
class CellCode:
    reads: set[str] = field(default_factory=set)
    """The variables that it may read before it sets them."""
    free: set[str] = field(default_factory=set)
    """Those of `reads` that no earlier line of the cell can have set."""
    sets: set[str] = field(default_factory=set)
    may_set: set[str] = field(default_factory=set)
    """`sets`, and what it sets in a branch or a loop, deletes, or stores an item or an attribute of."""
    stores_into: set[str] = field(default_factory=set)
    deletes: set[str] = field(default_factory=set)
    opens: set[str] = field(default_factory=set)
    """The variables on which it would open a block, if they held a workspace."""
    syntax: int = 0
    """A hash that comments and layout do not change."""

    @property
    def inputs(self) -> set[str]:
        """What it reads, and what it may pass on unchanged to the cells below."""
        return self.reads | (self.may_set - self.sets - {"_"})


def unknown_code() -> CellCode:
    return CellCode(reads={EVERYTHING}, opens={EVERYTHING})


@dataclass(frozen=True, slots=True)
class Globals:
    """The notebook's variables that some functions read and write when they are called."""

    used: frozenset[str] = frozenset()
    stored: frozenset[str] = frozenset()
    opens_blocks: bool = False

    def __or__(self, other: "Globals") -> "Globals":
        return Globals(
            self.used | other.used, self.stored | other.stored, self.opens_blocks or other.opens_blocks
        )


@lru_cache(maxsize=1024)
def globals_of(code: CodeType) -> Globals:
    """From the bytecode, because a function can be reached by any path, and need not have its source."""
    steps = list(dis.get_instructions(code))
    stored = frozenset(each.argval for each in steps if each.opname in ("STORE_GLOBAL", "DELETE_GLOBAL"))
    loaded = {each.argval for each in steps if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    implied = {_IMPLIED[name] for name in _IMPLIED.keys() & (loaded | {"random"}) & {*code.co_names}}
    has_blocks = any(each.opname == "BEFORE_WITH" for each in steps) or not {*_BLOCK_METHODS}.isdisjoint(
        code.co_names
    )
    found = Globals(stored | loaded | implied, stored, has_blocks)
    for inner in code.co_consts:
        found |= globals_of(inner) if type(inner) is CodeType else Globals()
    return found


def analyse(python: str) -> CellCode:
    """`python` is a cell's text as IPython transforms it. A cell that does not parse does nothing."""
    reader = _CellAnalyser()
    with suppress(SyntaxError, ValueError):
        try:
            tree = _parse(python)
            reader.visit(tree)
            reader.code.syntax = hash(ast.dump(tree))
        except RecursionError:
            return unknown_code()
    return reader.code


def _parse(python: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Python itself warns of whatever it dislikes in the cell
        return ast.parse(python)


class _CellAnalyser(ast.NodeVisitor):
    """Goes in the order of execution, so `h = f(h)` reads `h` and `w = g(); f(w)` does not read `w`."""

    def __init__(self) -> None:
        self.code = CellCode()
        self._bodies: dict[str, CellCode] = {}
        """The functions that the cell defines, which read their globals when they are used."""

    def _read(self, name: str) -> None:
        if name in _IMPLIED:
            self._read(_IMPLIED[name])
        if name not in self.code.sets:
            self.code.reads.add(name)
        if name not in self.code.may_set:
            self.code.free.add(name)
        if body := self._bodies.pop(name, None):
            self._use(body)

    def _set(self, name: str) -> None:
        self.code.sets.add(name)
        self.code.may_set.add(name)

    def _use(self, scope: CellCode) -> None:
        for name in scope.free:
            self._read(name)
        self.code.opens |= scope.opens

    def _each(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def _maybe(self, *nodes: ast.AST | None) -> set[str]:
        """Visit what may not run. Returns what is set if it does."""
        before = set(self.code.sets)
        self._each(nodes)
        after, self.code.sets = self.code.sets, before
        return after

    @staticmethod
    def _scope(*nodes: ast.AST) -> CellCode:
        inner = _CellAnalyser()
        inner._each(nodes)
        for body in list(inner._bodies.values()):
            inner._use(body)
        return inner.code

    def visit_Name(self, node: ast.Name) -> None:
        if isinstance(node.ctx, ast.Load):
            self._read(node.id)
        elif isinstance(node.ctx, ast.Del):
            self._read(node.id)
            self._set(node.id)
            self.code.deletes.add(node.id)
        else:
            self._set(node.id)

    def visit_arg(self, node: ast.arg) -> None:
        self._each([node.annotation])
        self._set(node.arg)

    def visit_alias(self, node: ast.alias) -> None:
        if node.name == "*":
            self._read(EVERYTHING)
        else:
            self._set((node.asname or node.name).partition(".")[0])

    def visit_MatchAs(self, node: ast.MatchAs | ast.MatchStar) -> None:
        self.generic_visit(node)
        if node.name:
            self._set(node.name)

    visit_MatchStar = visit_MatchAs

    def visit_Global(self, node: ast.Global) -> None:
        for name in node.names:
            self._read(name)

    def visit_Attribute(self, node: ast.Attribute | ast.Subscript) -> None:
        self.generic_visit(node)
        if getattr(node, "attr", None) == "random":
            self._read(RANDOM_STATE)
        if not isinstance(node.ctx, ast.Load):
            self.code.may_set.update(_root(node))
            self.code.stores_into.update(_root(node))

    visit_Subscript = visit_Attribute

    def visit_Assign(self, node: ast.Assign) -> None:
        self._each([node.value, *node.targets])

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._each([node.annotation, node.value, node.value and node.target])

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        for name in _root(node.target):
            self._read(name)
        self._each([node.value, node.target])

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        self.visit(node.value)
        self._maybe(node.target)

    def visit_If(self, node: ast.If) -> None:
        self.visit(node.test)
        self.code.sets = self._maybe(*node.body) & self._maybe(*node.orelse)

    def visit_For(self, node: ast.For | ast.AsyncFor) -> None:
        self.visit(node.iter)
        self._maybe(node.target, *node.body, *node.orelse)

    visit_AsyncFor = visit_For

    def visit_While(self, node: ast.AST) -> None:
        for child in ast.iter_child_nodes(node):
            self._maybe(child)

    visit_Match = visit_While

    def visit_Try(self, node: ast.Try) -> None:
        self._maybe(*node.body, *node.orelse)
        for handler in node.handlers:
            self._maybe(handler)
        self._each(node.finalbody)

    def visit_withitem(self, node: ast.withitem) -> None:
        self.code.opens.update(_root(node.context_expr))
        self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> None:
        self.generic_visit(node)
        callee = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if callee in _BLOCK_METHODS:
            self.code.opens.update(_root(node.func))
        elif callee in _MAGIC_CALLS and getattr(node.args[0], "value", None) in ("run", "store"):
            self._read(EVERYTHING)
        elif callee in _MAGIC_CALLS:
            with suppress(SyntaxError, ValueError):  # as in `%time y = f(x)`; other magics take no Python
                self.visit(_parse(str(ast.literal_eval(node.args[-1]))))
        elif callee not in _ONLY_SHOW:
            operands = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
            self.code.opens.update(each.id for each in operands if isinstance(each, ast.Name))

    def visit_FunctionDef(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef) -> None:
        self._each(node.decorator_list)
        self._set(node.name)
        if isinstance(node, ast.ClassDef):
            self._each([*node.bases, *node.keywords])
            self._use(self._scope(*node.body))
            return
        self._use(self._scope(node.args))
        self._each([node.returns])
        self._bodies[node.name] = self._scope(node.args, *node.body)
        if node.decorator_list:  # such as `@R.function`, which reads the body at once
            self._read(node.name)

    visit_AsyncFunctionDef = visit_ClassDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self._use(self._scope(node.args, node.body))

    def visit_ListComp(self, node: ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp) -> None:
        results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        loops = [part for loop in node.generators for part in (loop.iter, loop.target, *loop.ifs)]
        self._use(self._scope(*loops, *results))

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp


def _root(node: ast.AST) -> list[str]:
    """`a` of `a.b[0].c()`, if there is such a variable."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return [node.id] if isinstance(node, ast.Name) else []
