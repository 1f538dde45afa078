"""Splits pass through calls, branches and casts, and each placement can say where it came from."""

import textwrap

import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb
from workbench.analysis import nested_bindings
from workbench.transform import LowerDistIR, PropagateSharding

SQUARE = 'R.Tensor((4, 4), "float32")'


def parsed(functions):
    meshes = "R.device_mesh((2,), [0, 1]), R.device_mesh((2,), [2, 3])"
    text = textwrap.dedent(functions).replace("shard(", "R.dist.annotate_sharding(").replace("SQ", SQUARE)
    header = f'@I.ir_module\nclass Module:\n    I.module_global_infos({{"mesh": [{meshes}]}})\n'
    return wb.parse(header + textwrap.indent(text, "    "))


@pytest.fixture
def shard(apply_pass):
    """Propagates, and checks the numbers of the lowered program."""

    def apply(functions, *scalars):
        module, rng = parsed(functions), np.random.default_rng(0)
        count = len(module["main"].params) - len(scalars)
        args = *rng.normal(size=(count, 4, 4)).astype("float32"), *map(np.array, scalars)
        sharded = apply_pass(PropagateSharding(), module)
        found = wb.interpret(LowerDistIR()(sharded))["main"](*args)
        assert_same(found, wb.interpret(module)["main"](*args), 1e-4, 1e-5)
        return sharded

    return apply


def placements(function):
    return [str(param.struct_info.placement) for param in function.params]


def reasons(module):
    bindings = (b for function in module.relax_functions().values() for b in nested_bindings(function))
    return [b.origin.reason for b in bindings if "dist.redistribute" in repr(getattr(b.value, "op", ""))]


LINEAR = """
    @R.function(private=True)
    def linear(x: SQ, w: SQ) -> SQ:
        return x @ w
"""


def test_a_callee_is_copied_once_for_each_layout(shard):
    sharded = shard(f"""{LINEAR}
    @R.function
    def main(x: SQ, a: SQ, b: SQ, c: SQ):
        h = shard(Module.linear(x, a) * Module.linear(x, b), "mesh[0]", "S[1]")
        return Module.linear(h, c)
    """)
    assert placements(sharded["main"]) == ["R", "S[1]", "S[1]", "S[0]"]
    assert {name: placements(sharded[name]) for name in sharded if name != "main"} == {
        "linear": ["R", "S[1]"],
        "linear_1": ["S[1]", "S[0]"],
    }
    assert reasons(sharded) == []


def test_one_layer_serves_two_stages_that_only_the_weights_name(shard):
    sharded = shard(f"""{LINEAR}
    @R.function
    def main(x: SQ, a: SQ, b: SQ):
        h = Module.linear(x, shard(a, "mesh[0]", "R"))
        return Module.linear(h, shard(b, "mesh[1]", "R"))
    """)
    assert sharded["main"].ret_struct_info.mesh.device_ids == (2, 3)
    assert reasons(sharded) == ["R.matmul is on another mesh than `x`"]


def test_a_caller_that_is_not_sharded_keeps_its_callee(shard):
    sharded = shard(f"""{LINEAR}
    @R.function
    def plain(x: SQ):
        return Module.linear(x, x)

    @R.function
    def main(x: SQ, a: SQ):
        return Module.linear(shard(x, "mesh[0]", "S[0]"), a)
    """)
    assert "DTensor" not in sharded["plain"].script() + sharded["linear"].script()
    assert placements(sharded["linear_1"]) == ["S[0]", "R"]


def test_an_annotation_in_a_callee_reaches_its_caller(shard):
    sharded = shard("""
    @R.function(private=True)
    def inner(pair: R.Tuple(SQ, SQ)):
        return (shard(pair[0] + pair[1], "mesh[0]", "S[1]"), pair[0])

    @R.function
    def main(x: SQ, y: SQ):
        return Module.inner((R.permute_dims(x), y))[0]
    """)
    assert placements(sharded["main"]) == ["S[0]", "S[1]"]
    assert reasons(sharded) == []


def test_recursion_that_turns_a_tensor_shows_its_move(shard):
    text = """
    @R.function(private=True)
    def turn(x: SQ, n: R.Tensor((), "int64")) -> SQ:
        if n > R.const(0, "int64"):
            y = Module.turn(R.permute_dims(x), n - R.const(1, "int64"))
        else:
            y = x
        return y

    @R.function
    def main(x: SQ, n: R.Tensor((), "int64")):
        return Module.turn(shard(x, "mesh[0]", "S[0]"), n)
    """
    sharded = shard(text, 3)
    assert placements(sharded["turn"]) == ["S[0]", "R"]
    (reason,) = reasons(sharded)
    assert "the call of `turn`" in reason


@pytest.mark.parametrize("flag", [True, False])
def test_branches_agree_on_their_result(flag, shard):
    text = """
    @R.function
    def main(x: SQ, y: SQ, flag: R.Tensor((), "bool")):
        rows = shard(x, "mesh[0]", "S[0]")
        if flag:
            z = R.exp(rows)
        else:
            z = R.permute_dims(rows)
        return z + y
    """
    sharded = shard(text, flag)
    assert placements(sharded["main"]) == ["S[0]", "S[0]", "R"]
    assert len(reasons(sharded)) == 1


def test_local_functions_and_casts_pass_splits(shard):
    sharded = shard("""
    @R.function
    def main(x: SQ, scale: SQ):
        n = T.int64()

        @R.function
        def scaled(t: SQ) -> SQ:
            return t * scale

        cast = R.match_cast(R.exp(scaled(x)), R.Tensor((n, 4), "float32"))
        return shard(cast, "mesh[0]", "S[0]")
    """)
    assert placements(sharded["main"]) == ["S[0]", "S[0]"]
    assert reasons(sharded) == []


def test_a_vague_return_type_gathers_nothing(shard):
    sharded = shard("""
    @R.function
    def main(x: SQ) -> R.Tensor:
        return R.exp(shard(x, "mesh[0]", "S[0]"))
    """)
    assert str(sharded["main"].ret_struct_info.placement) == "S[0]"


def test_a_symbolic_major_size_sends_only_where_it_does_not_divide():
    for size, is_sent in (('"n"', [True, False]), ('"2 * n"', [False, False])):
        module = parsed(f"""
        @R.function
        def main(s: R.Shape(["n"]), x: R.Tensor(({size}, 3), "float32")):
            return R.flatten(shard(x, "mesh[0]", "S[0]"))
        """)
        assert not reasons(PropagateSharding()(module))
        assert [wb.plan(module, sizes={"n": n}).bytes_sent > 0 for n in (3, 4)] == is_sent


CONFLICT = """
    @R.function
    def main(x: SQ, w: SQ, y: SQ, unused: SQ):
        h = x @ w
        g = R.nn.gelu(h)
        columns = shard(g, "mesh[0]", "S[1]")
        rows = shard(y, "mesh[0]", "S[0]")
        return columns + rows
"""


def test_a_placement_names_its_annotation_and_the_way_it_came():
    for module in (parsed(CONFLICT), PropagateSharding()(parsed(CONFLICT))):
        (cause,) = wb.why_sharded(module, "w").axes
        assert (cause.dim, cause.annotation, cause.chain) == (1, "columns", ("columns", "g", "h", "w"))
        assert "columns = " in cause.location.text
        assert wb.why_sharded(module, "y").axes[0].chain == ("rows", "y")
        assert "no split reached it" in repr(wb.why_sharded(module, "unused"))


def test_a_conflict_names_the_operator_and_both_annotations():
    sharded = PropagateSharding()(parsed(CONFLICT))
    (reason,) = reasons(sharded)
    assert all(part in reason for part in ("R.add", "annotation `rows`", "annotation `columns`"))
    assert wb.why_sharded(sharded, "rows_moved").axes[0].annotation == "columns"


def test_what_cannot_be_explained_is_an_error():
    sharded = PropagateSharding()(parsed(CONFLICT))
    with pytest.raises(wb.WorkbenchError, match="Did you mean `rows`"):
        wb.why_sharded(sharded, "row")
    with pytest.raises(wb.WorkbenchError, match="no Relax function `other`"):
        wb.why_sharded(sharded, "x", "other")
    with pytest.raises(wb.WorkbenchError, match="no record"):
        wb.why_sharded(wb.parse(sharded.script()), "x")


def test_a_tensor_of_unknown_rank_is_split_after_its_cast():
    module = wb.parse("""
@R.function
def main(x: R.Tensor((2, 4), "float32"), w: R.Tensor((4, 3), "float32")):
    vague = R.match_cast(x, R.Tensor(dtype="float32"))
    known = R.match_cast(R.exp(vague), R.Tensor((2, 4), "float32"))
    return R.matmul(known, w)
""")
    lowered = LowerDistIR()(
        wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"w": "S[0]"})(module)
    )
    assert (wb.interpret(lowered)["main"](np.zeros((2, 4), "float32"), np.ones((4, 3), "float32")) == 4).all()


def test_a_later_product_does_not_split_the_axis_of_a_norm():
    module = parsed("""
    @R.function
    def main(x: SQ, w: SQ):
        return R.nn.softmax(x) @ shard(w, "mesh[0]", "S[0]")
    """)
    assert [each.kind for each in wb.plan(module).collectives] == ["all_reduce"]
