"""The layout arithmetic, against JAX's own."""

import itertools
import math

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import workbench as wb
from workbench.sharding.layout import Layout
from workbench.symbolic import Symbol, evaluate

MESHES = [
    wb.DeviceMesh((3,), [5, 0, 2]),
    wb.DeviceMesh((2, 4), range(8)),
    wb.DeviceMesh((3, 2), [7, 2, 4, 1, 0, 6]),
    wb.DeviceMesh((2, 1, 2, 2), [3, 6, 1, 0, 7, 5, 2, 4]),
]


def layout_of(shape, mesh, placement, **tensor):
    return Layout(wb.DTensorStructInfo(wb.TensorStructInfo(shape, **tensor), mesh, placement))


def every_placement(mesh, rank):
    return map(wb.Placement, itertools.product([None, *range(rank)], repeat=len(mesh.shape)))


def slices_by_jax(shape, mesh, placement):
    """JAX only splits evenly, so this pads each dimension as XLA does and then cuts the padding off."""
    devices = np.array([jax.devices("cpu")[index] for index in mesh.device_ids]).reshape(mesh.shape)
    names = [f"axis{axis}" for axis in range(len(mesh.shape))]
    axes = [[axis for axis, cut in enumerate(placement) if cut == dim] for dim in range(len(shape))]
    spec = PartitionSpec(*(tuple(names[axis] for axis in cutting) or None for cutting in axes))
    parts = [math.prod(mesh.shape[axis] for axis in cutting) for cutting in axes]
    padded = tuple(size + -size % count for size, count in zip(shape, parts, strict=True))
    found = NamedSharding(Mesh(devices, names), spec).devices_indices_map(padded)
    return {
        device.id: [part.indices(size)[:2] for part, size in zip(index, shape, strict=True)]
        for device, index in found.items()
    }


@pytest.fixture(scope="module", autouse=True)
def eight_devices():
    wb.set_cpu_devices(8)


@pytest.mark.parametrize("mesh", MESHES, ids=lambda mesh: str(mesh.shape))
@pytest.mark.parametrize("shape", [(), (24,), (24, 48), (5, 7), (1, 24, 10)], ids=str)
def test_each_device_holds_what_jax_gives_it(shape, mesh):
    for placement in every_placement(mesh, len(shape)):
        layout, expected = layout_of(shape, mesh, placement), slices_by_jax(shape, mesh, placement)
        shards = list(layout.shards())
        assert tuple(shard.device for shard in shards) == mesh.device_ids
        for shard in shards:
            slices = expected[shard.device]
            assert [(span.start, span.stop) for span in shard.spans] == slices
            assert shard.nbytes == 4 * math.prod(stop - start for start, stop in slices)
            owners = [other.device for other in shards if other.block == shard.block]
            assert list(layout.owners(shard.block)) == owners
            assert layout.replicas == len(owners)


@pytest.mark.parametrize("n", [0, 1, 5, 16])
def test_symbolic_slices_come_to_the_concrete_ones(n):
    mesh, values = MESHES[1], {Symbol.named("n"): n}
    for placement in every_placement(mesh, 2):
        expected = slices_by_jax((n, 8 * n), mesh, placement)
        for shard in layout_of(("n", "8 * n"), mesh, placement).shards():
            spans = [(evaluate(span.start, values), evaluate(span.stop, values)) for span in shard.spans]
            assert spans == expected[shard.device]
            assert evaluate(shard.nbytes, values) == 4 * math.prod(stop - start for start, stop in spans)


def test_unknown_sizes_get_names_and_an_unknown_dtype_has_no_bytes():
    layout = layout_of(None, MESHES[0], "S[1]", ndim=2, dtype=None)
    assert [(str(split.size), split.blocks) for split in layout.splits] == [("d0", 1), ("d1", 3)]
    assert layout.shard_at((0,)).nbytes is None
    assert layout_of(None, MESHES[0], "R").shard_at((0,)).nbytes is None
