"""A bounded cache."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Recent(Generic[Value]):
    """Forgets what was used longest ago, once the weights of its entries add up to more than `capacity`."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Hashable, tuple[Value, int]] = OrderedDict()
        self._weight = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def add(self, key: Hashable, value: Value, weight: int = 1) -> None:
        with self._lock:
            _, replaced = self._entries.pop(key, (None, 0))
            self._entries[key] = value, weight
            self._weight += weight - replaced
            while self._weight > self.capacity:
                self._forget_oldest()

    def forget_older_half(self) -> int:
        """How many entries went. The latest always stays."""
        with self._lock:
            count = len(self._entries) // 2
            for _ in range(count):
                self._forget_oldest()
            return count

    def _forget_oldest(self) -> None:
        _, (_, weight) = self._entries.popitem(last=False)
        self._weight -= weight
