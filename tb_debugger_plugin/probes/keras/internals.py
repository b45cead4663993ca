"""The parts of Keras's private interface that the PyTorch probe uses."""

import importlib
from typing import Any

# It is imported only on the PyTorch back end, and after all else that is named here.
TORCH_TRAINER = "keras.src.backend.torch.trainer"
# The method that gives a trainer's loss for one batch.
COMPUTE_LOSS = "_compute_loss"

_MODULES = {
    "Trainer": TORCH_TRAINER,
    "TorchLayer": "keras.src.backend.torch.layer",
    "BaseOptimizer": "keras.src.optimizers.base_optimizer",
    "LossScaleOptimizer": "keras.src.optimizers.loss_scale_optimizer",
    "SymbolicScope": "keras.src.backend.common.symbolic_scope",
    "any_symbolic_tensors": "keras.src.backend.common.keras_tensor",
}


def find(name: str) -> Any:
    module = importlib.import_module(_MODULES[name])
    # Earlier releases call the trainer after its back end.
    return getattr(module, name, None) or getattr(module, f"Torch{name}")


def stored_tensor(variable: Any) -> Any:
    """Its `value` would be a cast copy under mixed precision."""
    return variable._value
