"""Waits for Keras on PyTorch, which most PyTorch programs never import."""

from tb_debugger_plugin.probes.keras.internals import TORCH_TRAINER
from tb_debugger_plugin.probes.support.imports import when_imported
from tb_debugger_plugin.probes.torch.probe import TorchProbe


def follow(probe: TorchProbe) -> None:
    def install() -> None:
        from tb_debugger_plugin.probes.keras import torch_patches

        torch_patches.install(probe)

    probe.patches.on_removal(when_imported(TORCH_TRAINER, lambda: probe.run(install)))
