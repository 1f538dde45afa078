"""Rotary position embedding (RoPE) in the paged cache.

RoPE's scaling and the number of rotated features are written only in the cache's kernels. So the kernel that
splits qkv is really run.
"""

from dataclasses import dataclass

import numpy as np

from workbench.errors import UnsupportedError
from workbench.ir.dtypes import float_info
from workbench.ops.backend import Backend
from workbench.ops.numerics import widened
from workbench.ops.storage import StorageView
from workbench.runtime.builtins.declaration import NDArray
from workbench.runtime.builtins.paged.config import Config

_PROBED_POSITIONS = (1, 30, 1000, 20_000)
"""Far enough apart that scaling any frequency moves one of the angles."""


@dataclass(slots=True)
class Rotary:
    config: Config
    has_run: bool = False
    _is_plain: bool = False

    def split(self, xp: Backend, qkv: NDArray, positions: NDArray, *, rotates: bool) -> list[NDArray]:
        """The queries, the keys and the values."""
        config = self.config
        heads = config.query_heads, config.kv_heads, config.kv_heads
        outputs = [StorageView.allocated((len(qkv), count, config.head_size), qkv.dtype) for count in heads]
        last = int(rotates) if config.rope_factors is None else config.rope_factors
        config.functions["split_rotary"][0](xp, qkv, positions, *outputs, last)
        self.has_run = True
        return [np.asarray(output.read(xp)) for output in outputs]

    def inline(self, xp: Backend, x: NDArray, positions: NDArray) -> NDArray:
        """Rotates as the attention kernels do. They scale if the splitting kernel does, so that is tried."""
        config = self.config
        if not self._is_plain:
            at = np.array(_PROBED_POSITIONS, np.int32)
            ones = np.ones((len(at), config.query_heads + 2 * config.kv_heads, config.head_size), x.dtype)
            _, keys, _ = self.split(xp, ones, at, rotates=True)
            plain = _rotated(ones[:, :1], at, config.rope_scale, config.rope_theta)
            rounding = max(0.02, 4 * float(float_info(x.dtype).eps))
            if not np.allclose(widened(keys), widened(plain), rtol=0, atol=rounding):
                raise UnsupportedError("inline RoPE is not supported with scaling or a partial rotary_dim")
            self._is_plain = True
        return _rotated(x, positions, config.rope_scale, config.rope_theta)


def _rotated(x: NDArray, positions: NDArray, scale: float, theta: float) -> NDArray:
    """Plain rotary embedding, which pairs each feature of a head's first half with one of its second."""
    wide, size = widened(x), x.shape[-1]
    periods = theta ** (np.arange(size, dtype=wide.dtype) * 2 % size / size)
    angles = (positions.astype(wide.dtype)[:, None] * scale / periods)[:, None]
    partners = np.concatenate([-wide[..., size // 2 :], wide[..., : size - size // 2]], axis=-1)
    rotated: NDArray = (np.cos(angles) * wide + np.sin(angles) * partners).astype(x.dtype)
    return rotated
