"""TVM's paged attention cache, implemented by its meaning.

creating, config     What `paged_attention_kv_cache_create` is told.
sequences, table     Each sequence's keys and values, and the pages that TVM would give them.
attention, rotary    Softmax attention with its log-sum-exp, and the rotation of queries and keys.
cache                The builtins that attend.
kernel_arguments     Made-up calls of the kernels that the cache does not run, so that a trace can.
"""

from workbench.runtime.builtins.paged.cache import PagedKVCache
from workbench.runtime.builtins.paged.creating import create

__all__ = ["PagedKVCache", "create"]
