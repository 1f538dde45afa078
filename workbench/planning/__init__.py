"""What a module would cost to run: collectives, operations, memory and time, from types alone."""

from workbench.planning.hardware import Hardware
from workbench.planning.plans import Plan, plan

__all__ = ["Hardware", "Plan", "plan"]
