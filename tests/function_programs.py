"""What the tests of the passes on functions share."""

import itertools
import os
import random

import numpy as np
from corpus_cases import assert_same

import workbench as wb
from workbench.script import relax as R
from workbench.symbolic import Symbol
from workbench.tracing.fuzzing import FEATURES, random_program

SEEDS = range(40 if os.environ.get("WORKBENCH_SWEEP") == "full" else 4)
X, Y = np.array([1, 2], "float32"), np.array([5, 3], "float32")
LONG = np.arange(4, dtype="float32")

_MIXED = [
    R.sin,
    R.tanh,
    R.subtract,
    R.multiply,
    R.where,
    R.sum,
    R.reshape,
    R.permute_dims,
    R.concat,
    R.split,
    R.strided_slice,
]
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


def program_with(feature, seed):
    """A generated program that is sure to have local or private functions, and a symbolic size."""
    features = {feature, "dataflow", "branches", "casts", *random.Random(seed).sample(FEATURES, 4)}
    swarm = {"sizes": [Symbol.named("n"), 4], "dtype": "float32"}
    marks = {"local": "def local", "private": "def helper"}[feature], "(n, "
    drawn = (
        random_program(each, 10, operators=_MIXED, features=features, **swarm)
        for each in itertools.count(1000 * seed)
    )
    return next(program for program in drawn if all(mark in program.module.script() for mark in marks))
