"""A donated array's memory holds its successor, and nothing else is ever overwritten."""

import jax
import numpy as np
import pytest

import workbench as wb
from workbench.ir.arrays import aligned_copy
from workbench.runtime import partition

CACHE = 'R.Tensor((16, 8, 4), "float32")'
SIGNATURE = f"""at: R.Tensor((1, 1), "int32"), new: R.Tensor((1, 8, 4), "float32"), k: {CACHE}, v: {CACHE}"""
WRITES = "k1 = R.scatter_nd(k, at, new); v1 = R.scatter_nd(v, at, R.negative(new))"
BODIES = {
    "one program": f"{WRITES}; return (v1, k1)",
    "twice in two programs": """
        k0 = R.scatter_nd(k, at, R.exp(new))
        same = R.call_pure_packed("test.donation.same", new, sinfo_args=R.Tensor((1, 8, 4), "float32"))
        k1 = R.scatter_nd(k0, at, same)
        v1 = R.scatter_nd(v, at, R.negative(same))
        return (v1, k1)""",
    "in a branch and a callee": """
        if R.const(True):
            pair = Module.write(at, new, k, v)
        else:
            pair = (v, k)
        return pair""",
}
wb.register_func("test.donation.same", lambda x: x)
AT, NEW = np.int32([[3]]), np.ones((1, 8, 4), "float32")


def module(body):
    return wb.parse(f"""
@I.ir_module
class Module:
    @R.function(private=True)
    def write({SIGNATURE}):
        {WRITES}; return (v1, k1)
    @R.function
    def main({SIGNATURE}):
        {body.strip()}
""")


def compiled(body=BODIES["one program"], placement=None, donate=("k", "v")):
    given = module(body)
    if placement:
        given = wb.transform.AnnotateSharding(wb.DeviceMesh((2,), range(2)), {"[kv]": placement})(given)
    return wb.compile(given, results="jax", donate=donate)["main"]


def zeros():
    return np.zeros((16, 8, 4), "float32")


def caches(main):
    """In memory that XLA owns."""
    return [each + 0 for each in main.place(k=zeros(), v=zeros()).values()]


def addresses(array):
    return [shard.data.unsafe_buffer_pointer() for shard in array.addressable_shards]


def assert_written(v, k, *rows):
    expected = zeros()
    expected[list(rows)] = 1
    np.testing.assert_array_equal(np.array(k), expected)
    np.testing.assert_array_equal(np.array(v), -expected)


@pytest.mark.parametrize("placement", [None, "S[1]"])
@pytest.mark.parametrize("body", BODIES)
def test_each_cache_stays_in_its_own_memory(body, placement):
    main = compiled(BODIES[body], placement)
    k, v = first = caches(main)
    before = addresses(k), addresses(v)
    for row in (3, 5, 6):
        v, k = main(np.int32([[row]]), NEW, k, v)
        assert (addresses(k), addresses(v)) == before
    assert_written(v, k, 3, 5, 6)
    for run in (main, wb.interpret(module(BODIES[body]))["main"], compiled(donate=None)):
        with pytest.raises(wb.WorkbenchError, match="array for `v` was donated to an earlier call"):
            run(AT, NEW, k, first[1])
    assert not k.is_deleted()


def test_an_array_that_is_read_again_later_is_not_overwritten(monkeypatch):
    monkeypatch.setattr(partition, "MAX_SEGMENT_BINDINGS", 1)
    main = compiled(
        "old = (k,); k1 = R.scatter_nd(k, at, new); change = R.subtract(old[0], k1); return (change, k1)"
    )
    k, v = caches(main)
    assert_written(*main(AT, NEW, k, v), 3)
    assert k.is_deleted() and v.is_deleted()


@pytest.mark.parametrize("body", ["one program", "twice in two programs"])
def test_memory_that_numpy_can_see_is_never_written(body):
    main, mine = compiled(BODIES[body]), aligned_copy(zeros())
    for _ in range(2):  # the second call takes the fast path
        assert_written(*main(AT, NEW, mine, mine), 3)
    viewed = caches(main)[0]
    view = np.asarray(viewed)
    assert_written(*main(AT, NEW, jax.device_put(mine), viewed), 3)
    assert not mine.any() and not view.any() and viewed.is_deleted()


@pytest.mark.parametrize("placement", [None, "R"])
def test_one_array_may_be_given_for_two_parameters(placement):
    both, only_k = compiled(placement=placement), compiled(placement=placement, donate="k")
    shared = caches(both)[0]
    assert_written(*only_k(AT, NEW, shared, shared), 3)
    assert not np.array(shared).any()
    assert_written(*both(AT, NEW, shared, jax.device_put(shared, shared.sharding)), 3)
    assert shared.is_deleted()


@pytest.mark.parametrize("placement", [None, "S[1]"])
def test_a_bad_argument_or_position_loses_nothing(placement):
    main = compiled(placement=placement)
    k, v = caches(main)
    for row in (3, 5):
        with pytest.raises(wb.WorkbenchError, match="`new` is float64"):
            main(AT, NEW.astype("float64"), k, v)
        with pytest.raises(wb.WorkbenchError, match=r"out of (bounds|range)") as failure:
            main(np.int32([[16]]), NEW, k, v)
        assert "overwritten" not in str(failure.value)
        v, k = main(np.int32([[row]]), NEW, k, v)
    assert_written(v, k, 3, 5)


def test_a_late_failure_says_what_is_lost():
    main = compiled(f"""{WRITES}
        far = R.astype(R.matmul(R.flatten(new), R.flatten(new)), "int32")
        return (k1, R.take(v1, far, axis=0))""")
    k, v = caches(main)
    with pytest.raises(wb.WorkbenchError, match="already overwritten what was donated as `k`"):
        main(AT, NEW, k, v)
    assert not np.array(v).any()


def test_nothing_is_donated_inside_the_users_own_trace():
    main = compiled()
    k, v = caches(main)
    assert_written(*jax.jit(lambda new: main(AT, new, k, v))(NEW), 3)
    assert not k.is_deleted()


def test_the_function_may_say_what_it_overwrites():
    given = module(BODIES["one program"])
    given = given.with_functions({"main": given["main"].with_attr("donate", ["k", "bound by a pass"])})
    for donate, lost in ((None, [True, False]), ([], [False, False]), ("v*", [False, True])):
        main = wb.compile(given, donate=donate)["main"]
        arrays = caches(main)
        assert_written(*main(AT, NEW, *arrays), 3)
        assert [each.is_deleted() for each in arrays] == lost


@pytest.mark.parametrize("entry", [wb.compile, wb.plan])
@pytest.mark.parametrize(
    ("donate", "message"),
    [(["key"], "'key', which matches no tensor parameter of `main`. There are: at, new"), ([2], "by name")],
)
def test_what_names_no_parameter_is_refused(entry, donate, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        entry(module(BODIES["one program"]), donate=donate)
