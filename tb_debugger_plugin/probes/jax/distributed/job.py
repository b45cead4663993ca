"""This process's place in a job of `jax.distributed`."""

import contextlib
import secrets

import jax

from tb_debugger_plugin.probes.jax import internals
from tb_debugger_plugin.probes.support.job import Group

_LAUNCH = "tb_debugger/launch"


def find_group() -> Group | None:
    """It starts no back end, and waits for no other rank."""
    state = internals.distributed_state
    if state.num_processes < 2:
        return None
    # The coordinator keeps the first rank's token, which tells this launch from others.
    with contextlib.suppress(AttributeError, jax.errors.JaxRuntimeError):
        state.client.key_value_set(_LAUNCH, secrets.token_hex(8))
    with contextlib.suppress(AttributeError, jax.errors.JaxRuntimeError):
        token = state.client.key_value_try_get(_LAUNCH)
        return Group(state.process_id, state.num_processes, token, is_unique=True)
    return Group(state.process_id, state.num_processes, state.coordinator_address or "")
