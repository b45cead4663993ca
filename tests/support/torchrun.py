"""A real job, on loopback."""

from tests.support.forks import FRAMEWORK_PYTHON, PRELOADS, WITHOUT_TENSORFLOW
from tests.support.processes import Process, free_port

RUN = "-m", "tb_debugger_plugin", "run"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo"}


def torchrun(*arguments, ranks=2):
    where = "--master-addr", "127.0.0.1", "--master-port", free_port()
    launcher = FRAMEWORK_PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", ranks, *where
    env = LOOPBACK | WITHOUT_TENSORFLOW
    return Process(*launcher, *arguments, env=env, preload=PRELOADS["torch"])
