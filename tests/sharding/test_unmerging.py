"""A split of any part of a merged dimension sends nothing, and the numbers stay those of one device."""

import random

import numpy as np
import pytest
from corpus_cases import assert_same
from ops.harness import FULL_SWEEP
from sharding.sharded_programs import random_mesh, random_placement
from sharding.test_kernels import fused
from sharding.test_lower_dist_ir import collectives

import workbench as wb
from workbench import transform
from workbench.script import relax as R
from workbench.sharding.unmerging import unmerged
from workbench.transform import AnnotateSharding, LegalizeOps, LowerDistIR, PropagateSharding

FORMS = {"operators": lambda module: module, "legalised": LegalizeOps(), "fused": fused}


def built(body, n=3, **shapes):
    """The module of a function with these parameters, and arguments for it. `ids` holds integers."""
    ws, rng = wb.Workspace(), np.random.default_rng(0)
    with ws.function("main"):
        types = {x: R.Tensor(shape, "int64" if x == "ids" else "float32") for x, shape in shapes.items()}
        R.func_ret_value(body(*(R.arg(name, each) for name, each in types.items())))
    sizes = {name: [n if size == "n" else size for size in shape] for name, shape in shapes.items()}
    args = [
        rng.integers(4, size=size) if name == "ids" else rng.normal(size=size).astype("float32")
        for name, size in sizes.items()
    ]
    return transform.ConvertToDataflow(1)(ws.module), args


def annotated(module, shape, placements):
    return AnnotateSharding(wb.DeviceMesh(shape, range(np.prod(shape))), placements)(module)


def merged(x):
    batch, heads, *rest = x.struct_info.shape
    return R.reshape(x, [batch * heads, *rest])


def apart(x, like):
    return R.reshape(x, [*like.struct_info.shape[:2], *x.struct_info.shape[1:]])


def keys(q, k):
    return q @ apart(R.permute_dims(merged(k), [0, 2, 1]), k)


def attention(q, k, v, mask):
    scores = merged(q) @ R.permute_dims(merged(k), [0, 2, 1]) + mask
    return apart(R.nn.softmax(scores, 2) @ merged(v), q)


def mlp(x, up, bias, down):
    return apart(R.nn.gelu(R.linear(merged(x), up, bias)) @ down, x)


def rotary(x):
    first, second = R.split(merged(x), 2, 2)[0], R.strided_slice(merged(x), [2], [2], [4])
    return apart(R.nn.rms_norm(R.concat([-second, first], 2), R.ones([4], "float32"), [2]), x)


def grouped(q, k):
    batch, heads, length, width = k.struct_info.shape
    expanded = R.broadcast_to(R.expand_dims(k, 2), [batch, heads, 4, length, width])
    return keys(q, R.reshape(expanded, [batch, heads * 4, length, width]))


HEADS, TOKENS = (2, 4, 3, 4), {"x": (2, 6, 4), "up": (8, 4), "bias": (8,), "down": (8, 4)}
ATTENTION = {"q": HEADS, "k": HEADS, "v": HEADS, "mask": (1, 3, 3)}
CASES = {
    "keys": (keys, {"q": HEADS, "k": HEADS}, (2,), {"[qk]": "S[1]"}, []),
    "attention": (attention, ATTENTION, (2, 2), {"[qkv]": "S[0], S[1]"}, []),
    "uneven heads": (attention, ATTENTION, (3,), {"[qkv]": "S[1]"}, []),
    "a mask for each head": (attention, ATTENTION | {"mask": (8, 3, 3)}, (2,), {"q": "S[1]"}, []),
    "tokens": (mlp, TOKENS, (3,), {"x": "S[1]"}, []),
    "uneven batch": (mlp, TOKENS | {"x": (3, 6, 4)}, (2,), {"x": "S[0]"}, []),
    "symbolic batch": (mlp, TOKENS | {"x": ("n", 6, 4)}, (2,), {"x": "S[0]"}, []),
    "symbolic length": (mlp, TOKENS | {"x": (2, "n", 4)}, (2,), {"x": "S[1]"}, []),
    "tokens and heads of one size": (
        lambda x, w: apart(R.reshape(x, [6, 6]) @ w, x),
        {"x": (2, 3, 3, 2), "w": (6, 5)},
        (3,),
        {"x": "S[1]"},
        [],
    ),
    "slices": (rotary, {"x": HEADS}, (2,), {"x": "S[1]"}, []),
    "repeated heads": (grouped, {"q": (2, 8, 3, 4), "k": (2, 2, 3, 4)}, (2, 2), {"q": "S[1], S[1]"}, []),
    "sum": (
        lambda x: R.sum(merged(x), [0], keepdims=True),
        {"x": HEADS},
        (2,),
        {"x": "S[1]"},
        ["all_reduce"],
    ),
    "a weight's gradient": (
        lambda x, dy: R.permute_dims(merged(x)) @ merged(dy),
        {"x": (2, 6, 4), "dy": (2, 6, 5)},
        (3,),
        {"x": "S[1]", "dy": "S[1]"},
        ["all_reduce"],
    ),
    "the same of a symbolic batch": (
        lambda x, dy: R.permute_dims(merged(x)) @ merged(dy),
        {"x": ("n", 6, 4), "dy": ("n", 6, 5)},
        (3,),
        {"x": "S[1]", "dy": "S[1]"},
        ["all_reduce"],
    ),
    "loss": (
        lambda x, ids: R.nn.nll_loss(R.nn.log_softmax(merged(x)), merged(ids), reduction="sum"),
        {"x": (2, 6, 4), "ids": (2, 6)},
        (3,),
        {"x": "S[1]", "ids": "S[1]"},
        ["all_reduce"],
    ),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("case", CASES)
@pytest.mark.sliced(first=6, second=1)
def test_any_part_of_a_merged_dimension_stays_split(case, form, apply_pass, recwarn):
    body, shapes, mesh, placements, expected = CASES[case]
    module, args = built(body, **shapes)
    sharded = apply_pass(PropagateSharding(), annotated(FORMS[form](module), mesh, placements))
    lowered = LowerDistIR()(sharded)
    assert collectives(lowered) == expected
    whole = wb.interpret(module)["main"](*args)
    for executor in (wb.interpret, wb.compile) if FULL_SWEEP or form == "operators" else (wb.interpret,):
        assert_same(executor(lowered)["main"](*args), whole, rtol=1e-4, atol=1e-4)


FLAT = """
@R.function
def main(x: R.Tensor((2, 6, 4), "float32"), up: R.Tensor((4, 8), "float32"), w: R.Tensor((8, 4), "float32")):
    flat = R.reshape(x, (12, 4))
    hidden = R.matmul(flat, up)
    narrow = R.matmul(hidden, w)
    y = R.reshape(narrow, (2, 6, 4))
    return y
"""


def test_names_and_lines_survive():
    module = annotated(wb.parse(FLAT), (2,), {"x": "S[1]"})
    (cause,) = wb.why_sharded(module, "narrow").axes
    assert (cause.dim, cause.chain[-2:]) == (1, ("hidden", "narrow"))
    assert wb.why_sharded(module, "flat").placement == wb.Placement("S[1]")
    assert [(step.binding, step.location.line) for step in wb.plan(module).steps] == [
        ("hidden", 5),
        ("narrow", 6),
    ]


def test_sequence_parallel_layers_may_be_annotated_in_their_flat_form():
    module = annotated(wb.parse(FLAT), (2,), {"[xy]": "S[1]", "hidden": "S[1]"})
    assert collectives(LowerDistIR()(module)) == ["all_gather", "reduce_scatter"]


@pytest.mark.parametrize("placement", ["S[0]", "S[2]"])
def test_reshapes_stay_where_placements_can_describe_them(placement):
    sharded = PropagateSharding()(annotated(wb.parse(FLAT), (2,), {"x": placement}))
    assert [binding.var.struct_info.ndim for binding in sharded["main"].body.bindings] == [2, 2, 2, 3]


def test_each_device_repeats_only_its_own_heads():
    module, args = built(grouped, q=(1, 8, 3, 4), k=(1, 2, 3, 4))
    lowered = LowerDistIR()(annotated(module, (4,), {"q": "S[1]"}))
    held = [x.var.struct_info.shape for x in lowered["main_per_device"].body.bindings]
    assert collectives(lowered) == [] and max(map(np.prod, held)) == 2 * 3 * 4
    assert_same(wb.compile(lowered)["main"](*args), wb.interpret(module)["main"](*args), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("out_dtype", [None, "float32"])
def test_a_narrow_product_over_the_parts_stays_narrow(out_dtype):
    def gradient(x, dy):
        x, dy = (merged(R.astype(each, "bfloat16")) for each in (x, dy))
        return R.astype(R.matmul(R.permute_dims(x), dy, out_dtype), "float32")

    module, args = built(gradient, x=(2, 6, 4), dy=(2, 6, 5))
    sharded = annotated(module, (3,), {"x": "S[1]", "dy": "S[1]"})
    plan = wb.plan(sharded)
    assert [each.kind for each in plan.collectives] == ["all_reduce"]
    assert {step.arithmetic.dtype for step in plan.steps if "einsum" in getattr(step, "name", "")} == {
        "bfloat16"
    }
    for executor in (wb.interpret, wb.compile):
        got = executor(wb.parse(LowerDistIR()(sharded).script()))["main"](*args)
        assert_same(got, wb.interpret(module)["main"](*args), rtol=1e-2, atol=1e-3)


def test_the_search_splits_a_minor_part():
    module, _ = built(keys, q=(2, 4, 256, 256), k=(2, 4, 256, 256))
    plan = wb.plan(wb.auto_shard(module, wb.DeviceMesh((4,), range(4)), memory_limit=2.2 * 2**20))
    assert plan.collectives == [] and plan.operations == wb.plan(module).operations // 4


def wander(seed):
    """Reshapes at random among other calls, some of which cannot be written for the parts."""
    rng = random.Random(seed)

    def step(x):
        dims = list(x.struct_info.shape)
        axis, cut = rng.randrange(len(dims)), rng.randrange(max(len(dims) - 1, 1))
        size = dims[axis]
        major = rng.choice([d for d in range(1, size + 1) if size % d == 0])
        weight = R.const(np.random.default_rng(seed).normal(size=(dims[-1], 2)).astype("float32"))
        steps = [
            *[lambda: R.reshape(x, [*dims[:cut], -1, *dims[cut + 2 :]])] * 4,
            *[lambda: R.reshape(x, [*dims[:axis], major, size // major, *dims[axis + 1 :]])] * 2,
            lambda: R.permute_dims(x, rng.sample(range(len(dims)), len(dims))),
            lambda: R.permute_dims(x),
            lambda: R.tanh(x @ weight) if len(dims) > 1 else x,
            lambda: R.nn.softmax(x, axis - rng.choice([0, len(dims)])),
            lambda: x - R.mean(x, [axis], keepdims=True),
            lambda: R.cumsum(R.tanh(x), axis),
            lambda: R.split(R.concat([x, -x], axis), 2, axis)[1],
            lambda: R.sum(R.stack([x, R.cos(x)], axis), [axis]),
            lambda: R.squeeze(R.expand_dims(x, axis), axis) + R.ones(dims, "float32"),
            lambda: R.flip(x, axis),
            lambda: R.tril(x) if len(dims) > 1 else x,
            lambda: R.take(x, R.const([0, size - 1]), axis),
            lambda: R.repeat(x, 2, axis),
        ]
        return rng.choice(steps)()

    def body(x):
        values = [R.reshape(x, [-1, *x.struct_info.shape[2:]])]
        for _ in range(rng.randint(1, 5)):
            values.append(step(values[-1]))
        last = values[-1]
        is_whole = np.prod(last.struct_info.shape) == np.prod(x.struct_info.shape)
        ending = R.reshape(last, x.struct_info.shape) if is_whole else R.sum(last)
        return (ending, rng.choice(values)) if rng.random() < 0.2 else ending

    return built(body, x=[rng.choice([2, 2, 3, 4]) for _ in range(rng.randint(3, 4))])


def test_random_reshapes_keep_their_numbers(recwarn):
    rewritten, seeds = 0, range(300 if FULL_SWEEP else 9)
    for seed in seeds:
        (plain, args), rng = wander(seed), random.Random(seed)
        module, mesh = list(FORMS.values())[seed % 3](plain), random_mesh(rng)
        sharded = AnnotateSharding(mesh, {"x": random_placement(rng, mesh, args[0].ndim)})(module)
        rewritten += (everywhere := unmerged(module)) is not module
        for each in (everywhere, LowerDistIR()(sharded)):
            wb.check_well_formed(each)
            assert_same(
                wb.interpret(each)["main"](*args), wb.interpret(plain)["main"](*args), rtol=1e-3, atol=1e-4
            )
    assert rewritten >= len(seeds) // 5
