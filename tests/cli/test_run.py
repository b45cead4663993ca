"""`tb-debugger run` with real PyTorch programs."""

import json
import os
import pty
import re
import select
import signal
import subprocess
import sys

import psutil
import pytest

from tb_debugger_plugin import load
from tests.cli.shell import Command, wait_until_ended
from tests.support.forks import PRELOADS, WITHOUT_TENSORFLOW
from tests.support.processes import TensorBoard, python
from tests.support.waiting import wait_for

TRAINING = """\
import os, sys, threading, torch
weight = torch.nn.Parameter(torch.ones(3))
optimizer = torch.optim.SGD([weight], lr=0.01)
def train(steps=6):
    for step in range(steps):
        loss = (weight * (step != 3)).log().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
GUILTY_LINE = 6
TORCH = PRELOADS["torch"]
QUIETLY = "    with contextlib.suppress(SystemExit): train()"
UNNEEDED = re.compile(
    r"cli\.(compare|demo|profile|report|repro|saved_model)|recording\.(reader|summary)"
    r"|probes\.(keras\.torch_|replay|jax|tensorflow)|tfdbg|comparison|core|server|web"
)


def write(folder, ending):
    (folder / "train.py").write_text(f"{TRAINING}{ending}\n")
    return folder / "train.py"


def test_a_healthy_run_ends_well_and_has_imported_only_what_it_may_need(tmp_path):
    script = write(tmp_path, "train(3)\nprint(*sys.modules)")
    with Command("run", "--on-finding", "exit", script, cwd=tmp_path, preload=TORCH) as command:
        ours = re.findall(r"tb_debugger_plugin\.(\S+)", command.finish(0))
    assert {"probes.torch.probe", "diagnosis.nonfinite.explain", "recording.public"} <= set(ours)
    assert not list(filter(UNNEEDED.match, ours))
    (recording,) = load(tmp_path / "debugger_logs")
    assert (recording.name, recording.steps, recording.findings) == ("train.py", 3, ())


@pytest.mark.parametrize(
    "ending",
    [
        "try: train()\nexcept SystemExit: os.chdir('/')",
        "try: train()\nfinally: 1 / 0",
        "import atexit, contextlib\n@atexit.register\ndef late():\n" + QUIETLY,
    ],
    ids=["swallowed", "own exception", "in an exit handler"],
)
def test_exit_gives_status_3_for_a_finding_whatever_the_script_does(ending, tmp_path):
    script = write(tmp_path, ending)
    with Command("run", "--on-finding", "exit", script, cwd=tmp_path, preload=TORCH) as command:
        command.finish(3)
        assert not re.search(r'File ".*tb_debugger_plugin', command.stderr)
    (recording,) = load(tmp_path / "debugger_logs")
    assert (recording.name, len(recording.findings)) == ("train.py", 1)


def test_a_running_program_is_one_program_to_report_and_to_tensorboard(tmp_path):
    script = write(tmp_path, "train(); print('trained'); threading.Event().wait()")
    with TensorBoard(tmp_path, "--debugger_port", 0) as board:
        flags = "--debugger", board.debugger_port, "--on-finding", "continue", "--logdir", tmp_path
        with Command("run", *flags, script, preload=TORCH) as command:
            command.expect("trained")
            with python("-m", "tb_debugger_plugin", "report", tmp_path, "--json") as report:
                (program,) = json.loads(report.finish())["programs"]
            assert program["ended"] is None
            assert program["findings"][0]["culprit"]["line"] == GUILTY_LINE

            # The notice shows that the server has read the recording too.
            (tmp_path / program["id"] / "values-000009.tbdebug").write_text("rubbish")

            def both():
                programs = board.request("api/state")["programs"]
                live = any(each["status"] == "running" for each in programs)
                return live and "values-000009" in str(programs) and programs

            (shown,) = wait_for(both, "the connection and the recording")
            assert len(shown["findings"]) == 1
    (finding,) = load(tmp_path)[0].findings
    assert finding.inputs[0].tolist() == [0, 0, 0]
    assert finding.output.tolist() == [float("-inf")] * 3


def test_serve_pauses_on_the_finding_and_ends_with_the_script(tmp_path):
    script = write(tmp_path, "if os.fork() == 0: sys.exit()\nos.wait(); train(); sys.exit(5)")
    with Command("run", "--serve", "--wait", script, cwd=tmp_path, preload=TORCH) as command:
        program, children = command.paused("step")["id"], command.descendants()
        command.request("api/control", {"program": program, "action": "continue"})
        command.paused("finding")
        command.request("api/control", {"program": program, "action": "continue"})
        command.finish(status=5)
    wait_until_ended(children)


def test_a_killed_script_takes_its_tensorboard_with_it(tmp_path):
    (tmp_path / "idle.py").write_text("import threading; print('up'); threading.Event().wait()")
    with Command("run", "--serve", "idle.py", cwd=tmp_path) as command:
        command.expect("up")
        children = command.descendants()
        assert children
        command.kill()
    wait_until_ended(children)


def test_at_a_terminal_a_finding_stays_on_show_until_ctrl_c(tmp_path):
    script = write(tmp_path, "import atexit; atexit.register(print, 'saved'); train()")
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "tb_debugger_plugin", "run", "--serve", "--on-finding=exit"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
    env = {**os.environ, **WITHOUT_TENSORFLOW}
    with subprocess.Popen([*command, script], cwd=tmp_path, env=env, **streams) as launcher:
        try:
            shown = b""
            while b"until you press Ctrl+C" not in shown:
                assert select.select([screen], [], [], 120)[0], shown
                shown += os.read(screen, 4096)
            assert b"saved" in shown
            children = psutil.Process(launcher.pid).children(recursive=True)
            assert children
            launcher.send_signal(signal.SIGINT)
            assert launcher.wait(60) == 3
        finally:
            launcher.kill()
            os.close(screen)
            os.close(terminal)
    wait_until_ended(children)
