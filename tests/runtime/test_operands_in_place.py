"""A product reads a weight or a cache where it lies, however the model transposes or repeats it."""

import math
import re

import jax
import numpy as np
import pytest
from corpus_cases import assert_same

import workbench as wb
from workbench.runtime.compiler_options import COMPILER_OPTIONS

SPREAD = "R.reshape(R.broadcast_to(R.expand_dims(y, 2), (1, 2, 3, 512, 16)), (1, 6, 512, 16))"
CASES = {
    "a short row": ((1, 1, 128), (256, 128), "R.linear(x, y) + R.const(1.0)"),
    "a long row": ((1, 4096), (32, 4096), "R.linear(x, y) + R.const(1.0)"),
    "repeated keys": ((1, 6, 1, 16), (1, 2, 512, 16), "x @ R.permute_dims(R.repeat(y, 3, 1), (0, 1, 3, 2))"),
    "broadcast values": ((1, 6, 1, 512), (1, 2, 512, 16), f"x @ {SPREAD}"),
    "attention": ((1, 1, 6, 16), (1, 2, 512, 16), "R.nn.attention(x, z, z)"),
}
LOOKALIKES = {
    "tiled": "x @ R.reshape(R.broadcast_to(R.expand_dims(y, 1), (1, 3, 2, 4, 4)), (1, 6, 4, 4))",
    "another axis": "x @ R.permute_dims(R.repeat(y, 3, 1), (0, 1, 3, 2)) @ R.repeat(x, 1, 2)",
    "moved": "R.reshape(x, (1, 4, 4, 6)) @ R.permute_dims(R.repeat(y, 3, 1), (0, 2, 1, 3))",
}


def compared(x_shape, y_shape, expression):
    module = wb.parse(f"""
@R.function
def main(x: R.Tensor({x_shape}, "float32"), y: R.Tensor({y_shape}, "float32")):
    {f"z = R.permute_dims({SPREAD}, (0, 2, 1, 3))" if "z" in expression else ""}
    return {expression}""")
    args = [np.random.default_rng(0).standard_normal(shape, "float32") for shape in (x_shape, y_shape)]
    main = wb.compile(module, platform="cpu", precision="default")["main"]
    program = jax.jit(main).lower(*args).compile(COMPILER_OPTIONS)
    assert_same(np.asarray(program(*args)), wb.interpret(module)["main"](*args), 1e-4, 1e-3)
    return program


@pytest.mark.parametrize("name", CASES)
def test_nothing_as_large_as_the_operand_is_made(name):
    program = compared(*CASES[name])
    assert program.memory_analysis().temp_size_in_bytes < 4 * math.prod(CASES[name][1])


@pytest.mark.parametrize("name", LOOKALIKES)
def test_what_repeats_no_head_is_not_taken_for_it(name):
    compared((1, 6, 4, 4), (1, 2, 4, 4), LOOKALIKES[name])


def test_only_a_program_that_is_compiled_for_the_cpu_asks_for_no_precision(monkeypatch):
    text = '@R.function\ndef main(x: R.Tensor((7, 7), "float32")):\n    return x @ x'
    main, x = wb.compile(wb.parse(text), platform="cpu")["main"], np.eye(7, dtype="float32")
    lowered, compile_it = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda *args: lowered.append(args[0].as_text()) or compile_it(*args)
    )
    main(x)
    texts = *lowered, main.stablehlo(x, platform="tpu"), jax.jit(main).lower(x).as_text()
    assert [re.findall(r"precision = \[(\w+)", each) for each in texts] == [
        ["DEFAULT"],
        ["HIGHEST"],
        ["HIGHEST"],
    ]
