"""The workspace in a script, where blocks append and `key=` stands for a cell."""

import random
import traceback
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from workbench.script import ir as I, relax as R, tir as T

X = np.linspace(-1, 1, 8, dtype="float32").reshape(2, 4)


def run(module, *args):
    wb.check_well_formed(module)
    return wb.interpret(module)["main"](*args or [X])


def names(module):
    return [binding.var.name for binding in module["main"].body.bindings]


@pytest.fixture
def ws():
    return wb.Workspace()


def start(ws, shape=(2, 4)):
    with ws.function("main", key="params"):
        x = R.arg("x", R.Tensor(shape, "float32"))
    return x


def test_a_later_block_carries_on_even_after_a_return(ws):
    x = start(ws)
    with ws.function("main"):
        hidden = R.emit(R.exp(x))
        R.func_ret_value(hidden)
    first = ws.module
    with ws.function("main"):
        R.func_ret_value(hidden * x)
    np.testing.assert_allclose(run(first), np.exp(X))
    np.testing.assert_allclose(run(ws.module), np.exp(X) * X)


def test_a_half_built_function_shows_and_runs_up_to_a_value(ws):
    x = start(ws)
    with ws.function("main"), R.dataflow():
        inner = R.exp(x)
        later = R.tanh(inner)
    assert "later" in ws.module.script()
    assert names(ws.upto(inner)) == ["inner"]
    np.testing.assert_allclose(run(ws.upto(inner)), np.exp(X))
    np.testing.assert_allclose(run(ws.upto(x, later))[1], np.tanh(np.exp(X)))
    with pytest.raises(wb.WorkbenchError, match="returns nothing yet"):
        run(ws.module)


def test_bindings_take_their_python_names(ws):
    def layer(value):
        scaled = value * value
        return scaled + value

    x = start(ws)
    with ws.function("main"):
        h = layer(x)
        h = layer(h)
        left, right = R.split(h, 2, axis=1)
        total = R.emit(left - right)
        R.func_ret_value(total)
    assert names(ws.module) == ["scaled", "h", "scaled_1", "h_1", "gv", "left", "right", "total"]


def test_an_expression_used_twice_is_bound_once(ws):
    outside = R.exp(R.const(X))
    x = start(ws)
    with ws.function("main"):
        square = x @ R.permute_dims(x)
        R.func_ret_value((square / square, outside + outside, R.emit(outside)))
    assert ws.module.script().count("R.matmul") == ws.module.script().count("R.exp") == 1


def test_running_a_block_again_replays_the_later_ones(ws):
    x = start(ws)
    with ws.function("main", key="activation"):
        hidden = R.exp(x)
    with ws.function("main"):
        out = R.reshape(hidden + x, (-1, 2))
        R.func_ret_value(out)
    with ws.function("main", key="activation"):
        hidden = R.tanh(x)
    assert "R.exp" not in ws.module.script()
    start(ws, (6, 4))
    assert out.struct_info.shape == (12, 2)
    assert not ws.stale
    wide = np.tile(X, (3, 1))
    np.testing.assert_allclose(run(ws.upto(out), wide), (np.tanh(wide) + wide).reshape(-1, 2))


def test_a_block_that_rebinds_its_own_input_can_run_again(ws):
    h = start(ws)
    with ws.function("main", key="first"):
        h = R.exp(h)
    for activation in (R.sin, R.cos, R.tanh):
        with ws.function("main", key="second"):
            h = activation(h)
        if activation is R.sin:
            with ws.function("main", key="third"):
                h = -h
                R.func_ret_value(h)
    np.testing.assert_allclose(run(ws.module), -np.tanh(np.exp(X)))


def test_later_blocks_follow_a_name_through_a_longer_loop(ws):
    x = start(ws)
    for depth in (2, 4):
        with ws.function("main", key="layers"):
            h = x
            for _ in range(depth):
                h = h + x
        if depth == 2:
            with ws.function("main"):
                R.func_ret_value(h)
    np.testing.assert_allclose(run(ws.module), X * 5, rtol=1e-6)


def test_values_in_containers_and_objects_are_followed(ws):
    x, model = start(ws), SimpleNamespace()
    for op in (R.exp, R.tanh):
        with ws.function("main", key="parts"):
            parts = {"all": [op(x), op(-x)]}
            model.out = op(x + x)
        if op is R.exp:
            with ws.function("main"):
                R.func_ret_value(parts["all"][1] + model.out)
    np.testing.assert_allclose(run(ws.module), np.tanh(-X) + np.tanh(2 * X), rtol=1e-6)


def test_a_block_that_no_longer_checks_is_stale_until_it_does(ws):
    x = start(ws)
    with ws.function("main"):
        R.func_ret_value(x)
    with ws.function("main", key="product"):
        y = x @ R.const(np.ones((4, 3), "float32"))
    with ws.function("main", key="result"):
        R.func_ret_value(y)
    with pytest.warns(wb.StaleWarning, match="product"):
        start(ws, (2, 5))
    assert [cell.key for cell in ws.stale] == ["product", "result"]
    assert "dimension 1 of `x` is 5" in ws.stale[0].reason
    with pytest.raises(wb.WorkbenchError, match="stale"):
        run(ws.module, np.ones((2, 5), "float32"))
    with pytest.raises(wb.WorkbenchError, match="stale"):
        ws.upto(y)
    start(ws)
    assert not ws.stale
    assert run(ws.module).shape == (2, 3)


def test_a_block_that_read_a_changed_size_is_stale(ws):
    x = start(ws)
    with ws.function("main", key="mean"):
        R.func_ret_value(R.sum(x, axis=0) / R.const(x.struct_info.shape[0], "float32"))
    start(ws)
    assert not ws.stale
    with pytest.warns(wb.StaleWarning):
        start(ws, (3, 4))
    assert "read the struct info of `x`" in ws.stale[0].reason


def test_unpacking_a_tuple_reads_no_size(ws):
    x = start(ws)
    with ws.function("main"):
        _, right = R.split(x, 2, axis=1)
    start(ws, (5, 6))
    assert right.struct_info.shape == (5, 3)


def test_remove_and_undo(ws):
    x = start(ws)
    with ws.function("main", key="step"):
        y = R.exp(x)
    first = ws.module
    with ws.function("main", key="step"):
        y = R.sin(x)
    ws.remove("step")
    assert names(ws.module) == []
    with pytest.raises(wb.WorkbenchError, match="removed"):
        ws.upto(y)
    ws.undo()
    ws.undo()
    wb.assert_structural_equal(ws.module, first)
    np.testing.assert_allclose(run(ws.upto(y)), np.exp(X))
    ws.undo()
    ws.undo()
    with pytest.raises(wb.WorkbenchError, match="nothing to undo"):
        ws.undo()


@pytest.mark.parametrize("key", [None, "step"])
@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_block_that_raises_changes_nothing(ws, key, error):
    x = start(ws)
    with ws.function("main", key="step"):
        y = R.exp(x)
    before = ws.module.script()
    with pytest.raises(error), ws.function("main", key=key), R.dataflow():
        R.arg("extra", R.Tensor((1,), "float32"))
        I.module_set_attr("half", "done")
        lost = R.sin(x)
        raise error
    assert ws.module.script() == before
    with ws.function("main"):
        R.func_ret_value(y)
    np.testing.assert_allclose(run(ws.module), np.exp(X))
    with pytest.raises(wb.WorkbenchError, match=r"failed|another run"):
        ws.upto(lost)


def test_settings_can_be_made_again_and_reach_earlier_blocks(ws):
    x = start(ws)
    with ws.function("main", key="body"):
        R.func_ret_value(x)
    for devices in (2, 4):
        with ws:
            I.module_attrs({"devices": devices})
            I.module_global_infos({"mesh": [R.device_mesh((devices,), I.Range(0, devices))]})
        if devices == 2:
            with ws.function("main", key="body"):
                R.func_ret_value(R.dist.redistribute(x, "mesh[0]", "S[1]"))
    assert ws.module.attrs["devices"] == 4
    assert ws.module["main"].ret_struct_info.device_mesh.shape == (4,)


def test_an_old_block_can_use_a_newer_one_that_does_not_build_on_it(ws):
    x = start(ws)
    with ws.function("main", key="body"):
        y = R.exp(x)
    with ws.function("main"):
        z = -y
        R.func_ret_value(z)
    with ws.function("main"):
        gain = R.arg("gain", R.Tensor((), "float32"))
    with ws.function("main", key="body"), R.dataflow():
        y = R.exp(x) * gain
    np.testing.assert_allclose(run(ws.module, X, np.float32(3)), -3 * np.exp(X))
    with pytest.raises(wb.WorkbenchError, match="builds on this cell"), ws.function("main", key="body"):
        y = x + z


def test_a_value_from_another_function_or_workspace_is_refused(ws):
    x = start(ws)
    with pytest.raises(wb.WorkbenchError, match="`x` belongs to another function"), ws.function("other"):
        R.exp(x)
    with pytest.raises(wb.WorkbenchError, match="another function"), wb.Workspace().function("main"):
        R.exp(x)
    assert list(ws.module) == ["main"]


def test_functions_call_each_other(ws):
    for op in (R.exp, R.tanh):
        with ws.function("helper", key="helper", private=True):
            R.func_ret_value(op(R.arg("t", R.Tensor(("m", 4), "float32"))))
        if op is R.exp:
            x = start(ws)
            with ws.function("main"):
                y = ws.global_var("helper")(x)
                R.func_ret_value(y)
    assert y.struct_info.shape == (2, 4)
    np.testing.assert_allclose(run(ws.module), np.tanh(X))


def test_branches_and_casts_are_replayed(ws):
    x = start(ws)
    with ws.function("main"):
        rows = T.int64()
        cast = R.match_cast(x, R.Tensor((rows, 4), "float32"))
        with R.If(rows > 2) as choice:
            with R.Then():
                R.exp(cast)
            with R.Else():
                R.emit(cast)
        R.func_ret_value(choice.var)
    np.testing.assert_allclose(run(ws.module), X)
    start(ws, ("n", 4))
    np.testing.assert_allclose(run(ws.module, np.zeros((3, 4), "float32")), 1)


def test_a_shape_mistake_is_told_in_the_users_words(ws):
    x = start(ws)
    with pytest.raises(wb.WorkbenchError) as raised, ws.function("main"):
        left, _ = R.split(x, 2, axis=1)
        left @ x @ x
    message = str(raised.value)
    assert "left @ x @ x\n" in message
    assert "is 4, but dimension 0 of `x` is 2" in message
    assert message.count('R.Tensor((2, 4), dtype="float32")') == 2
    assert len("".join(traceback.format_exception(raised.value)).splitlines()) < 30
    with pytest.raises(wb.WorkbenchError, match="dimension 1 of `left` is 2"), ws.function("main"):
        left, _ = R.split(x, 2, axis=1)
        left + x


@pytest.mark.parametrize("seed", range(20))
def test_any_history_of_edits_equals_building_afresh(seed):
    rng = random.Random(seed)

    def run_cell(ws, held, index, op):
        with ws.function("main", key=str(index)):
            held[index] = op(held[index - 1]) + held[index // 2 - 1]

    def build(ops):
        ws = wb.Workspace()
        held = {-1: start(ws)}
        for index, op in enumerate(ops):
            run_cell(ws, held, index, op)
        return ws, held

    choices = [R.exp, R.sin, R.negative, lambda value: value * R.abs(value)]
    versions = [rng.choices(choices, k=6)]
    ws, held = build(versions[0])
    for _ in range(12):
        if len(versions) > 1 and rng.random() < 0.3:
            ws.undo()
            versions.pop()
        else:
            index, ops = rng.randrange(6), list(versions[-1])
            ops[index] = rng.choice(choices)
            run_cell(ws, held, index, ops[index])
            versions.append(ops)
        fresh, fresh_held = build(versions[-1])
        assert ws.upto(held[5]).script() == fresh.upto(fresh_held[5]).script()


def test_a_longer_list_is_not_taken_for_the_old_one(ws):
    x = start(ws)
    with ws.function("main", key="heads"):
        heads = [R.exp(x) for _ in range(2)]
    with ws.function("main", key="join"):
        R.func_ret_value(R.concat(heads))
    with pytest.warns(wb.StaleWarning, match="join"), ws.function("main", key="heads"):
        heads = [R.exp(x) for _ in range(3)]


def test_an_alias_is_followed(ws):
    x = start(ws)
    with ws.function("main", key="last step"):
        out = x
    with ws.function("main"):
        R.func_ret_value(out)
    with ws.function("main", key="last step"):
        out = R.sin(x)
    np.testing.assert_allclose(run(ws.module), np.sin(X))


def test_a_helper_can_own_its_block(ws):
    def layer(h, key, op):
        with ws.function("main", key=key):
            return op(h)

    x = start(ws)
    out = layer(layer(x, "first", R.exp), "second", R.sin)
    layer(x, "first", R.tanh)
    np.testing.assert_allclose(run(ws.upto(out)), np.sin(np.tanh(X)))


def test_moving_a_block_keeps_the_order_of_parameters(ws):
    x = start(ws)
    with ws.function("main", key="body"):
        w = R.arg("w", R.Tensor((4,), "float32"))
    with ws.function("main"):
        v = R.arg("v", R.Tensor((4,), "float32"))
    with ws.function("main", key="body"):
        w = R.arg("w", R.Tensor((4,), "float32"))
        R.func_ret_value(x * w - v)
    assert [param.name for param in ws.module["main"].params] == ["x", "w", "v"]


def test_a_caller_is_checked_against_its_callees_final_form(ws):
    x = start(ws)
    with ws.function("main", key="body"):
        R.func_ret_value(x)
    with ws.function("helper"):
        t = R.arg("t", R.Tensor((2, 4), "float32"))
        R.func_ret_value(-t)
    with ws.function("main", key="body"):
        y = ws.global_var("helper")(x)
        R.func_ret_value(y)
    with ws.function("helper"):
        R.func_ret_value(R.sum(t, axis=0))
    assert y.struct_info.shape == (4,)
    assert list(ws.upto(t)) == ["helper"]
    with pytest.warns(wb.StaleWarning, match="takes 2 arguments"), ws.function("helper"):
        R.arg("extra", R.Tensor((), "float32"))


def test_a_decorated_function_joins_the_workspace(ws):
    with ws:

        @R.function
        def double(t: R.Tensor((2, 4), "float32")):
            return t + t

    x = start(ws)
    with ws.function("main"):
        R.func_ret_value(double(x))
    assert "cls.double(x)" in ws.module.script()
    np.testing.assert_allclose(run(ws.module), 2 * X)


def test_a_block_that_read_a_changed_attribute_is_stale(ws):
    with ws.cell("settings"):
        I.module_attrs({"scale": 2.0})
    with ws.function("main"):
        R.func_ret_value(R.const(I.module_get_attr("scale")))
    with pytest.warns(wb.StaleWarning, match="from 2.0 to 3.0"), ws.cell("settings"):
        I.module_attrs({"scale": 3.0})


def test_a_branch_can_end_with_an_earlier_value(ws):
    x = start(ws)
    with ws.function("main"):
        with R.If(R.const(True)) as choice:
            with R.Then():
                first, _ = R.exp(x), R.sin(x)
                R.emit(first)
            with R.Else():
                R.emit(x)
        R.func_ret_value(choice.var)
    np.testing.assert_allclose(run(ws.module), np.exp(X))


class Page:
    """Cells that all rebind `h`, run at the top level as a notebook runs them."""

    def __init__(self, cells):
        self.cells, self.namespace = cells, {"R": R, "ws": wb.Workspace()}
        for key in cells:
            self.run(key)

    def run(self, key):
        exec(f'with ws.function("main", key={key!r}):\n    {self.cells[key]}', self.namespace)

    def result(self):
        return run(self.namespace["ws"].module)


@pytest.mark.filterwarnings("ignore::workbench.StaleWarning")
@pytest.mark.parametrize("seed", range(100))
@pytest.mark.sliced(first=40)
def test_cells_that_are_edited_inserted_and_removed_come_to_what_the_page_says(seed):
    rng = random.Random(seed)

    def step():
        return f"h = R.{rng.choice(['sin', 'cos', 'tanh', 'atan'])}(h) + h"

    cells = {
        "first": 'h = R.arg("x", R.Tensor((2, 4), "float32"))',
        "a": step(),
        "b": step(),
        "last": "R.func_ret_value(h)",
    }
    page = Page(cells)
    for turn in range(10):
        keys = list(page.cells)
        action, key = rng.choice(["edit", "rerun", "insert", "remove"]), rng.choice(keys[1:-1] or keys)
        if action == "insert":
            position = rng.randrange(1, len(keys))
            keys.insert(position, f"new{turn}")
            page.cells = {each: page.cells.get(each) or step() for each in keys}
            for each in keys:  # only running the page in order can tell where a new cell is
                page.run(each)
        elif action == "rerun" or key in ("first", "last"):
            page.run(rng.choice(keys))
        elif action == "edit":
            page.cells[key] = step()
            page.run(key)
        else:
            del page.cells[key]
            page.namespace["ws"].remove(key)
            for cell in page.namespace["ws"].stale:
                page.run(cell.key)
        np.testing.assert_allclose(page.result(), Page(page.cells).result(), rtol=1e-6)


def test_a_tuple_of_operands_reads_no_size(ws):
    x = start(ws)
    with ws.function("main"):
        rows = R.const(np.array([0]))
        updated = R.index_put(x, (rows, rows), R.take(R.flatten(x), rows))
        again = R.index_put(updated, (R.argmax(x, axis=0), R.argmin(x, axis=0) * rows), R.sum(x, axis=0))
    start(ws, (2, 6))
    assert not ws.stale
    assert again.struct_info.shape == (2, 6)


def test_a_size_goes_from_the_signature_with_the_block_that_defined_it():
    ws = wb.Workspace()
    with ws.function("main", key="input"):
        R.arg("x", R.Tensor(("n",), "float32"))
    with ws.function("main", key="doubled"):
        R.arg("y", R.Tensor(("2 * n",), "float32"))
    with pytest.warns(wb.builder.StaleWarning, match="mentions `n`"), ws.function("main", key="input"):
        R.arg("x", R.Tensor((4,), "float32"))
    ws.remove("doubled")
    assert [param.name for param in ws.module["main"].params] == ["x"]


@pytest.mark.parametrize(
    "size",
    [
        lambda ws, x: x.struct_info.shape[0],
        lambda ws, x: ws.module["main"].params[0].struct_info.shape[0],
        lambda ws, x: ws.upto(x)["main"].ret_struct_info.shape[0],
        lambda ws, x: ws.global_var("main").struct_info.params[0].shape[0],
    ],
)
def test_a_size_read_outside_any_block_counts_for_the_blocks_after_it(ws, size):
    def mean():
        rows = size(ws, x)
        with ws.function("main", key="mean"):
            R.func_ret_value(R.sum(x, axis=0) / R.const(rows, "float32"))

    x = start(ws)
    mean()
    with pytest.warns(wb.StaleWarning, match="mean"):
        start(ws, (6, 4))
    mean()
    np.testing.assert_allclose(run(ws.module, np.tile(X, (3, 1))), X.mean(axis=0), atol=1e-6)


def test_any_stale_block_stops_the_module(ws):
    x = start(ws)
    with ws.function("main"):
        R.func_ret_value(x)
    with ws.function("main", key="weight"):
        R.arg("w", R.Tensor((x.struct_info.shape[0],), "float32"))
    with pytest.warns(wb.StaleWarning):
        start(ws, (3, 4))
    with pytest.raises(wb.WorkbenchError, match="'weight' is stale"):
        run(ws.module, np.ones((3, 4), "float32"))
    for cost in (wb.plan, lambda module: wb.auto_shard(module, 2)):
        with pytest.raises(wb.WorkbenchError, match="'weight' is stale"):
            cost(ws.module)


def test_a_mistake_outside_a_block_fails_on_its_line(ws):
    x = start(ws)
    before = ws.module
    with pytest.raises(wb.WorkbenchError, match="dimension 0 of `x` is 2") as raised:
        R.exp(x) @ x
    assert raised.value.location.text.strip() == "R.exp(x) @ x"
    product = x @ R.permute_dims(x)
    assert ws.module is before
    with ws.function("main"):
        R.func_ret_value(product)
    np.testing.assert_allclose(run(ws.module), X @ X.T, rtol=1e-6)


def test_a_global_that_a_helper_reads_is_followed():
    page = Page({"first": 'h = R.arg("x", R.Tensor((2, 4), "float32"))', "middle": "other = R.exp(h)"})
    exec("def negated():\n    return -h", page.namespace)
    page.cells |= {"last": "R.func_ret_value(negated())", "middle": "h = R.exp(h)"}
    for key in "last", "middle":
        page.run(key)
    np.testing.assert_allclose(page.result(), -np.exp(X))
