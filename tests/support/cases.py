"""Programs with a model-labelled answer, and the check of a report against it."""

import json
import re

from tb_debugger_plugin.cli import main
from tests.support.processes import ONE_THREAD, python


def expectation(script, label="expect"):
    """The words of its `# expect:` line. With no phase, the program is healthy."""
    line = re.search(rf"^# {label}: (.*)", script.read_text(), re.M)[1]
    return dict(word.split("=") for word in line.split() if "=" in word)


def culprit_lines(script):
    return [n for n, text in enumerate(script.read_text().splitlines(), 1) if "# culprit" in text]


def debug(logdir, *arguments, **options):
    command = "-m", "tb_debugger_plugin", "run", "--logdir", logdir, *arguments
    return python(*command, env=ONE_THREAD, **options)


def report(logdir, capsys):
    assert main(["report", str(logdir), "--json"]) == 0
    [program] = json.loads(capsys.readouterr().out)["programs"]
    return program


def assert_as_labelled(findings, script, expected):
    if "phase" not in expected:
        assert findings == []
        return
    [finding] = findings
    culprit = finding["culprit"]
    assert (finding["rule"], culprit["file"]) == ("non-finite", str(script))
    assert culprit["line"] in culprit_lines(script)
    assert culprit["phase"] in expected["phase"].split("|")
    assert any(word in culprit["op"].lower() for word in expected.get("op", "").split("|"))
    assert finding["step"] == int(expected.get("step", finding["step"]))


def assert_as_labelled_and_unchanged(script, runner, folder, capsys, fresh=False):
    """Under `run`, it prints what it prints without, and fails with the same traceback."""
    expected = expectation(script)
    status = int(expected.get("exit", 0))
    if status:
        with python(script, env=ONE_THREAD, fresh=True) as plain:
            printed, frames = plain.finish(status, timeout=280), _frames_of(plain.stderr)
    else:
        plain = runner.run(script, folder)
        assert plain.status == 0, plain.stderr
        printed, frames = plain.stdout, []
    logdir = folder / "logs"
    with debug(logdir, script, fresh=fresh) as debugged:
        assert debugged.finish(status, timeout=280) == printed
        assert _frames_of(debugged.stderr) == frames
        assert "the probe failed" not in debugged.stderr
        program = report(logdir, capsys)
        assert program["steps"] > 0
        assert_as_labelled(program["findings"], script, expected)
        assert all(finding["summary"] in debugged.stderr for finding in program["findings"])


def _frames_of(stderr):
    return re.findall(r'File ".*", line \d+', stderr.partition("Traceback (most recent")[2])


def marked_line(script, word):
    """The number of the one line whose comment has this word."""
    lines = enumerate(script.read_text().splitlines(), 1)
    [line] = [n for n, text in lines if word in text.partition("  # ")[2].split()]
    return line
