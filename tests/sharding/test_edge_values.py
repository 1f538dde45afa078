"""Each operator, split unevenly over two mesh axes, gives the unsharded result on edge values too."""

import random

import numpy as np
import pytest
from ops.dialects import Ours
from ops.harness import FULL_SWEEP, Data, case, data, indices, sample, tables
from ops.results import assert_close
from sharding.sharded_programs import random_mesh, random_placement, with_edge_values

import workbench as wb
from workbench.ir import Op
from workbench.transform import AnnotateSharding, LegalizeOps, LowerDistIR

SHARDED = [name for name in tables().cases if Op.registry[name].factor_rule is not None]
DELICATE = [
    case("nn.conv2d_transpose", data(3, 5, 3, 3), data(5, 3, 2, 2), strides=(2, 2)).typed(),
    case("scatter_nd", data(3, 5, 7), indices(4, 1, below=3), data(4, 5, 7), "mul").typed(),
    case("scatter_nd", data(3, 5, 7), indices(4, 1, below=3), data(4, 5, 7), "max").typed(),
    case("std", data(5, 7), axis=[1]).typed("int32"),
    case("max", data(5, 7)).typed(),
]
MESH_SHAPES = [(2, 3), (3, 2), (2, 2), (4, 2)]


pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")


def check(case, rng):
    module, mesh = Ours.module([case]), random_mesh(rng, rng.choice(MESH_SHAPES))
    # An operand with a range or values of its own, such as the indices, must keep them.
    arrays = [
        with_edge_values(rng, x)
        if tensor.values is None and tensor == Data(tensor.shape, tensor.dtype)
        else x
        for x, tensor in zip(case.draw(), case.tensors, strict=True)
    ]
    placements = {p.name: random_placement(rng, mesh, p.struct_info.ndim) for p in module["main"].params}
    stage = LegalizeOps() if rng.random() < 0.3 else lambda module: module
    whole, sharded = stage(module), LowerDistIR()(stage(AnnotateSharding(mesh, placements)(module)))
    for executor in (wb.interpret, wb.compile):
        with np.errstate(all="ignore"):
            found, expected = (executor(each)["main"](*arrays) for each in (sharded, whole))
            assert_close(
                found,
                expected,
                case,
                f"{executor.__name__}, {mesh.shape}, {placements}, kernels: {whole is not module}",
            )


@pytest.mark.parametrize("name", sample(SHARDED, 4, "edge values"))
def test_a_sharded_operator_gives_the_unsharded_result(name):
    rng = random.Random(name)
    typed = [case.typed(dtype) for case in tables().cases[name] if case.tensors for dtype in case.dtypes]
    for each in rng.sample(typed, min(len(typed), 8 if FULL_SWEEP else 2)):
        check(each, rng)


@pytest.mark.parametrize("seed", range(20 if FULL_SWEEP else 1))
@pytest.mark.parametrize("each", DELICATE, ids=str)
def test_a_delicate_call_gives_the_unsharded_result(each, seed):
    check(each, random.Random(seed))
