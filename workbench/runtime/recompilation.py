"""The hint for a loop that compiles a function at every call, as decoding with a growing cache does."""

import sys
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from workbench.errors import is_user_frame
from workbench.ir import Var
from workbench.runtime.values import Shape, is_tensor

CALLS_BEFORE_HINT = 5


class GrowingSizes:
    """Warns once, when each of the latest compilations was for a size that was larger by the same step."""

    def __init__(self, name: str) -> None:
        self._name, self._has_warned = name, False
        self._history: deque[dict[str, int]] = deque(maxlen=CALLS_BEFORE_HINT)

    def compiled_for(self, params: Sequence[Var], args: Sequence[Any]) -> None:
        if self._has_warned:
            return
        pairs = zip(params, args, strict=True)
        self._history.append(dict(size for param, arg in pairs for size in _sizes(param.name, arg)))
        for what in self._history[-1] if len(self._history) == CALLS_BEFORE_HINT else ():
            sizes = [each.get(what, 0) for each in self._history]
            if len({later - earlier for earlier, later in pairwise(sizes)}) == 1 and sizes[0] < sizes[1]:
                self._warn(what, sizes)
                return

    def _warn(self, what: str, sizes: Sequence[int]) -> None:
        self._has_warned = True
        frame, level = sys._getframe(), 1
        while not is_user_frame(frame) and frame.f_back:
            frame, level = frame.f_back, level + 1
        warnings.warn(
            f"`{self._name}` is compiled again at each call, because {what} keeps growing: "
            f"{', '.join(map(str, sizes))}. To compile it once, give the cache or the sequence a fixed size, "
            "and pass the position in a tensor. With `transformers`, use a `StaticCache`. "
            'See "Generating text" in docs/running.md.',
            stacklevel=level,
        )


def _sizes(name: str, value: Any) -> Iterator[tuple[str, int]]:
    """Each integer for which a program is specialised, with the words that name it."""
    if is_tensor(value) or isinstance(value, Shape):
        for axis, size in enumerate(getattr(value, "shape", value)):
            yield f"dimension {axis} of `{name}`", size
    elif isinstance(value, tuple | list):
        for index, field in enumerate(value):
            yield from _sizes(f"{name}[{index}]", field)
    elif isinstance(value, int):
        yield f"`{name}`", value
