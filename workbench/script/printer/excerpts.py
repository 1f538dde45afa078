"""A few hundred lines of a large module, in a time that does not depend on its size.

Names are given out in the order of the text, so those of an opening are the full script's. What only the
rest of the module would make the printer declare, such as `cls = Module`, is missing.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

from workbench.ir import BaseFunc, Binding, Expr, Function, If, IRModule, SeqExpr
from workbench.script.printer import Line, Listing, listing, printed_order

LARGE = 3_000
"""In bindings and parameters. Up to here, the full script is printed faster than anybody can notice."""
MOST_BINDINGS = 300
MOST_PARAMETERS = 300
_FUNCTION_SIZE = 3
"""What a kernel, or the header of a function, counts as."""


def is_large(node: IRModule | BaseFunc) -> bool:
    size = 0
    for function in node.functions.values() if isinstance(node, IRModule) else [node]:
        size += _FUNCTION_SIZE + sum(1 for _ in islice(_variables(function), LARGE))
        if size > LARGE:
            return True
    return False


def _variables(expr: Expr) -> Iterator[object]:
    if isinstance(expr, Function):
        yield from chain(expr.params, _variables(expr.body))
    elif isinstance(expr, If):
        yield from chain(_variables(expr.true_branch), _variables(expr.false_branch))
    elif isinstance(expr, SeqExpr):
        for binding in chain.from_iterable(block.bindings for block in expr.blocks):
            yield binding.var
            yield from _variables(binding.value)


class Scissors:
    """Keeps the first bindings that it is shown. What it returns is for reading, and is not well-formed."""

    def __init__(self) -> None:
        self.room = MOST_BINDINGS
        self.has_cut = False
        self._originals: dict[Binding | None, Binding] = {}

    def function(self, function: BaseFunc, skipped: int = 0) -> BaseFunc:
        """`skipped` counts the bindings at the function's top level that are passed over first."""
        if isinstance(function, Function):
            body = self._scope(function.body, skipped)
            function = replace(function, params=function.params[:MOST_PARAMETERS], body=body)
        self.room -= _FUNCTION_SIZE
        return function

    def listing(self, node: IRModule | BaseFunc) -> Listing:
        """Of what it has kept. The lines stop at the cut, and refer to the bindings of the original."""
        printed = listing(node)
        while self.has_cut and printed.lines and printed.lines[-1].binding is None:
            printed.lines.pop()
        printed.lines[:] = map(self._with_original, printed.lines)
        return printed

    def _with_original(self, line: Line) -> Line:
        original = self._originals.get(line.binding)
        return replace(line, binding=original) if original else line

    def _scope(self, scope: SeqExpr, skipped: int = 0) -> SeqExpr:
        blocks = []
        for block in scope.blocks:
            kept = []
            for binding in islice(block.bindings, skipped, None):
                if self.room <= 0:
                    self.has_cut = True
                    break
                kept.append(self._binding(binding))
            skipped = max(skipped - len(block.bindings), 0)
            if kept:
                blocks.append(replace(block, bindings=tuple(kept)))
            if self.has_cut:
                break
        return replace(scope, blocks=tuple(blocks))

    def _binding(self, binding: Binding) -> Binding:
        self.room -= 1
        value = binding.value
        if isinstance(value, If):
            value = If(value.cond, self._scope(value.true_branch), self._scope(value.false_branch))
        elif isinstance(value, Function):
            value = self.function(value)
        if not self.has_cut:
            return binding
        shortened = replace(binding, value=value)
        self._originals[shortened] = binding
        return shortened


def opening(node: IRModule | BaseFunc) -> Listing:
    """The first lines of `listing(node)`."""
    scissors = Scissors()
    if isinstance(node, BaseFunc):
        return scissors.listing(scissors.function(node))
    kept = {}
    for name in printed_order(node):
        if scissors.room <= 0:
            break
        kept[name] = scissors.function(node[name])
    return scissors.listing(IRModule(kept, node.attrs, node.global_infos))
