"""Each operator infers what TVM infers, and refuses what TVM refuses."""

import re
from collections.abc import Container, Iterator, Sequence

import pytest
from ops.dialects import KINDS, Dialect, Inferred, Ours, Theirs, names_in_tvm
from ops.harness import Case, Refusal, tables

from workbench.errors import WorkbenchError

SCALES = (1, 7)
"""Two values for each symbol tell a symbolic size from a constant."""


def infer(dialect: Dialect, case: Case, kind: str, only: Container[int] | None = None) -> list | None:
    """The results at each scale, or None if the call is refused."""
    # TVM refuses with errors of many classes.
    refusal = WorkbenchError if isinstance(dialect, Ours) else Exception
    try:
        result = dialect.result_type(dialect.call(case, kind, only))
    except refusal:
        return None
    return [dialect.read(result, scale) for scale in SCALES]


def allows(vague: Sequence[Inferred], exact: Sequence[Inferred]) -> bool:
    """Whether one type says nothing that contradicts another."""
    return len(vague) == len(exact) and all(
        (not isinstance(left.sizes, tuple) or right.sizes in (None, left.sizes))
        and left.rank in (-1, right.rank)
        and left.dtype in (None, right.dtype)
        for left, right in zip(vague, exact, strict=True)
    )


def variants(case: Case) -> Iterator[tuple[str, list[int] | None]]:
    """Each kind for all of the operands, and then for one operand at a time."""
    count = len(case.operands)
    yield from ((kind, None) for kind in KINDS[: None if count else 1])
    yield from ((kind, [position]) for kind in KINDS[1:] for position in range(count) if count > 1)


@pytest.mark.parametrize("name", names_in_tvm())
def test_inference_is_tvms_but_for_the_listed_differences(name: str) -> None:
    listed, used, unexplained = tables().differences.get(name, {}), set(), {}
    for case in (case.typed() for case in tables().cases[name]):
        exact = Ours().inferred(case)
        for kind, only in variants(case):
            ours, theirs = (infer(dialect, case, kind, only) for dialect in (Ours(), Theirs()))
            # Even where TVM is no guide, what vague operands give must agree with the exact type.
            assert ours is None or allows(ours[0], exact), f"{case} with {kind} operands: {ours[0]}"
            if case.mistyped:
                assert kind != "static" or ours != theirs, f"TVM types {case} correctly"
            elif ours != theirs:
                used.add(kind)
                if kind not in listed:
                    unexplained.setdefault(kind, f"{kind} {only or ''}: {case}: {ours}, but in TVM {theirs}")
    assert not unexplained, "\n".join(unexplained.values())
    assert used == listed.keys(), f"{name} no longer differs for {listed.keys() - used}"


@pytest.mark.parametrize("refusal", tables().refusals, ids=lambda refusal: refusal.case.operator)
def test_mistakes_are_refused_with_a_reason(refusal: Refusal) -> None:
    with pytest.raises(WorkbenchError, match=re.escape(refusal.says)):
        Ours.module([refusal.case])
    assert (infer(Theirs(), refusal.case, "static") is not None) == refusal.tvm_accepts
