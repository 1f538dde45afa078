"""Weights, state, the forms of arguments and results, origins, and refusals."""

from dataclasses import dataclass

import pytest
import torch
from frontends.torch.torch_models import Calls, arrays, assert_close, names, numbers
from safetensors.torch import save_file
from torch import nn

import workbench as wb


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.blocks = nn.Sequential(*(nn.Sequential(nn.Linear(4, 4), nn.Tanh()) for _ in range(2)))
        self.head.weight = self.embed.weight
        self.unused = nn.Parameter(torch.ones(0))
        self.register_buffer("shift", numbers(4))
        self.register_buffer("scale", numbers(4), persistent=False)

    def forward(self, ids):
        return self.head(self.blocks(self.embed(ids) * self.scale + self.shift))


IDS = torch.tensor([1, 4, 0])
BLOCKS = [f"blocks.{index}.0.{kind}" for index in range(2) for kind in ("weight", "bias")]


@pytest.mark.sliced(first=1)
@pytest.mark.parametrize("is_saved", [False, True])
def test_weights_keep_their_names_and_a_checkpoint_binds(is_saved, tmp_path):
    model = source = Tied()
    if is_saved:
        torch.export.save(torch.export.export(model, (IDS,)), source := tmp_path / "model.pt2")
    module = wb.from_torch(source, () if is_saved else (IDS,), weights="parameters")
    weights = wb.torch_weights(source)
    assert names(module) == ["ids", *weights] == ["ids", "unused", "embed.weight", *BLOCKS, "shift"]
    assert_close(wb.interpret(module)["main"](IDS.numpy(), **weights), model(IDS))
    save_file({name: x.clone() for name, x in model.state_dict().items()}, tmp_path / "model.safetensors")
    bound = wb.transform.BindParams("main", tmp_path / "model.safetensors")(module)
    assert_close(wb.interpret(bound)["main"](IDS.numpy()), model(IDS))


def test_bfloat16_constants_are_copies_and_origins_fold_the_graph(tmp_path):
    model = Tied().bfloat16()
    module, expected = wb.from_torch(model, IDS), model(IDS).float()
    model.shift.zero_()
    found = wb.interpret(module)["main"](IDS.numpy())
    assert found.dtype.name == "bfloat16"
    assert_close(found.astype("float32"), expected, 0.03)
    wb.save(module, tmp_path / "model.rwb")
    module = wb.load(tmp_path / "model.rwb")
    location = module["main"].body.bindings[-1].origin.location
    assert (location.source, location.module_path) == ("test_signatures.py", "head")
    assert location.text.startswith("return self.head(")
    titles = [fold.title for fold in wb.graph(module).folds.values()]
    assert titles == ["blocks", "blocks.0", "blocks.0.0", "blocks.1", "blocks.1.0"]


def test_a_meta_model_takes_the_buffers_that_nothing_can_compute():
    with torch.device("meta"):
        model = Tied()
    module = wb.from_torch(model, (IDS,))
    assert names(module) == ["ids", "scale", "unused", "embed.weight", *BLOCKS, "shift"]
    assert module["main"].attrs["num_input"] == 2 and model.shift.is_meta
    with pytest.raises(wb.WorkbenchError, match="on the meta device"):
        wb.torch_weights(model)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("position", torch.zeros(1, dtype=torch.int64))
        self.register_buffer("mean", torch.zeros(2))
        self.register_buffer("fixed", torch.ones(2))

    def forward(self, x, cache, history):
        cache.index_copy_(0, self.position, x[None])
        history["last"] = history["last"] - x
        self.position += 1
        self.mean = (self.mean + x) / 2
        self.fixed = self.fixed.to(x.device, x.dtype)
        return cache.sum(0) * self.fixed


def test_what_is_written_to_is_returned():
    model, cache, history = Stateful(), torch.zeros(3, 2), {"last": torch.zeros(2)}

    def held():
        return cache, history["last"], model.position, model.mean

    module = wb.from_torch(model, (numbers(2), cache, history))
    assert names(module) == ["x", "cache", "history_last", "position", "mean"]
    state = [each.copy() for each in arrays(held())]
    assert not any(each.any() for each in state)
    for x in numbers(3, 2):
        total, *state = wb.interpret(module)["main"](x.numpy(), *state)
        assert_close((total, *state), (model(x, cache, history), *held()))


@dataclass
class Pair:
    first: torch.Tensor
    second: torch.Tensor


class Nested(nn.Module):
    def forward(self, pair, *, extra, **options):
        return {"sum": pair.first + extra["a"][1], "none": None, "rest": (Pair(pair.second, options["z"]), 3)}


def test_containers_and_objects_are_flattened_in_order():
    a, b, c, d, z = numbers(5, 2)
    module = wb.from_torch(Nested(), (Pair(a, b),), kwargs={"extra": {"a": [c, d]}, "z": z.numpy()})
    assert names(module) == ["pair_first", "pair_second", "extra_a_0", "extra_a_1", "z"]
    assert_close(wb.interpret(module)["main"](*arrays([a, b, c, d, z])), (a + d, b, z, 3))


def test_one_refusal_lists_the_missing_operators_also_in_branches():
    def function(x):
        y = torch.special.airy_ai(x).sin()
        return torch.cond(y.sum() > 0, torch.special.bessel_y0, torch.cos, (y,)) + 1

    with pytest.raises(wb.UnsupportedError) as raised:
        wb.from_torch(nn.Sequential(Calls(function)), (numbers(3),))
    _, first, second = raised.value.message.splitlines()
    assert "airy_ai" in first and "(0)" in first and "bessel_y0" in second


@pytest.mark.sliced(first=3)
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Calls(lambda x: x if x.sum() > 0 else -x), (IDS,)), r"(?s)torch\.cond.*torch_models\.py, line"),
        ((Calls(lambda x: IDS.add_(x)), (IDS,)), "holds in a plain attribute"),
        ((nn.Linear(2, 2), (numbers(3),)), "cannot trace Linear"),
        ((nn.Linear(2, 2),), "missing a required argument: 'input'"),
        ((nn.Linear(2, 2), (numbers(2),), {"x": None}), r"names 'x', but the call has only \['input'\]"),
        ((nn.Linear(2, 2), (numbers(2),), ({0: torch.export.Dim("n")},)), r"(?s)Constraints violated \(n\)"),
        ((nn.Linear(2, 2), {"input": numbers(2)}), "a tuple `args`"),
        ((torch.relu, (IDS,)), "expected a torch.nn.Module"),
        ((__file__,), "torch.export.save"),
    ],
)
def test_a_mistake_is_explained(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.from_torch(*arguments)
