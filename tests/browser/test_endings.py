"""How a program ended, in the page, `report` and `load`; and the commands that the page offers."""

import json
import shlex

import pytest
from playwright.sync_api import expect

from tb_debugger_plugin import load
from tb_debugger_plugin.cli import main
from tb_debugger_plugin.messages.events import Job, ProgramEnd
from tb_debugger_plugin.recording.writer import Writer
from tests.cli.shell import Command, wait_until_ended
from tests.support.forks import PRELOADS
from tests.support.live import launch, losses
from tests.support.processes import PROGRAMS, TensorBoard, python
from tests.support.toy import program_start

SCRIPT = PROGRAMS / "endings.py"
ENDINGS = [
    ("raise KeyboardInterrupt", "interrupted", "by Ctrl+C"),
    ("sys.exit(1)", "failed", "SystemExit: 1"),
    ("sys.exit('diverged')", "failed", "It failed with SystemExit: diverged"),
    ("os.kill(os.getpid(), 9)", "lost", "It may have been killed"),
    ("sys.exit(0)", "finished", "It ended with no finding"),
]


@pytest.mark.tab_alone
def test_each_end_is_told_apart_live_and_after_a_restart(tab, tmp_path, capsys):
    logdir, page = tmp_path / "my runs", tab.frame.locator(".app")
    with TensorBoard(logdir, "--debugger_port", 0) as board:
        tab.open(board)
        for statement, status, words in ENDINGS:
            with launch(logdir, board.debugger_port, 4, statement, script=SCRIPT) as program:
                program.popen.wait(90)
            expect(page).to_contain_text(words)
            expect(tab.status).to_contain_text(status.capitalize())

        again = shlex.split(tab.frame.locator(".banners pre").inner_text())
        assert again[-3:] == [str(SCRIPT), "4", "sys.exit(0)"]
        again[-2:] = "--on-finding=continue", SCRIPT, 7, "os.kill(os.getpid(), 9)"
        del again[-5]
        with python("-m", "tb_debugger_plugin", *again[1:]) as program:
            program.popen.wait(90)
        expect(tab.finding).to_contain_text("log(0.0) = -inf")
        tab.page.goto("about:blank")

    statuses = [status for _, status, _ in ENDINGS] + ["lost"]
    assert [each.status for each in load(logdir)] == statuses
    assert main(["report", str(logdir), "--json"]) == 0
    assert [each["status"] for each in json.loads(capsys.readouterr().out)["programs"]] == statuses
    assert main(["report", str(logdir)]) == 0
    said = capsys.readouterr().out
    assert ("no findings before it was lost" in said, "so far" in said) == (True, False)
    with TensorBoard(logdir) as board:
        tab.requests.clear()
        tab.open(board)
        labels = [f"#{number} ({status}" for number, status in enumerate(statuses, 1)]
        for label in labels:
            expect(tab.field("Program")).to_contain_text(label)
        expect(tab.finding).to_contain_text("Step 6")
        expect(tab.status).to_contain_text("at step 6 · recorded")
        tab.page.close()


@pytest.mark.tab_alone
def test_the_rank_that_failed_by_itself_comes_first(tab, board, tmp_path):
    errors = "RuntimeError: Connection closed by peer [127.0.0.1]:4", "SystemExit: 2", None
    for rank, error in enumerate(errors):
        start = program_start(rank=rank, job=Job("job", 3))
        writer = Writer(tmp_path, start, 1 << 20)
        if error:
            writer.send(ProgramEnd(start.time + 1e6, 3, error))
        writer.close()
    tab.open(board)
    bar = tab.frame.get_by_role("region", name="Job")
    expect(tab.frame.locator(".banners")).to_have_text("Rank 1 failed with SystemExit: 2")
    expect(bar.get_by_role("button", pressed=True)).to_have_accessible_name("Rank 1: failed")
    expect(bar.get_by_role("button", name="Rank 2: lost")).to_be_visible()


def test_under_serve_the_page_outlasts_the_program(tab, tmp_path):
    words = "run", "--serve", "--wait", SCRIPT, 4, "pass"
    with Command(*words, cwd=tmp_path, preload=PRELOADS["torch"]) as command:
        tab.url = command.expect(r"open (http\S+)#debugger")[1]
        tab.page.goto(f"{tab.url}#debugger")
        tab.expect_pause("step 0")
        children = command.descendants()
        tab.button("Continue").click()
        last = losses(command.finish())[-1]
        assert "until you close its page" in command.stderr
    tab.page.reload()
    expect(tab.status).to_contain_text("Finished")
    expect(tab.frame.locator(".sparkline")).to_contain_text(f"loss at 3{last:.3g}"[:-1])
    expect(tab.frame.locator(".banners pre")).to_contain_text(f"--logdir {tmp_path}/debugger_logs")
    tab.page.goto("about:blank")
    # It ends the poll that the page has left, which the server would otherwise sit out.
    TensorBoard.request(tab, "api/conditions", {"add": {"test": "nan"}})
    wait_until_ended(children)
