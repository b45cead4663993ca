"""Unmodified TensorFlow and Keras programs."""

import re

import pytest

from tests.support.cases import ONE_THREAD, assert_as_labelled, debug, expectation, report
from tests.support.processes import PROGRAMS, python
from tests.support.runner import Runner

FOLDER = PROGRAMS / "cases"
CASES = sorted([*FOLDER.glob("tf_*.py"), *FOLDER.glob("keras_*.py")])


@pytest.fixture(scope="module")
def runner():
    with Runner("keras", "tensorflow") as runner:
        yield runner


def without_times(printed):
    return re.sub(r"\d+s - \d+[mu]?s/step", "", printed)


@pytest.mark.parametrize("script", CASES, ids=lambda script: script.stem)
def test_the_right_finding_or_none_and_the_same_losses(runner, script, tmp_path, capsys):
    expected = expectation(script)
    plain = runner.run(script, tmp_path)
    debugged = runner.run(script, tmp_path, tmp_path / "logs")
    assert plain.status == debugged.status == int(expected.get("exit", 0)), debugged.stderr
    assert without_times(debugged.stdout) == without_times(plain.stdout)
    assert "the probe failed" not in debugged.stderr
    program = report(tmp_path / "logs", capsys)
    assert program["framework"] == "tensorflow"
    assert_as_labelled(program["findings"], script, expected)


def test_the_launcher_hides_its_frames_from_an_error_in_a_graph(tmp_path, capsys):
    script = FOLDER / "tf_check_numerics_raises.py"
    with debug(tmp_path, script, fresh=True) as debugged:
        debugged.finish(1)
        traceback = debugged.stderr.partition("Traceback (most recent")[2]
    assert "Tensor had NaN values" in traceback
    assert "tb_debugger_plugin" not in traceback.partition("Graph execution error")[0]
    assert_as_labelled(report(tmp_path, capsys)["findings"], script, expectation(script))


def test_a_session_program_runs_as_without_the_probe(tmp_path, capsys):
    script = FOLDER / "tf1_log_of_zero.py"
    with python(script, env=ONE_THREAD) as plain, debug(tmp_path, script) as debugged:
        assert debugged.finish() == plain.finish()
        assert "the probe failed" not in debugged.stderr
    assert report(tmp_path, capsys)["findings"] == []
