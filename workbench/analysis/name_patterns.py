"""Patterns over the names of tensors, as in a shell: matching them, and writing them for given names."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from fnmatch import translate
from typing import NamedTuple

_RANGE = re.compile(r"\{(\d+)\.\.(\d+)(?:\.\.([1-9]\d*))?\}")
_NUMBER = re.compile(r"(?<!\d)(0|[1-9]\d*)(?!\d)")
_SHORTEST_RUN = 3


class NamePattern:
    """A name, in which `*`, `?` and `[01]` are wildcards, and `{2..8..3}` stands for 2, 5 or 8."""

    def __init__(self, text: str) -> None:
        self._text, self._numbers = text, None
        if found := _RANGE.search(text):
            self._numbers = range(int(found[1]), int(found[2]) + 1, int(found[3] or 1))
            self._before, self._after = NamePattern(text[: found.start()]), NamePattern(text[found.end() :])
        else:
            self._wildcards = re.compile(translate(text))

    def matches(self, name: str) -> bool:
        if name == self._text:
            return True
        if self._numbers is None:
            return self._wildcards.match(name) is not None
        return any(
            int(number[0]) in self._numbers
            and self._before.matches(name[: number.start()])
            and self._after.matches(name[number.end() :])
            for number in _NUMBER.finditer(name)
        )


class NumberedRun(NamedTuple):
    """Names that differ only in one number, which goes up in even steps. A lone name has no `numbers`."""

    prefix: str
    numbers: range | None = None
    suffix: str = ""

    @property
    def names(self) -> list[str]:
        return [f"{self.prefix}{number}{self.suffix}" for number in self.numbers or [""]]


def numbered_runs(names: Iterable[str]) -> list[NumberedRun]:
    """The names, with those of repeated layers gathered, in the order in which they first appear."""
    order = {name: position for position, name in enumerate(names)}
    alike: defaultdict[tuple[str, ...], list[list[str]]] = defaultdict(list)
    for parts in map(_NUMBER.split, order):
        alike[tuple(parts[::2])].append(parts)
    runs = [run for group in alike.values() for run in _runs_among(group)]
    return sorted(runs, key=lambda run: min(map(order.__getitem__, run.names)))


def _runs_among(group: Sequence[Sequence[str]]) -> Iterator[NumberedRun]:
    """Each name of the `group` is cut into the same words, with numbers between them."""
    if len(group) == 1:
        yield NumberedRun("".join(group[0]))
        return
    varying = max(range(len(group[0])), key=lambda at: len({parts[at] for parts in group}))
    by_rest = defaultdict(list)
    for parts in group:
        by_rest["".join(parts[:varying]), "".join(parts[varying + 1 :])].append(int(parts[varying]))
    for (prefix, suffix), numbers in by_rest.items():
        numbers.sort()
        while numbers:
            step, count = numbers[1] - numbers[0] if numbers[1:] else 1, 1
            while count < len(numbers) and numbers[count] - numbers[count - 1] == step:
                count += 1
            if count < _SHORTEST_RUN:
                yield NumberedRun(f"{prefix}{numbers.pop(0)}{suffix}")
            else:
                yield NumberedRun(prefix, range(numbers[0], numbers[count - 1] + 1, step), suffix)
                del numbers[:count]


def patterns_for(names: Sequence[str], among: Collection[str]) -> list[str]:
    """A few patterns that match these `names`, and no other of those that they are `among`."""
    parts = [_NUMBER.split(name) for name in names]
    if len(names) > 1 and len({tuple(each[::2]) for each in parts}) == 1:
        starred = "".join(_escaped(x[0]) if len(set(x)) == 1 else "*" for x in zip(*parts, strict=True))
        if set(filter(NamePattern(starred).matches, among)) == set(names):
            return [starred]
    return [_escaped(x.prefix) + _braces(x.numbers) + _escaped(x.suffix) for x in numbered_runs(names)]


def _braces(numbers: range | None) -> str:
    if numbers is None:
        return ""
    return f"{{{numbers[0]}..{numbers[-1]}{f'..{numbers.step}' * (numbers.step > 1)}}}"


def _escaped(name: str) -> str:
    return re.sub(r"[*?[{]", r"[\g<0>]", name)
