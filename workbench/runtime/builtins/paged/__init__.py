"""TVM's paged attention cache, implemented by its meaning.

config      What `paged_attention_kv_cache_create` is told.
sequences   Each sequence's keys and values, and the pages that TVM would give them.
attention   Softmax attention with its log-sum-exp, and the rotation of queries and keys.
cache       The builtins.
"""

from workbench.runtime.builtins.paged.cache import PagedKVCache

__all__ = ["PagedKVCache"]
