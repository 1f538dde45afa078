"""Symbolic sizes, numbers that are read from data, and control flow."""

import math

import numpy as np
import pytest
import torch
from frontends.torch.torch_models import Calls, assert_close, assert_matches, names, numbers
from torch._higher_order_ops import map as torch_map, scan, while_loop
from torch.export import Dim

import workbench as wb


def window(x, at):
    start = at.item()
    torch._check(start >= 0)
    torch._check(start + 2 <= x.shape[0])
    return x.narrow(0, start, 2)


def resized(x):
    return x.new_ones(torch.sym_int(x.shape[0] * 1.5), math.floor(x.shape[0] ** 0.5)), x.shape[0] > 4


def doubled_until(x, limit):
    return while_loop(lambda i, y: y.abs().sum() < limit.abs() * 50, lambda i, y: (i + 1, y * 2), (0, x))


PROGRAMS = {
    "sizes": lambda x, _: (x[1:].reshape(-1), x / x.shape[0] ** 0.5, x.shape[0] // 2),
    "float sizes": lambda x, _: resized(x),
    "mask": lambda x, _: (y := x[x > 0], torch.cat([y, y]).sum(), y.shape[0]),
    "window": lambda x, at: window(x, at.abs()),
    "signed item": lambda x, at: x * at.item() + (x.sum().item() / 2),
    "cond": lambda x, at: torch.cond(at > 0, lambda y: (y.sin(), y + 1), lambda y: (y.cos(), y * 2), (x,)),
    "cond with a constant": lambda x, at: torch.cond(
        at > 0, lambda y: y + 1, lambda y: y * torch.tensor([1.0, 2.0, 3.0]), (x,)
    ),
    "cond on a size": lambda x, _: torch.cond(x.shape[0] > 4, lambda y: y[:2] * 2, lambda y: y + 1, (x,)),
    "while": doubled_until,
    "scan": lambda x, _: scan(lambda total, row: (total + row, total * row), torch.zeros(3), x),
    "map": lambda x, at: torch_map(lambda row, k: row * k, x, at),
}


@pytest.mark.sliced(first=2)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_matches_at_other_sizes_and_values(name):
    model = Calls(PROGRAMS[name])
    calls = [(numbers(6, 3), torch.tensor(2)), (numbers(3, 3), torch.tensor(-1))]
    module = wb.from_torch(model, calls[0], ({0: Dim.DYNAMIC}, None))
    for run in (wb.interpret, wb.compile):
        assert_matches(module, model, *calls, run=run)
    wb.assert_structural_equal(wb.parse(module.script(show_meta=True)), module)
    wb.to_tvm(module)


def test_a_stated_fact_about_data_is_checked():
    main = wb.interpret(wb.from_torch(Calls(window), (numbers(4), torch.tensor(1))))["main"]
    with pytest.raises(wb.WorkbenchError, match=r"it_is_asserted_that.*is_at_most"):
        main(np.zeros(4, "float32"), np.array(3))


def test_dims_keep_their_names_ranges_and_relations():
    n, half = Dim("n", min=3, max=8), Dim("half")
    model = Calls(lambda x, y, z: (x + y[1:], z.reshape(-1, 2)))
    module = wb.from_torch(model, (numbers(4), numbers(5), numbers(6)), ({0: n}, {0: n + 1}, {0: 2 * half}))
    assert [str(param.struct_info.shape) for param in module["main"].params[:2]] == ["(n,)", "(n + 1,)"]
    assert_matches(module, model, (numbers(8), numbers(9), numbers(10)))
    for sizes, rule in ((2, 3, 4), "n_is_at_least_3"), ((9, 10, 4), "n_is_at_most_8"), ((3, 4, 5), "its_Dim"):
        with pytest.raises(wb.WorkbenchError, match=rule):
            wb.interpret(module)["main"](*(np.zeros(size, "float32") for size in sizes))


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize("form", ["module", "program", "file", "file without examples"])
def test_the_branch_that_the_export_took_is_checked(form, tmp_path):
    model = Calls(lambda x, y: x + y.sum() if x.shape[0] % 3 != 1 and x.shape[0] > y.shape[0] else x - 1)
    example, shapes = (numbers(6), numbers(2)), ({0: Dim.AUTO}, {0: Dim.AUTO})
    if form == "module":
        module = wb.from_torch(model, example, shapes)
    else:
        program = torch.export.export(model, example, dynamic_shapes=(shapes,))
        if form == "file without examples":
            program.example_inputs = None
        torch.export.save(program, tmp_path / "model.pt2")
        module = wb.from_torch(program if form == "program" else tmp_path / "model.pt2")
    assert_matches(module, model, (numbers(5), numbers(1)))
    for sizes in (7, 2), (3, 5):
        with pytest.raises(wb.WorkbenchError, match=r"assum|assert"):
            wb.interpret(module)["main"](*(np.zeros(size, "float32") for size in sizes))


def test_a_number_is_fixed_unless_it_is_dynamic_and_one_example_may_serve_twice():
    x = numbers(3)
    model = Calls(lambda x, y, scale, count: (x - y * scale).repeat(count))
    module = wb.from_torch(model, (x, x, 0.5, 4), (None, None, None, Dim.DYNAMIC))
    assert names(module) == ["inputs_0", "inputs_1", "inputs_3"]
    assert_close(wb.interpret(module)["main"](x.numpy(), -x.numpy(), 2), model(x, -x, 0.5, 2))


def test_an_example_may_have_size_one_where_it_is_dynamic():
    model = torch.nn.Linear(3, 2)
    assert_matches(
        wb.from_torch(model, (numbers(1, 3),), {0: Dim("batch")}), model, [numbers(1, 3)], [numbers(4, 3)]
    )
