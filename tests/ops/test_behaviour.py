"""What a table of cases cannot say: symbolic scalars, patterns, placements and failing runs."""

import itertools
import re
from dataclasses import replace

import numpy as np
import pytest
from ops.harness import Case, case, data, given
from ops.results import run

import workbench as wb
from workbench import ir
from workbench.ops.layout_transform import IndexMap
from workbench.script import relax as R
from workbench.script.parser import parse
from workbench.symbolic import Symbol, evaluate

n, m = Symbol("n"), Symbol("m")


def tensor(*dims: object) -> ir.Var:
    return ir.Var("x", ir.TensorStructInfo(dims, "float32"))


def spread(placement: str, mesh: tuple[int, ...], *dims: object) -> ir.Var:
    devices = wb.DeviceMesh(mesh, list(range(int(np.prod(mesh)))))
    return ir.Var("x", ir.DTensorStructInfo(tensor(*dims).struct_info, devices, placement))


def test_a_symbolic_slice_is_as_long_as_pythons() -> None:
    bounds = [-(2**63) + 1, -5, -1, 0, 2, 2**63 - 1, n, n - 2, m, m - n, -m - 1]
    for begin, end, step in itertools.product(bounds, bounds, [1, 3, -1, -2]):
        # The operand does not show `m` to be a size, so it may be negative.
        (length,) = R.strided_slice(tensor(n), [0], [begin], [end], [step]).struct_info.dims
        for sizes in itertools.product([0, 1, 6], [-7, -2, 0, 3, 8]):
            values = dict(zip((n, m), sizes, strict=True))
            expected = range(values[n])[evaluate(begin, values) : evaluate(end, values) : step]
            assert evaluate(length, values) == len(expected), (begin, end, step, values)


@pytest.mark.parametrize("executor", ["interpret", "compile"])
@pytest.mark.parametrize("stop", [-9, -2, 3])
def test_a_scalar_parameter_can_be_a_negative_bound(executor: str, stop: int) -> None:
    module = parse("""
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((8,), "float32"), k: T.int64):
        once = R.strided_slice(x, [0], [0], [k])
        twice = R.strided_slice(once, [0], [0], [k])
        return twice
""")
    x = np.arange(8, dtype=np.float32)
    np.testing.assert_array_equal(getattr(wb, executor)(module)["main"](x, stop), x[:stop][:stop])


@pytest.mark.parametrize("rank", [2, -1])
def test_a_shape_variable_that_every_operand_has_is_kept(rank: int) -> None:
    shape = ir.Var("shape", ir.ShapeStructInfo(ndim=rank))
    x = ir.Var("x", ir.TensorStructInfo(shape, "float32"))
    for call in (R.add(x, x), R.where(R.less(x, x), x, x), R.exp(x), R.astype(x, "int32")):
        assert call.struct_info.shape is shape


@pytest.mark.parametrize(
    ("call", "dims"),
    [
        (lambda: R.strided_slice(tensor(n + 1), [0], [1], [2**63 - 1]), (n,)),
        (lambda: R.strided_slice(tensor(n + m), [0], [m], [n + m]), (n,)),
        (lambda: R.strided_slice(tensor(1024), [0], [0], [n], assume_inbound=True), (n,)),
        (lambda: R.split(tensor(n * 2), 2)[1], (n,)),
        (lambda: R.arange(m, m + n), (n,)),
        (lambda: R.arange(n, 0, -1), (n,)),
        (lambda: R.eye(n), (n, n)),
        (lambda: R.reshape(tensor(n, 4, 6), (0, -1, 3)), (n, 8, 3)),
        (lambda: R.reshape(tensor(n, m * 4), (-1, m)), (n * 4, m)),
        (lambda: R.linear(tensor(n, 4), tensor(6, 4), tensor(6)), (n, 6)),
    ],
)
def test_symbolic_sizes_come_out_in_their_simplest_form(call, dims) -> None:
    assert call().struct_info.dims == dims


def test_a_reshape_pattern_follows_its_operand_to_new_sizes() -> None:
    call = R.reshape(tensor(2, 6), (0, -1, 2))
    replayed = replace(call, args=(tensor(5, 8), call.args[1]))
    assert (call.struct_info.dims, replayed.struct_info.dims) == ((2, 3, 2), (5, 4, 2))


@pytest.mark.parametrize(
    ("call", "says"),
    [
        (
            lambda: R.reshape(ir.Var("x", ir.TensorStructInfo(ndim=2)), (-1,)),
            "Name them first with R.match_cast",
        ),
        (lambda: R.add(n, 1.5), "is a scalar of"),
        (lambda: R.einsum([tensor(2)], "i->j"), "`j` must be in an operand"),  # this one crashes TVM
        (lambda: R.strided_slice(tensor(4), [0], [0.5], [2]), "must be an integer, not 0.5"),
        (lambda: R.strided_slice(tensor(4), [n], [0], [2]), "the axes must be constants"),
        (lambda: R.unique(tensor(4), return_index=n), "must be constants"),
        (lambda: R.arange(0, np.inf), "must be finite"),
        (lambda: R.eye(2, 2.5), "must be an integer"),
        (lambda: R.layout_transform(tensor(2, 3), lambda i, j: (i * n + j,)), "its own parameters, not `n`"),
        (lambda: R.layout_transform(tensor(2), lambda *indices: indices), "cannot take *args"),
    ],
)
def test_a_call_with_no_meaning_is_refused(call, says: str) -> None:
    with pytest.raises(wb.WorkbenchError, match=re.escape(says)):
        _ = call().struct_info


@pytest.mark.parametrize(
    ("before", "after", "devices", "placement", "expected"),
    [
        ((n, 768), (n, 12, 64), 4, "S[1]", "S[1]"),
        ((n, 768), (n, 12, 64), 8, "S[1]", "R"),
        ((1, n, 12, 64), (n, 768), 2, "S[2]", "S[1]"),
        ((1, n, 12, 64), (n, 768), 2, "S[3]", "R"),
        ((n * 4, 6), (n, 4, 6), 2, "S[0]", "S[0]"),
        ((n, 4, 6), (m, 6), 2, "S[2]", "S[1]"),
    ],
)
def test_a_reshape_passes_a_split_of_a_major_part(before, after, devices, placement, expected) -> None:
    result = R.reshape(spread(placement, (devices,), *before), after).struct_info
    assert result.placement == ir.Placement(expected)


def test_index_maps_are_equal_up_to_renaming() -> None:
    tiled = IndexMap.of(lambda i, j: (j // 4, i, j % 4))
    assert {tiled} == {IndexMap.of(lambda row, column: (column // 4, row, column % 4))}
    assert tiled != IndexMap.of(lambda j, i: (j // 4, i, j % 4))


@pytest.mark.parametrize("executor", ["interpret", "compile"])
@pytest.mark.parametrize(
    ("failing", "says"),
    [
        (case("take", data(3), given([3], "int64")), "out of range for an axis of size 3"),
        (case("take", data(3), given([2**64 - 1], "uint64")), "out of range"),
        (case("take", data(0), given([0], "int64"), mode="clip"), "out of range for an axis of size 0"),
        (case("gather_elements", data(3), given([-4], "int32")), "out of range"),
        (case("gather_nd", data(2, 3), given([[1, 3]], "int64")), "out of range"),
        (case("scatter_nd", data(3), given([[3]], "int64"), data(1)), "out of range"),
        (case("index_put", data(3), [given([3], "int64")], data(1)), "out of range"),
        (case("power", given(2, "int32"), given(-1, "int32")), "negative power"),
        (case("bitwise_and", data(2), data(2)), "only integers and bools have bits"),
        (case("median", data(0)), "no median"),
        (case("tensor_to_shape", given([2, -1], "int64")), "cannot be negative"),
        (case("dynamic_strided_slice", data(3), *[given([0], "int64")] * 3), "stride cannot be zero"),
        (case("layout_transform", data(2, 2), lambda i, j: (i + j,)), "two elements to one position"),
    ],
    ids=lambda value: getattr(value, "operator", ""),
)
def test_a_run_with_no_meaning_fails(failing: Case, says: str, executor: str) -> None:
    failing = failing.typed()
    with pytest.raises(wb.WorkbenchError, match=re.escape(says)):
        run(getattr(wb, executor), [failing], failing.draw())
