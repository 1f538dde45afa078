"""A function whose parameters have every placement on a mesh, and the block that each device holds."""

from itertools import product

import numpy as np

import workbench as wb
from workbench.script import relax as R
from workbench.sharding.layout import Layout


def every_placement(shape, *meshes):
    """The plan of a function that returns its parameters."""
    ws = wb.Workspace()
    with ws.function("main"):
        params = [
            R.arg(f"on{number}.w{at}", R.DTensor(shape, "float32", mesh, wb.Placement(dims)))
            for number, mesh in enumerate(meshes)
            for at, dims in enumerate(product([None, *range(len(shape))], repeat=len(mesh.shape)))
        ]
        R.func_ret_value(R.tuple(*params))
    return wb.plan(ws.module)


def counting(shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def blocks(struct_info):
    """By device, its block of `counting`."""
    whole = counting(struct_info.tensor_sinfo.dims)
    return {
        shard.device: whole[tuple(slice(span.start, span.stop) for span in shard.spans)].tolist()
        for shard in Layout(struct_info).shards()
    }


def pasted(code, **variables):
    exec(code, variables)
    return variables
