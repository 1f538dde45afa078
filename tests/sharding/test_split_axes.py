"""What a split vocabulary, batch or cache costs, and how it treats the values at the edges."""

import jax
import numpy as np
import pytest

import workbench as wb
from workbench.transform import AnnotateSharding, Gradient, LegalizeOps, LowerDistIR, PropagateSharding

pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")


def function(body, **params):
    """Each parameter is given as its sizes and then its dtype."""
    head = ", ".join(f"{name}: R.Tensor({tuple(dims)}, {dtype!r})" for name, (*dims, dtype) in params.items())
    return wb.parse(f"@R.function\ndef main({head}):\n    n = T.int64()\n    return {body}")


def sharded(module, devices, **placements):
    return AnnotateSharding(wb.DeviceMesh((devices,), range(devices)), placements)(module)


def sent(module, **sizes):
    return [(each.kind, each.bytes) for each in wb.plan(module, sizes=sizes).collectives]


def executors(module):
    return wb.compile(module)["main"], wb.interpret(LowerDistIR()(module))["main"]


def test_a_mean_loss_sends_two_scalars():
    loss = function(
        "R.nn.nll_loss(p, y, w)", p=(2**19, 128256, "float32"), y=(2**19, "int32"), w=(128256, "float32")
    )
    assert sent(sharded(loss, 64, p="S[0]")) == [("all_reduce", 4)] * 2


def test_a_split_vocabulary_sends_no_table_and_no_logits():
    model = function(
        'R.nn.nll_loss(R.nn.log_softmax(R.astype(R.linear(R.take(table, ids, 0), table), "float32")), ids)',
        table=(128256, 4096, "bfloat16"),
        ids=(2**18, "int32"),
    )
    rows, statistic = 2**18 * 4096 * 2, 2**18 * 4
    assert sent(sharded(model, 8, table="S[0]")) == [
        ("all_reduce", n) for n in (rows, statistic, statistic, 4)
    ]


@pytest.mark.parametrize(("tokens", "gathered"), [(64, 64 * 4), (2**20, 1024 * 256 * 4)])
def test_a_fully_sharded_table_travels_only_if_the_tokens_are_larger(tokens, gathered):
    lookup = function("R.take(table, ids, 0)", table=(1024, 256, "float32"), ids=(tokens, "int32"))
    assert sent(sharded(lookup, 8, table="S[0]", ids="S[0]"))[0] == ("all_gather", gathered // 8)


def test_activations_are_gathered_where_that_sends_less():
    lookup = function("R.take(R.exp(x), ids, 0)", x=(64, 16, "float32"), ids=(128, "int32"))
    assert sent(sharded(lookup, 4, x="S[0]")) == [("all_gather", 16 * 16 * 4)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("R.argmax(x, 1)", [("all_reduce", 4 * 4), ("all_reduce", 4 * 8)]),
        ("R.topk(x, 5)", [("all_gather", 4 * 5 * 4)] * 2),
        ("R.strided_slice(x, [1], [-1], [2**62])", [("all_reduce", 4 * 4)]),
    ],
)
def test_sampling_leaves_the_logits_split(body, expected):
    assert sent(sharded(function(body, x=(4, 50257, "float32")), 8, x="S[1]")) == expected


def test_a_table_of_symbolic_size_is_read_as_a_whole_one_is():
    lookup = sharded(function("R.take(x, ids, 0)", x=("n", 2, "float32"), ids=(3, "int32")), 4, x="S[0]")
    x = np.array([[np.nan, 1], [np.inf, np.nan], [0.5, 2], [np.nan, np.inf], [3, -np.inf]], "float32")
    assert sent(lookup, n=5) == [("all_reduce", 24)]
    for main in executors(lookup):
        assert np.asarray(main(x, np.array([2, -1, -3], "int32"))).tobytes() == x[[2, 4, 2]].tobytes()
        for stray in (5, -6):  # the first of which names padding
            with pytest.raises(wb.WorkbenchError, match="out of range for an axis of size 5"):
                main(x, np.array([0, stray, 0], "int32"))


def test_a_loss_over_split_classes_ignores_and_checks_its_targets():
    plain = function("R.nn.nll_loss(R.nn.log_softmax(x), y)", x=(3, 50, "float32"), y=(3, "int32"))
    x, y = np.linspace(-3, 3, 150, dtype="float32").reshape(3, 50), np.array([49, -100, 20], "int32")
    x[:, :13] = -np.inf  # all that the first device has
    expected = jax.jit(jax.value_and_grad(lambda x: -jax.nn.log_softmax(x)[[0, 2], [49, 20]].mean()))(x)
    compiled, interpreted = executors(sharded(plain, 4, x="S[1]"))
    np.testing.assert_allclose(interpreted(x, y), expected[0], rtol=1e-6)
    jax.tree.map(
        lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6),
        jax.jit(jax.value_and_grad(compiled))(x, y),
        expected,
    )
    for stray in (50, -1):
        with pytest.raises(wb.WorkbenchError, match="not one of the 50 classes"):
            interpreted(x, np.array([0, stray, 0], "int32"))


def test_the_first_of_equal_maxima_wins_and_nan_beats_them():
    module = sharded(function("R.argmax(x, 1), R.topk(x, 2)[1]", x=(3, 37, "float32")), 3, x="S[1]")
    x = np.full((3, 37), -np.inf, "float32")
    x[1, [36, 14]], x[2, [0, 30, 20]] = 1, [np.inf, np.nan, np.nan]
    found = wb.interpret(LowerDistIR()(module))["main"](x)
    assert [each.tolist() for each in found] == [[0, 14, 20], [[0, 1], [14, 36], [20, 30]]]


CACHE = {"cache": (4, 6, 2, "float32"), "new": (4, 2, "float32"), "at": (4, "int64")}
ROWS = "R.scatter_nd(cache, R.stack(({}, at), -1), new)"


@pytest.mark.sliced(first=3, second=1)
@pytest.mark.parametrize(
    ("body", "placements", "kinds"),
    [
        (ROWS.format("R.arange(4)"), {"cache": "S[0]", "new": "S[0]", "at": "S[0]"}, []),
        (ROWS.format('R.const([0, 1, 2, 3], "int64")'), {"cache": "S[0]", "new": "S[0]"}, []),
        (ROWS.format('R.const([1, 0, 3, 2], "int64")'), {"cache": "S[0]"}, []),
        (ROWS.format('R.const([3, 1, 2, 0], "int64")'), {"cache": "S[0]", "new": "S[0]"}, ["all_gather"]),
        (ROWS.format("R.arange(4)"), {"cache": "S[1]"}, []),
        ("R.slice_scatter(cache, R.expand_dims(new, 1), 5, 6, 1, 1)", {"cache": "S[1]"}, []),
        (
            "R.index_put(cache, (R.reshape(R.arange(4), (4, 1)), R.expand_dims(at, 1), R.arange(2)), new)",
            {"cache": "S[0]", "new": "S[0]"},
            [],
        ),
    ],
)
def test_a_cache_is_written_where_it_is(body, placements, kinds):
    plain = function(body, **CACHE)
    module = sharded(plain, 4, **placements)
    args = (
        np.zeros((4, 6, 2), "float32"),
        np.arange(1, 9, dtype="float32").reshape(4, 2),
        np.array([5, 0, -1, 3]),
    )
    assert [kind for kind, _ in sent(module)] == kinds
    for main in executors(module):
        np.testing.assert_array_equal(main(*args), wb.interpret(plain)["main"](*args))
        if "at" in body.replace("scatter", ""):
            with pytest.raises(wb.WorkbenchError, match="out of range"):
                main(*args[:2], np.array([0, 6, 0, 0]))


@pytest.mark.parametrize(("reduction", "is_legalized"), [("update", False), ("update", True), ("add", False)])
def test_one_token_leaves_the_other_blocks_of_an_uneven_cache_alone(reduction, is_legalized):
    """Each block is a dynamic slice here, on which XLA has miscompiled a lone update that is dropped."""
    plain = function(
        f"R.scatter_nd(cache, at, new, {reduction!r})",
        cache=(6, 2, "float32"),
        at=(1, 1, "int32"),
        new=(1, 2, "float32"),
    )
    main = wb.compile(sharded(LegalizeOps()(plain) if is_legalized else plain, 4, cache="S[0]"))["main"]
    for at in range(6):
        args = np.arange(12, dtype="float32").reshape(6, 2), np.int32([[at]]), np.float32([[50, 60]])
        np.testing.assert_array_equal(main(*args), wb.interpret(plain)["main"](*args))


def test_the_search_writes_by_batch_with_nothing_sent():
    pinned = sharded(function(ROWS.format("R.arange(4)"), **CACHE), 4, cache="S[0]", new="S[0]", at="S[0]")
    assert sent(wb.auto_shard(pinned, 4)) == []


def test_a_write_by_batch_has_its_gradient_after_propagation():
    plain = function(f"R.sum(R.square({ROWS.format('R.arange(4)')}))", **CACHE)
    module = PropagateSharding()(sharded(plain, 2, cache="S[0]", new="S[0]"))
    args = np.ones((4, 6, 2), "float32"), np.arange(8, dtype="float32").reshape(4, 2), np.array([5, 0, -1, 3])
    found, wanted = (
        wb.interpret(Gradient("main", ["cache", "new"])(x))["main_adjoint"](*args) for x in (module, plain)
    )
    jax.tree.map(np.testing.assert_array_equal, found, wanted)
