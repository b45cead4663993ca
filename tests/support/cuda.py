"""Whether PyTorch has a CUDA device here. As a program, it fails with one line if there is none."""

import functools
import subprocess
import sys
from importlib.metadata import version

_ASK = "import torch; print(torch.cuda.device_count(), torch.backends.cuda.is_built())"


@functools.cache
def _look() -> tuple[int, bool]:
    """The number of devices, and whether PyTorch was built for CUDA."""
    if version("torch").endswith("+cpu"):
        return 0, False
    # In a process of its own, so that this one neither imports PyTorch nor holds a device.
    count, is_built = subprocess.check_output([sys.executable, "-c", _ASK], text=True).split()[-2:]
    return int(count), is_built == "True"


def device_count() -> int:
    return _look()[0]


def require() -> None:
    count, is_built = _look()
    release = version("torch")
    if not is_built:
        sys.exit(
            f"This needs CUDA, and PyTorch {release} was built without it. On a machine with a "
            "GPU, run: make cuda-torch TORCH_INDEX=<the index that pytorch.org gives for your CUDA>"
        )
    if not count:
        sys.exit(f"This needs a CUDA device, and PyTorch {release} finds none. See `nvidia-smi`.")


if __name__ == "__main__":
    require()
