import dataclasses
import json

import pytest

from tb_debugger_plugin.cli import main
from tb_debugger_plugin.messages.events import ProgramEnd
from tests.recording.samples import begin, finding, record, send_steps
from tests.support.processes import python


def report_json(logdir, capsys):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    assert main(["report", str(logdir), "--json"]) == 0
    return json.loads(capsys.readouterr().out, parse_constant=refuse)["programs"]


def test_json_keeps_its_contract(tmp_path, capsys):
    record(tmp_path, name="later.py", time=2e15, rank=1)
    record(tmp_path)
    first, second = report_json(tmp_path, capsys)
    assert first.items() >= {"name": "train.py", "framework": "torch", "rank": 0}.items()
    assert (first["steps"], second["name"], second["rank"]) == (10, "later.py", 1)
    (found,) = first["findings"]
    assert (found["rule"], found["step"]) == ("non-finite", 7)
    assert found["summary"] == "log(0.0) = -inf at [1, 1]"
    place = {"op": "aten.log", "name": "head/log_0", "phase": "forward", "line": 2}
    assert found["culprit"].items() >= {**place, "file": "/project/train.py"}.items()
    assert [link["name"] for link in found["chain"]] == ["head/log_0", "mean_0"]
    assert found["chain"][0] == found["culprit"]
    assert found["culprit"]["number"] == found["lead_up"]["steps"][0]["loss"] == "-Infinity"


@pytest.mark.parametrize(
    ("ended", "last", "steps"),
    [
        (0, [], 0),
        (4, [], 4),
        (4, [finding(4)], 5),
        (4, [finding(1)], 4),
        (4, [ProgramEnd(0, 9)], 9),
    ],
)
def test_steps_count_as_far_as_the_program_got(ended, last, steps, tmp_path, capsys):
    writer = begin(tmp_path)
    send_steps(writer, range(ended))
    for message in last:
        writer.send(message)
    writer.close()
    assert report_json(tmp_path, capsys)[0]["steps"] == steps


def test_text_gives_the_line_the_damage_and_the_next_command(tmp_path, capsys):
    (record(tmp_path / "my logs") / "steps-000000.tbdebug").write_bytes(b"rubbish")
    assert main(["report", str(tmp_path / "my logs")]) == 0
    text = capsys.readouterr().out
    assert text.startswith("train.py (torch): 10 steps, 1 finding\n")
    assert 'File "/project/train.py", line 2' in text
    assert "steps-000000.tbdebug is not whole" in text
    assert text.endswith(f"tensorboard --logdir '{tmp_path / 'my logs'}'\n")


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_recording_cannot_steer_the_terminal(flags, tmp_path, capsys):
    nasty = "\x1b[2J\x9b\r\udcff"
    writer = begin(tmp_path / "\x1b[2J", name=nasty)
    writer.send(dataclasses.replace(finding(0), summary=nasty, source=nasty, notes=(nasty,)))
    writer.send(ProgramEnd(0, 1, error=nasty))
    writer.close()
    assert main(["report", str(tmp_path), *flags]) == 0
    assert capsys.readouterr().out.replace("\n", "").isprintable()


def test_text_survives_an_ascii_terminal(tmp_path):
    record(tmp_path)
    command = "-m", "tb_debugger_plugin", "report", tmp_path
    with python(*command, env={"PYTHONIOENCODING": "ascii"}) as report:
        assert "log \\u2192 mean" in report.finish()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("typo", "No such file"), ("file", "Not a directory"), (".", "holds no recording")],
)
def test_nothing_to_report_gets_one_line(name, cause, tmp_path, capsys):
    (tmp_path / "file").touch()
    assert main(["report", str(tmp_path / name), "--json"]) == 1
    output = capsys.readouterr()
    (line,) = output.err.splitlines()
    assert (cause in line, output.out) == (True, "")
