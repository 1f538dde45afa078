"""Structural equality and hashing.

A node is flattened into tokens, with each variable and symbol numbered as it first appears. Two nodes
are equal when their tokens are, the hash is that of the tokens, and the first difference is where the
lists part. Names and origins leave no token. Sizes are compared in normal form, so `n * 2` equals `2 * n`.
"""

import textwrap
from bisect import bisect_right
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any

from workbench.analysis.structure import Parts, StructureWalk, compared_fields, hoist_allocations
from workbench.errors import StructuralMismatch
from workbench.ir import (
    BindingBlock,
    DataflowBlock,
    Expr,
    FuncStructInfo,
    Function,
    IRModule,
    SeqExpr,
)
from workbench.ir.contents import Contents
from workbench.ir.foreign import is_foreign, native

_SHOWN_WIDTH = 400


class _Flattened(StructureWalk):
    """The tokens of `root`, with the landmarks by which a difference is shown."""

    def __init__(self, root: object, map_free_vars: bool) -> None:
        super().__init__()
        root = native(root) if is_foreign(root) else root
        self._landmarks: list[tuple[int, str, object]] = [(0, "", root)]
        self._renames = map_free_vars
        self._function = ""
        self.key = self.flatten(root)

    def around(self, position: int) -> tuple[str, object]:
        """The smallest printable part that holds a token, and the path to it."""
        return self._landmarks[bisect_right(self._landmarks, position, key=lambda mark: mark[0]) - 1][1:]

    def number(self, variable: object) -> Hashable:
        return super().number(variable) if self._renames else id(variable)

    def visit_Var(self, variable: Any) -> Parts:
        parts = super().visit_Var(variable)
        return parts if self._renames else ()  # outside a function, its identity says everything

    visit_Symbol = visit_Var

    def visit_IRModule(self, module: IRModule) -> Parts:
        parts = {"functions": sorted(module), "attributes": module.attrs, "global infos": module.global_infos}
        for name, part in parts.items():
            self._landmark(f"the module's {name}", part)
            yield part
        for name in sorted(module):
            self._function = f"function `{name}`, "
            yield module[name]

    def visit_BaseFunc(self, function: Any) -> Parts:
        self.tokens.append(type(function))
        function = hoist_allocations(function)
        # The body comes before the result's struct info, because a difference there is the cause.
        names = sorted(compared_fields(function.__class__) or (), key=lambda name: name == "ret_struct_info")
        with self._scope():
            for name in names:
                part = getattr(function, name)
                is_signature = name == "params" and isinstance(function, Function)
                self._landmark(f"`{name}`", [param.struct_info for param in part] if is_signature else part)
                yield part

    def visit_SeqExpr(self, scope: SeqExpr) -> Parts:
        with self._scope():
            yield from scope.blocks
            self._landmark("the result", scope.body)
            yield from ("result", scope.body)

    def visit_BindingBlock(self, block: BindingBlock) -> Parts:
        for position, binding in enumerate(block.bindings):
            role = "binding"
            if isinstance(block, DataflowBlock):
                role = "dataflow output" if binding.var in block.outputs else "dataflow binding"
            self._landmark(f"{role} `{binding.var.name}`", binding)
            yield from (role, position, binding)

    def visit_FuncStructInfo(self, signature: FuncStructInfo) -> Parts:
        with self._scope():  # its parameters bind symbols of their own
            yield from self.visit_object(signature)

    def _landmark(self, name: str, part: object) -> None:
        self._landmarks.append((len(self.tokens), self._function + name, part))

    @contextmanager
    def _scope(self) -> Iterator[None]:
        renames, count = self._renames, len(self.numbers)
        self._renames = True
        yield
        self._renames = renames
        while len(self.numbers) > count:
            self.numbers.popitem()


def structural_equal(left: object, right: object, map_free_vars: bool = False) -> bool:
    """Whether two pieces of IR are the same up to the names of their variables and symbols.

    Outside a function, variables and symbols must be the very same ones, unless `map_free_vars` is set.
    """
    return left is right or _Flattened(left, map_free_vars).key == _Flattened(right, map_free_vars).key


def structural_key(node: object, map_free_vars: bool = False) -> Hashable:
    """A dictionary key that just the structurally equal nodes share, for as long as `node` lives."""
    return _Flattened(node, map_free_vars).key


def structural_hash(node: object, map_free_vars: bool = False) -> int:
    """A hash that structurally equal nodes share, within one process. It reads all of every constant."""
    tokens = _Flattened(node, map_free_vars).key
    return hash(tuple(token.constant.digest if isinstance(token, Contents) else token for token in tokens))


def assert_structural_equal(left: object, right: object, map_free_vars: bool = False) -> None:
    """Raise an error that shows the first difference, if there is one."""
    sides = _Flattened(left, map_free_vars), _Flattened(right, map_free_vars)
    if sides[0].key == sides[1].key:
        return
    pairs = enumerate(zip(sides[0].key, sides[1].key, strict=False))
    position = next((index for index, (first, second) in pairs if first != second), 0)
    lines = ["not structurally equal. The first difference:"]
    for title, side in zip(("left", "right"), sides, strict=True):
        path, part = side.around(position)
        text = part.script(show_meta=False) if isinstance(part, Expr) else repr(part)
        text = text if len(text) <= _SHOWN_WIDTH else text[:_SHOWN_WIDTH] + "..."
        lines += [f"  {title}{path and ', ' + path}:", textwrap.indent(text, "    ")]
    if all(isinstance(side.key[position], Contents) for side in sides):
        lines.append("  The data of a constant differs.")
    raise StructuralMismatch("\n".join(lines))
