"""A storage is only large enough if the range of a size really holds each of its values."""

import itertools
import random

from workbench.symbolic import Symbol, as_prim, combine, evaluate
from workbench.symbolic.ranges import Range, Ranges

BOUNDED, SIZE, SIGNED = Symbol("n"), Symbol("m"), Symbol("k")
RANGES = Ranges({BOUNDED: Range(2, 5)}, {BOUNDED, SIZE})


def random_size(rng, depth):
    if depth == 0:
        return as_prim(rng.choice([BOUNDED, BOUNDED, SIZE, SIGNED, -2, 0, 3]))
    op = rng.choice(["add", "sub", "mul", "min", "max", "floordiv", "floormod"])
    divisor = rng.choice([BOUNDED, SIZE + 1, 4, -3])
    right = divisor if op.startswith("floor") else random_size(rng, rng.randrange(depth))
    return combine(op, random_size(rng, depth - 1), right)


def test_a_range_holds_every_value():
    rng = random.Random(0)
    for _ in range(400):
        size = random_size(rng, rng.randint(1, 3))
        low, high = RANGES.of(size)
        for point in itertools.product(range(2, 6), (0, 1, 7), (-4, 0, 3)):
            values = dict(zip((BOUNDED, SIZE, SIGNED), point, strict=True))
            assert evaluate(low, values) <= evaluate(size, values) <= evaluate(high, values), (size, point)
