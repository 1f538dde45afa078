import random
from itertools import pairwise

import pytest

from workbench.analysis.repeats import Repeat, repeats


def found(items, **keywords):
    return repeats(items, [0] * (len(items) + 1), **keywords)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("abc", []),
        ("aaaa", [(0, 1, 4)]),
        ("xabcabcabcy", [(1, 3, 3)]),
        ("ababxcdcdcd", [(0, 2, 2), (5, 2, 3)]),
        ("aaabaaabaaab", [(0, 4, 3)]),
    ],
)
def test_examples(text, expected):
    assert found(text) == expected


def test_the_cheapest_cut_settles_where_a_repeat_starts():
    assert repeats("babab", [0, 1, 2, 1, 2, 0]) == [Repeat(1, 2, 2)]
    assert repeats("babab", [0, 2, 1, 2, 1, 0]) == [Repeat(0, 2, 2)]


def longest_periodic_stretch(items):
    size = len(items)
    return max(
        (
            stop - start
            for start in range(size)
            for stop in range(start, size + 1)
            for period in range(1, (stop - start) // 2 + 1)
            if items[start : stop - period] == items[start + period : stop]
        ),
        default=0,
    )


@pytest.mark.parametrize("seed", range(4))
def test_repeats_are_true_and_hold_the_longest_that_a_full_search_finds(seed):
    rng = random.Random(seed)
    for _ in range(100):
        pieces = ["".join(rng.choices("abc", k=rng.randint(1, 5))) * rng.randint(1, 3) for _ in range(3)]
        text = "".join(pieces)
        result = found(text)
        for each in result:
            assert text[each.start : each.stop] == text[each.start : each.start + each.period] * each.times
        assert all(first.stop <= second.start for first, second in pairwise(result))
        reach = max((each.stop - each.start + each.period - 1 for each in result), default=0)
        assert reach >= longest_periodic_stretch(text), text


def test_long_sequences_that_nearly_repeat_at_every_period():
    assert found("a" * 20_000) == [(0, 1, 20_000)]
    assert found(("a" * 499 + "b") * 40) == [(0, 500, 40)]
