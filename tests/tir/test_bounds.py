"""An interval must hold every value: storage is sized, and bounds checks are dropped, on its word."""

import itertools
import random

from workbench.symbolic import Symbol, as_prim, combine, evaluate
from workbench.tir.bounds import Bounds, ConstIntBounds, Interval

BOUNDED, SIZE, SIGNED = Symbol("n"), Symbol("m"), Symbol("k")
BOUNDS = Bounds({BOUNDED: Interval(2, 5)}, {BOUNDED, SIZE})


def random_size(rng, depth):
    if depth == 0:
        return as_prim(rng.choice([BOUNDED, BOUNDED, SIZE, SIGNED, -2, 0, 3]))
    op = rng.choice(["add", "sub", "mul", "min", "max", "floordiv", "floormod"])
    divisor = rng.choice([BOUNDED, SIZE + 1, 4, -3])
    right = divisor if op.startswith("floor") else random_size(rng, rng.randrange(depth))
    return combine(op, random_size(rng, depth - 1), right)


def test_an_interval_holds_every_value():
    rng = random.Random(0)
    for _ in range(400):
        size = random_size(rng, rng.randint(1, 3))
        low, high = BOUNDS.of(size)
        for point in itertools.product(range(2, 6), (0, 1, 7), (-4, 0, 3)):
            values = dict(zip((BOUNDED, SIZE, SIGNED), point, strict=True))
            assert evaluate(low, values) <= evaluate(size, values) <= evaluate(high, values), (size, point)


def test_a_constant_interval_holds_every_value_that_meets_the_condition():
    rng, spans = random.Random(1), {BOUNDED: Interval(2, 5), SIZE: Interval(0, 3), SIGNED: Interval(-2, 2)}
    points = [
        dict(zip(spans, point, strict=True))
        for point in itertools.product(*(range(low, high + 1) for low, high in spans.values()))
    ]
    for _ in range(150):
        size, holds = random_size(rng, rng.randint(1, 3)), rng.random() < 0.5
        condition = combine(rng.choice(["lt", "le", "gt", "ge"]), random_size(rng, 0), random_size(rng, 1))
        low, high = ConstIntBounds(spans).assuming(condition, holds).of(size)
        for values in points:
            assert evaluate(condition, values) != holds or low <= evaluate(size, values) <= high, size


def test_what_may_wrap_around_spans_its_dtype():
    i = Symbol("i", "int32")
    bounds = ConstIntBounds({i: Interval(0, 2**16)})
    assert bounds.of(i * 2**14) == (0, 2**30)
    assert bounds.of(i * 2**15) == (-(2**31), 2**31 - 1)
