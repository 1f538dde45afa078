"""The search for a sharding: an integer program over the calls' factors, priced as `wb.plan` prices."""

from workbench.planning.search.candidates import Candidate
from workbench.planning.search.refusal import DoesNotFitError
from workbench.planning.search.searches import ShardingSearch, auto_shard, search_shardings

__all__ = ["Candidate", "DoesNotFitError", "ShardingSearch", "auto_shard", "search_shardings"]
