"""Starts the programs in tests/programs/faults, and reads a real TensorBoard's state."""

import contextlib
import io

from tb_debugger_plugin.cli import main
from tests.support.live import losses
from tests.support.processes import PROGRAMS, TensorBoard, python
from tests.support.waiting import wait_for

TRAINER, SESSION = PROGRAMS / "faults" / "trainer.py", PROGRAMS / "faults" / "session.py"


class Board(TensorBoard):
    def __init__(self, logdir, port=0):
        super().__init__(logdir, "--debugger_port", port, "--load_fast=false")

    def program(self, name):
        """The state of the program with this id, or else this name. Empty if there is none."""
        programs = self.request("api/state")["programs"]
        return next((each for each in programs if name in (each["id"], each["name"])), {})

    def wait_for_status(self, name, status):
        wait_for(lambda: self.program(name).get("status") == status, f"{name} to be {status}")

    def wait_for_notice(self, name, text):
        def notices():
            return [each for each in self.program(name).get("notices", ()) if text in each]

        return wait_for(notices, f"a notice with {text!r}")[0]

    def command(self, name, action):
        self.request("api/control", {"program": self.program(name)["id"], "action": action})


def train(folder, *mishaps, flags=()):
    """Under the launcher. It records in FOLDER/logs, as a program named after the folder."""
    folder.mkdir(exist_ok=True)
    script = folder / f"{folder.name}.py"
    script.symlink_to(TRAINER)
    launcher = "-m", "tb_debugger_plugin", "run", "--logdir", folder / "logs", *flags
    return python(*launcher, script, folder, *mishaps)


def end(folder, steps=0):
    folder.mkdir(exist_ok=True)
    (folder / "end").write_text(str(steps))


def plain_losses(script, folder, steps, *arguments):
    end(folder, steps)
    with python(script, folder, *arguments) as program:
        return losses(program.finish())


def wait_for_steps(*programs):
    """Until each has run two more, and so one that began after this call."""
    for program, done in [(each, len(losses(each.stdout))) for each in programs]:
        program.expect(f"step {done + 1} loss")


def report(logdir):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(["report", str(logdir)]) == 0
    return output.getvalue()
