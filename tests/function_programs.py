"""What the tests of the passes on functions share."""

import os

import numpy as np
from corpus_cases import assert_same

import workbench as wb

SEEDS = range(40 if os.environ.get("WORKBENCH_SWEEP") == "full" else 4)
X, Y = np.array([1, 2], "float32"), np.array([5, 3], "float32")
LONG = np.arange(4, dtype="float32")

_SHORTHANDS = {
    "PAIR": 'R.Tensor((2,), "float32")',
    "VECTOR": 'R.Tensor(dtype="float32", ndim=1)',
    "SIZED": 'R.Tensor(("n",), "float32")',
    "FLAG": 'R.Tensor((), "bool")',
}


def module_of(functions):
    for shorthand, struct_info in _SHORTHANDS.items():
        functions = functions.replace(shorthand, struct_info)
    return wb.parse("@I.ir_module\nclass Module:" + functions)


def assert_computes(module, args, expected):
    """On both executors, and also once it has been printed and read back."""
    for program in (wb.interpret(module), wb.compile(module), wb.interpret(wb.parse(module.script()))):
        assert_same(program["main"](*args), expected, 1e-3, 1e-3)


def matrices(seed):
    """Arguments for a generated program."""
    return tuple(np.random.default_rng(seed).normal(size=(2, 2 + seed % 2, 4)).astype("float32"))
