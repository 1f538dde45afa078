"""What `torch.export` would get wrong in silence, or would unroll."""

import ml_dtypes
import numpy as np
import pytest
import torch
from frontends.torch.torch_models import Calls, assert_matches, names, numbers
from torch import nn
from torch.export import Dim

import workbench as wb

ASSUMING = {
    # the function, the sizes at which the trace at 8 holds, and those at which it does not
    "one": (lambda x: x + 1 if x.shape[0] == 1 else x * 2, [0, 2], [1]),
    "float": (lambda x: x[: int(x.shape[0] / 2)] * 2, [9], [16]),
    "squeeze": (lambda x: x.squeeze(), [0, 2], [1]),
    "root": (lambda x: x * int(x.shape[0] ** 0.5), [4], [9]),
    "root test": (lambda x: x * 2 if x.shape[0] ** 0.5 > 2 else x + 1, [5], [4]),
    "several": (lambda x: x * 2 if x.shape[0] > 1 else x + 1, [2], [0, 1]),
    "many": (lambda x: x * 2 if x.shape[0] > 4 else x + 1, [5], [4]),
    "empty": (lambda x: x.sum() + 1 if x.numel() == 0 else x.sum(), [1], [0]),
    "truth": (lambda x: x.sum() if x.shape[0] else x.sum() + 1, [1], [0]),
    "max": (lambda x: x.sum() + max(x.shape[0], 1), [1], [0]),
    "cond": (lambda x: torch.cond(x.shape[0] > 1, torch.sin, torch.cos, (x,)), [1, 2], []),
}


@pytest.mark.sliced(first=3)
@pytest.mark.parametrize("name", ASSUMING)
def test_a_call_matches_or_is_refused_as_the_trace_holds_for_its_size(name):
    function, right, wrong = ASSUMING[name]
    module = wb.from_torch(model := Calls(function), (numbers(8, 3),), ({0: Dim.AUTO},))
    assert_matches(module, model, *([numbers(size, 3)] for size in right))
    for size in wrong:
        with pytest.raises(wb.WorkbenchError, match=r"assumed|squeezed|is_at_least"):
            wb.interpret(module)["main"](np.ones((size, 3), "float32"))


def test_a_failed_guard_gives_its_condition_and_its_line():
    model = Calls(lambda x: x * 2 if x.shape[0] % 2 == 0 else x + 1)
    main = wb.interpret(wb.from_torch(model, (numbers(4),), ({0: Dim("n")},)))["main"]
    with pytest.raises(wb.WorkbenchError, match=r"(?s)assumed_that_n_mod_2_is_0.*x\.shape\[0\] % 2 == 0"):
        main(np.ones(5, "float32"))


def test_data_can_be_read_but_not_assigned():
    class Reads(nn.Linear):
        def forward(self, x):
            y = x.data * self.bias.data
            y.data.add_(1)
            return y

    def assigns(x):
        x.data = x + 1
        return x

    module = wb.from_torch(model := Reads(3, 3), (torch.ones(3),))
    assert names(module) == ["x"]
    assert_matches(module, model, [numbers(3)])
    with pytest.raises(wb.UnsupportedError, match=r"(?s)assignment to `\.data`.*torch_models\.py"):
        wb.from_torch(Calls(assigns), (numbers(3),))


def test_operators_with_effects_are_listed_with_the_others():
    def function(x):
        torch.ops.aten._print("here")
        return torch.linalg.inv(x) + torch.special.airy_ai(x)

    with pytest.raises(wb.UnsupportedError) as raised:
        wb.from_torch(Calls(function), (torch.eye(3),))
    _, first, second, third = raised.value.message.splitlines()
    assert "_print" in first and "side effects" in first and "linalg_inv" in second and "airy_ai" in third


def test_only_the_type_of_a_numpy_example_is_read_and_a_lazy_module_is_explained():
    module = wb.from_torch(nn.ReLU(), (np.ones(3, ml_dtypes.bfloat16)[::-1],))
    assert module["main"].ret_struct_info.dtype == "bfloat16"
    with pytest.raises(wb.UnsupportedError, match="PyTorch lacks"):
        wb.from_torch(nn.ReLU(), (np.array(["text"]),))
    with pytest.raises(wb.WorkbenchError, match="Call it once"):
        wb.torch_weights(nn.LazyLinear(2))


@pytest.mark.sliced(first=1)
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {"num_layers": 2, "bidirectional": True, "batch_first": True}),
        (nn.LSTM, {"proj_size": 2, "bias": False}),
        (nn.LSTM, {"proj_size": 2}),
        (nn.GRU, {"num_layers": 2, "bidirectional": True}),
        (nn.RNN, {"bias": False}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_a_recurrent_layer_is_a_loop_of_any_length(kind, options):
    torch.manual_seed(0)
    model = kind(3, 4, **options).eval()
    module = wb.from_torch(model, (numbers(5, 2, 3),), ({0: Dim("a"), 1: Dim("b")},))
    assert_matches(module, model, [numbers(7, 3, 3)], [numbers(1, 1, 3)])
    assert_matches(module, model, [numbers(2, 4, 3)], run=wb.compile)
    wb.to_tvm(module)
