"""Tells a mask from bad data, among infinities that no op of the program was seen to write."""

import re

from tb_debugger_plugin.tensors.health import Health

_SAYS_INFINITY = re.compile(r"^[^#]*\binf\b", re.IGNORECASE)


def is_mask(health: Health | None, line: str = "") -> bool:
    """They are meant if all else is one number, or if the line that reads them names them."""
    if health is None or health.nan:
        return False
    return health.min >= health.max or bool(_SAYS_INFINITY.search(line))
