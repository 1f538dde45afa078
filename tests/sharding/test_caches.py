"""KV caches on a mesh: they stay split by head, as in TVM, and give the numbers of the unsharded program."""

import copy

import numpy as np
import pytest
import tvm
from tvm_oracle import after_tvm

import workbench as wb
from workbench.transform import AnnotateSharding, PropagateSharding

EXECUTORS = pytest.mark.parametrize("executor", [wb.interpret, wb.compile])
MESH = wb.DeviceMesh((2,), range(2))
HEADS, SIZE = 4, 3


def builtin(name):
    return wb.get_global_func(f"vm.builtin.attention_kv_cache_{name}")


def new_cache(heads=HEADS):
    return builtin("create")(np.zeros((4, heads, SIZE), "float32"), wb.Shape([4, heads, SIZE]), 0)


def rows(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


DECODER = wb.parse("""
@I.ir_module
class Module:
    @R.function(private=True)
    def store(cache: R.Object, new: R.Tensor(("n", 4, 3), "float32")) -> R.Object:
        return R.call_inplace_packed(
            "vm.builtin.attention_kv_cache_append", cache, new, inplace_indices=[0], ty_args=R.Object
        )

    @R.function
    def main(
        q: R.Tensor((1, "n", 8, 3), "float32"),
        k: R.Tensor(("n", 4, 3), "float32"),
        v: R.Tensor(("n", 4, 3), "float32"),
        total: R.Shape(["m"]),
        caches: R.Tuple(R.Object, R.Object),
    ):
        m = T.int64()
        key_cache = Module.store(caches[0], k)
        value_cache = Module.store(caches[1], v)
        keys = R.call_pure_packed(
            "vm.builtin.attention_kv_cache_view", key_cache, R.shape([m, 4, 3]),
            ty_args=R.Tensor((m, 4, 3), "float32")
        )
        values = R.call_pure_packed(
            "vm.builtin.attention_kv_cache_view", value_cache, ty_args=R.Tensor((m, 4, 3), "float32")
        )
        mixed = R.nn.attention(q, R.expand_dims(keys, 0), R.expand_dims(values, 0), causal_mask="BottomRight")
        return mixed
""")


def decoded(main):
    """The results of a prompt of three tokens and of one more, and then what the caches hold."""
    caches = new_cache(), new_cache()
    results = [
        main(rows(1, n, 8, SIZE), *rows(2, n, HEADS, SIZE, seed=n), wb.Shape([total]), caches)
        for n, total in [(3, 3), (1, 4)]
    ]
    return [*results, *(cache.contents()[0] for cache in caches)]


def assert_decodes_as_unsharded(executor, module):
    for found, expected in zip(
        decoded(executor(module)["main"]), decoded(wb.interpret(DECODER)["main"]), strict=True
    ):
        np.testing.assert_allclose(found, expected, 1e-5, 1e-6)


@pytest.mark.parametrize("placements", [{"q": "S[2]"}, {"k": "S[1]"}])
def test_a_split_of_the_heads_passes_through_the_cache(placements):
    module = PropagateSharding()(AnnotateSharding(MESH, placements)(DECODER))
    assert [str(x.struct_info.placement) for x in module["main"].params[:3]] == ["S[2]", "S[1]", "S[1]"]
    assert "vm.builtin.attention_kv_cache" not in module.script()
    wb.assert_structural_equal(wb.parse(module.script()), module)
    plan, whole = (wb.plan(each, sizes={"n": 1, "m": 4096}) for each in (module, DECODER))
    assert plan.collectives == []
    assert (plan.operations, plan.peak_bytes) == (whole.operations / 2, whole.peak_bytes / 2)


@EXECUTORS
def test_a_split_cache_gives_the_unsharded_numbers(executor):
    assert_decodes_as_unsharded(executor, AnnotateSharding(MESH, {"q": "S[2]"})(DECODER))


@pytest.mark.filterwarnings("ignore:.*does not split evenly")
@pytest.mark.parametrize(
    ("placements", "sent"), [({"k": "S[0]"}, "all_gather"), ({"k": "S[2]", "keys": "S[1]"}, "all_to_all")]
)
def test_rows_that_come_or_go_in_another_placement_are_resharded(placements, sent):
    module = AnnotateSharding(MESH, placements)(DECODER)
    assert [each.kind for each in wb.plan(module, sizes={"n": 2, "m": 64}).collectives] == [sent]
    assert_decodes_as_unsharded(wb.interpret, module)


def test_the_search_keeps_a_cache_split():
    found = wb.auto_shard(DECODER, MESH, sizes={"n": 1, "m": 2**20})
    plan, whole = (wb.plan(each, sizes={"n": 1, "m": 2**20}) for each in (found, DECODER))
    assert (plan.collectives, plan.peak_bytes) == ([], pytest.approx(whole.peak_bytes / 2, 1e-3))
    assert_decodes_as_unsharded(wb.interpret, found)


SCORES = wb.parse("""
@I.ir_module
class Module:
    I.module_attrs({"device_num": 2})
    I.module_global_infos({"mesh": [R.device_mesh((2,), I.Range(0, 2))]})

    @R.function(pure=False)
    def main(x: R.Tensor((2, 5), "float32"), w: R.Tensor((5, 12), "float32"), cache: R.Object):
        split = R.dist.annotate_sharding(R.matmul(x, w), "mesh[0]", "S[1]")
        new = R.reshape(split, (2, 4, 3))
        longer = R.call_packed("vm.builtin.attention_kv_cache_append", cache, new, ty_args=R.Object)
        keys = R.call_packed(
            "vm.builtin.attention_kv_cache_view", longer, R.shape([4, 4, 3]),
            ty_args=R.Tensor((4, 4, 3), "float32")
        )
        scores = R.matmul(R.permute_dims(new, [1, 0, 2]), R.permute_dims(keys, [1, 2, 0]))
        return scores
""")


def test_propagation_is_tvms():
    theirs = after_tvm(SCORES, tvm.relax.distributed.transform.PropagateSharding())
    wb.assert_structural_equal(PropagateSharding()(SCORES), theirs)
    assert wb.plan(theirs).collectives == []


PER_WORKER = """
@R.function(pure=False)
def main(new: R.Tensor((4, 1, 3), "float32"), cache: R.Object):
    own = R.ccl.scatter_from_worker0(new, WORKERS)
    row = R.permute_dims(own, [1, 0, 2])
    longer = R.call_packed("vm.builtin.attention_kv_cache_append", cache, row, ty_args=R.Object)
    held = R.call_packed("vm.builtin.attention_kv_cache_view", longer, ty_args=R.Tensor(ndim=3))
    total = R.match_cast(R.sum(held, [0]), R.Tensor((4 // WORKERS, 3), "float32"))
    return R.ccl.allgather(total, WORKERS), longer
"""


@EXECUTORS
def test_each_worker_has_a_cache_of_its_own(executor):
    main = executor(wb.parse(PER_WORKER.replace("WORKERS", "2")))["main"]
    cache, steps = new_cache(HEADS // 2), rows(3, HEADS, 1, SIZE)
    for step in steps[:2]:
        _, cache = main(step, cache)
    saved = copy.deepcopy(cache)
    builtin("array_popn")((cache,), 1)
    np.testing.assert_allclose(main(steps[2], cache)[0], steps[[0, 2]].sum(0)[:, 0], 1e-6)
    np.testing.assert_allclose(main(steps[2], saved)[0], steps.sum(0)[:, 0], 1e-6)
    with pytest.raises(wb.WorkbenchError, match="spread over 2 workers, so 4 cannot"):
        executor(wb.parse(PER_WORKER.replace("WORKERS", "4")))["main"](steps[0], cache)
