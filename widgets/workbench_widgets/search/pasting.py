"""A candidate as code, for each of the places where it may be pasted."""

from workbench.analysis import subexpressions
from workbench.ir import Constant, IRModule
from workbench.planning.search import Candidate
from workbench.planning.text import in_bytes
from workbench_widgets.figures import note
from workbench_widgets.markup import MONOSPACE, SHADE, Html, div, joined

DESTINATIONS = {
    "workbench": "Paste this into a cell, and apply annotate to the module that was searched.",
    "tvmscript": "The whole module with its annotations, to paste in place of your TVMScript.",
    "jax": "The mesh and each parameter's sharding, to paste into a JAX program.",
    "torch": "The mesh and each parameter's placements, to paste into a PyTorch program.",
}
_MOST_CONSTANT_BYTES = 2**20
_STYLE = (
    "margin:4px 0 0;padding:6px 8px;border-radius:4px;white-space:pre;max-height:300px;overflow:auto;"
    f"{MONOSPACE};{SHADE}"
)


def pasted(candidate: Candidate, destination: str) -> Html:
    """Finding the annotations may take seconds, which the exports do not."""
    if destination in ("jax", "torch"):
        code = (candidate.plan.to_jax() if destination == "jax" else candidate.plan.to_torch()).code
    elif (annotations := candidate.annotations) is None:
        return Html()
    elif destination == "workbench":
        code = annotations.code
    elif (nbytes := _constant_bytes(annotations.module)) > _MOST_CONSTANT_BYTES:
        return note(f"The text would hold {in_bytes(nbytes)} of constants. Use the workbench's form instead.")
    else:
        code = annotations.module.script()
    return joined(note(DESTINATIONS[destination]), div(code, class_="wb-pasted", style=_STYLE))


def _constant_bytes(module: IRModule) -> int:
    arrays = {id(part.data): part.data for part in subexpressions(module) if isinstance(part, Constant)}
    return sum(each.nbytes for each in arrays.values())
