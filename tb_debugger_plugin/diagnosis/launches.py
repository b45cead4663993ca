"""Tells launches of a job apart by their times, since a launcher may give them all one id."""

from collections.abc import Iterable

# In microseconds.
_LAUNCH_SPREAD = 3600e6
_LATE_START = 60e6


def may_join(started: float, launched: float, ends: Iterable[float | None]) -> bool:
    """Whether a rank can belong to a launch whose ranks ended at these times, or have not."""
    if abs(started - launched) > _LAUNCH_SPREAD:
        return False
    return any(end is None or started <= end + _LATE_START for end in ends)
