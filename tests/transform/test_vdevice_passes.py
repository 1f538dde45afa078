import random

import numpy as np
import pytest
import tvm
from corpus_cases import SUPPORTED
from function_programs import SEEDS, X, Y, assert_computes, module_of
from tvm_oracle import after_tvm, to_tvm

import workbench as wb
from workbench.transform import LowerRuntimeBuiltin, RealizeVDevice, UpdateVDevice


def with_vdevices(functions):
    infos = """
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("llvm", 1), I.vdevice("cuda")]})"""
    for index, shorthand in enumerate(("FIRST", "SECOND")):
        functions = functions.replace(shorthand, f'R.Tensor((2,), "float32", "llvm:{index}")')
    return module_of(infos + functions)


AS_IN_TVM = {
    "a hint reaches back to the parameters": """
    @R.function
    def main(x: PAIR, y: PAIR, z: PAIR, k: PAIR) -> PAIR:
        with R.dataflow():
            a = R.hint_on_device(x + y, R.device(1, 0))
            b = R.to_vdevice(a, "llvm:1") + z
            c = b * R.to_vdevice(k, "llvm:1") + R.const(1.0)
            R.output(c)
        return c""",
    "the result's annotation": """
    @R.function
    def main(x: PAIR, y: PAIR) -> SECOND:
        a = x + y
        b = a
        return b""",
    "a binding's annotation": """
    @R.function
    def main(x: PAIR, y: PAIR):
        a: SECOND = x + y
        return a""",
    "another parameter": """
    @R.function
    def main(x: PAIR, y: SECOND):
        return R.call_dps_packed("f", (x + y,), PAIR)""",
    "tuples": """
    @R.function
    def main(x: PAIR, y: PAIR, z: PAIR):
        a = R.hint_on_device(R.concat((x, y)), R.device(2, 0))
        return R.zeros((2,), "float32") + R.split(a, 2)[0] * z""",
    "casts and branches": """
    @R.function
    def main(x: PAIR, y: PAIR, c: FLAG):
        a = R.match_cast(x, PAIR)
        if c:
            r = a + a
        else:
            r = y
        return R.hint_on_device(r, R.device(1, 1))""",
    "two hints on one value": """
    @R.function
    def main(x: PAIR):
        return (R.hint_on_device(x, R.device(1, 1)), R.hint_on_device(x, R.device(1, 0)))""",
    "a call": """
    @R.function
    def add(x: PAIR, y: PAIR):
        return x + y
    @R.function
    def main(x: PAIR, y: PAIR):
        return R.hint_on_device(Module.add(x, y), R.device(1, 1))""",
}


@pytest.mark.parametrize("name", AS_IN_TVM)
def test_realizing_equals_tvms(name):
    module = with_vdevices(AS_IN_TVM[name])
    wb.assert_structural_equal(RealizeVDevice()(module), after_tvm(module, "RealizeVDevice"))


@pytest.mark.parametrize("name", AS_IN_TVM)
def test_realizing_leaves_no_hint_and_nothing_for_a_second_run(name, apply_pass):
    assert "hint_on_device" not in apply_pass(RealizeVDevice(), with_vdevices(AS_IN_TVM[name])).script()


def test_what_follows_a_hint_moves_with_it(apply_pass):
    module = with_vdevices("""
    @R.function
    def main(x: FIRST, y: PAIR):
        return R.sin(R.hint_on_device(x, R.device(1, 1))) * y""")
    realized = apply_pass(RealizeVDevice(), module)
    assert [param.struct_info.vdevice.vdevice_id for param in realized["main"].params] == [0, 1]
    assert_computes(realized, (X, Y), np.sin(X) * Y)


def test_a_parameter_that_meets_two_devices_stays_unplaced():
    module = with_vdevices("""
    @R.function
    def main(x: PAIR, y: FIRST, z: SECOND):
        return (x + y, x + z)""")
    assert RealizeVDevice()(module)["main"] is module["main"]


def test_an_argument_is_copied_to_where_its_callee_was_placed(apply_pass):
    module = with_vdevices("""
    @R.function
    def square(x: PAIR):
        a = R.hint_on_device(x, R.device(1, 1))
        return a * a
    @R.function
    def main(x: FIRST, y: PAIR):
        return Module.square(x) + y""")
    realized = apply_pass(RealizeVDevice(), module)
    assert [param.struct_info.vdevice.vdevice_id for param in realized["main"].params] == [0, 1]
    assert_computes(realized, (X, Y), X * X + Y)


def test_a_hint_needs_a_vdevice():
    module = with_vdevices(AS_IN_TVM["tuples"].replace("R.device(2, 0)", "R.device(2, 5)"))
    with pytest.raises(wb.WorkbenchError, match=r"RealizeVDevice, at `a`.*index=5.*no such vdevice"):
        RealizeVDevice()(module)


def test_realizing_the_corpus(apply_pass):
    for case in SUPPORTED:
        module = wb.parse(case.text())
        if "vdevice" in case.text():
            realized = apply_pass(RealizeVDevice(), module)
            wb.assert_structural_equal(realized, after_tvm(module, "RealizeVDevice"))
            case.check(wb.interpret(realized))
        else:
            assert dict(RealizeVDevice()(module).functions) == dict(module.functions)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_chain_of_random_hints(seed, apply_pass):
    rng, lines, expected = random.Random(seed), [], X
    for step in range(6):
        lines.append(f"x = R.sin(x) + p{step}")
        expected = np.sin(expected) + Y
        if rng.random() < 0.5:
            lines.append(f"x = R.hint_on_device(x, R.device(1, {rng.randrange(2)}))")
    params = ", ".join(f"p{step}: PAIR" for step in range(6))
    body = "".join(f"\n        {line}" for line in [*lines, "return x"])
    module = with_vdevices(f"\n    @R.function\n    def main(x: PAIR, {params}):{body}")
    realized = apply_pass(RealizeVDevice(), module)
    wb.assert_structural_equal(realized, after_tvm(module, "RealizeVDevice"))
    assert_computes(realized, (X, *[Y] * 6), expected)


@pytest.mark.parametrize("index", [0, 1, 2])
def test_updating_equals_tvms(index, apply_pass):
    module = with_vdevices("""
    @R.function
    def square(x: SECOND) -> SECOND:
        return x * x
    @R.function
    def sine(x: FIRST):
        return R.sin(x)
    @R.function
    def main(y: SECOND):
        with R.dataflow():
            b = Module.square(y) + y
            R.output(b)
        return b""")
    theirs = tvm.relax.transform.UpdateVDevice(tvm.relax.VDevice("llvm", 3), index)
    ours = apply_pass(UpdateVDevice(wb.VDevice("llvm", 3), index), module)
    wb.assert_structural_equal(ours, after_tvm(module, theirs))


TWINS = """
    I.module_global_infos({"vdevice": [I.vdevice("llvm"), I.vdevice("llvm")]})

    @R.function
    def main(x: R.Tensor((2,), "float32", "llvm:0"), y: R.Tensor((2,), "float32", "llvm:1")):
        with R.dataflow():
            a = R.exp(x)
            b = R.exp(y)
            R.output(a, b)
        return (a, b)"""


def reloaded(module, folder):
    wb.save(module, folder / "twins.rwb")
    return wb.load(folder / "twins.rwb")


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize(
    "carried",
    [
        lambda module, _: module,
        lambda module, _: wb.parse(module.script()),
        lambda module, _: UpdateVDevice(wb.VDevice("llvm"), 1)(module),
        reloaded,
    ],
)
def test_of_two_equal_vdevices_only_the_indexed_one_moves(index, carried, tmp_path):
    module = carried(module_of(TWINS), tmp_path)
    ours = UpdateVDevice(wb.VDevice("llvm", 3), index)(module)
    theirs = tvm.relax.transform.UpdateVDevice(tvm.relax.VDevice("llvm", 3), index)(to_tvm(module))
    expected = [param.ty.vdevice.vdevice_id for param in theirs["main"].params]
    assert expected == [3 * (index == 0), 3 * (index == 1)]
    assert [entry.vdevice_id for entry in ours.global_infos["vdevice"]] == expected
    assert [param.struct_info.vdevice.vdevice_id for param in ours["main"].params] == expected
    assert [field.vdevice.vdevice_id for field in ours["main"].ret_struct_info.fields] == expected


def moving_to(target):
    return module_of(f"""
    I.module_global_infos({{"vdevice": [I.vdevice({target!r}, 1)]}})

    @R.function
    def main(x: PAIR):
        return R.to_vdevice(x, "vdevice:0")""")


# Given no architecture, TVM would look for a GPU.
TARGETS = [
    *sorted(set(tvm.target.Target.list_kinds()) - {"cuda", "nvptx", "rocm"}),
    {"kind": "nvptx", "mcpu": "sm_80"},
    {"kind": "rocm", "mcpu": "gfx90a"},
    {"kind": "llvm", "target_device_type": 4},
    "nvidia/nvidia-a100",
    {"tag": "qcom/hexagon-v68"},
]


@pytest.mark.parametrize("target", TARGETS, ids=str)
def test_a_copy_names_the_device_type_that_tvm_does(target):
    module = moving_to(target)
    expected = tvm.target.Target(target)
    assert dict(to_tvm(module).global_infos["vdevice"][0].target.attrs).keys() == dict(expected.attrs).keys()
    wb.assert_structural_equal(wb.parse(module.script()), module)
    assert (
        f'to_device", x, {expected.get_target_device_type()}, 1, ' in LowerRuntimeBuiltin()(module).script()
    )


def test_every_tag_has_the_kind_that_tvm_gives_it():
    tags = tvm.target.list_tags()
    assert {tag: wb.VDevice(tag).target.kind for tag in tags} == {tag: tags[tag].kind.name for tag in tags}
    assert len({wb.VDevice(tag) for tag in tags}) == len(tags)
    with pytest.raises(wb.WorkbenchError, match="starts with none of nvidia/"):
        wb.VDevice("acme/rocket")
