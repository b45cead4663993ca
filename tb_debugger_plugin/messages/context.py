"""What leads from a finding to its fix: the samples at fault, and a script that repeats it."""

from dataclasses import dataclass

from tb_debugger_plugin.messages.events import Value

# Variants of a finding's values. They go by the program's names, and by the script's.
BATCH = "batch"
SCRIPT_INPUT = "repro"


@dataclass(frozen=True)
class Samples:
    """Which samples of its batch a fault comes from."""

    batch_size: int
    # Their places in the batch, from 0. Never empty.
    rows: tuple[int, ...]
    # False if the search stopped early, so that more may be at fault.
    is_complete: bool = True
    # For each row, if a loader has told.
    dataset_indices: tuple[int, ...] = ()
    # What stands out in them, such as "`labels` is -100 throughout".
    remark: str = ""

    @property
    def is_every(self) -> bool:
        return len(self.rows) == self.batch_size


@dataclass(frozen=True, eq=False)
class Context:
    """What a probe knows of a fault's step, beside the trail."""

    # Those with the variants above.
    values: tuple[Value, ...] = ()
    samples: Samples | None = None
    # The code of `repro.py`, without its header.
    script: str = ""
    # Some of this is missing because memory was nearly full.
    lacked_room: bool = False
