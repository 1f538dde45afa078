"""A kernel's loop nest, with a place beside each loop for its value."""

from collections.abc import Mapping

from workbench.exploring.kernels.nest import Iteration, Loop, LoopNest, NestRow
from workbench.graphs.labels import shortened
from workbench.ir import kernel as ir
from workbench_widgets.markup import MONOSPACE, MUTED, Html, bold, div, joined, muted, span

MOST_ROWS = 400
_LONGEST_STATEMENT = 300
_KINDS = {"parallel": "parallel", "vectorized": "vectorised", "unroll": "unrolled"}
_TINTS = {"blockIdx": "155,100,235", "threadIdx": "34,170,90"}


def loop_rows(nest: LoopNest, iteration: Iteration | None) -> Html:
    """With no `iteration`, `kernel_view.js` fills in the values and fades the rows."""
    fixed, outside = nest.fixed(iteration or {}), set(rows_outside(nest, iteration or {}))
    rows = [_row(row, fixed, is_outside=at in outside) for at, row in enumerate(nest.rows[:MOST_ROWS])]
    if (more := len(nest.rows) - MOST_ROWS) > 0:
        rows.append(div(f"… and {more:,} more lines", style=MUTED))
    return div(*rows, style=f"{MONOSPACE};line-height:1.6")


def rows_outside(nest: LoopNest, iteration: Iteration) -> list[int]:
    """The rows that the iteration does not run, other than the loops around it."""
    scope = nest.scope(iteration)
    return [
        at
        for at, row in enumerate(nest.rows[:MOST_ROWS])
        if scope and scope not in row.loops and not any(row.statement is x.statement for x in scope.around)
    ]


def _row(row: NestRow, fixed: Mapping[str, int], *, is_outside: bool) -> Html:
    loop = row.loops[-1] if isinstance(row.statement, ir.For) else None
    role = muted(f"{row.role}: ") if row.role else ""
    text = shortened(_statement(row.statement), _LONGEST_STATEMENT) if loop is None else ""
    fit = "overflow-wrap:anywhere" if loop else "overflow:hidden;white-space:nowrap;text-overflow:ellipsis"
    code = div(
        role,
        _header(loop) if loop else muted(text),
        title=text or None,
        style=f"flex:1;min-width:0;{fit};padding-left:{9 * row.depth}px",
    )
    value = bold(f"= {fixed[loop.name]}") if loop and loop.name in fixed else ""
    return div(
        code,
        div(value, data_loop=loop.name, style="padding-left:8px;white-space:nowrap") if loop else "",
        class_="wb-nest-row",
        style="display:flex" + ";opacity:0.45" * is_outside,
    )


def _header(loop: Loop) -> Html:
    span_, values = loop.statement.span, loop.values
    start, stop = (span_.start, span_.stop) if values is None else (values.start, values.stop)
    step = f":{loop.statement.step}" * (loop.statement.step != 1)
    labels = [loop.thread or _KINDS.get(loop.kind), "reduction" * loop.is_reduction]
    return joined(
        muted("for "), bold(loop.name), muted(" in "), f"{start}:{stop}{step}", *map(_badge, labels)
    )


def _badge(label: str | None) -> Html:
    tint = _TINTS.get((label or "").partition(".")[0], "128,128,128")
    style = (
        f"margin-left:6px;padding:0 5px;border-radius:4px;font-size:11px;background-color:rgba({tint},0.25)"
    )
    return span(label, style=f"display:inline-block;line-height:1.4;{style}") if label else Html()


def _statement(statement: ir.Stmt) -> str:
    match statement:
        case ir.Store(target=name, value=value):
            return f"{name} = {value}"
        case ir.Let(var=var, value=value):
            return f"{var} = {value}"
        case ir.Block(name=title, predicate=predicate):
            return f"block {title}" + ("" if predicate is None else f" where {predicate}")
        case ir.IfThenElse(condition=condition):
            return f"if {condition}"
        case ir.While(condition=condition):
            return f"while {condition}"
        case ir.Evaluate(value=value):
            return str(value)
        case ir.Unparsed(reason=reason):
            return f"This kernel is kept as text: {reason}"
    return " ".join([type(statement).__name__.lower(), *map(str, statement.expressions)])
