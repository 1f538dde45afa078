"""Working out how every tensor lies on its mesh, and what each device then runs."""

from workbench.sharding.lowering import lower
from workbench.sharding.names import in_users_names
from workbench.sharding.propagation import propagate, why_sharded
from workbench.sharding.stacked_workers import per_worker
from workbench.sharding.workers import per_device, with_workers

__all__ = ["in_users_names", "lower", "per_device", "per_worker", "propagate", "why_sharded", "with_workers"]
