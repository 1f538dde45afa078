from workbench.sharding.resharding import Hop, sharding_of as splits_of

__all__ = ["Hop", "splits_of"]
