"""The picked candidate: its cost, the placement of each tensor, and the annotations that give it."""

from workbench.planning.search import Candidate, ShardingSearch
from workbench.planning.search.candidates import mesh_text
from workbench_widgets.figures import note
from workbench_widgets.markup import Html, bold, div, joined, muted
from workbench_widgets.plan.column import Column, Scales
from workbench_widgets.plan.comparison import compared
from workbench_widgets.plan.links import Links
from workbench_widgets.plan.tables import layout_table

_DIVIDER = "2px solid rgba(128,128,128,0.6)"
_HALF = "flex:1 1 400px;min-width:0"


class CandidateDetail:
    def __init__(self, search: ShardingSearch, candidate: Candidate) -> None:
        self._best, self._candidate = search.best, candidate
        plan, links = candidate.plan, Links(candidate.plan.module)
        self.column = Column(plan, links, Scales.common_to([plan]), fold_repeats=True)
        for role in "parameter", "value":
            layouts = [each for each in plan.layouts if each.role == role]
            self.column.tables[f"{role}s"] = layout_table(layouts, links)

    def markup(self, annotations: Html) -> Html:
        layouts = joined(self._layouts("parameters"), self._layouts("values"))
        halves = [div(half, style=_HALF) for half in (layouts, joined(*self.column.sections())) if half]
        return div(
            bold(self._candidate.label, style="margin-right:4px;font-size:14px"),
            " ",
            muted(self._comparison()),
            note(self._gap()),
            div(annotations, class_="wb-annotations") if self._candidate.is_found else Html(),
            div(*halves, style="display:flex;flex-wrap:wrap;column-gap:20px"),
            data_plan=0,
            style=f"margin-top:10px;padding-top:6px;border-top:{_DIVIDER};overflow-wrap:anywhere",
        )

    def _layouts(self, table: str) -> Html:
        count = sum(len(each.names) for each in self.column.tables[table].items)
        remark = f"{count:,}, with their placements and the bytes on a device"
        return self.column.listed(table, table.capitalize(), remark, height=28)

    def _comparison(self) -> str:
        candidate, best = self._candidate, self._best
        difference = compared(candidate.plan, best.plan) if best and best is not candidate else ""
        return f"on {mesh_text(candidate.mesh)}" + f". Against the best: {difference}" * bool(difference)

    def _gap(self) -> str:
        stopped = "The search stopped at its time limit. " * self._candidate.timed_out
        if not (gap := self._candidate.gap):
            return stopped
        return f"{stopped}Optimality gap {gap:.2%}: a plan within the same limit might save that much time."
