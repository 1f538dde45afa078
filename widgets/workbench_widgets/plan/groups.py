"""A plan's groups of devices: what to call them, which to draw, and which steps are theirs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from workbench.planning import Plan
from workbench.planning.memory import DeviceGroup, devices_of
from workbench.planning.steps import Collective, Step
from workbench.planning.text import ids_text
from workbench.runtime.device_spec import DeviceSpec


def evenly_chosen(count: int, most: int, needed: int) -> list[int]:
    """At most `most` positions below `count`, evenly from the first to the last, with `needed` among them."""
    if count <= most:
        return list(range(count))
    chosen = {at * (count - 1) // (most - 2) for at in range(most - 1)}
    return sorted({*chosen, needed})


def busiest_group(plan: Plan) -> int:
    return next(at for at, lane in enumerate(plan.timeline.lanes) if lane is plan.timeline.busiest)


def is_pipelined(plan: Plan) -> bool:
    return any(task.stage for lane in plan.timeline.lanes for task in lane.tasks)


def group_name(plan: Plan, at: int) -> str:
    lane = plan.timeline.lanes[at]
    stages = {x.stage for x in lane.tasks if any(span.stream == "compute" for span in x.spans)}
    if len(stages) == 1 and is_pipelined(plan):
        return f"stage {stages.pop()}"
    return f"device{'s' * (len(lane.ids) > 1)} {ids_text(lane.ids)}"


class Participants:
    """Which groups run a step. A send is the sender's."""

    def __init__(self, groups: Sequence[DeviceGroup]) -> None:
        self._group_of = {device: at for at, group in enumerate(groups) for device in group.ids}
        self._known: dict[int, set[int]] = {}

    def of(self, step: Step) -> set[int]:
        spec: DeviceSpec = step.mesh if isinstance(step, Collective) else step.device
        # By identity, because hashing a mesh takes as long as it has devices.
        if id(spec) not in self._known:
            self._known[id(spec)] = {self._group_of.get(device, 0) for device in devices_of(spec)}
        return self._known[id(spec)]

    def shares(self, collectives: Iterable[Collective]) -> list[list[Collective]]:
        """Those of each group that takes part in any."""
        own = defaultdict(list)
        for each in collectives:
            for group in self.of(each):
                own[group].append(each)
        return list(own.values())

    def most_seconds(self, collectives: Iterable[Collective]) -> float:
        """The longest that any one device spends in them."""
        return max((sum(each.seconds for each in own) for own in self.shares(collectives)), default=0.0)
