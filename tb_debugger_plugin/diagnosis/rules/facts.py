"""What probes tell the rules, beside whole steps. Each is told only now and then."""

from collections.abc import Sequence
from dataclasses import dataclass

from tb_debugger_plugin.diagnosis.rules.step import Step
from tb_debugger_plugin.messages.events import StepEnd
from tb_debugger_plugin.messages.graph import Op

# How many elements of a parameter are looked at.
SAMPLE_SIZE = 512


@dataclass(frozen=True)
class Parameter:
    """A trainable one, around one update. All but its gradient's norm is from a sample of it."""

    name: str
    size: int
    dtype: str
    # None if it has no gradient. NaN if it has one, which a compiled step keeps to itself.
    gradient_norm: float | None
    # Root mean squares.
    weight_size: float = 0
    update_size: float = 0
    # It differs once anything has changed the sample.
    checksum: float = 0
    # Of the elements with a gradient, those that the update left as they were.
    unchanged_share: float | None = None
    # Of a layer's units, those whose gradient is zero.
    dead_share: float | None = None
    # Whether the optimizer of this update holds it, and whether any does or did.
    is_updated: bool = True
    is_held: bool = True
    # Its gradient still has what the last update used.
    is_stale: bool = False
    # Its layer is in evaluation mode, or it is frozen in another way that looks meant.
    is_evaluating: bool = False
    # Its layer runs inside a model that does not list it.
    is_unlisted: bool = False
    # It came from a checkpoint, or has been trained before.
    is_pretrained: bool = False
    # It asked for no gradient at this optimizer's first update.
    was_frozen: bool = False


@dataclass(frozen=True)
class Update:
    step: int
    op: Op
    # Equal for the updates of one optimizer.
    optimizer: object
    parameters: Sequence[Parameter]
    # The largest of its groups'. NaN if it is a tensor, and None if there is no optimizer to ask.
    learning_rate: float | None = None
    # It is one of the framework's own, which round in the usual way.
    is_stock: bool = True
    # How many of its parameters belong to no model that runs.
    strays: int = 0

    @property
    def own(self) -> list[Parameter]:
        return [each for each in self.parameters if each.is_updated]


@dataclass(frozen=True)
class NoUpdate:
    """An optimizer has made none, and its parameters are unchanged, though they get gradients."""

    step: int
    op: Op
    names: Sequence[str]
    cure: str = "Call `optimizer.step()` after the backward pass."


@dataclass(frozen=True)
class Clip:
    step: int
    op: Op
    limit: float
    # The loss scale that the gradients carry, and their norm without it.
    scale: float
    gradient_norm: float


@dataclass(frozen=True)
class Mode:
    """A model that is being trained has run in the other mode than its pass calls for."""

    step: int
    op: Op
    # Whether the pass led to an update, and so was no validation.
    is_training: bool
    # Those that work differently in the two modes, such as `Dropout`.
    layers: Sequence[str]
    # How to switch, in this framework.
    cure: str


@dataclass(frozen=True)
class Loss:
    """A step for which `is_spike` holds."""

    end: StepEnd
    before: Sequence[StepEnd]
    # None if it could not be replayed. `op` then stands for it.
    step: Step | None
    op: Op


@dataclass(frozen=True)
class Batch:
    """What a rank of a job has called a model with, in one of its first steps."""

    step: int
    op: Op
    checksums: Sequence[float]


@dataclass(frozen=True)
class RunEnd:
    step: int
