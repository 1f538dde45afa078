"""Names that are unique within a function."""


class NameSupply:
    """Hands out `h`, `h_1`, `h_2`, and for values that nobody named, `gv`, `gv1`, `gv2`."""

    def __init__(self) -> None:
        self._taken: dict[str, None] = {}
        self._next: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._taken)

    def take(self, hint: str, separator: str = "_") -> str:
        name = hint
        if name in self._taken:
            stem = hint + separator
            count = self._next.get(stem, 0) + 1
            while (name := f"{stem}{count}") in self._taken:
                count += 1
            self._next[stem] = count
        self._taken[name] = None
        return name

    def rewind(self, count: int) -> None:
        """Give back all but the first `count` names."""
        if len(self._taken) > count:
            self._next.clear()
        while len(self._taken) > count:
            self._taken.popitem()
