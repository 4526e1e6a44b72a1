"""A bounded sample that is evenly spaced over a sequence of unknown length."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class DecimatingBuffer(Generic[Item]):
    """Keeps at most `capacity` items. When it overflows, it drops every second one."""

    def __init__(self, capacity: int) -> None:
        self.items: list[Item] = []
        self.total_count = 0  # including the items that were skipped or dropped
        self._capacity = capacity
        self._stride = 1

    def add(self, create_item: Callable[[], Item]) -> None:
        """Count one item, and call `create_item` only if it is to be kept."""
        if self.total_count % self._stride == 0:
            self.items.append(create_item())
            if len(self.items) > self._capacity:
                self.items = self.items[::2]
                self._stride *= 2
        self.total_count += 1
