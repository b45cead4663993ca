"""What a framework's profiler found, and how a capture that the page asked for is going."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias

MAX_STEPS = 1_000
MAX_LISTED_OPS = 100
# Of one capture's files together. Larger ones stay on the program's disk.
MAX_TRACE_BYTES = 64 << 20
# In a trace, the debugger's own checks go by this name.
OWN_WORK = "tb_debugger"


@dataclass(frozen=True)
class OpTime:
    name: str
    # TensorFlow's type of op, or the XLA module. Empty where the name says it all.
    detail: str
    device: str
    calls: int
    # Over all calls, without the ops inside it.
    seconds: float


@dataclass(frozen=True)
class TraceFile:
    # On the program's machine. The server shows it, and never opens it.
    path: str
    size: int
    # None if it was too large to send, or has been dropped.
    data: bytes | None = None


class Stage(Enum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True)
class Capture:
    id: str
    stage: Stage
    asked: int
    steps: int = 0
    first_step: int = 0
    seconds: float = 0.0
    # Why it failed or ended early, as a sentence.
    note: str = ""
    # The slowest, and then the number and the time of all.
    ops: tuple[OpTime, ...] = ()
    op_count: int = 0
    op_seconds: float = 0.0
    files: tuple[TraceFile, ...] = ()

    @property
    def is_over(self) -> bool:
        return self.stage in (Stage.DONE, Stage.FAILED)


@dataclass(frozen=True)
class StartCapture:
    id: str
    steps: int
    # The program is leaving a pause for it, and runs past its goal until the capture is over.
    from_pause: bool = False


@dataclass(frozen=True)
class StopCapture:
    pass


@dataclass(frozen=True)
class CollectGraphs:
    """From the server it is an order, and from a probe it is the fact."""

    on: bool


Order: TypeAlias = StartCapture | StopCapture | CollectGraphs
News: TypeAlias = Capture | CollectGraphs


def format_slowest(ops: Sequence[OpTime], count: int = 10) -> str:
    if not ops:
        return "The trace holds no op."
    total = sum(op.seconds for op in ops) or 1.0
    lines = [f"{'self time':>12} {'share':>6} {'calls':>7}  op"]
    for op in ops[:count]:
        about = ", ".join(filter(None, (op.detail, op.device)))
        numbers = f"{op.seconds * 1e3:>9.3f} ms {op.seconds / total:>6.1%} {op.calls:>7,}"
        lines.append(f"{numbers}  {op.name[:200]}  ({about})")
    return "\n".join(lines)
