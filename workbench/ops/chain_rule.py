"""The gradient of an operator that is easier to write in other operators than to differentiate by hand."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from workbench.ir import (
    Call,
    Expr,
    Tuple,
)
from workbench.ir.expr import emitter
from workbench.ops.declaration import Operator
from workbench.ops.gradients import GradientRule, Gradients, fields_of, total_of


def gradient_through(formula: Callable[[Call], Expr]) -> GradientRule:
    """The rule of an operator that equals a formula in other operators: the chain rule, over that formula."""

    def rule(call: Call, result: Expr, result_grad: Expr) -> Gradients:
        token = emitter.set(None)  # an open frame would hide the formula's steps behind variables
        try:
            return _pulled_back(formula(call), result_grad, call.args)
        finally:
            emitter.reset(token)

    return rule


def _pulled_back(value: Expr, grad: Expr, operands: Sequence[Expr]) -> Gradients:
    """The gradients of `operands` in nested calls, whose tuples must all be written out."""
    steps: dict[Expr, bool] = dict.fromkeys(operands, True)

    def depends_on_operands(step: Expr) -> bool:
        if step not in steps:
            parts = step.args if isinstance(step, Call) else step.fields if isinstance(step, Tuple) else ()
            steps[step] = any([*map(depends_on_operands, parts)])
        return steps[step]

    depends_on_operands(value)
    terms: dict[Expr, Gradients] = defaultdict(list, {value: [grad]})
    for step in filter(steps.get, reversed(steps)):
        if step in operands or (total := total_of(terms[step])) is None:
            continue
        if isinstance(step, Call) and isinstance(step.op, Operator):
            for arg, term in zip(step.args, step.op.gradient(step, step, total), strict=True):
                terms[arg].append(term)
        elif isinstance(step, Tuple):
            for part, term in zip(step.fields, fields_of(total), strict=True):
                terms[part].append(term)
    return [total_of(terms.pop(operand, ())) for operand in operands]  # once, for one that is given twice
