import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tb_debugger_plugin.cli import main
from tests.support.processes import Process, python


@pytest.mark.parametrize(
    "command",
    [[Path(sys.executable).with_name("tb-debugger")], [sys.executable, "-m", "tb_debugger_plugin"]],
    ids=["script", "module"],
)
def test_both_spellings_give_the_version(command):
    with Process(*command, "--version") as process:
        assert process.finish() == f"tb-debugger {version('tb-debugger-plugin')}\n"


def test_help_lists_the_commands_and_imports_nothing_heavy():
    with python("-X", "importtime", "-m", "tb_debugger_plugin", "--help") as process:
        assert "demo" in process.finish()
        imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "tb_debugger_plugin.cli.arguments" in imported
    assert not imported & {"numpy", "grpc", "tensorboard", "tensorflow", "torch"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "COMMAND"),
        (["dance"], "'dance'"),
        (["demo", "--loud"], "--loud"),
        (["demo", "--port", "http"], "'http' is not a port"),
        (["demo", "--port", "70000"], "'70000' is not a port"),
    ],
)
def test_a_mistake_gets_one_line(arguments, cause, capsys):
    assert main(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tb-debugger: ")
    assert cause in line
