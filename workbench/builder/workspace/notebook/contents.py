"""The contents of mutable objects: copying them, overwriting them, and a three-way merge."""

import pickle
import random
from collections import deque
from typing import Any

import numpy as np

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def contents_of(held: Any) -> Any:
    match held:
        case np.random.Generator():
            return held.bit_generator.state
        case np.random.RandomState():
            return held.get_state(legacy=False)
        case random.Random():
            return held.getstate()
        case np.ndarray():
            return held.copy()
    return dict(held) if isinstance(held, dict) else list(held)


def fill(held: Any, contents: Any) -> None:
    match held:
        case np.random.Generator():
            held.bit_generator.state = contents
        case np.random.RandomState():
            held.set_state(contents)
        case random.Random():
            held.setstate(contents)
        case np.ndarray():
            held[...] = contents
        case _:
            held.clear()
            (held.extend if isinstance(held, list | deque) else held.update)(contents)


def merged(held: Any, original: Any, restored: Any) -> Any:
    """Applies to `original` the changes that `held` has had since it was filled with `restored`.

    So rerunning a cell loses nothing that other cells have put into the same object.
    """
    now = contents_of(held)
    if isinstance(held, GENERATORS):
        return original if pickle.dumps(now) == pickle.dumps(restored) else now
    if isinstance(held, np.ndarray):
        return np.where((now == restored) | ((now != now) & (restored != restored)), original, now)
    if isinstance(held, dict):
        kept = {key: each for key, each in original.items() if key in now or key not in restored}
        return kept | {
            key: each for key, each in now.items() if key not in restored or restored[key] is not each
        }
    if isinstance(held, set):
        return ({*original} - ({*restored} - {*now})) | ({*now} - {*restored})
    if len(now) < len(restored):
        return now
    changed = {at: each for at, each in enumerate(now[: len(restored)]) if each is not restored[at]}
    return [changed.get(at, each) for at, each in enumerate(original)] + now[len(restored) :]
