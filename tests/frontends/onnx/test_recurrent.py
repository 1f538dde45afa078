"""RNN, GRU and LSTM against ONNX Runtime."""

import random

import numpy as np
import pytest
from frontends.onnx.onnx_models import assert_node, node_model, on_reference

import workbench as wb

GATES, ACTIVATIONS = {"RNN": 1, "GRU": 3, "LSTM": 4}, {"RNN": 1, "GRU": 2, "LSTM": 3}
FUNCTIONS = {"Relu": 0, "Tanh": 0, "Sigmoid": 0, "Softsign": 0, "Softplus": 0}
FUNCTIONS |= {"LeakyRelu": 1, "ThresholdedRelu": 1, "Elu": 1, "Affine": 2, "ScaledTanh": 2, "HardSigmoid": 2}


def operands(operator, normal, ways=1, steps=4, lengths=(4, 1, 2)):
    width = GATES[operator] * 2
    given = [normal(steps, 3, 5), normal(ways, width, 5) / 3, normal(ways, width, 2) / 3]
    given += [normal(ways, 2 * width), np.int32(lengths), normal(ways, 3, 2)]
    return given + [normal(ways, 3, 2), normal(ways, 6)] * (operator == "LSTM")


@pytest.mark.sliced(first=6, second=2)
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("operator", GATES)
def test_random_layers(operator, seed, normal):
    rng = random.Random(f"{operator}{seed}")
    options = {"hidden_size": 2, "direction": rng.choice(["forward", "reverse", "bidirectional"])}
    ways = 1 + (options["direction"] == "bidirectional")
    given = operands(operator, normal, ways, lengths=[rng.randint(0, 4) for _ in range(3)])
    given[3:] = [x if rng.random() < 0.7 else None for x in given[3:]]
    if rng.random() < 0.4:
        options["clip"] = 0.6
    if flag := {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(operator):
        options[flag] = rng.randint(0, 1)
    if rng.random() < 0.5:
        names = options["activations"] = rng.choices(list(FUNCTIONS), k=ways * ACTIVATIONS[operator])
        for least, key in enumerate(["activation_alpha", "activation_beta"], 1):
            # ONNX Runtime's RNN takes a value for each direction, whether or not its function needs one.
            taking = names if operator == "RNN" else [name for name in names if FUNCTIONS[name] >= least]
            options |= {key: [rng.uniform(0.2, 0.9)] * len(taking)} if taking else {}
    symbolic, constants = rng.choice([None, {0: "steps batch"}]), rng.choice([(), (1, 2)])
    outputs = 2 + (operator == "LSTM")
    assert_node(operator, given, outputs, symbolic=symbolic, constants=constants, **options)


def test_activations_take_their_parameters_in_order(normal):
    options = {"activation_alpha": [0.3, 0.8], "activation_beta": [0.4], "hidden_size": 2}
    names = ["HardSigmoid", "Tanh", "LeakyRelu"]
    assert_node("LSTM", operands("LSTM", normal), 3, activations=names, **options)


def test_batch_first(normal):
    given = operands("LSTM", normal)[:4]
    assert_node("LSTM", given, 2, hidden_size=2, layout=1, reference=on_reference)


@pytest.mark.parametrize("length", [-1, 5])
def test_a_length_outside_the_sequence_is_an_error(length, normal):
    model, fed = node_model("RNN", operands("RNN", normal, lengths=[1, length, 1]), hidden_size=2)
    with pytest.raises(wb.WorkbenchError, match="out of range"):
        wb.interpret(wb.from_onnx(model))["main"](*fed)


def test_more_steps_make_neither_a_larger_module_nor_a_larger_program(normal):
    def sizes(steps):
        model, fed = node_model("GRU", operands("GRU", normal, steps=steps)[:4], hidden_size=2)
        module = wb.from_onnx(model)
        return module.script().count("\n"), wb.compile(module)["main"].stablehlo(*fed).count("\n")

    assert sizes(1000) == sizes(10_000)
