import random

import numpy as np
import pytest
import tvm
from corpus_cases import SUPPORTED, Case, assert_same

import workbench as wb
from workbench.script import ir as I, relax as R
from workbench.transform import PropagateSharding

pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")

SEEDS = range(300)


def module_of(body, params, meshes="R.device_mesh((2, 2), I.Range(0, 4))"):
    signature = ", ".join(f'{name}: R.Tensor({shape}, "float32")' for name, shape in params.items())
    lines = "\n        ".join(body.replace("shard(", "R.dist.annotate_sharding(").split("; "))
    return f"""
@I.ir_module
class Module:
    I.module_global_infos({{"mesh": [{meshes}]}})

    @R.function
    def main({signature}):
        {lines}
"""


@pytest.mark.parametrize(
    "text",
    [
        Case("sharded/megatron_mlp_annotated").text(),
        Case("sharded/data_parallel_annotated").text(),
        module_of(
            'h = shard(R.nn.gelu(R.matmul(x, a)), "mesh[0]", "S[0], S[1]"); y = R.matmul(h, b); return y',
            {"x": (4, 6), "a": (6, 8), "b": (8, 6)},
        ),
        module_of(
            'q = R.reshape(R.matmul(x, shard(w, "mesh[0]", "R, S[1]")), (4, 2, 4)); '
            "s = R.nn.softmax(R.permute_dims(q, [1, 0, 2])); return s",
            {"x": (4, 6), "w": (6, 8)},
        ),
    ],
)
def test_the_result_is_tvms(text, apply_pass):
    theirs = tvm.relax.distributed.transform.PropagateSharding()(tvm.script.from_source(text))
    wb.assert_structural_equal(apply_pass(PropagateSharding(), wb.parse(text)), wb.parse(theirs.script()))


def placements(module):
    return {param.name: str(param.struct_info.placement) for param in module["main"].params}


def test_a_conflict_becomes_one_redistribute(apply_pass):
    body = 'a = shard(x, "mesh[0]", "S[0], R"); b = shard(y, "mesh[0]", "S[1], R"); return (a + b, a * b)'
    result = apply_pass(PropagateSharding(), wb.parse(module_of(body, {"x": (4, 4), "y": (4, 4)})))
    assert placements(result) == {"x": "S[0], R", "y": "S[1], R"}
    assert result.script().count("redistribute") == 1


def test_a_reshape_passes_only_a_split_that_it_keeps(apply_pass):
    for heads, moves in ((4, 0), (2, 1)):
        body = f'return R.reshape(shard(x, "mesh[0]", "S[1], S[1]"), (3, {heads}, -1))'
        result = apply_pass(PropagateSharding(), wb.parse(module_of(body, {"x": (3, 8)})))
        assert result.script().count("redistribute") == moves


def test_two_meshes_are_two_stages(apply_pass):
    body = 'h = shard(x, "mesh[0]", "S[0]") @ a; return shard(R.tanh(h), "mesh[1]", "S[0]") @ b'
    meshes = "R.device_mesh((2,), [0, 1]), R.device_mesh((2,), [2, 3])"
    result = apply_pass(PropagateSharding(), wb.parse(module_of(body, dict.fromkeys("xab", (4, 4)), meshes)))
    assert [param.struct_info.device_mesh.device_ids for param in result["main"].params] == [
        (0, 1),
        (0, 1),
        (2, 3),
    ]
    assert result.script().count("redistribute") == 1


@pytest.mark.parametrize("case", [case for case in SUPPORTED if not case.name.startswith("devices")], ids=str)
@pytest.mark.sliced(first=8, second=5)
def test_any_program_keeps_its_answers_when_a_parameter_is_sharded(case, apply_pass):
    module = wb.parse(case.text())
    tensors = [p for p in module["main"].params if isinstance(p.struct_info, wb.TensorStructInfo)]
    if tensors and not module.global_infos:
        lines = module.script().split("\n")
        header = next(index for index, line in enumerate(lines) if line.startswith("    def main("))
        placement = "S[0]" if tensors[0].struct_info.ndim > 0 else "R"
        lines.insert(
            header + 1, f'        R.dist.annotate_sharding({tensors[0].name}, "mesh[0]", "{placement}")'
        )
        mesh = '    I.module_global_infos({"mesh": [R.device_mesh((2,), [3, 1])]})'
        module = wb.parse("\n".join(lines).replace("class Module:", f"class Module:\n{mesh}"))
    case.check(wb.compile(apply_pass(PropagateSharding(), module)))


def random_program(rng):
    shape = rng.choice([(2,), (4,), (2, 2), (2, 3), (2, 2, 2)])
    steps = [
        lambda a, b: a + b,
        lambda a, b: R.tanh(a @ b),
        lambda a, b: R.permute_dims(a),
        lambda a, b: R.nn.softmax(a, axis=rng.randrange(2)),
        lambda a, b: b * R.mean(a, axis=rng.randrange(2), keepdims=True),
        lambda a, b: R.reshape(R.permute_dims(R.reshape(a, (3, 4, 12)), [1, 0, 2]), (12, 12)),
        lambda a, b: R.concat(list(R.split(a, 2, axis=1))[::-1], axis=1),
        lambda a, b: a - R.const(np.arange(12, dtype="float32") / 12) * R.ones((12, 12), "float32"),
    ]
    ws = wb.Workspace()
    with ws.function("main"):
        meshes = [R.device_mesh(shape, rng.sample(range(8), int(np.prod(shape)))) for _ in range(2)]
        I.module_global_infos({"mesh": meshes})
        values = [R.arg(name, R.Tensor((12, 12), "float32")) for name in "xyz"]
        for step in range(8):
            values.append(rng.choice(steps)(*rng.choices(values[-4:], k=2)))
            if step == 0 or rng.random() < 0.3:
                placement = ", ".join(rng.choices(["R", "S[0]", "S[1]"], k=len(shape)))
                chosen = rng.randrange(len(values))
                values[chosen] = R.dist.annotate_sharding(
                    values[chosen], f"mesh[{int(rng.random() < 0.2)}]", placement
                )
        R.func_ret_value(values[-3:])
    return ws.module


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.sliced(first=6, second=4)
def test_random_annotations_change_no_value(seed, apply_pass):
    module = random_program(random.Random(seed))
    inputs = np.random.default_rng(seed).normal(size=(3, 12, 12)).astype("float32")
    sharded = apply_pass(PropagateSharding(), module)
    assert "R.Tensor" not in sharded.script()
    assert_same(wb.compile(sharded)["main"](*inputs), wb.interpret(module)["main"](*inputs), 1e-4, 1e-4)
