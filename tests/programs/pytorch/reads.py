"""Counts the times that the debugger reads a PyTorch tensor."""

import contextlib
import sys
from unittest import mock

import torch

import tb_debugger_plugin

PACKAGE = tb_debugger_plugin.__path__[0]


@contextlib.contextmanager
def counting_reads(counts):
    """Each of these would wait for a GPU. The debugger's are added to the last of `counts`."""

    def counted(read):
        def method(tensor, *args, **kwargs):
            counts[-1] += sys._getframe(1).f_code.co_filename.startswith(PACKAGE)
            return read(tensor, *args, **kwargs)

        return method

    with contextlib.ExitStack() as stack:
        for name in ("item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__"):
            patch = mock.patch.object(torch.Tensor, name, counted(getattr(torch.Tensor, name)))
            stack.enter_context(patch)
        yield
