"""Automatic sharding: an integer program, in the manner of Alpa's, whose costs are those of `wb.plan`.

1. `searches` has the entry points. It checks the `request`, and its `comparison` runs a `mesh_search` on each
   mesh.
2. `options` enumerates the strategies of each call and the shardings of each stored tensor. `call_costs` and
   `cost_model` give each its time and memory.
3. `problem` walks the program to find the decisions, and the live range and the uses of each tensor.
4. `formulation` writes those as variables and constraints, and `milp` solves them with HiGHS.
5. `mesh_search` applies the solution and checks it with `wb.plan`. If it needs too much memory, the solution
   is excluded and the program is solved again.
6. The results are `candidates`. On demand, `annotation_finder` finds a few `anchors` whose annotations
   reproduce one, and `annotations` writes those by name.
"""

from workbench.planning.search.candidates import Candidate, DoesNotFitError
from workbench.planning.search.searches import ShardingSearch, auto_shard, search_shardings

__all__ = ["Candidate", "DoesNotFitError", "ShardingSearch", "auto_shard", "search_shardings"]
