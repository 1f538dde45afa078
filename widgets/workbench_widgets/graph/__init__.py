"""The view of a function's dataflow. `Pictures` is also for other views that embed a graph."""

from workbench_widgets.graph.pictures import Pictures, static_picture
from workbench_widgets.graph.view import GraphView

__all__ = ["GraphView", "Pictures", "static_picture"]
