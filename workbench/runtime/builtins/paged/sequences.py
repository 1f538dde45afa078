"""The sequences of a paged cache.

A sequence holds its keys and values as plain arrays, which are replaced and never changed, so a fork shares
them. Its pages hold nothing. They are kept because they show: they decide when the cache is full, and which
tokens a sliding window may forget.
"""

from dataclasses import dataclass, field

import numpy as np

from workbench.runtime.builtins.declaration import NDArray


@dataclass(eq=False, slots=True)
class Page:
    ends_prefix: bool = False
    """Whether a sequence was forked just after this page. No window slides over the pages up to there."""


@dataclass(slots=True)
class TokenSequence:
    page_size: int
    layers: dict[int, NDArray]
    """By the id of each layer, the array (token, key or value, head, feature)."""
    length: int = 0
    pages: dict[int, Page] = field(default_factory=dict)
    """By their place, counted as if no token had been forgotten."""
    window: int | None = None
    sinks: int = 0
    """How many of the first tokens the window never forgets."""
    forgotten: int = 0

    @property
    def prefix(self) -> int:
        """How many tokens come before the last point at which the sequence was forked."""
        return (
            max((at + 1 for at, page in self.pages.items() if page.ends_prefix), default=0) * self.page_size
        )

    def kept(self, appended: int) -> NDArray:
        """Which of its tokens, followed by `appended` new ones, stay in the window."""
        total = self.length + appended
        if self.window is None or total <= self.window:
            return np.arange(total)
        return np.concatenate([np.arange(self.sinks), np.arange(total - self.window + self.sinks, total)])

    def pages_for(self, length: int, forgotten: int) -> dict[int, Page]:
        """The pages that it would have with this many tokens, after it had forgotten that many."""
        size, sinks = self.page_size, min(self.sinks, length)
        places = [
            *range(-(-sinks // size)),
            *range((sinks + forgotten) // size, -(-(length + forgotten) // size)),
        ]
        return {at: self.pages.get(at) or Page() for at in places}

    def start(self, length: int) -> "TokenSequence":
        """A sequence of the first tokens, which shares their whole pages and has a copy of the last."""
        shared = {at: self.pages[at] for at in range(length // self.page_size)}
        layers = {layer: held[:length] for layer, held in self.layers.items()}
        forked = TokenSequence(self.page_size, layers, length, shared)
        forked.pages = forked.pages_for(length, 0)
        return forked

    def mark_fork(self) -> None:
        """Records that its whole pages are a prefix of another sequence."""
        if whole := self.length // self.page_size:
            self.pages[whole - 1].ends_prefix = True

    def truncate(self, length: int) -> None:
        """For when no other sequence has the pages of the tokens that go."""
        self.forgotten = self.forgotten if length > self.sinks else 0
        self.layers = {layer: held[:length] for layer, held in self.layers.items()}
        self.length, self.pages = length, self.pages_for(length, self.forgotten)
        if length % self.page_size and not self.forgotten:
            self.pages[length // self.page_size].ends_prefix = False
