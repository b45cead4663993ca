"""A turn writes a recording of so many steps. A spoiled one loads it, and visits each step."""

import tempfile
from pathlib import Path

from benchmarks.recording.runs import Run
from benchmarks.turns import serve
from tb_debugger_plugin import load


def main(logdir):
    def turn(steps, is_opening):
        folder = Path(logdir, str(steps))
        if is_opening:
            (recording,) = load(folder)
            assert sum(1 for _ in recording.history) == steps
        else:
            Run("run", steps).write(folder)
        return 0.0

    serve(turn)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as top:
        main(top)
