"""Where TVM can propagate a program, and respects its annotations, the two results are the same."""

import os
import random

import numpy as np
import pytest
import tvm
from sharding.decoders import Decoder
from tvm_oracle import after_tvm

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench.transform import PropagateSharding

SEEDS = range(400 if os.environ.get("WORKBENCH_SWEEP") == "full" else 30)
MESHES = "R.device_mesh((2,), [0, 1]), R.device_mesh((2,), [2, 3]), R.device_mesh((2, 2), I.Range(4, 8))"


def theirs(module):
    return after_tvm(module, tvm.relax.distributed.transform.PropagateSharding())


def program(body, **params):
    signature = ", ".join(f'{name}: R.Tensor({shape}, "float32")' for name, shape in params.items())
    lines = "\n        ".join(body.replace("shard(", "R.dist.annotate_sharding(").split("; "))
    return wb.parse(f"""
@I.ir_module
class Module:
    I.module_attrs({{"device_num": 8}})
    I.module_global_infos({{"mesh": [{MESHES}]}})

    @R.function
    def main({signature}):
        {lines}
""")


MLP = {"x": (4, 6), "a": (6, 8), "b": (8, 6)}
PROGRAMS = {
    "symbolic": program(
        'return shard(R.nn.gelu(x @ a), "mesh[2]", "S[0], S[1]") @ b', **{**MLP, "x": ("n", 6)}
    ),
    "weights": program('return R.nn.relu(x @ shard(a, "mesh[0]", "S[1]")) @ b', **MLP),
    "scalar constant": program('return shard(R.exp(x @ a) + R.const(2.0), "mesh[0]", "S[1]") @ b', **MLP),
    "dataflow and attributes": program(
        'R.func_attr({"num_input": 1}); with R.dataflow():;     h = shard(x @ a, "mesh[0]", "S[1]");'
        "     y = h @ b;     R.output(y); return y",
        **MLP,
    ),
    "annotated result": program('y = shard(x @ a, "mesh[0]", "S[0]"); return y', x=(4, 6), a=(6, 8)),
    "tuple": program('h = shard(x @ a, "mesh[0]", "S[1]"); return (h @ b, h)', **MLP),
    "stages": program(
        'h = shard(shard(R.nn.gelu(x @ a), "mesh[0]", "S[1]") @ b, "mesh[1]", "R"); '
        'return shard(R.nn.gelu(h @ c), "mesh[1]", "S[1]") @ d',
        **MLP,
        c=(6, 8),
        d=(8, 6),
    ),
    "a dimension changes its axis": program(
        'h = R.tanh(R.exp(shard(x, "mesh[2]", "S[0], R"))); return -shard(h, "mesh[2]", "R, S[0]")', x=(4, 6)
    ),
    "attention": program(
        'q = shard(R.reshape(x @ wq, (2, 6, 4, 2)), "mesh[0]", "S[2]"); k = R.reshape(x @ wk, (2, 6, 4, 2)); '
        "s = R.nn.softmax(R.permute_dims(q, [0, 2, 1, 3]) @ R.permute_dims(k, [0, 2, 3, 1]) + mask); "
        "o = s @ R.permute_dims(R.reshape(x @ wv, (2, 6, 4, 2)), [0, 2, 1, 3]); "
        "return x + R.reshape(R.permute_dims(o, [0, 2, 1, 3]), (2, 6, 8)) @ wo",
        x=(2, 6, 8),
        mask=(2, 1, 6, 6),
        **dict.fromkeys(["wq", "wk", "wv", "wo"], (8, 8)),
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_operators(name, apply_pass):
    wb.assert_structural_equal(apply_pass(PropagateSharding(), PROGRAMS[name]), theirs(PROGRAMS[name]))


@pytest.mark.parametrize("name", ["weights", "stages", "attention"])
@pytest.mark.sliced(first=2)
def test_kernels(name, apply_pass):
    module = after_tvm(PROGRAMS[name], "LegalizeOps")
    wb.assert_structural_equal(apply_pass(PropagateSharding(), module), theirs(module))


def test_a_function_of_dtensors_is_left_alone():
    module = PropagateSharding()(Decoder().laid_out("tensor"))
    assert PropagateSharding()(module) is module


def random_chain(rng):
    """TVM refuses conflicts, and loses splits of dimension 0, so these programs have neither."""
    ws, names = wb.Workspace(), iter(range(100))

    def param(*dims):
        return R.arg(f"p{next(names)}", R.Tensor(dims, "float32"))

    with ws.function("main"):
        mesh = R.device_mesh(*rng.choice([((2,), [1, 0]), ((2, 2), [0, 1, 2, 3])]))
        I.module_global_infos({"mesh": [mesh]})
        x, annotated_at = param(4, 8, 12), rng.randrange(6)
        for step in range(6):
            dims, axis = x.struct_info.dims, rng.randrange(3)
            x = rng.choice(
                [
                    lambda x, dims, axis: R.nn.gelu(x),
                    lambda x, dims, axis: x @ param(dims[2], rng.choice([4, 8])),
                    lambda x, dims, axis: x @ param(dims[0], dims[2], 4),
                    lambda x, dims, axis: x * param(*dims[axis:]),
                    lambda x, dims, axis: R.permute_dims(x, [0, 2, 1]),
                    lambda x, dims, axis: x - R.sum(x, [axis], keepdims=True),
                    lambda x, dims, axis: R.reshape(R.exp(R.reshape(x, (*dims[:2], dims[2] // 2, 2))), dims),
                    lambda x, dims, axis: x + R.const(np.float32(1)),
                ]
            )(x, dims, axis)
            if step == annotated_at:
                x = R.dist.annotate_sharding(x, mesh, wb.Placement(rng.sample([1, 2], len(mesh.shape))))
        R.func_ret_value(x)
    return ws.module


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs(seed):
    module = random_chain(random.Random(seed))
    wb.assert_structural_equal(PropagateSharding()(module), theirs(module))
