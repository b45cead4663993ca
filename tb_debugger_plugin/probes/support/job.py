"""Which rank of which job this process is, worked out with no word to the other ranks."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple


class Group(NamedTuple):
    """The processes that train together, as a launcher or a framework knows them."""

    rank: int
    size: int
    # Any text that is the same on all ranks, such as the coordinator's address.
    name: str = ""
    # How many seconds a collective waits. Zero if that is not known.
    timeout: float = 0.0
    # Whether another launch is sure to have another name.
    is_unique: bool = False

    @property
    def id(self) -> str:
        text = f"{self.size} {self.name}".encode(errors="replace")
        return hashlib.blake2s(text, digest_size=6).hexdigest()


def launched(environment: Mapping[str, str] = os.environ) -> Group | None:
    """None unless a launcher started this process as one of several."""
    # The innermost launcher first: srun may start mpirun, and either may start torchrun.
    for rank, size, name_of in (
        ("RANK", "WORLD_SIZE", _torchrun_name),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", _mpi_name),
        # Not SLURM_NTASKS, which a batch script also has when it starts one process.
        ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", _slurm_name),
        ("PMI_RANK", "PMI_SIZE", _mpi_name),
    ):
        own, count = _number(environment, rank), _number(environment, size)
        if own is not None and count is not None and own < count:
            name, is_unique = name_of(environment)
            return Group(own, count, name, is_unique=is_unique) if count > 1 else None
    return None


def joined(framework: Group | None) -> Group | None:
    """The framework knows best who takes part. The launcher may know better which launch it is."""
    launcher = launched()
    if framework is None or framework.size < 2:
        return launcher
    if launcher and launcher.is_unique and launcher[:2] == framework[:2]:
        return launcher._replace(timeout=framework.timeout)
    return framework


def lone_rank() -> int:
    """A process that is in no job may still have been given a number."""
    return _number(os.environ, "RANK") or 0


def launch_folder(environment: Mapping[str, str] = os.environ) -> Path | None:
    """The one that torchrun makes on each machine, each time that it starts the ranks."""
    above = Path(environment.get("TORCHELASTIC_ERROR_FILE", "")).parents
    return above[1] if len(above) > 2 and above[1].name.startswith("attempt_") else None


def _torchrun_name(environment: Mapping[str, str]) -> tuple[str, bool]:
    folder = launch_folder(environment)
    if folder and environment.get("LOCAL_WORLD_SIZE") == environment["WORLD_SIZE"]:
        return str(folder), True
    # Not the count of restarts or the master's address, which may differ between machines.
    return _values(environment, "MASTER_PORT", "TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"), False


def _mpi_name(environment: Mapping[str, str]) -> tuple[str, bool]:
    name = _values(environment, "PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "PMI_KVSNAME")
    return name, bool(name.strip())


def _slurm_name(environment: Mapping[str, str]) -> tuple[str, bool]:
    name = _values(environment, "SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT")
    return name, bool(name.strip())


def _values(environment: Mapping[str, str], *names: str) -> str:
    return " ".join(environment.get(name, "") for name in names)


def _number(environment: Mapping[str, str], name: str) -> int | None:
    text = environment.get(name, "")
    return int(text) if text.isascii() and text.isdecimal() and len(text) < 10 else None
