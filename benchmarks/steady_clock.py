"""Comparing work that is done minutes apart, on a machine whose speed drifts.

On a shared host even the CPU time of a fixed loop can double from one second to the next. So the work is
interrupted for a lap of such a loop at short intervals, and its time is weighed by how fast the laps went.
"""

import signal
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_INTERVAL = 0.02
_OPENING_LAPS = 8


@dataclass
class Effort:
    seconds: float = 0
    """CPU time, less that of the laps."""
    speed: float = 0
    """The mean of laps a second while the work ran."""

    def seconds_at(self, speed: float) -> float:
        return self.seconds * self.speed / speed


@contextmanager
def steady_clock() -> Iterator[Effort]:
    _lap()  # a first lap is slow, and would make work that is too short for others seem cheap
    effort, start = Effort(), time.process_time()
    laps = [_lap() for _ in range(_OPENING_LAPS)]
    usual = signal.signal(signal.SIGALRM, lambda *_: laps.append(_lap()))
    signal.setitimer(signal.ITIMER_REAL, _INTERVAL, _INTERVAL)
    try:
        yield effort
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
    effort.seconds = time.process_time() - start - sum(laps)
    effort.speed = statistics.fmean(1 / lap for lap in laps)


def _lap() -> float:
    """Its data fit the nearest cache, so work that outgrows the caches is not excused by a slower lap."""
    start, table = time.process_time(), {}
    for index in range(3000):
        table[index % 64] = index, index
    return time.process_time() - start
