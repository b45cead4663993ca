"""The shared shield, for methods that may be called between the graphs of `torch.compile`."""

from tb_debugger_plugin.probes import shield
from tb_debugger_plugin.probes.torch import internals


def shielded(method: shield.F) -> shield.F:
    return internals.not_compiled(shield.shielded(method))
