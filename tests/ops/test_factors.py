"""Splitting a factor and computing on the parts gives the parts of the result."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import pytest
from ops.dialects import KINDS, Ours
from ops.harness import Case, Data, Sizes, tables
from ops.results import assert_close, parts, run

import workbench as wb
from workbench.ir import Op
from workbench.ops.factors import Factors, Labels

REDUCTIONS = {"sum": np.sum, "prod": np.prod, "min": np.min, "max": np.max, "avg": np.mean}
SHARDED = [name for name in tables().cases if Op.registry[name].factor_rule is not None]


def factors_of(case: Case, kind: str) -> Factors | None:
    try:
        call = Ours().call(case, kind)
        struct_info = call.struct_info
    except wb.WorkbenchError:
        return None
    return call.op.factors(call.op.settle(call), struct_info)


def ranks(factors: Factors) -> list[int]:
    return [len(labels) for labels in (*factors.operands, *factors.results)]


def piece(array: np.ndarray, labels: Labels, factor: Hashable, index: int, count: int) -> np.ndarray:
    return np.split(array, count, list(labels).index(factor))[index] if factor in labels else array


def on_pieces(case: Case, arrays: Sequence[np.ndarray], result_shape: tuple[int, ...]) -> list[np.ndarray]:
    """What one device computes: the same call, with its own shapes."""
    shapes = (array.shape for array in arrays)

    def local(operand: object) -> object:
        if isinstance(operand, Sizes):
            return Sizes(result_shape)
        return replace(operand, shape=next(shapes)) if isinstance(operand, Data) else operand

    return parts(run(wb.interpret, [case.map(local)], arrays)[0])


def check_factors(case: Case, factors: Factors) -> int:
    """Returns how many factors had a size that could be split."""
    arrays = case.draw()
    results = parts(run(wb.interpret, [case], arrays)[0])
    operands = list(zip(arrays, factors.operands, strict=True))
    outputs = list(zip(results, factors.results, strict=True))
    sizes: dict[Hashable, set[int]] = {}
    for array, labels in chain(operands, outputs):
        named = [label for label in labels if label is not None]
        assert len(set(named)) == len(named), f"{case} has one factor twice in a tensor"
        for label, size in zip(labels, array.shape, strict=True):
            sizes.setdefault(label, set()).add(size)
    sizes.pop(None, None)

    checked = 0
    for factor, extents in sizes.items():
        if factor in (*factors.needs_rule, *factors.major_of, *factors.major_of.values()):
            checked += 1  # in tests/sharding, since it takes a mesh
            continue
        assert len(extents) == 1 or factor in factors.sizes, f"{case}: {factor!r} has the sizes {extents}"
        counts = (n for n in (2, 3, 5) if factors.allows(factor, n) and not any(size % n for size in extents))
        if (count := next(counts, None)) is None:
            continue
        computed = [
            on_pieces(
                case,
                [piece(*operand, factor, index, count) for operand in operands],
                piece(*outputs[0], factor, index, count).shape,
            )
            for index in range(count)
        ]
        for (whole, labels), pieces in zip(outputs, zip(*computed, strict=True), strict=True):
            if factors.reduction and factor not in labels:
                joined = REDUCTIONS[factors.reduction](pieces, axis=0).astype(whole.dtype)
            else:
                joined = (
                    np.concatenate(pieces, list(labels).index(factor)) if factor in labels else pieces[-1]
                )
            assert_close(joined, whole, case, f"factor {factor!r} split {count} ways")
        checked += 1
    return checked


@pytest.mark.parametrize("name", SHARDED)
def test_the_parts_of_a_split_factor_make_up_the_result(name: str) -> None:
    checked = 0
    for case in (case.typed() for case in tables().cases[name]):
        static = factors_of(case, "static")
        checked += check_factors(case, static)
        # With sizes left open, a rule must still label every dimension of every tensor.
        for factors in filter(None, (factors_of(case, kind) for kind in KINDS[1:])):
            assert ranks(factors) == ranks(static), case
        symbolic = factors_of(case, "symbolic")
        if symbolic and (symbolic.operands, symbolic.results) != (static.operands, static.results):
            check_factors(case, symbolic)
    assert checked, "no case has a factor that can be split"
