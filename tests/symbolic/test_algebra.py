import builtins
import itertools
import operator
import random

import pytest

import workbench as wb
from workbench.symbolic import (
    Symbol,
    as_dim,
    at_most,
    evaluate,
    exact_quotient,
    maximum,
    minimum,
    same_size,
    simplify,
)

N, M = Symbol.named("n"), Symbol.named("m")
POINTS = [{N: n, M: m} for n, m in itertools.product((0, 1, 2, 7, 12), repeat=2)]


def random_size(rng, depth):
    if depth == 0:
        return rng.choice([N, M, N, rng.randint(-3, 9)])
    if rng.random() < 0.3:
        divisor = rng.choice([2, 3, 4, 6, -2, M + 1])
        return rng.choice([operator.floordiv, operator.mod])(random_size(rng, depth - 1), divisor)
    op = rng.choice([operator.add, operator.sub, operator.mul, minimum, maximum])
    return op(random_size(rng, depth - 1), random_size(rng, rng.randrange(depth)))


@pytest.mark.parametrize("seed", range(10))
def test_the_algebra_agrees_with_python_integers(seed):
    rng = random.Random(seed)
    for _ in range(40):
        a, b = random_size(rng, 3), random_size(rng, 2)
        normal, reread, same, ordered = simplify(a), as_dim(repr(a)), same_size(a, b), at_most(a, b)
        quotient = exact_quotient(a * b, b)
        assert same_size(normal, a)
        assert same_size(normal, as_dim(repr(normal)))
        for point in POINTS:
            left, right = evaluate(a, point), evaluate(b, point)
            assert left == eval(repr(a), {"n": point[N], "m": point[M], "T": builtins})
            assert evaluate(normal, point) == evaluate(reread, point) == left
            assert same in (None, left == right)
            assert ordered in (None, left <= right)
            assert quotient is None or evaluate(quotient, point) * right == left * right


def test_what_it_can_prove():
    assert same_size((N + M) * 2, M * 2 + N + N)
    assert same_size((N * 4 + 6) // 2, N * 2 + 3)
    assert same_size(N + 1, N) is False
    assert same_size(N, M) is None
    assert same_size(exact_quotient((N + M) * (N + 1), N + 1), N + M)


@pytest.mark.parametrize("use", [int, bool, range, lambda n: max(n, 1)])
def test_python_cannot_take_a_symbol_for_a_number(use):
    with pytest.raises(wb.WorkbenchError, match="only known when the program runs"):
        use(N)
