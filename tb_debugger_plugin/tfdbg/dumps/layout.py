"""What the folders and files of a `file://` dump are called.

run_<time>_<count>/                     optional: without it, all steps share one folder
    _tfdbg_core_metadata_sessionrun<index>_<time>
    _tfdbg_device_<device>/
        _tfdbg_graph_hash<hash>_<time>
        <scope>/<node>_<slot>_<debug op>_<time>
"""

import dataclasses
import functools
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path

from tb_debugger_plugin.phrases import counted

METADATA = "_tfdbg_core_metadata_"
DEVICE = "_tfdbg_device_"
GRAPH = "_tfdbg_graph_"
# In the folders that this plugin writes. TensorFlow's reader ignores them.
LABEL = "tb_debugger.json"
SOURCE = "tb_debugger.source"

RUN = re.compile(r"run_([0-9]{1,20})_([0-9]{1,15})")
# Files of one name that are written in the same microsecond end in -1, -2 and so on.
TIME = re.compile(r"_([0-9]{1,20})(?:-([0-9]{1,9}))?$")
VALUE = re.compile(r"(.*)_([0-9]{1,10})_([^_]+)" + TIME.pattern, re.DOTALL)

_UNSAFE = re.compile(r"[^A-Za-z0-9_.,>-]|\.$")
# A file's name may take 255 bytes, with its slot, debug op and time. A path may take 1,024.
_MAX_PART = 180
_MAX_NAME = 600
_MAX_DEBUG_OP = 32
_MAX_COUNT = 10**15


@dataclasses.dataclass
class Label:
    """Says who wrote a step's folder, and what is missing."""

    writer: str
    step: int
    # All that this writer had dropped by the end of the step.
    dropped_steps: int = 0
    dropped_values: int = 0

    def encode(self) -> bytes:
        return json.dumps(dataclasses.asdict(self)).encode()

    @classmethod
    def read(cls, folder: Path) -> "Label | None":
        try:
            if not (folder / LABEL).is_file():
                return None
            with (folder / LABEL).open("rb") as file:
                fields = json.loads(file.read(1_000))
            counts = [int(fields[name]) for name in ("step", "dropped_steps", "dropped_values")]
            is_sound = all(0 <= count < _MAX_COUNT for count in counts)
            return cls(str(fields["writer"]), *counts) if is_sound else None
        except (OSError, ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return None


def holds_steps(names: Iterable[str]) -> bool:
    return any(name.startswith((METADATA, DEVICE)) for name in names)


def dump_folder(root: Path) -> Path:
    """The folder of the whole dump, given one that holds steps."""
    return root.parent if RUN.fullmatch(root.name) else root


def describe_dropped(steps: int, values: int) -> str:
    counts = (steps, "old step"), (values, "value")
    what = " and ".join(counted(n, noun) for n, noun in counts if n)
    return f"The dump lacks {what}, for want of room or time (see --debugger_dump_size)."


def device_folder(device: str) -> str:
    return DEVICE + _safe(device.replace("/", ",").replace(":", "_"), _MAX_PART)


def device_of(folder: str) -> str:
    parts = folder.removeprefix(DEVICE).split(",")
    return "/".join(
        part.replace("_", ":", 2 if part.startswith("device_") else 1) for part in parts
    )


@functools.lru_cache(maxsize=1 << 14)
def safe_node(name: str) -> str:
    """The name itself, or another where that could not be a path below a device's folder."""
    parts = []
    for part in name.split("/"):
        # A scope must not pass for a value's file, nor a value for a graph.
        is_taken = not part or f"{part}_".startswith(GRAPH) or _is_like_a_value(part)
        parts.append(_safe(part, _MAX_PART, "%" * is_taken))
    safe = "/".join(parts)
    return safe if len(safe) <= _MAX_NAME else _safe(name, _MAX_PART)


def safe_debug_op(name: str) -> str:
    return re.sub("[^A-Za-z0-9]", "-", name[:_MAX_DEBUG_OP])


def _is_like_a_value(part: str) -> bool:
    # Real scopes such as `block_1_conv_2` have this form too, but name no debug op.
    match = VALUE.fullmatch(part[-255:])
    return match is not None and match[3].startswith("Debug")


def _safe(text: str, limit: int, prefix: str = "") -> str:
    safe = prefix + _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", text)
    if len(safe) <= limit:
        return safe
    digest = hashlib.blake2s(text.encode(errors="backslashreplace"), digest_size=8).hexdigest()
    return f"{safe[: limit - len(digest) - 1]}%{digest}"
