"""The explorer's listing, which shares its printed lines with the inspector."""

from dataclasses import dataclass, field
from functools import cached_property

from workbench.exploring.inspection import Inspection
from workbench.script.printer import Listing
from workbench.script.printer.excerpts import opening
from workbench_widgets.module_view.snapshot import ScriptSnapshot


@dataclass(frozen=True, repr=False, eq=False)
class InspectedScript(ScriptSnapshot):
    inspection: Inspection = field(kw_only=True)

    @cached_property
    def listing(self) -> Listing:
        return opening(self.node) if self.is_excerpt else self.inspection.listing
