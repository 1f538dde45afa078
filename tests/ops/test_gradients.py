"""Each gradient rule gives what `jax.grad` gives for the compiled operator, and keeps little to do so."""

import pytest
from ops.gradient_checks import check
from ops.gradient_cases import DIFFERENTIATED, EDGES, float_cases
from ops.harness import JAX_VERSION, Case, sample


@pytest.mark.sliced(first=6, second=3)
@pytest.mark.parametrize("name", DIFFERENTIATED)
def test_a_rule_agrees_with_jax(name: str) -> None:
    check(sample(float_cases(name), 2, f"{name} {JAX_VERSION}"))


@pytest.mark.sliced(first=8, second=4)
@pytest.mark.parametrize("edge", [edge.typed() for edge in EDGES], ids=lambda edge: edge.operator)
def test_ties_zeros_and_repeated_indices_go_as_in_jax(edge: Case) -> None:
    check([edge])
