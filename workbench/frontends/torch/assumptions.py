"""What a model's Python code finds out about its dynamic sizes while it is traced.

PyTorch traces as if each dynamic size were at least 2. It answers `n == 1` or `n > 0` from that and leaves
no guard. Its size-oblivious semantics still lose some of these tests. So the model's own tests are recorded
here, for `main` to check. Those that PyTorch makes inside an operator are left to that operator's converter.
"""

import inspect
import linecache
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial, partialmethod
from typing import Any, TypeAlias
from unittest.mock import patch

import sympy
import torch

from workbench.errors import Location, source_name
from workbench.frontends.torch.hugging_face import is_shortcut
from workbench.frontends.torch.origins import is_model_code

Assumptions: TypeAlias = dict[sympy.Basic, Location]
"""Conditions on sizes that held in the trace, each with the first line that relied on it."""

_COMPARISONS = {"__eq__": "==", "__ne__": "!=", "__lt__": "<", "__le__": "<=", "__gt__": ">", "__ge__": ">="}
_FORWARDERS = {
    "__bool__",
    "sym_max",
    "sym_min",
    "_tensor_min_max",
    "handle_torch_function",
    "__torch_function__",
}
"""The functions of PyTorch's through which Python's `bool`, `max` and `min` reach a size."""


def _expr(number: Any) -> sympy.Basic:
    return number.node.expr if hasattr(number, "node") else sympy.sympify(number)


def _tested(result: bool, condition: torch.SymBool) -> sympy.Basic:
    return _expr(condition) if result else sympy.Not(_expr(condition))


def _compared(relation: str, result: Any, left: Any, right: Any) -> sympy.Basic:
    """SymPy folds a comparison that holds for all positive sizes. Any other is seen when it is tested."""
    if not (truth := _expr(result)).is_Atom:
        return sympy.true
    comparison = sympy.Rel(_expr(left), _expr(right), relation, evaluate=False)
    return comparison if truth else comparison.negated


def _chosen(relation: str, result: Any, *operands: Any) -> sympy.Basic:
    """SymPy likewise folds `max(n, 1)` to `n`."""
    chosen, (left, right) = _expr(result), map(_expr, operands)
    if chosen not in (left, right):
        return sympy.true
    return sympy.Rel(chosen, right if chosen == left else left, relation, evaluate=False)


@contextmanager
def recorded_assumptions() -> Iterator[Assumptions]:
    """PyTorch has no hook for this, so the methods of its symbolic numbers are wrapped meanwhile."""
    found: Assumptions = {}

    def observed(number: Any, method: Any, implied: Callable[..., sympy.Basic], *others: Any) -> Any:
        result = method(number, *others)
        if result is not NotImplemented and (location := _asked_at()):
            found.setdefault(implied(result, number, *others), location)
        return result

    methods = [
        (torch.SymBool, "__bool__", _tested),
        (torch.SymInt, "__sym_max__", partial(_chosen, ">=")),
        (torch.SymInt, "__sym_min__", partial(_chosen, "<=")),
        *((torch.SymInt, name, partial(_compared, relation)) for name, relation in _COMPARISONS.items()),
    ]
    with ExitStack() as stack:
        for kind, name, implied in methods:
            stack.enter_context(
                patch.object(kind, name, partialmethod(observed, getattr(kind, name), implied))
            )
        yield found


def _asked_at() -> Location | None:
    frame = inspect.currentframe()
    while frame and (frame.f_code.co_filename == __file__ or frame.f_code.co_name in _FORWARDERS):
        frame = frame.f_back
    if frame is None or not is_model_code(file := frame.f_code.co_filename):
        return None
    if file == "<string>" and frame.f_back and frame.f_back.f_globals.get("__package__") == "torch._dynamo":
        return None  # a guard that PyTorch generated for a branch or a loop
    text = linecache.getline(file, frame.f_lineno).strip()
    if is_shortcut(frame.f_globals.get("__name__", ""), text):
        return None
    return Location(source_name(file), frame.f_lineno, text)
