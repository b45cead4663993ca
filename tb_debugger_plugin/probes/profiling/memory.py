"""The memory that this process holds, by which a capture is bounded. Only Linux tells."""

import contextlib
import ctypes
import mmap
import sys
from pathlib import Path


def held() -> int:
    """In bytes, without what is shared, such as a data loader's batches."""
    try:
        _, resident, shared, *_ = Path("/proc/self/statm").read_bytes().split()
        return (int(resident) - int(shared)) * mmap.PAGESIZE
    except (OSError, ValueError):
        return 0


def give_back() -> None:
    """glibc would keep what a profiler has freed, and the next could grow into that unseen."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL(None).malloc_trim(0)
