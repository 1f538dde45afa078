"""The arguments of `vm.builtin.paged_attention_kv_cache_create`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Self

import numpy as np

from workbench.errors import UnsupportedError
from workbench.ir import PrimFunc
from workbench.runtime.builtins.declaration import NDArray, require
from workbench.runtime.builtins.state import HeldFunction

ROLES = (
    "append",
    "append_mla",
    "prefill_ragged",
    "prefill",
    "decode",
    "prefill_sliding_window",
    "decode_sliding_window",
    "tree_mask_paged",
    "tree_mask",
    "prefill_mla",
    "merge",
    "split_rotary",
    "copy_single_page",
    "debug_get_kv",
    "compact_copy",
)
"""What the cache's functions are for, in the order in which they are passed."""


class AttentionKind(IntEnum):
    MHA, MLA, LINEAR, MHA_SLIDING = range(4)


class RopeMode(IntEnum):
    NONE = 0
    NORMAL = 1
    """Keys are rotated before they are stored."""
    INLINE = 2
    """Keys are rotated at each use, by their place in the cache, which changes as a window slides."""


@dataclass(frozen=True, slots=True)
class Config:
    pages: int
    page_size: int
    chunk_size: int
    slides: bool
    """Whether a sequence can have a window, past which it forgets."""
    layer_window: int
    """How many tokens a sliding layer looks at. It forgets none."""
    kinds: Mapping[int, AttentionKind]
    """By the id of each layer."""
    query_heads: int
    kv_heads: int
    head_size: int
    rope_mode: RopeMode
    rope_scale: float
    rope_theta: float
    rope_factors: NDArray | None
    functions: Mapping[str, Sequence[HeldFunction]]
    """By role. A backend such as FlashInfer has several for one, and an unused role has none."""

    def __post_init__(self) -> None:
        if unknown := set(self.kinds.values()) - {AttentionKind.MHA, AttentionKind.MHA_SLIDING}:
            raise UnsupportedError(f"{min(unknown).name} attention is not supported")
        sizes = self.query_heads, self.kv_heads, self.head_size, self.chunk_size, self.layer_window
        require(
            min(sizes) > 0, "the numbers of heads, the head size, the chunk and the window must be positive"
        )
        require(self.query_heads % self.kv_heads == 0, "each KV head must serve as many query heads")
        require(self.functions["split_rotary"], "it needs the function that splits and rotates qkv")
        is_usable = self.rope_factors is None or self.rope_mode == RopeMode.NORMAL
        require(is_usable, "The RoPE mode must be normal to support RoPE extension factors.")

    @property
    def has_sliding_layers(self) -> bool:
        return AttentionKind.MHA_SLIDING in self.kinds.values()

    @property
    def kernels(self) -> dict[str, tuple[str, PrimFunc]]:
        """The role and the code of each function that is a kernel of a module, by its name."""
        held = ((role, each.kernel) for role, functions in self.functions.items() for each in functions)
        return {kernel.name: (role, kernel.function) for role, kernel in held if kernel}

    def empty(self, dtype: np.dtype[Any]) -> NDArray:
        """The keys and values of one layer, for no tokens: (token, key or value, head, feature)."""
        return np.empty((0, 2, self.kv_heads, self.head_size), dtype)

    def __deepcopy__(self, memo: Mapping[int, Any]) -> Self:
        return self


def by_role(functions: Sequence[Any]) -> dict[str, list[HeldFunction]]:
    """A role's argument is a function, or a tuple of them that may start with the name of a backend."""
    require(
        len(functions) in (len(ROLES), len(ROLES) + 1),
        f"it takes {len(ROLES)} functions, not {len(functions)}",
    )
    return {role: list(_functions_in(given)) for role, given in zip(ROLES, functions, strict=False)}


def _functions_in(value: Any) -> Iterator[HeldFunction]:
    return map(HeldFunction, filter(callable, value if isinstance(value, tuple | list) else [value]))
