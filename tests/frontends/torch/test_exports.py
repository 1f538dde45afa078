"""Exported placements in PyTorch's DTensor, on a process group that only pretends to have other ranks."""

import math
from contextlib import contextmanager

import pytest
import torch
import torch.distributed as dist
from planning.exports.layouts import blocks, counting, every_placement, pasted
from torch.distributed.tensor import distribute_tensor
from torch.testing._internal.distributed.fake_pg import FakeStore

import workbench as wb
from workbench.planning.search.mesh_search import MeshSearch
from workbench.planning.search.request import Request
from workbench.sharding.layout import groups_along
from workbench.transform import AnnotateSharding

SQUARE = wb.DeviceMesh((2, 2), range(4))
SHUFFLED = wb.DeviceMesh((2, 3), [5, 2, 0, 3, 1, 4])
STAGES = wb.DeviceMesh((2,), [2, 3]), wb.DeviceMesh((2,), [1, 0])


@contextmanager
def as_rank(rank, count):
    dist.init_process_group("fake", store=FakeStore(), rank=rank, world_size=count)
    try:
        yield
    finally:
        dist.destroy_process_group()


@pytest.mark.parametrize(
    ("shape", "meshes", "differing"),
    [
        ((6, 12), [SHUFFLED], set()),
        ((4, 6), STAGES, set()),
        ((10, 7), [SQUARE], {"on0.w4"}),
        ((2, 11), [SHUFFLED], {"on0.w4"}),
    ],
)
def test_each_rank_gets_the_block_that_it_has_here_unless_the_export_says_otherwise(shape, meshes, differing):
    plan = every_placement(shape, *meshes)
    export, count, found = plan.to_torch(), sum(len(mesh.device_ids) for mesh in meshes), set()
    for rank in range(count):
        with as_rank(rank, count):
            defined = pasted(export.code)
            for param in (x for x in plan.module["main"].params if rank in x.struct_info.mesh.device_ids):
                mesh = defined["meshes"][param.name] if meshes[1:] else defined["mesh"]
                placements = defined["placements"][param.name]
                assert tuple(getattr(x, "dim", None) for x in placements) == export.placements[param.name]
                tensor = distribute_tensor(
                    torch.tensor(counting(shape)), mesh, placements, src_data_rank=None
                )
                if tensor.to_local().tolist() != blocks(param.struct_info)[rank]:
                    found.add(param.name)
                for axis in range(mesh.ndim):  # a collective joins the shards in the order of its group
                    group = tuple(dist.get_process_group_ranks(mesh.get_group(axis)))
                    assert group in groups_along(param.struct_info.mesh, axis)
    assert found == differing == {note.split()[0] for note in export.differences}


class Tied(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(12, 8), torch.nn.Linear(8, 12, bias=False)
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 8))
        self.head.weight = self.embed.weight

    def forward(self, ids):
        return self.head(self.layers(self.embed(ids)))


@pytest.mark.parametrize("weights", ["parameters", "constants"])
def test_weights_have_the_names_and_the_dimensions_of_the_state_dict(weights):
    module = wb.from_torch(Tied(), (torch.zeros(4, dtype=torch.int64),), weights=weights)
    annotate = AnnotateSharding(SQUARE, {"ids": "S[0], R", "layers.0.weight": "R, S[0]"})
    export = wb.plan(annotate(module)).to_torch()
    assert export.mesh == SQUARE and not export.differences
    assert export.placements == {
        "ids": (0, None),
        "embed.weight": (None, None),
        "layers.0.weight": (None, 0),
        "layers.0.bias": (None, 0),
        "layers.2.weight": (None, 1),
        "layers.2.bias": (None, None),
    }

    request = Request.checked(module, "main", wb.Hardware(memory_bandwidth=1e6, link_latency=0), None, None)
    best = MeshSearch(request, wb.DeviceMesh((2,), range(2))).fastest(math.inf, math.inf)
    again = request.plan(pasted(best.annotations.code)["annotate"](module))
    assert (again.seconds, again.peak_bytes) == (pytest.approx(best.plan.seconds), best.plan.peak_bytes)
    assert best.annotations.placements.keys() & Tied().state_dict().keys()
