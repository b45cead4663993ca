"""What a tensor is to the program."""

from enum import Enum


class Role(Enum):
    BATCH = "batch"
    PARAMETER = "parameter"
    BUFFER = "buffer"
    OPTIMIZER = "optimizer"
    # A stock session's state, which its graph does not sort into the three above.
    VARIABLE = "variable"
    # State that is never harm, such as a metric or a seed.
    OTHER = "other"
    LOSS = "loss"
    GRADIENT = "gradient"
    # A result that is made from gradients.
    UPDATE = "update"
    OUTPUT = "output"


STATE_ROLES = (Role.PARAMETER, Role.BUFFER, Role.OPTIMIZER)
