"""How a process ended, where no launcher of ours runs its script."""

import pytest

from tb_debugger_plugin import load
from tb_debugger_plugin.recording import heartbeat
from tests.support.forks import PRELOADS
from tests.support.processes import PROGRAMS, python

SCRIPT = PROGRAMS / "endings.py"
CAUGHT = "try: sys.exit(2)\nexcept SystemExit: pass"
CLEANS_UP = "try: raise KeyboardInterrupt\nexcept KeyboardInterrupt: exit(1)"


@pytest.mark.parametrize(
    ("statement", "status", "error"),
    [
        ("sys.exit(2)", "failed", "SystemExit: 2"),
        (CAUGHT, "finished", ""),
        (CLEANS_UP, "interrupted", "KeyboardInterrupt"),
    ],
)
def test_an_attached_script_tells_of_its_exit(statement, status, error, tmp_path):
    with python(SCRIPT, 2, statement, env={"ATTACH": str(tmp_path)}) as program:
        program.popen.wait(90)
    (recording,) = load(tmp_path)
    assert (recording.status, recording.error) == (status, error)


def test_a_program_runs_until_it_is_killed_and_its_secrets_are_not_recorded(tmp_path):
    wait = "import time; print('up'); time.sleep(90)"
    secrets = "--hub_token", "hf_abc", "api_key=hf_def", "--max_tokens=77"
    words = "-m", "tb_debugger_plugin", "run", "--logdir", tmp_path, SCRIPT, 7, wait, *secrets
    with python(*words, preload=PRELOADS["torch"]) as program:
        program.expect("up")
        assert load(tmp_path)[0].status == "running"
        program.kill()
    (recording,) = load(tmp_path)
    assert recording.status == "lost"
    recorded = b"".join(file.read_bytes() for file in recording.folder.iterdir())
    assert b"--max_tokens=77" in recorded
    assert b"hf_" not in recorded


@pytest.mark.parametrize(("age", "is_beating"), [(5, True), (600, False)])
def test_another_machine_goes_by_the_time_of_the_last_beat(age, is_beating, tmp_path):
    heartbeat.beat(tmp_path)
    when, _, *rest = (tmp_path / heartbeat.NAME).read_text().split()
    (tmp_path / heartbeat.NAME).write_text(" ".join([str(int(when) - age), "elsewhere", *rest]))
    assert heartbeat.is_beating(tmp_path) == is_beating
