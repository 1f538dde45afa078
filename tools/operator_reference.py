"""Write docs/operators.md from the operator declarations: `python tools/operator_reference.py`."""

import importlib
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from workbench.ir import Op
from workbench.ops import Operator
from workbench.ops.declaration import composites

PAGE = Path(__file__).resolve().parents[1] / "docs" / "operators.md"

INTRODUCTION = """\
# Operators

Every operator has TVM's name, parameters and defaults.
[Operator differences](operator-differences.md) lists where the two projects part ways.

- **Shards**: the operator has a factor rule, so a split of its operands can pass to its result. The others
  get replicated operands.
- **Runs**: "yes" is on both `wb.interpret` and `wb.compile`. One that runs "on the host" has an effect, or a
  result whose shape depends on the data, and `wb.compile` runs it on NumPy between compiled segments. Those
  marked "per device" belong in the function that [each device of a mesh runs](sharding.md).
- **Loop nest**: `LegalizeOps` turns the operator into a [kernel](kernels.md#index-expressions). The others
  stay as they are.
- **Gradient**: "yes" if `wb.transform.Gradient` has a rule for the operator, and "zero" if its result
  changes only in steps, as that of `R.floor` does. The pass refuses the others, and says why.

[Writing operators](writing-operators.md) shows how to add one of your own.
`python tools/operator_reference.py` writes this page from the declarations in `workbench/ops/`.
"""


def summary(documented: object) -> str:
    """The first paragraph of a docstring, as one cell of a table."""
    return " ".join((inspect.getdoc(documented) or "").split("\n\n")[0].split()).replace("|", r"\|")


def spelled(name: str, function: Callable[..., Any]) -> str:
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return f"`R.{name}{inspect.Signature(parameters)}`".replace("'", '"')


def rows() -> Iterator[tuple[str, list[str]]]:
    """The module that declares each operator, and the operator's row."""
    for name, op in Op.registry.items():
        if isinstance(op, Operator):
            marks = [
                "yes" if op.factor_rule else "",
                "per device" if op.per_device else "on the host" if op.on_host else "yes",
                "yes" if op.loop_nest_rule else "",
                "zero" if op.has_zero_gradient else "yes" if op.gradient_rule else "",
            ]
            yield op.implementation.__module__, [spelled(name, op), summary(op), *marks]
    for name, function in composites.items():
        yield (
            function.__module__,
            [spelled(name, function), summary(function), *["as its parts"] * 4],
        )


def page() -> str:
    families: dict[str, list[list[str]]] = defaultdict(list)
    for module, row in rows():
        if module.startswith("workbench.ops."):  # leaves out the operators that a user has declared
            families[module].append(row)
    lines = [INTRODUCTION]
    for module in sorted(families):
        title = module.removeprefix("workbench.ops.")
        lines += [f"## `{title}`", "", summary(importlib.import_module(module)), ""]
        lines += ["| Operator | Result | Shards | Runs | Loop nest | Gradient |", "|---|---|---|---|---|---|"]
        lines += [*(f"| {' | '.join(row)} |" for row in sorted(families[module])), ""]
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
