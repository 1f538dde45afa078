"""What a module would cost to run: collectives, operations, memory and time, from types alone.

`plans` lowers the module to its SPMD program and walks that, counting the steps and the live memory of each
device. `hardware` turns the counts into seconds, and `simulation` lays the steps out on a `timeline`. `sites`
attributes them to the user's bindings, `layouts` lists the placements, and `text` prints it all. `xla` sets
XLA's own figures beside a plan. `moves` gives the cost of one resharding, `search` finds the sharding with
the best plan, and `exports` writes a plan's layouts for JAX and PyTorch.
"""

from workbench.planning.hardware import Hardware
from workbench.planning.plans import Plan, plan

__all__ = ["Hardware", "Plan", "plan"]
