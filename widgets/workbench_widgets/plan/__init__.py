"""What a function would cost: its time, its memory and its collectives."""

from workbench_widgets.plan.view import PlanView

__all__ = ["PlanView"]
