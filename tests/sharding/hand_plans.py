"""An MLP, a transformer and a convolutional network, plain and as people shard them by hand."""

import itertools

import numpy as np
from sharding.decoders import Decoder, Layout

import workbench as wb
from workbench.script import ir as I, relax as R


def hand_layouts(mesh):
    """Every way to give each mesh axis to data, Megatron's or fully sharded parallelism."""
    for kinds in itertools.product(["data", "tensor", "fully sharded"], repeat=len(mesh.shape)):
        tensor, weights, data = (
            tuple(axis for axis, kind in enumerate(kinds) if kind in names)
            for names in (["tensor"], ["fully sharded"], ["data", "fully sharded"])
        )
        yield Layout(data=data, tensor=tensor, weights=weights)


def transformer(mesh=None, layout=None):
    return Decoder(layers=3, batch=8, length=128, width=512, heads=8, hidden=2048).module(mesh, layout)


def mlp(mesh=None, layout=None, batch=512, width=2048, layers=6):
    """Its matrices are square, so its layers all look alike though Megatron alternates them."""

    def body(marked):
        x = marked(R.arg("x", R.Tensor((batch, width), "float32")), data=0)
        for n in range(layers):
            by_column = n % 2 == 0
            w = R.arg(f"w{n}", R.Tensor((width, width), "float32"))
            b = R.arg(f"b{n}", R.Tensor((width,), "float32"))
            x = R.nn.relu(x @ marked(w, tensor=int(by_column), weights=int(not by_column)) + b)
            x = marked(x, data=0, tensor=1) if by_column else marked(x, data=0)
        return x

    return _module(body, mesh, layout)


def convolutional(mesh=None, layout=None, batch=16, channels=128, side=28):
    def body(marked):
        def convolved(x, name, size, by_output):
            w = R.arg(name, R.Tensor((size, x.struct_info.dims[1], 3, 3), "float32"))
            w = marked(w, tensor=int(not by_output), weights=int(by_output))
            return R.nn.conv2d(x, w, padding=1)

        x = marked(R.arg("x", R.Tensor((batch, channels, side, side), "float32")), data=0)
        for n in range(2):
            inner = marked(R.nn.relu(convolved(x, f"widen{n}", 2 * channels, True)), data=0, tensor=1)
            x = marked(x + convolved(inner, f"narrow{n}", channels, False), data=0)
            x = R.nn.max_pool2d(x, (2, 2), (2, 2))
        return R.mean(x, [2, 3]) @ R.arg("classes", R.Tensor((channels, 1000), "float32"))

    return _module(body, mesh, layout)


def random_inputs(module):
    rng = np.random.default_rng(0)
    return [rng.normal(0, 0.2, tuple(p.struct_info.dims)).astype("float32") for p in module["main"].params]


def _module(body, mesh, layout):
    def marked(x, **dims):
        if mesh is None:
            return x
        splits = {axis: dim for kind, dim in dims.items() for axis in getattr(layout, kind)}
        return R.dist.annotate_sharding(x, mesh, wb.Placement(map(splits.get, range(len(mesh.shape)))))

    ws = wb.Workspace()
    if mesh:
        with ws:
            I.module_global_infos({"mesh": [mesh]})
    with ws.function("main"):
        R.func_ret_value(body(marked))
    return ws.module
