"""The contents of mutable objects: copying them out, filling them in, and merging two lines of change."""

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


def merged(held: Any, own: Any, lent: Any) -> Any:
    """What `held` had of its `own` before it was `lent` other contents, with the changes made to those since.

    So a cell that is run again costs the user nothing that other cells have put into the same object.
    """
    now = contents_of(held)
    if isinstance(held, GENERATORS):
        return own if pickle.dumps(now) == pickle.dumps(lent) else now
    if isinstance(held, np.ndarray):
        return np.where((now == lent) | ((now != now) & (lent != lent)), own, now)
    if isinstance(held, dict):
        kept = {key: each for key, each in own.items() if key in now or key not in lent}
        return kept | {key: each for key, each in now.items() if key not in lent or lent[key] is not each}
    if isinstance(held, set):
        return ({*own} - ({*lent} - {*now})) | ({*now} - {*lent})
    if len(now) < len(lent):
        return now
    changed = {at: each for at, each in enumerate(now[: len(lent)]) if each is not lent[at]}
    return [changed.get(at, each) for at, each in enumerate(own)] + now[len(lent) :]
