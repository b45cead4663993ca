"""Knows the modules whose weights came from a checkpoint. A program may well leave those alone."""

from collections.abc import Iterable

from torch import nn

from tb_debugger_plugin.probes.torch.model.by_id import ById

# They outlast a run, as the modules do.
_loaded = ById[nn.Module]()


def note_loaded(module: nn.Module) -> None:
    _loaded.add(module)


def among(modules: Iterable[nn.Module]) -> list[nn.Module]:
    return [each for each in modules if id(each) in _loaded or _is_from_hub(each)]


def _is_from_hub(module: nn.Module) -> bool:
    """Hugging Face's `from_pretrained` notes where it read the model."""
    path = vars(module).get("name_or_path")
    return isinstance(path, str) and bool(path)
