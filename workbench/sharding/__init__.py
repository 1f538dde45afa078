"""Working out how every tensor lies on its mesh."""

from workbench.sharding.propagation import propagate

__all__ = ["propagate"]
