"""Working out how every tensor lies on its mesh, and what each device then runs."""

from workbench.sharding.lowering import lower
from workbench.sharding.propagation import propagate
from workbench.sharding.workers import with_workers

__all__ = ["lower", "propagate", "with_workers"]
