"""Random programs over random meshes, with annotations at random places."""

import itertools
import math
import random
from dataclasses import dataclass

import numpy as np
from ops.harness import FULL_SWEEP

import workbench as wb
from workbench.script import ir as I, relax as R

MESH_SHAPES = [(2,), (3,), (4,), (8,), (2, 2), (2, 3), (3, 2), (4, 2), (1, 4), (2, 2, 2), (2, 1, 3)]


@dataclass
class Drawn:
    plain: wb.IRModule
    annotated: wb.IRModule
    inputs: list


def draw(seed, devices=8):
    """The same program without and with its annotations. Sizes may be uneven, tiny, or symbolic."""
    plain, annotated = _Writer(seed, devices, annotate=False), _Writer(seed, devices, annotate=True)
    return Drawn(plain.module(), annotated.module(), plain.inputs)


def covering(*choices):
    """Every combination in the full sweep. Otherwise just enough that each of the choices comes up."""
    if FULL_SWEEP:
        return list(itertools.product(*choices))
    return list(itertools.islice(zip(*map(itertools.cycle, choices), strict=False), max(map(len, choices))))


def random_mesh(rng, shape=None, devices=8):
    shape = shape or rng.choice(
        [each for each in MESH_SHAPES if math.prod(each) <= devices] or [(1,), (1, 1)]
    )
    return wb.DeviceMesh(shape, rng.sample(range(devices), math.prod(shape)))


def random_placement(rng, mesh, rank):
    return wb.Placement([rng.choice([None, *range(rank), *range(rank)]) for _ in mesh.shape])


def with_edge_values(rng, array):
    """A copy with a few NaNs, infinities or integer extremes. One is last, where padding copies it."""
    if array.dtype == bool or not array.size:
        return array
    if array.dtype.kind in "iu":
        edges = [np.iinfo(array.dtype).min, np.iinfo(array.dtype).max, 0]
    else:
        edges = [np.nan, np.inf, -np.inf, 0.0, -0.0]
    changed = array.copy()
    for position in (-1, *(rng.randrange(array.size) for _ in range(rng.randint(0, 2)))):
        changed.flat[position] = rng.choice(edges)
    return changed


class _Writer:
    def __init__(self, seed, devices, annotate):
        self.rng, self.data, self.annotate = random.Random(seed), np.random.default_rng(seed), annotate
        self.meshes = [random_mesh(self.rng, devices=devices)]
        if self.rng.random() < 0.25:
            self.meshes.append(random_mesh(self.rng, self.rng.choice([None, self.meshes[0].shape]), devices))
        self.stage, self.inputs = 0, []
        self.batch = self.rng.choice([1, 3, 4, 5, 8])

    def module(self):
        rng, ws = self.rng, wb.Workspace()
        with ws:
            I.module_global_infos({"mesh": self.meshes})
        with ws.function("main"):
            first = "n" if rng.random() < 0.3 else self.batch
            values = [
                self.marked(self.param([first, *(self.size() for _ in range(rng.choice([1, 2, 2])))]), 1)
            ]
            for _ in range(rng.randint(3, 7)):
                self.stage = min(self.stage + (rng.random() < 0.3), len(self.meshes) - 1)
                values.append(self.marked(rng.choice(self.steps(values[-1]))(), 0.4))
            R.func_ret_value((values[-1], self.ending(rng.choice(values))))
        return ws.module

    def size(self):
        return self.rng.choice([1, 2, 3, 4, 4, 5, 6, 8, 8, 12])

    def array(self, dims):
        return self.data.normal(size=[d if isinstance(d, int) else self.batch for d in dims]).astype(
            "float32"
        )

    def param(self, dims):
        self.inputs.append(self.array(dims))
        return R.arg(f"p{len(self.inputs)}", R.Tensor(dims, "float32"))

    def weight(self, dims):
        is_constant = self.rng.random() < 0.3 and all(isinstance(size, int) for size in dims)
        return self.marked(R.const(self.array(dims)) if is_constant else self.param(dims), 0.4)

    def marked(self, value, chance):
        mesh = self.meshes[self.stage]
        placement = random_placement(self.rng, mesh, value.struct_info.ndim)
        is_chosen = self.rng.random() < chance
        return R.dist.annotate_sharding(value, mesh, placement) if is_chosen and self.annotate else value

    def ending(self, x):
        axes = self.rng.sample(range(x.struct_info.ndim), self.rng.randint(1, x.struct_info.ndim))
        return self.rng.choice(
            [
                lambda: R.sum(R.exp(R.tanh(x)), axes),
                lambda: R.mean(x + R.const(3.0), axes),
                lambda: R.max(-R.abs(x), axes),
                lambda: R.min(R.abs(x), axes),
                lambda: R.prod(R.tanh(x) * R.const(0.1) + R.const(1.0), axes),
                lambda: R.variance(x, axes),
            ]
        )()

    def steps(self, x):
        """The first dimension stays first, since it may be symbolic."""
        rng, dims = self.rng, list(x.struct_info.shape)
        rank, axis, any_axis = len(dims), rng.randrange(1, len(dims)), rng.randrange(len(dims))
        inner = math.prod(dims[1:])
        major = rng.choice([d for d in range(1, inner + 1) if inner % d == 0])
        return [
            lambda: R.tanh(x @ self.weight([dims[-1], self.size()]) + R.const(0.5)),
            lambda: R.tanh(x @ self.weight([dims[-1], 4]) + self.weight([4])),
            lambda: x * self.weight([size if rng.random() < 0.7 else 1 for size in dims]),
            lambda: R.nn.softmax(x, any_axis),
            lambda: x - R.mean(x, [any_axis], keepdims=True),
            lambda: x - R.max(x, [any_axis], keepdims=True),
            lambda: R.tanh(x + R.sum(x, [any_axis], keepdims=True)),
            lambda: R.permute_dims(x, [0, *rng.sample(range(1, rank), rank - 1)]),
            lambda: R.reshape(x, [dims[0], major, inner // major]),
            lambda: R.reshape(R.sin(R.reshape(x, [dims[0] * major, inner // major])), [dims[0], inner]),
            lambda: R.concat([x, R.cos(x)], axis) if dims[axis] < 9 else -x,
            lambda: R.split(R.concat([x, -x], axis), 2, axis)[1],
            lambda: R.take(x, self.marked(R.const(self.data.integers(dims[axis], size=3)), 0.5), axis),
            lambda: R.cumsum(R.tanh(x), any_axis),
            lambda: R.squeeze(R.expand_dims(x, 1), 1) + R.ones(dims, "float32"),
            lambda: R.broadcast_to(R.sum(x, [axis], keepdims=True), dims),
        ]
