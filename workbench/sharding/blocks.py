from workbench.sharding.shards import Cause
from workbench.sharding.trees import tensors_in

__all__ = ["Cause", "tensors_in"]
