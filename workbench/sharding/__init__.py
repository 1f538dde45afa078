"""Sharding: from a few annotations to an SPMD program, the one program that every device of a mesh runs.

Sharding propagation (`propagation`) gives every tensor a placement, in the manner of Shardy:

1. `graph_builder` reads the module into a `graph` of tensors, joined by the sharding factors of each call.
2. `factor_propagation` spreads the annotations over the graph with a worklist. `unmerging` rewrites away
   the reshapes that stop a split, and `expert_products` and `aligned_scatters` the lookups that would.
3. `propagation` rewrites the module with DTensor types. `explicit_reshards` inserts a `redistribute` at each
   conflict, `instances` names the specialised copies of functions, and `explanation` records the causes.

SPMD lowering (`spmd_lowering`) then turns DTensors into local shards and explicit collectives:

4. `spmd_boundaries` reshards values where they enter or leave a per-device function.
5. `spmd_partitioner` writes each per-device function, and `call_partitioner` one call of it. `local_calls`
   adapts that call to local shapes, unless `partition_rules` replaces it. `partial_sums` and `expert_rows`
   put off reductions, and `shards` emits the collectives.

Both stages ask `strategy` how to shard one call, and `resharding` which collectives change a sharding. The
`kernel_*` modules derive the factors of a TensorIR kernel. `layout` says which device has which shard, and
`workers` launches programs that are written with TVM's `R.ccl` operators.
"""

from workbench.sharding.propagation import propagate, why_sharded
from workbench.sharding.spmd_lowering import in_users_names, lower, per_device
from workbench.sharding.workers import per_worker, with_workers

__all__ = ["in_users_names", "lower", "per_device", "per_worker", "propagate", "why_sharded", "with_workers"]
