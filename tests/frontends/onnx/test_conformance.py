"""The `onnx` package's own operator tests: each passes or is refused, and none gives a wrong answer.

To print the counts, for some operators with the reason for each refusal:

    python tests/frontends/onnx/test_conformance.py [--jax] [Add Gather ...]
"""

import os
import random
import re
import sys
import warnings
from collections import Counter
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from itertools import islice

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

import workbench as wb

pytestmark = pytest.mark.slow

FLOOR = 1400
RANDOM = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")
"""These expect NumPy's own random numbers, so only their shapes and dtypes are checked."""
ON_JAX = None if os.environ.get("WORKBENCH_SWEEP") == "full" else 30


@cache
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        found = collect_testcases()
    return [
        case
        for case in found
        if "_expanded" not in case.name
        and all(
            each.type.HasField("tensor_type") for each in (*case.model.graph.input, *case.model.graph.output)
        )
    ]


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def as_exported(case, symbolic):
    """The cases feed even shapes and axes as inputs, where exporters write constants and name the sizes."""
    model, ((inputs, outputs), *_) = onnx.ModelProto(), case.data_sets
    model.CopyFrom(case.model)
    for info, value in list(zip(model.graph.input, inputs, strict=False))[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(as_array(value), info.name))
    for info in model.graph.input[:1] if symbolic else ():
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            dim.dim_param = f"n{axis}"
    return replace(case, model=model, data_sets=[(inputs[:1], outputs)])


def check(case, executor):
    main = executor(wb.from_onnx(case.model))["main"]
    for inputs, outputs in case.data_sets:
        results = main(*map(as_array, inputs))
        results = results if isinstance(results, tuple) else (results,)
        for result, expected in zip(map(np.asarray, results), map(as_array, outputs), strict=True):
            assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
            if RANDOM.fullmatch(case.name):
                continue
            if expected.dtype.kind in "biu":
                np.testing.assert_array_equal(result, expected)
            else:
                # The cases' own tolerance is less than one step of the narrow types.
                rtol = max(case.rtol, {"bfloat16": 2**-6, "float16": 2**-9}.get(expected.dtype.name, 0))
                wide = result.astype("float64"), expected.astype("float64")
                np.testing.assert_allclose(*wide, rtol=rtol, atol=max(case.atol, 1e-6))


def outcome(case, executor):
    """Whether the case is "passed", "random", "refused" or "wrong", and why."""
    try:
        check(case, executor)
    except wb.WorkbenchError as error:
        return "refused", " ".join(str(error).split())
    except Exception as error:
        return "wrong", " ".join(f"{type(error).__name__}: {error}".split())
    return "random" if RANDOM.fullmatch(case.name) else "passed", ""


@cache
def interpreted():
    return {case.name: outcome(case, wb.interpret) for case in cases()}


def test_no_case_gives_a_wrong_answer():
    assert {name: why for name, (verdict, why) in interpreted().items() if verdict == "wrong"} == {}


@pytest.mark.parametrize("symbolic", [False, True])
def test_no_case_gives_a_wrong_answer_as_exporters_would_write_it(symbolic):
    outcomes = {case.name: outcome(as_exported(case, symbolic), wb.interpret) for case in cases()}
    assert {name: why for name, (verdict, why) in outcomes.items() if verdict == "wrong"} == {}
    assert sum(verdict == "passed" for verdict, _ in outcomes.values()) >= FLOOR - 100 * symbolic


def test_enough_cases_pass():
    assert sum(verdict == "passed" for verdict, _ in interpreted().values()) >= FLOOR


def test_what_passes_on_the_interpreter_passes_on_jax():
    shuffled = random.Random(version("jax")).sample(cases(), len(cases()))
    passing = (case for case in shuffled if outcome(case, wb.interpret)[0] == "passed")
    outcomes = {case.name: outcome(case, wb.compile) for case in islice(passing, ON_JAX)}
    assert {name: why for name, (verdict, why) in outcomes.items() if verdict != "passed"} == {}


if __name__ == "__main__":
    operators, counts = set(sys.argv[1:]) - {"--jax"}, Counter()
    for each in cases():
        if not operators or operators & {node.op_type for node in each.model.graph.node}:
            verdict, why = outcome(each, wb.compile if "--jax" in sys.argv else wb.interpret)
            counts[verdict] += 1
            if verdict == "wrong" or (operators and verdict == "refused"):
                print(verdict, each.name, why[:300])
    print(dict(counts))
