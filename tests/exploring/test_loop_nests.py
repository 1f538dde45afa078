"""The elements that an iteration touches, against those that the reference executor really does."""

import random
from collections import defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from runtime.kernels.running import FULL_SWEEP, arguments
from runtime.kernels.test_schedules_by_tvm import CUDA, RULES, lowering_of, product, scheduled
from tvm import te
from tvm.s_tir.dlight import gpu

import workbench as wb
from workbench.exploring.kernels import LoopNest
from workbench.ir import kernel as ir
from workbench.runtime.kernels import reference
from workbench.runtime.kernels.inlining import with_inlined_kernels

N = 5


@cache
def positions_in(shape):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape)


def actual_accesses(kernel, monkeypatch):
    """Each access of the reference: its loops' values, its thread, the buffer, the elements, the kind."""
    found, owners = [], {}

    class Watched(reference._Thread):
        loops, target = (), None

        def _statement(self, statement):
            outer = self.loops
            is_new_loop = isinstance(statement, ir.For) and statement not in outer
            self.loops = (*outer, statement) if is_new_loop else outer
            self.target = statement.target if isinstance(statement, ir.Store) else None
            yield from super()._statement(statement)
            self.loops = outer

        def _position(self, load):
            position = super()._position(load)
            is_write = load is self.target
            self.target = None if is_write else self.target
            # By address, so that an alias counts for the buffer that it points into.
            data = self._data[load.buffer]
            owner, _ = owners.setdefault(data.ctypes.data, (load.buffer, data))
            flat = positions_in(self._values[load.buffer].shape)[position]
            at = {loop: self._values.get(loop.var) for loop in self.loops}
            found.append((at, self._index or {}, owner.name, np.ravel(flat).tolist(), is_write))
            return position

        def name(self, name, array, data):
            owners.setdefault(data.ctypes.data, (name, data))
            super().name(name, array, data)

    monkeypatch.setattr(reference, "_Thread", Watched)
    reference.run_reference(kernel, arguments(kernel, {"n": N}))
    return found


def belongs(nest, iteration, at, thread):
    """Whether an access is made by an iteration. A bound loop gives the index of a thread of its launch."""
    for name, value in iteration.items():
        loop = nest.loops[name]
        if not loop.thread:
            if at.get(loop.statement) != value:
                return False
            continue
        indices = [index for each, index in at.items() if each.thread == loop.thread]
        indices = [thread[loop.thread]] if loop.thread in thread else indices
        if loop.launch.statement not in at or any(index != value for index in indices):
            return False
    return True


def assert_as_executed(kernel, monkeypatch, *, only_parameters=False, has_branches_on_data=False):
    nest, choices = LoopNest(kernel, {"n": N}), random.Random(0)
    accesses = actual_accesses(kernel, monkeypatch)
    iterations = list(nest.units().values())
    for loop in choices.sample(list(nest.loops.values()), min(len(nest.loops), 8 if FULL_SWEEP else 3)):
        iteration = {}
        for each in loop.path:
            value = choices.choice(each.values[: 3 if each.thread else None])
            iteration = nest.choose(iteration, each.name, value)
        iterations.append(iteration)
    compared = {each.name for each in nest.buffers if each.is_parameter or not only_parameters}
    assert accesses
    for iteration in iterations:
        expected = defaultdict(set)
        for at, thread, name, flat, is_write in accesses:
            if name in compared and belongs(nest, iteration, at, thread):
                expected[name, is_write].update(flat)
        found = {}
        for name, footprint in nest.footprints(iteration).items():
            for is_write, elements in (False, footprint.reads), (True, footprint.writes):
                if name in compared and elements:
                    assert not footprint.is_out_of_bounds
                    found[name, is_write] = set(np.flatnonzero(elements.mask()).tolist())
                    assert len(elements) == len(found[name, is_write])
                    if not footprint.is_exact:  # so it is only a bound
                        assert has_branches_on_data
                        expected[name, is_write] |= found[name, is_write]
        assert found == expected, iteration


def legalised(call, **shapes):
    params = ", ".join(f'{name}: R.Tensor({shape}, "float32")' for name, shape in shapes.items())
    function = wb.parse(f"@R.function\ndef main({params}):\n    y = {call}\n    return y")
    module = wb.transform.LegalizeOps()(wb.IRModule({"main": function}))
    return next(each for each in module.functions.values() if isinstance(each, ir.PrimFunc))


LEGALISED = {
    "R.matmul(a, b)": {"a": (2, "n", 3), "b": (3, 4)},
    "R.nn.conv2d(x, w, strides=2, padding=1)": {"x": (1, 2, 5, 4), "w": (2, 2, 3, 3)},
    "R.nn.max_pool2d(x, pool_size=2, strides=2)": {"x": (1, 2, 5, 4)},
    "R.nn.softmax(x)": {"x": ("n", 4)},
    "R.reshape(x, (4, 6))": {"x": (2, 3, 4)},
    "R.concat((a, b), axis=1)": {"a": (2, 3), "b": (2, 4)},
    "R.permute_dims(x)": {"x": (2, 3, 4)},
    "R.tril(x)": {"x": (4, 4)},
    "R.sum(x)": {"x": (3, 4)},
}


@pytest.mark.parametrize("call", LEGALISED)
def test_a_legalised_operator(call, monkeypatch):
    assert_as_executed(legalised(call, **LEGALISED[call]), monkeypatch)


class SmallTiles(gpu.Matmul):
    """With dlight's own tiles, the reference would take many minutes."""

    def get_configs(self, target):
        tiles = {
            "block_size_x": 2,
            "block_size_y": 2,
            "micro_size_x": 2,
            "micro_size_y": 2,
            "micro_size_k": 4,
        }
        return replace(super().get_configs(target), **tiles)


@cache
def schedule_of(name):
    if name != "matmul":
        return scheduled(name)[1]
    with CUDA:
        return SmallTiles().apply(
            te.create_prim_func(product(4, 8, 8)[0]).with_attr("global_symbol", "main"), CUDA, False
        )


# The reference knows no tensor cores, and takes minutes for the cooperative fetches of a GEMV.
RUNNABLE = [name for name in RULES if "tensor cores" not in name and "gemv" not in name]
RUNNABLE = RUNNABLE if FULL_SWEEP else ["matmul"]


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_schedule_of_dlight(name, monkeypatch):
    assert_as_executed(
        wb.from_tvm(schedule_of(name).mod)["main"], monkeypatch, has_branches_on_data=name == "argmax"
    )


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_schedule_that_tvm_has_lowered(name, monkeypatch):
    # The reference cannot size a launch by a common subexpression that is bound inside it.
    stages = reversed(lowering_of(schedule_of(name).mod))
    module = with_inlined_kernels(wb.from_tvm(next(each for each in stages if "cse_v" not in each.script())))
    assert_as_executed(
        module["main"], monkeypatch, only_parameters=True, has_branches_on_data=name == "argmax"
    )


def test_tensor_cores_touch_their_tiles():
    fragment = 'F = T.sblock_alloc_buffer((16, 16), "float16", scope="wmma.matrix_a")'
    load = 'T.tvm_load_matrix_sync(F.data, 16, 16, 16, 0, A.access_ptr("r", offset=i * 16), 64, "row_major")'
    kernel = kernel_of(
        fragment, "for i in range(4):", f"    {load}", params='A: T.Buffer((32, 64), "float16")'
    )
    found = LoopNest(kernel).footprints({"i": 2})
    assert (found["A"].reads.bounds, len(found["F"].writes)) == ((range(16), range(32, 48)), 256)


def kernel_of(*lines, params='A: T.Buffer((8, 8), "float32"), B: T.Buffer((8,), "int32")'):
    return wb.parse(f"@T.prim_func\ndef main({params}):\n" + "".join(f"    {line}\n" for line in lines))


def test_a_triangle_and_a_window():
    kernel = kernel_of(
        "for i in range(4):",
        '    with T.sblock("tile"):',
        "        W = T.match_buffer(A[i + 4, 2:6], (4,))",
        "        for j in range(i):",
        "            W[j] = A[j, j]",
    )
    footprint = LoopNest(kernel).footprints()["A"]
    triangle = [[i + 4, j + 2] for i in range(4) for j in range(i)]
    assert np.argwhere(footprint.writes.mask()).tolist() == triangle
    assert str(footprint.reads) == "3 elements within [0:3, 0:3]"
    assert LoopNest(kernel).footprints({"i": 1, "j": 2}) == {}


@pytest.mark.parametrize(
    ("line", "reads"),
    [
        ("A[i, 0] = A[B[i], 3]", "[0:8, 3], 8 elements"),
        ("A[i, 0] = T.if_then_else(B[i] > 0, A[i, 3], A[i, 4])", "[2, 3:5], 2 elements"),
        ('T.call_extern("int32", "f", A.data)', "[0:8, 0:8], 64 elements"),
    ],
)
def test_what_depends_on_data_is_bounded(line, reads):
    footprint = LoopNest(kernel_of("for i in range(8):", f"    {line}")).footprints({"i": 2})["A"]
    assert (str(footprint.reads), footprint.is_exact) == (reads, False)


def test_an_access_out_of_bounds_is_reported():
    nest = LoopNest(kernel_of("for i in range(8):", "    B[i] = B[i + 1]"))
    assert [nest.footprints({"i": i})["B"].is_out_of_bounds for i in (6, 7)] == [False, True]


def test_a_huge_kernel_is_followed_one_axis_at_a_time():
    nest = LoopNest(legalised("R.matmul(a, b)", a=(50_000, 8192), b=(8192, 128_256)))
    reads = [len(each.reads) for each in nest.footprints().values()]
    assert reads == [50_000 * 8192, 8192 * 128_256, 50_000 * 128_256]
    with pytest.raises(wb.WorkbenchError, match="choose one of more loops"):
        LoopNest(legalised("R.reshape(x, (10_000, 30_000))", x=(30_000, 10_000))).footprints()


def test_pooling_keeps_every_element_in_sight():
    elements = LoopNest(kernel_of("for i in range(3):", "    A[i * 3, 7 - i] = 0")).footprints()["A"].writes
    edges = np.arange(0, 9, 2)
    assert (elements.pooled({0: edges, 1: edges}) == elements.mask().reshape(4, 2, 4, 2).any((1, 3))).all()
    assert (elements.pooled({1: np.arange(4, 8)}) == elements.mask().any(0)[4:7]).all()


@pytest.mark.parametrize(
    ("iteration", "complaint"),
    [
        ({"k": 0}, "no loop `k`, only i, i#2"),
        ({"i": 8}, "`i` runs from 0 to 7, so it is never 8"),
        ({"i": 0, "i#2": 0}, "`i#2` is not within `i`"),
    ],
)
def test_an_iteration_that_is_not_there(iteration, complaint):
    nest = LoopNest(kernel_of(*["for i in range(8):", "    B[i] = 0"] * 2))
    with pytest.raises(wb.WorkbenchError, match=complaint):
        nest.footprints(iteration)
