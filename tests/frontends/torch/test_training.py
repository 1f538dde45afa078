"""Imported models, trained here and by PyTorch."""

import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel, LlamaConfig, LlamaForCausalLM

import workbench as wb

MODELS = {
    "gpt2": lambda: GPT2LMHeadModel(
        GPT2Config(vocab_size=40, n_positions=8, n_embd=16, n_layer=2, n_head=2, attn_implementation="eager")
    ),
    "llama": lambda: LlamaForCausalLM(
        LlamaConfig(
            vocab_size=40,
            hidden_size=16,
            intermediate_size=32,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
        )
    ),
}


@pytest.mark.sliced(first=1, second=0)
@pytest.mark.parametrize("name", MODELS)
def test_a_language_model_trains_as_in_pytorch(name):
    torch.manual_seed(0)
    model, ids = MODELS[name]().eval(), torch.randint(40, (4, 6))
    batch = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.clone()}
    batch["attention_mask"][0, 3:], batch["labels"][0, 3:] = 0, -100
    module = wb.from_torch(model, (), kwargs=batch | {"use_cache": False}, weights="parameters")
    step = wb.training_step(
        module, trainable="*", optimizer="adamw", learning_rate=0.01, microbatches=2, recompute="full"
    )
    main, state = wb.interpret(step)["main"], wb.training_state(step, wb.torch_weights(model))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    for _ in range(4):
        loss, *new = main(*(each.numpy() for each in batch.values()), **state)
        state.update(zip(state, new, strict=True))
        optimizer.zero_grad()
        (expected := model(**batch).loss).backward()
        optimizer.step()
        assert loss == pytest.approx(expected.item(), rel=1e-4)


class StopsGradients(torch.nn.Module):
    def forward(self, x):
        with torch.no_grad():
            weights, table = x.exp().sqrt(), torch.arange(len(x)).float()
        return (x * x.detach() + weights * x + table * x.data).sum()


def test_a_model_stops_its_gradients_where_pytorch_does():
    x = torch.tensor([0.5, -1.0], requires_grad=True)
    module = wb.from_torch(StopsGradients(), (x.detach(),))
    _, (gradient,) = wb.interpret(wb.transform.Gradient("main")(module))["main_adjoint"](x.detach().numpy())
    np.testing.assert_allclose(gradient, torch.autograd.grad(StopsGradients()(x), x)[0], rtol=1e-6)
    assert module.script().count("no_grad") == 3
