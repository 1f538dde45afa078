"""Why the search left each tensor as it did, for `wb.why_sharded`."""

from workbench.planning.search.lives import Picks, Value
from workbench.planning.search.problem import Problem, Step
from workbench.planning.text import in_bytes, in_seconds


def explain(problem: Problem, picks: Picks) -> None:
    reasons = {tensor: _computed(step, picks) for step in problem.steps for tensor in step.edge.results}
    for tensor, value in problem.values.items():
        if not tensor.is_fixed:
            tensor.reason = reasons.get(tensor) or _stored(problem, value, picks)


def _computed(step: Step, picks: Picks) -> str:
    options, edge = step.choice.options, step.edge
    chosen, whole, best = step.choice.taken(picks), options[0], min(x.seconds for x in options)
    if len(options) == 1:
        return "this call cannot be split"
    if not best and not chosen.seconds:
        return "this call takes no time in any layout, so it follows its neighbours"
    text = f"this call takes {in_seconds(chosen.seconds)}"
    if any(map(edge.factors.is_reduced, chosen.cutting)):
        text += " with the combining of its parts"
    if chosen is not whole:
        text += f", against {in_seconds(whole.seconds)} on whole tensors"
    if chosen.seconds > best * 1.001:
        text += f". On its own it could take {in_seconds(best)}, but that costs more in moves or in memory"
    return text


def _stored(problem: Problem, value: Value, picks: Picks) -> str:
    if value.viewed:
        return "it is handed on like this"
    home, *needed = (port.layout(picks) for port in (value.home, *(x.port for x in value.needs)))
    held, whole, most = (
        max(problem.prices.held(value.sized, layout) for layout in layouts)
        for layouts in ([home], [value.sized.whole], [home, *needed])
    )
    share = f"{in_bytes(held)} of its {in_bytes(whole)}" if held < whole else f"all its {in_bytes(whole)}"
    if all(layout == home for layout in needed):
        return f"a device holds {share}, in the layout that its uses need"
    if most > held:
        return f"a device holds {share}, and gathers {in_bytes(most)} only while that is used"
    return f"a device holds {share}, from which its uses are served at least cost"
