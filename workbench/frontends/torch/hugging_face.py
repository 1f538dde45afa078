"""What models of `transformers` need beyond `torch.export`. The package is used only if it is loaded."""

import copy
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from workbench.errors import UnsupportedError

_WITH_SHORTCUTS = (
    "transformers.cache_utils",
    "transformers.masking_utils",
    "transformers.integrations.sdpa_attention",
)
_NO_SHORTCUTS = ("if is_causal and attention_mask is None", "if inputs_embeds.shape[1] == 1")
"""The tests in those modules by which a single token is masked differently."""


def is_cache(value: Any) -> bool:
    """Whether it is a cache or one of its layers, which may have no tensors yet."""
    caches = sys.modules.get("transformers.cache_utils")
    return caches is not None and isinstance(value, caches.Cache | caches.CacheLayerMixin)


def cache_attributes(cache: Any) -> tuple[type, dict[str, Any]]:
    """The class that a cache is exported as, and its public attributes.

    A layer with a sliding window counts its tokens in a Python integer, which an export would fix. So it is
    exported as a layer that keeps every token, and the attention mask alone applies the window.
    """
    caches = sys.modules["transformers.cache_utils"]
    attributes = {name: value for name, value in vars(cache).items() if not name.startswith("_")}
    if type(cache) is not caches.DynamicSlidingWindowLayer:
        return type(cache), attributes
    return caches.DynamicLayer, attributes


def require_whole(cache: Any) -> None:
    """Refuses a cache that has dropped tokens, as its length would no longer give the next position."""
    for layer in getattr(_self_attention(cache), "layers", ()):
        if getattr(layer, "is_sliding", False) and getattr(layer, "is_initialized", False):
            seen = layer.cumulative_length
            if isinstance(seen, int) and seen > layer.keys.shape[-2]:
                raise UnsupportedError(
                    "the example cache has dropped tokens that left its sliding window. Give a shorter one."
                )


def add_token_count(cache: Any) -> None:
    """Gives a cache of sliding layers alone a tensor that counts its tokens.

    Its shapes cannot tell whether it is whole or has dropped tokens, so `main` takes the count as well.
    """
    sliding, full = _layers(cache := _self_attention(cache))
    if sliding and not full:
        cache.token_count = torch.tensor(sliding[0].get_seq_length())


@contextmanager
def checked_whole(caches: Iterable[Any]) -> Iterator[None]:
    """Traces a check that no layer has dropped tokens, and then the update of each count."""
    counted = []
    for cache in map(_self_attention, caches):
        sliding, full = _layers(cache)
        counted += [cache] if sliding and not full else []
        for layer in sliding:
            if full:
                torch._check(layer.get_seq_length() == full[0].get_seq_length())
            elif layer is sliding[0]:
                is_whole = cache.token_count == layer.get_seq_length()
                torch._assert_async(is_whole, "the cache has dropped no tokens")
    yield
    for cache in counted:
        cache.token_count = torch.full_like(cache.token_count, _layers(cache)[0][0].get_seq_length())


def _self_attention(cache: Any) -> Any:
    return getattr(cache, "self_attention_cache", cache)


def _layers(cache: Any) -> tuple[list[Any], list[Any]]:
    """Of a cache as it is exported, the growing layers that have a sliding window, and the others."""
    growing = sys.modules["transformers.cache_utils"].DynamicLayer
    layers = [x for x in getattr(cache, "layers", ()) if type(x) is growing and x.is_initialized]
    sliding = [layer for layer in layers if hasattr(layer, "sliding_window")]
    return sliding, [layer for layer in layers if layer not in sliding]


def is_shortcut(module: str, line: str) -> bool:
    """Whether a test of a size there only saves work, so that the traced branch is right at 0 and 1 too."""
    return module in _WITH_SHORTCUTS and not line.startswith(_NO_SHORTCUTS)


def computed_buffers(model: torch.nn.Module) -> dict[int, torch.Tensor]:
    """Values for the meta buffers that no checkpoint holds, such as rotary frequencies, by their `id`.

    They come from the model's own `_init_weights`, as in `from_pretrained`. It runs over two different
    fillings, so that a buffer that it leaves alone, or draws at random, is told apart and left out.
    """
    found: dict[int, torch.Tensor] = {}

    def visit(module: torch.nn.Module, initialize: Any) -> None:
        initialize = getattr(module, "_init_weights", initialize)
        buffers = module.named_buffers(recurse=False)
        unsaved = {name: x for name, x in buffers if x.is_meta and name in module._non_persistent_buffers_set}
        if unsaved and initialize:
            first, second = (_initialized(module, initialize, filling) for filling in (0, 1))
            for name, buffer in unsaved.items():
                if not first[name].is_meta and torch.equal(first[name], second[name]):
                    found[id(buffer)] = first[name]
        for child in module.children():
            visit(child, initialize)

    visit(model, None)
    return found


def _initialized(module: torch.nn.Module, initialize: Any, filling: int) -> dict[str, torch.Tensor]:
    clone = copy.deepcopy(module)
    for name, buffer in module.named_buffers(recurse=False):
        setattr(clone, name, torch.full_like(buffer, filling, device="cpu"))
    with torch.no_grad(), torch.device("cpu"):
        initialize(clone)
    return dict(clone.named_buffers(recurse=False))
