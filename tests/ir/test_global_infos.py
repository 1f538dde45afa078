import pytest

import workbench as wb
from workbench.script import ir as I, relax as R


def test_the_two_forms_of_a_mesh_are_one():
    listed, spanned = wb.DeviceMesh((2, 2), [4, 5, 6, 7]), wb.DeviceMesh((2, 2), I.Range(4, 8))
    assert listed == spanned and hash(listed) == hash(spanned)
    assert wb.structural_equal(listed, spanned) and wb.structural_hash(listed) == wb.structural_hash(spanned)
    assert listed != wb.DeviceMesh((2, 2), [4, 6, 5, 7])
    assert listed != wb.DeviceMesh((4,), range(4, 8))


@pytest.mark.parametrize(
    ("shape", "ids", "complaint"),
    [
        ((2, 2), range(3), "needs 4 device ids, but 3"),
        ((2,), [0, 1, 2], "needs 2 device ids, but 3"),
        ((3,), [0, 1, 1], "device 1 is repeated"),
        ((2,), [0, -1], "negative"),
        ((0,), [], "positive size"),
        ((2,), "01", "integers"),
        ((10**9,), range(10**9), "past the limit"),
    ],
)
def test_bad_meshes(shape, ids, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.DeviceMesh(shape, ids)


@pytest.mark.parametrize("kind", ["llvm", "c", "cuda", "rocm", "metal", "vulkan", "opencl", "webgpu"])
def test_a_target_equals_what_tvm_expands_it_to(kind):
    import tvm

    expanded = tvm.target.Target(kind).export()
    assert wb.VDevice(kind) == wb.VDevice(
        {key: list(v) if key == "keys" else v for key, v in expanded.items()}
    )


def test_what_tells_vdevices_apart():
    assert wb.VDevice("cuda -arch=sm_80") == wb.VDevice({"kind": "cuda", "arch": "sm_80"})
    different = [
        wb.VDevice("cuda"),
        wb.VDevice("cuda -arch=sm_80"),
        wb.VDevice("cuda", 1),
        wb.VDevice("cuda", 0, "shared"),
    ]
    assert len(set(different)) == 4


def test_placements():
    assert wb.Placement(" S[ 1 ],R").dims == (1, None)
    mesh = wb.DeviceMesh((2, 2), range(4))
    for placement, complaint in [
        ("S[0]", "each axis"),
        ("S[2], R", "splits dimension 2"),
        ("S0, R", "as in"),
    ]:
        with pytest.raises(wb.WorkbenchError, match=complaint):
            R.DTensor((4, 4), "float32", mesh, placement)
