"""One bound on the memory that all streams hold for items that have only partly come."""

import threading

MAX_TRANSIT_BYTES = 2 << 30


class Allowance:
    """Each stream's thread takes from it, and gives back. The condition guards what is left."""

    def __init__(self, size: int = MAX_TRANSIT_BYTES) -> None:
        self.size = size
        self._left = size
        self._changed = threading.Condition(threading.Lock())

    def take(self, size: int, wait: bool = False) -> bool:
        """Only a stream that holds nothing may wait, or two could wait for each other."""
        with self._changed:
            if not self._changed.wait_for(lambda: size <= self._left, None if wait else 0):
                return False
            self._left -= size
            return True

    def give_back(self, size: int) -> None:
        with self._changed:
            self._left += size
            self._changed.notify_all()
