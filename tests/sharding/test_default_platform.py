"""Sharded programs on as many devices as JAX's default platform has, so none falls back to the CPU."""

import jax
import pytest
from corpus_cases import assert_same
from sharding.sharded_programs import draw

import workbench as wb

pytestmark = pytest.mark.filterwarnings("ignore:.*does not split evenly")


@pytest.mark.parametrize("most", [1, 2, 8])
@pytest.mark.parametrize("seed", range(20))
@pytest.mark.sliced(first=2, second=1)
def test_a_sharded_program_gives_what_numpy_gives_unsharded(seed, most):
    drawn = draw(seed, devices=min(most, jax.device_count()))
    program = wb.compile(drawn.annotated, platform=jax.default_backend())
    assert_same(program["main"](*drawn.inputs), wb.interpret(drawn.plain)["main"](*drawn.inputs), 1e-4, 1e-4)
