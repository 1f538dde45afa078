"""`wb.auto_shard` on a deep model against a shallow one."""

import warnings
from collections.abc import Iterator
from dataclasses import replace

import workbench as wb
from benchmarks.measuring import Row, in_fresh_process, seconds
from tests.sharding.decoders import LLAMA_70B

MESH_SHAPE = 8, 16, 32
BYTES_A_LAYER = 2**27
"""The fastest plan needs more, so the limit binds."""


def rows() -> Iterator[Row]:
    deep, shallow = (in_fresh_process(_search, layers) for layers in (80, 8))
    yield Row("`auto_shard`, 80 layers of a 70B decoder on 8 x 16 x 32 devices", "8 layers", deep, shallow, 3)


def _search(layers: int) -> float:
    import scipy.optimize  # noqa: F401 (or else its import would flatter the ratio)

    module, mesh = replace(LLAMA_70B, layers=layers).module(), wb.DeviceMesh(MESH_SHAPE, range(4096))
    with warnings.catch_warnings(action="error"):  # a search that stops early proves nothing
        return seconds(lambda: wb.auto_shard(module, mesh, layers * BYTES_A_LAYER, time_limit=600))
