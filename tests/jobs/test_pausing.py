"""A real torchrun job, paused and stepped through the routes."""

from tests.support.plugin import Hosted
from tests.support.processes import PROGRAMS
from tests.support.torchrun import RUN, torchrun
from tests.support.toy_job import newest_job, order, reach
from tests.support.waiting import wait_for

SCRIPT = PROGRAMS / "jobs" / "ddp.py"


def losses(folder):
    return [path.read_text() for path in sorted(folder.glob("losses *"))]


def test_pausing_and_stepping_a_ddp_job_leaves_its_losses_alone(tmp_path):
    with Hosted("--debugger_port", 0) as hosted:
        run = *RUN, "--logdir", tmp_path / "logs", "--debugger", hosted.port, "--wait"
        with (
            torchrun(SCRIPT, tmp_path / "plain") as plain,
            torchrun(*run, SCRIPT, tmp_path / "paused") as paused,
        ):
            wait_for(lambda: hosted.get("api/state")["jobs"], "the job")
            reach(hosted, ("step", 0), ("step", 0))
            assert newest_job(hosted)["timeout"] == 1800
            order(hosted, "steps", steps=2)
            reach(hosted, ("step", 2), ("step", 2))

            order(hosted, "to_op", op="backward/module.0/AddmmBackward0/mm_0")
            reach(hosted, ("op", 2), ("op", 2))
            assert 0 < newest_job(hosted)["seconds_left"] < 1800
            # Op by op through the reduction of the gradients, and into the optimizer.
            for _ in range(20):
                order(hosted, "next_op")
                wait_for(lambda: newest_job(hosted)["held_by"], "a pause")
            order(hosted, "next_step")
            reach(hosted, ("step", 3), ("step", 3))
            order(hosted, "continue")
            paused.finish()
            plain.finish()
    assert len(set(losses(tmp_path / "plain"))) == 2
    assert losses(tmp_path / "paused") == losses(tmp_path / "plain")
