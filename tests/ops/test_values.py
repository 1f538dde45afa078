"""Both executors give TVM's values, in every dtype and on tensors with no elements."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytest
from ops.dialects import Ours, Theirs
from ops.harness import ALL, JAX_VERSION, NARROW_FLOATS, Case, Scalar, sample, tables
from ops.results import assert_close, parts, run

import workbench as wb


def expected_results(runs: Sequence[tuple[Case, str]]) -> list[Any]:
    """TVM rounds a narrow float at every step, so the reference is its float32 result on those values."""
    cases, inputs = [], []
    for case, dtype in runs:
        cases.append(case.typed("float32" if dtype in NARROW_FLOATS else dtype))
        drawn = zip(case.typed(dtype).draw(), cases[-1].tensors, strict=True)
        inputs.append([array.astype(tensor.dtype) for array, tensor in drawn])
    built = [index for index, case in enumerate(cases) if case.reference is None]
    arrays = [array for index in built for array in inputs[index]]
    from_tvm = iter(Theirs.run([cases[index] for index in built], arrays) if built else ())
    with np.errstate(all="ignore"):
        return [
            next(from_tvm) if case.reference is None else case.reference(*arrays)
            for case, arrays in zip(cases, inputs, strict=True)
        ]


def emptied(case: Case) -> Iterator[Case]:
    """The case with one of its sizes made zero wherever that size occurs."""
    for size in sorted({size for x in case.operands if not isinstance(x, Scalar) for size in x.shape}):

        def empty(x: Any, size: int = size) -> Any:
            return x if isinstance(x, Scalar) else replace(x, shape=tuple(n * (n != size) for n in x.shape))

        yield case.map(empty)


def unusual_cases(name: str) -> Iterator[tuple[Case, Any]]:
    """Cases that TVM is no reference for, each with the interpreter's result unless that is an error."""
    cases = tables().cases[name]
    empty = [variant for case in cases for variant in emptied(case.typed())]
    retyped = [
        case.typed(dtype) for case in cases for dtype in ALL if dtype not in case.dtypes and case.tensors
    ]
    retyped = [case for case in retyped if all(tensor.values is None for tensor in case.tensors)]
    for case in [*sample(empty, 2, name), *sample(retyped, 1, name)]:
        try:
            yield case, run(wb.interpret, [case], case.draw())[0]
        except wb.WorkbenchError as error:
            # The change may well make the call a mistake, but a result that belies its type is a bug.
            assert "`result0`" not in error.message, str(case)


@pytest.mark.parametrize("name", tables().cases)
def test_both_executors_give_the_expected_values(name: str, pytestconfig: pytest.Config) -> None:
    cases, seed = tables().cases[name], f"{name} {JAX_VERSION}"
    if pytestconfig.getoption("only_jax"):
        cases = sample(cases, 1, seed)
    other_dtypes = [(case, dtype) for case in cases for dtype in case.dtypes[1:]]
    runs = [*((case, case.dtypes[0]) for case in cases), *sample(other_dtypes, 3, name)]
    checks = [
        *zip((case.typed(dtype) for case, dtype in runs), expected_results(runs), strict=True),
        *unusual_cases(name),
    ]
    # Each call costs XLA a compilation, so it takes a few of the cases and one of the variants.
    on_jax = [*sample(checks[: len(cases)], 3, seed), *sample(checks[len(cases) :], 1, seed)]
    for executor, chosen in (wb.interpret, checks), (wb.compile, on_jax):
        typed = [case for case, _ in chosen]
        arrays = [array for case in typed for array in case.draw()]
        for (case, expected), actual in zip(chosen, run(executor, typed, arrays), strict=True):
            assert_close(actual, expected, case, executor.__name__)
            for part, inferred in zip(parts(actual), Ours().inferred(case), strict=True):
                assert inferred.dtype in (part.dtype.name, "shape"), case
                assert inferred.dtype == "shape" or inferred.sizes in (part.shape, None), case
