"""The secret that admits a probe to a side port that others can reach."""

import os

# Not a flag, since any user of a machine can read a process's arguments.
VARIABLE = "TB_DEBUGGER_TOKEN"
# In the call's metadata, so that a stranger is turned away before any message is read.
METADATA_KEY = "tb-debugger-token-bin"


def token_from_environment() -> bytes:
    """Empty if there is none."""
    return os.fsencode(os.environ.get(VARIABLE, "").strip())
